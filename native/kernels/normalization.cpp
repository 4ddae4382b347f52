// See kusari/kernels/normalization.py.
#include "core/kernel.h"
#include "core/sums.h"

namespace kusari {
namespace {

using Pair = std::array<Vec, 2>;

Tensor rounded(const double* values, Index n) {
  Tensor result = empty({n});
  std::copy(values, values + n, result.data);
  return result;
}

// Returns a matrix like `x` whose elements are f(element, column, lanes).
template <class F>
Tensor map_columns(const Tensor& x, F f) {
  Tensor y = empty(x.shape);
  const Index columns = x.shape[1];
  parallel_for(x.shape[0], kCheap * round_up(columns, kLanes), 1, [&](Range rows) {
    const F local = f;
    float* out = y.data;
    for (Index at = rows.begin * columns; at < rows.end * columns; at += columns) {
      each_vector(columns, [&](Index j, auto lanes) {
        store(out + at + j, local(at + j, j, lanes), lanes);
      });
    }
  });
  return y;
}

// One pass. Each block is summed about its own first row, so a large mean cancels no digits.
std::tuple<Tensor, Tensor> column_moments(const Tensor& input) {
  const Tensor matrix = contiguous_matrix(input);
  const Index n = matrix.shape[0], columns = matrix.shape[1];
  const float* x = matrix.data;
  auto totals = parallel_sums(n, kCheap * columns, 2 * columns, [&](Range part, double* total) {
    each_block(part, columns, [&](Range rows, Range some) {
      const float* pivot = x + rows.begin * columns;
      float sums[2][kColumnsPerSum];
      sum_block<2>(rows, some, sums, [=](Index row, Index j, auto lanes) {
        const Vec d = load(x + row * columns + j, lanes) - load(pivot + j, lanes);
        return Pair{d, d * d};
      });
      for (Index j = some.begin; j < some.end; ++j) {
        const double shift = double(pivot[j]) - x[j], sum = sums[0][j - some.begin];
        total[j] += sum + rows.size() * shift;
        total[columns + j] += sums[1][j - some.begin] + shift * (2 * sum + rows.size() * shift);
      }
    });
  });
  for (Index j = 0; j < columns; ++j) {
    const double mean = totals[j] / n, variance = totals[columns + j] / n - mean * mean;
    totals[j] = x[j] + mean;
    totals[columns + j] = variance < 0 ? 0 : variance;
  }
  return {rounded(&totals[0], columns), rounded(&totals[columns], columns)};
}
KERNEL(column_moments);

Tensor per_column(const Tensor& vector, const Tensor& matrix) {
  return contiguous(vector, {matrix.shape[1]});
}

Tensor column_affine(const Tensor& input, const Tensor& mean, const Tensor& scale,
                     const Tensor& offset) {
  const Tensor x = contiguous_matrix(input);
  const Tensor m = per_column(mean, x), a = per_column(scale, x), b = per_column(offset, x);
  return map_columns(x, [x = x.data, m = m.data, a = a.data, b = b.data](Index i, Index j, auto n) {
    return (load(x + i, n) - load(m + j, n)) * load(a + j, n) + load(b + j, n);
  });
}
KERNEL(column_affine);

std::tuple<Tensor, Tensor> column_grad_sums(const Tensor& input, const Tensor& gy,
                                            const Tensor& mean) {
  const Tensor x = contiguous_matrix(input), g = contiguous(gy, x.shape), m = per_column(mean, x);
  const Index columns = x.shape[1];
  const auto totals = column_sums<2>(
      x.shape[0], columns, [columns, x = x.data, g = g.data, m = m.data](Index i, Index j, auto n) {
        const Vec slope = load(g + i * columns + j, n);
        return Pair{slope, slope * (load(x + i * columns + j, n) - load(m + j, n))};
      });
  return {rounded(&totals[0], columns), rounded(&totals[columns], columns)};
}
KERNEL(column_grad_sums);

Tensor column_affine_grad(const Tensor& input, const Tensor& gy, const Tensor& mean,
                          const Tensor& scale, const Tensor& slope, const Tensor& offset) {
  const Tensor x = contiguous_matrix(input), g = contiguous(gy, x.shape), m = per_column(mean, x);
  const Tensor a = per_column(scale, x), b = per_column(slope, x), c = per_column(offset, x);
  return map_columns(x, [x = x.data, g = g.data, m = m.data, a = a.data, b = b.data, c = c.data](
                            Index i, Index j, auto n) {
    const Vec centred = load(x + i, n) - load(m + j, n);
    return load(g + i, n) * load(a + j, n) + (centred * load(b + j, n) + load(c + j, n));
  });
}
KERNEL(column_affine_grad);

// A row as it is after standardization.
struct UnitRow {
  const float* x;
  float mean, inverse_std;

  KUSARI_INLINE UnitRow(const float* x, Index n, double eps) : x(x) {
    mean = sum_of(n, [&](Index j, auto lanes) { return load(x + j, lanes); }) / n;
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
  const Index n = x.shape[1];
  Tensor y = empty(x.shape);
  parallel_for(x.shape[0], 100 + 0.5 * n, 1, [&](Range rows) {
    const float *scale = a.data, *offset = b.data;
    for (Index i = rows.begin; i < rows.end; ++i) {
      const UnitRow unit(x.data + i * n, n, eps);
      each_vector(n, [&, out = y.data + i * n](Index j, auto lanes) {
        store(out + j, unit.at(j, lanes) * load(scale + j, lanes) + load(offset + j, lanes), lanes);
      });
    }
  });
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
    for (Index first = part.begin; first < part.end; first += kRowsPerSum) {
      const Range rows = part.from(first, kRowsPerSum);
      units.clear();
      for (Index i = rows.begin; i < rows.end; ++i) {
        const UnitRow unit = units.emplace_back(x.data + i * n, n, eps);
        const auto scaled = [&](Index j, auto lanes) {
          return load(g + i * n + j, lanes) * load(scale + j, lanes);
        };
        const float mean = sum_of(n, scaled) / n;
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

}  // namespace
}  // namespace kusari
