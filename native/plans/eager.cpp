// Eager mode's kernels as steps, for weights that change between calls and for what gains nothing
// from being prepared.
#include "convolution/algorithms.h"
#include "kernels/rows.h"
#include "plans/step.h"

namespace kusari::plans {
namespace {

void require_dense_images(const Place& images, const Windows& windows, Index WindowAxis::* side) {
  require(images.rank() > 2 &&
          images.shape == windows.shape(images.shape[0], images.shape[1], side));
  Axes order{0};
  for (int axis = 2; axis < images.rank(); ++axis) order.push(axis);
  order.push(1);
  require(permuted(images.unbound(), order).contiguous());
}

Convolution convolution_of(const Place& x, const Place& y, const Place& weights,
                           const Windows& windows, Index groups) {
  require(x.rank() > 2 && y.rank() > 2 && groups > 0 && weights.unbound().contiguous());
  require(x.shape[1] % groups == 0 && y.shape[1] % groups == 0);
  require(x.shape == windows.shape(x.shape[0], x.shape[1], kInput));
  require(y.shape == windows.shape(x.shape[0], y.shape[1], kOutput));
  require(weights.shape == windows.shape(y.shape[1], x.shape[1] / groups, &WindowAxis::ksize));
  return {windows, x.shape[0], groups, x.shape[1] / groups, y.shape[1] / groups};
}

Work convolve(const Place& target, const Place& source, const Place& weights, const Optional& bias,
              const Windows& windows, Index groups, bool winograd, bool transposed) {
  const Convolution sizes = convolution_of(transposed ? target : source,
                                           transposed ? source : target, weights, windows, groups);
  require_dense_images(target, windows, transposed ? kInput : kOutput);
  require(!bias || bias->is_vector(target.shape[1]));
  return [=](Frame frame) {
    const Filtering job{sizes, weights.at(frame), at(bias, frame), transposed};
    run_filter(job, source.in(frame), Images(target.in(frame), windows, job.target_side()),
               winograd);
  };
}
STEP(convolve);

Work convolve_weight_grad(const Place& gw, const Place& x, const Place& gy, const Windows& windows,
                          Index groups, bool winograd) {
  return [=, job = convolution_of(x, gy, gw, windows, groups)](Frame frame) {
    run_weight_grad(job, x.in(frame), Images(gy.in(frame), windows, kOutput), gw.at(frame),
                    winograd);
  };
}
STEP(convolve_weight_grad);

// The three stacks of matrices have the same leading axes.
Work matmul(const Place& y, const Place& a, const Place& b, const Optional& bias) {
  const int row = y.rank() - 2, column = row + 1;
  require(row >= 0 && a.rank() == y.rank() && b.rank() == y.rank() && y.runs_along(column));
  Index count = 1;
  for (int axis = 0; axis < row; count *= y.shape[axis++]) {
    require(a.shape[axis] == y.shape[axis] && b.shape[axis] == y.shape[axis]);
  }
  const Index m = y.shape[row], n = y.shape[column], k = a.shape[column];
  require(a.shape[row] == m && b.shape[row] == k && b.shape[column] == n);
  require(!bias || bias->is_vector(n));
  return [=](Frame frame) {
    const auto one = [&](Index job, int threads) {
      const auto start = [&](const Place& stack) {
        float* data = stack.at(frame);
        Index rest = job;
        for (int axis = row - 1; axis >= 0; rest /= y.shape[axis--]) {
          data += rest % y.shape[axis] * stack.strides[axis];
        }
        return data;
      };
      multiply({start(a), m, k, a.strides[row], a.strides[column]},
               {start(b), k, n, b.strides[row], b.strides[column]}, at(bias, frame), start(y),
               y.strides[row], threads);
    };
    if (count == 1) return one(0, thread_count());
    run_jobs(count, 200 + product_cycles(double(m) * n * k), one);
  };
}
STEP(matmul);

void require_like_matrices(const Place& y, const Place& x) {
  require(x.rank() == 2 && y.shape == x.shape);
  require(x.unbound().contiguous() && y.unbound().contiguous());
}

Work softmax(const Place& y, const Place& x) {
  require_like_matrices(y, x);
  return [=](Frame frame) { softmax_into(y.in(frame), x.in(frame)); };
}
STEP(softmax);

Work layer_norm(const Place& y, const Place& x, const Place& gamma, const Place& beta, double eps) {
  require_like_matrices(y, x);
  require(gamma.is_vector(x.shape[1]) && beta.is_vector(x.shape[1]));
  return [=](Frame frame) {
    layer_norm_into(y.in(frame), x.in(frame), gamma.at(frame), beta.at(frame), eps);
  };
}
STEP(layer_norm);

}  // namespace
}  // namespace kusari::plans
