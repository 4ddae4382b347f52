// Batch norm's passes on one example at a time. See kusari/kernels/normalization.py.
#include <numeric>

#include "core/kernel.h"
#include "kernels/columns.h"

namespace kusari {
namespace {

// One example, with its groups' statistics repeated for each channel.
struct Example {
  Columns columns;
  Index offset, width;  // in the batch; of a group
  std::vector<float> mean, inverse_std, scale;

  Example(const Tensor& x, Index i, const float* gamma, Index groups, double eps)
      : columns{x.data + i * x.shape[1] * x.shape[2], x.shape[1], x.shape[2]},
        offset(columns.x - x.data),
        width(columns.count / groups) {
    const std::vector<double> moments = columns.moments();
    for (Index first = 0; first < columns.count; first += width) {
      const double *means = &moments[first], *variances = means + columns.count;
      const double centre = std::accumulate(means, means + width, 0.0) / width;
      double spread = 0;
      for (Index j = 0; j < width; ++j) spread += variances[j] + std::pow(means[j] - centre, 2);
      mean.insert(mean.end(), width, centre);
      inverse_std.insert(inverse_std.end(), width, 1 / std::sqrt(spread / width + eps));
    }
    for (Index j = 0; j < columns.count; ++j) scale.push_back(gamma[j] * inverse_std[j]);
  }
};

Tensor checked(const Tensor& x, Index groups) {
  require(x.rank() == 3 && groups > 0 && x.shape[2] % groups == 0);
  return contiguous(x);
}

double cycles_per_example(const Tensor& x) { return 1000 + x.shape[1] * x.shape[2]; }

Tensor group_norm(const Tensor& input, const Tensor& gamma, const Tensor& beta, Index groups,
                  double eps) {
  const Tensor x = checked(input, groups), y = empty(x.shape);
  const Tensor scales = per_column(gamma, x), offsets = per_column(beta, x);
  parallel_for(x.shape[0], cycles_per_example(x), 1, [&](Range part) {
    for (Index i = part.begin; i < part.end; ++i) {
      const Example e(x, i, scales.data, groups, eps);
      e.columns.affine(e.mean.data(), e.scale.data(), offsets.data, y.data + e.offset);
    }
  });
  return y;
}
KERNEL(group_norm);

std::tuple<Tensor, Tensor, Tensor> group_norm_grad(const Tensor& input, const Tensor& grad,
                                                   const Tensor& gamma, Index groups, double eps) {
  const Tensor x = checked(input, groups), gy = contiguous(grad, x.shape), gx = empty(x.shape);
  const Tensor scales = per_column(gamma, x);
  const Index n = x.shape[2];
  const auto add = [&](Range part, double* totals) {
    std::vector<float> slope(n), shift(n);
    for (Index i = part.begin; i < part.end; ++i) {
      const Example e(x, i, scales.data, groups, eps);
      const std::vector<double> sums = e.columns.grad_sums(gy.data + e.offset, e.mean.data());
      for (Index first = 0; first < n; first += e.width) {
        const double inverse_std = e.inverse_std[first];
        double plain = 0, weighted = 0;
        for (Index j = first; j < first + e.width; ++j) {
          plain += e.scale[j] * sums[j];
          weighted += e.scale[j] * sums[n + j];
          totals[j] += sums[n + j] * inverse_std;
          totals[n + j] += sums[j];
        }
        const double share = -1.0 / (e.width * e.columns.rows);
        std::fill_n(&slope[first], e.width, share * weighted * inverse_std * inverse_std);
        std::fill_n(&shift[first], e.width, share * plain);
      }
      e.columns.affine_grad(gy.data + e.offset, e.mean.data(), e.scale.data(), slope.data(),
                            shift.data(), gx.data + e.offset);
    }
  };
  const auto totals = parallel_sums(x.shape[0], cycles_per_example(x), 2 * n, add);
  return {gx, rounded(&totals[0], n), rounded(&totals[n], n)};
}
KERNEL(group_norm_grad);

}  // namespace
}  // namespace kusari
