// Checks the shapes and chooses the algorithm. See kusari/kernels/convolution.py.
#include "convolution/algorithms.h"
#include "core/kernel.h"

namespace kusari {
namespace {

bool is_depthwise(const Convolution& job) {
  return job.inputs == 1 && job.outputs == 1 && job.windows.taps() <= 4096;
}

Tensor filter(const Tensor& source, const Tensor& weight, const std::optional<Tensor>& bias,
              const Windows& windows, Index groups, bool winograd, bool transposed) {
  require(source.rank() > 2 && weight.rank() > 2 && groups > 0 && weight.shape[0] % groups == 0);
  const Tensor weights =
      contiguous(weight, windows.shape(weight.shape[0], weight.shape[1], &WindowAxis::ksize));
  Filtering job{{windows, source.shape[0], groups, weight.shape[1], weight.shape[0] / groups},
                weights.data,
                nullptr,
                transposed};
  require(source.shape[1] == groups * job.sources());
  const Tensor offsets = bias ? contiguous(*bias, {groups * job.targets()}) : Tensor();
  job.bias = offsets.data;
  const Images target(job.batch, groups * job.targets(), windows, job.target_side());
  if (is_depthwise(job)) {
    filter_depthwise(job, Images(source, windows, job.source_side()), target);
  } else if (winograd && winograd_pays(job)) {
    filter_by_winograd(job, Images(source, windows, job.source_side()), target);
  } else {
    filter_directly(job, source, target);
  }
  return target.tensor;
}

Tensor convolve(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                const Windows& windows, Index groups, bool winograd) {
  return filter(x, weight, bias, windows, groups, winograd, false);
}
KERNEL(convolve);

Tensor convolve_transposed(const Tensor& gy, const Tensor& weight,
                           const std::optional<Tensor>& bias, const Windows& windows, Index groups,
                           bool winograd) {
  return filter(gy, weight, bias, windows, groups, winograd, true);
}
KERNEL(convolve_transposed);

Tensor convolve_weight_grad(const Tensor& x, const Tensor& grad, const Windows& windows,
                            Index groups, bool winograd) {
  const Images gy(grad, windows, kOutput);
  require(x.rank() > 2 && x.shape[0] == gy.batch);
  require(groups > 0 && x.shape[1] % groups == 0 && gy.channels % groups == 0);
  const Convolution job{windows, gy.batch, groups, x.shape[1] / groups, gy.channels / groups};
  Tensor gw = empty(windows.shape(gy.channels, job.inputs, &WindowAxis::ksize));
  if (is_depthwise(job)) {
    depthwise_weight_grad(job, Images(x, windows, kInput), gy, gw.data);
  } else if (winograd && winograd_pays(job)) {
    winograd_weight_grad(job, Images(x, windows, kInput), gy, gw.data);
  } else {
    direct_weight_grad(job, x, gy, gw.data);
  }
  return gw;
}
KERNEL(convolve_weight_grad);

}  // namespace
}  // namespace kusari
