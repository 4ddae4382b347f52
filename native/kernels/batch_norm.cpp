// See kusari/kernels/normalization.py.
#include "core/kernel.h"
#include "kernels/columns.h"

namespace kusari {
namespace {

// Writes f(element, column, lanes) to each element of `y`.
template <class F>
void fill_columns(float* y, Index rows, Index columns, F f) {
  parallel_for(rows, kCheap * round_up(columns, kLanes), 1, [=](Range part) {
    const F local = f;
    float* const out = y;
    const Index n = columns;
    for (Index at = part.begin * n; at < part.end * n; at += n) {
      each_vector(
          n, [&](Index j, auto lanes) { store(out + at + j, local(at + j, j, lanes), lanes); });
    }
  });
}

}  // namespace

// One pass. Each block is summed about its own first row, so a large mean cancels no digits.
std::vector<double> Columns::moments() const {
  auto totals = parallel_sums(rows, kCheap * count, 2 * count, [&](Range part, double* total) {
    each_block(part, count, [&](Range block, Range some) {
      const float* pivot = x + block.begin * count;
      float sums[2][kColumnsPerSum];
      sum_block<2>(block, some, sums, [pivot, x = x, n = count](Index row, Index j, auto lanes) {
        const Vec d = load(x + row * n + j, lanes) - load(pivot + j, lanes);
        return Pair{d, d * d};
      });
      for (Index j = some.begin; j < some.end; ++j) {
        const double shift = double(pivot[j]) - x[j], sum = sums[0][j - some.begin];
        total[j] += sum + block.size() * shift;
        total[count + j] += sums[1][j - some.begin] + shift * (2 * sum + block.size() * shift);
      }
    });
  });
  for (Index j = 0; j < count; ++j) {
    const double mean = totals[j] / rows, variance = totals[count + j] / rows - mean * mean;
    totals[j] = x[j] + mean;
    totals[count + j] = variance < 0 ? 0 : variance;
  }
  return totals;
}

void Columns::affine(const float* mean, const float* scale, const float* offset, float* y) const {
  fill_columns(y, rows, count, [=, x = x](Index i, Index j, auto n) {
    return (load(x + i, n) - load(mean + j, n)) * load(scale + j, n) + load(offset + j, n);
  });
}

std::vector<double> Columns::grad_sums(const float* gy, const float* mean) const {
  return column_sums<2>(rows, count, [=, x = x, step = count](Index i, Index j, auto n) {
    const Vec slope = load(gy + i * step + j, n);
    return Pair{slope, slope * (load(x + i * step + j, n) - load(mean + j, n))};
  });
}

void Columns::affine_grad(const float* gy, const float* mean, const float* scale,
                          const float* slope, const float* offset, float* gx) const {
  fill_columns(gx, rows, count, [=, x = x](Index i, Index j, auto n) {
    const Vec centred = load(x + i, n) - load(mean + j, n);
    return load(gy + i, n) * load(scale + j, n) +
           (centred * load(slope + j, n) + load(offset + j, n));
  });
}

namespace {

Columns columns_of(const Tensor& x) { return {x.data, x.shape[0], x.shape[1]}; }

std::tuple<Tensor, Tensor> halves(const std::vector<double>& values) {
  const Index n = values.size() / 2;
  return {rounded(&values[0], n), rounded(&values[n], n)};
}

std::tuple<Tensor, Tensor> column_moments(const Tensor& x) {
  return halves(columns_of(contiguous_matrix(x)).moments());
}
KERNEL(column_moments);

Tensor column_affine(const Tensor& input, const Tensor& mean, const Tensor& scale,
                     const Tensor& offset) {
  const Tensor x = contiguous_matrix(input), y = empty(x.shape);
  columns_of(x).affine(per_column(mean, x).data, per_column(scale, x).data,
                       per_column(offset, x).data, y.data);
  return y;
}
KERNEL(column_affine);

std::tuple<Tensor, Tensor> column_grad_sums(const Tensor& input, const Tensor& gy,
                                            const Tensor& mean) {
  const Tensor x = contiguous_matrix(input);
  return halves(columns_of(x).grad_sums(contiguous(gy, x.shape).data, per_column(mean, x).data));
}
KERNEL(column_grad_sums);

Tensor column_affine_grad(const Tensor& input, const Tensor& gy, const Tensor& mean,
                          const Tensor& scale, const Tensor& slope, const Tensor& offset) {
  const Tensor x = contiguous_matrix(input), gx = empty(x.shape);
  columns_of(x).affine_grad(contiguous(gy, x.shape).data, per_column(mean, x).data,
                            per_column(scale, x).data, per_column(slope, x).data,
                            per_column(offset, x).data, gx.data);
  return gx;
}
KERNEL(column_affine_grad);

std::tuple<Tensor, Tensor, Tensor, Tensor> batch_norm(
    const Tensor& input, const Tensor& gamma, const Tensor& beta,
    const std::vector<std::optional<Target>>& running, double eps, double decay) {
  const Tensor x = contiguous_matrix(input), gains = per_column(gamma, x);
  const Tensor offsets = per_column(beta, x);
  const Index rows = x.shape[0], n = x.shape[1];
  require(running.size() == 2);
  for (const auto& kept : running) require(!kept || (kept->size() == n && kept->contiguous()));
  const Tensor y = empty(x.shape), inverse_std = empty({n}), scale = empty({n});
  Tensor mean, variance;
  std::tie(mean, variance) = column_moments(x);
  each_vector(n, [&](Index j, auto lanes) {
    const Vec inverse = 1.0f / sqrt(load(variance.data + j, lanes) + float(eps));
    store(inverse_std.data + j, inverse, lanes);
    store(scale.data + j, load(gains.data + j, lanes) * inverse, lanes);
  });
  columns_of(x).affine(mean.data, scale.data, offsets.data, y.data);
  const auto blend = [&](const std::optional<Target>& kept, const Tensor& latest, double factor) {
    const float old_share = decay, new_share = (1 - decay) * factor;
    for (Index j = 0; kept && j < n; ++j) {
      kept->data[j] = old_share * kept->data[j] + new_share * latest.data[j];
    }
  };
  blend(running[0], mean, 1);
  blend(running[1], variance, double(rows) / std::max<Index>(rows - 1, 1));
  return {y, mean, variance, inverse_std};
}
KERNEL(batch_norm);

std::tuple<std::optional<Tensor>, Tensor, Tensor> batch_norm_grad(
    const Tensor& input, const Tensor& grad, const Tensor& gamma, const Tensor& given_mean,
    const Tensor& inverse_std, bool with_x) {
  const Tensor x = contiguous_matrix(input), gy = contiguous(grad, x.shape);
  const Tensor gains = per_column(gamma, x), mean = per_column(given_mean, x);
  const Tensor inverse = per_column(inverse_std, x);
  const Index n = x.shape[1];
  Tensor gbeta, ggamma;
  std::tie(gbeta, ggamma) = column_grad_sums(x, gy, mean);
  for (Index j = 0; j < n; ++j) ggamma.data[j] *= inverse.data[j];
  if (!with_x) return {std::nullopt, ggamma, gbeta};
  const Buffer factors(3 * n);
  float *scale = factors.data(), *slope = scale + n, *offset = slope + n;
  for (Index j = 0; j < n; ++j) {
    scale[j] = gains.data[j] * inverse.data[j];
    const float share = scale[j] / -float(x.shape[0]);
    slope[j] = share * ggamma.data[j] * inverse.data[j];
    offset[j] = share * gbeta.data[j];
  }
  const Tensor gx = empty(x.shape);
  columns_of(x).affine_grad(gy.data, mean.data, scale, slope, offset, gx.data);
  return {gx, ggamma, gbeta};
}
KERNEL(batch_norm_grad);

}  // namespace
}  // namespace kusari
