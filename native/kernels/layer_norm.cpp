// See kusari/kernels/normalization.py.
#include "core/kernel.h"
#include "kernels/columns.h"
#include "kernels/rows.h"

namespace kusari {
namespace {

constexpr Index kRowsPerPass = 32;  // that are still in the cache when their columns are summed

// The mean of term(j, lanes), summed about a typical term: equal terms then give exactly
// themselves. The median of three is no outlier, which would cost digits.
template <class F>
KUSARI_INLINE float mean_of(Index n, F term) {
  const Vec a = term(0, Part{1}), b = term(n / 2, Part{1}), c = term(n - 1, Part{1});
  const float pivot = at_least(at_most(a, b), at_most(at_least(a, b), c))[0];
  return pivot + sum_of(n, [&](Index j, auto lanes) { return term(j, lanes) - pivot; }) / n;
}

// A row as it is after standardization.
struct UnitRow {
  const float* x;
  float mean, inverse_std;

  KUSARI_INLINE UnitRow(const float* x, Index n, double eps) : x(x) {
    mean = mean_of(n, [&](Index j, auto lanes) { return load(x + j, lanes); });
    const double squares = sum_of(n, [&](Index j, auto lanes) {
      const Vec d = load(x + j, lanes) - mean;
      return d * d;
    });
    inverse_std = 1 / std::sqrt(squares / n + eps);
  }

  template <class Lanes>
  KUSARI_INLINE Vec at(Index j, Lanes lanes) const {
    return (load(x + j, lanes) - mean) * inverse_std;
  }
};

Tensor layer_norm(const Tensor& input, const Tensor& gamma, const Tensor& beta, double eps) {
  const Tensor x = contiguous_matrix(input), a = per_column(gamma, x), b = per_column(beta, x);
  Tensor y = empty(x.shape);
  layer_norm_into(y, x, a.data, b.data, eps);
  return y;
}
KERNEL(layer_norm);

std::tuple<Tensor, Tensor, Tensor> layer_norm_grad(const Tensor& input, const Tensor& grad,
                                                   const Tensor& gamma, double eps) {
  const Tensor x = contiguous_matrix(input), gy = contiguous(grad, x.shape);
  const Tensor scales = per_column(gamma, x);
  const Index n = x.shape[1];
  Tensor gx = empty(x.shape);
  const auto totals = parallel_sums(x.shape[0], 200 + n, 2 * n, [&](Range part, double* total) {
    const float *scale = scales.data, *g = gy.data;
    std::vector<UnitRow> units;
    for (Index first = part.begin; first < part.end; first += kRowsPerPass) {
      const Range rows = part.from(first, kRowsPerPass);
      units.clear();
      for (Index i = rows.begin; i < rows.end; ++i) {
        const UnitRow unit = units.emplace_back(x.data + i * n, n, eps);
        const auto scaled = [&](Index j, auto lanes) {
          return load(g + i * n + j, lanes) * load(scale + j, lanes);
        };
        const float mean = mean_of(n, scaled);
        const float slope =
            sum_of(n, [&](Index j, auto lanes) { return scaled(j, lanes) * unit.at(j, lanes); }) /
            n;
        each_vector(n, [&, out = gx.data + i * n](Index j, auto lanes) {
          const Vec centred = scaled(j, lanes) - mean - unit.at(j, lanes) * slope;
          store(out + j, centred * unit.inverse_std, lanes);
        });
      }
      add_column_sums<2>(rows, n, total, [&](Index i, Index j, auto lanes) {
        const Vec slope = load(g + i * n + j, lanes);
        return Pair{slope * units[i - first].at(j, lanes), slope};
      });
    }
  });
  return {gx, rounded(&totals[0], n), rounded(&totals[n], n)};
}
KERNEL(layer_norm_grad);

KUSARI_INLINE float inverse_rms(const float* x, Index n, double eps) {
  const auto square = [x](Index j, auto lanes) { return load(x + j, lanes) * load(x + j, lanes); };
  return 1 / std::sqrt(sum_of(n, square) / n + eps);
}

Tensor rms_norm(const Tensor& input, const Tensor& gamma, double eps) {
  const Tensor x = contiguous_matrix(input), scales = per_column(gamma, x), y = empty(x.shape);
  const Index n = x.shape[1];
  parallel_for(x.shape[0], 50 + 0.3 * n, 1, [&](Range rows) {
    for (Index i = rows.begin; i < rows.end; ++i) {
      const float *in = x.data + i * n, *scale = scales.data, inverse = inverse_rms(in, n, eps);
      each_vector(n, [&, out = y.data + i * n](Index j, auto lanes) {
        store(out + j, load(in + j, lanes) * inverse * load(scale + j, lanes), lanes);
      });
    }
  });
  return y;
}
KERNEL(rms_norm);

std::tuple<Tensor, Tensor> rms_norm_grad(const Tensor& input, const Tensor& grad,
                                         const Tensor& gamma, double eps) {
  const Tensor x = contiguous_matrix(input), gy = contiguous(grad, x.shape);
  const Tensor scales = per_column(gamma, x), gx = empty(x.shape);
  const Index n = x.shape[1];
  const auto totals = parallel_sums(x.shape[0], 100 + 0.7 * n, n, [&](Range part, double* total) {
    const float *scale = scales.data, *in = x.data, *g = gy.data;
    for (Index first = part.begin; first < part.end; first += kRowsPerPass) {
      const Range rows = part.from(first, kRowsPerPass);
      float inverses[kRowsPerPass];
      for (Index i = rows.begin; i < rows.end; ++i) {
        const float inverse = inverses[i - first] = inverse_rms(in + i * n, n, eps);
        const auto unit = [&](Index j, auto lanes) {
          return load(in + i * n + j, lanes) * inverse;
        };
        const auto scaled = [&](Index j, auto lanes) {
          return load(g + i * n + j, lanes) * load(scale + j, lanes);
        };
        const float slope =
            sum_of(n, [&](Index j, auto lanes) { return scaled(j, lanes) * unit(j, lanes); }) / n;
        each_vector(n, [&, out = gx.data + i * n](Index j, auto lanes) {
          store(out + j, (scaled(j, lanes) - unit(j, lanes) * slope) * inverse, lanes);
        });
      }
      add_column_sums<1>(rows, n, total, [&](Index i, Index j, auto lanes) {
        const Vec unit = load(in + i * n + j, lanes) * inverses[i - first];
        return std::array<Vec, 1>{load(g + i * n + j, lanes) * unit};
      });
    }
  });
  return {gx, rounded(&totals[0], n)};
}
KERNEL(rms_norm_grad);

}  // namespace

void layer_norm_into(const Tensor& y, const Tensor& x, const float* scale, const float* offset,
                     double eps) {
  const Index n = x.shape[1];
  parallel_for(x.shape[0], 100 + 0.5 * n, 1, [&](Range rows) {
    for (Index i = rows.begin; i < rows.end; ++i) {
      const UnitRow unit(x.data + i * n, n, eps);
      each_vector(n, [=, out = y.data + i * n](Index j, auto lanes) {
        store(out + j, unit.at(j, lanes) * load(scale + j, lanes) + load(offset + j, lanes), lanes);
      });
    }
  });
}

}  // namespace kusari
