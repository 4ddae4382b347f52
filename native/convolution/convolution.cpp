// Checks the shapes and chooses the algorithm. See kusari/kernels/convolution.py.
#include "convolution/algorithms.h"
#include "core/kernel.h"

namespace kusari {
namespace {

bool is_depthwise(const Convolution& job) {
  return job.inputs == 1 && job.outputs == 1 && job.windows.taps() <= 4096;
}

bool has_many_groups(const Convolution& job) { return job.groups > kLanes / 4; }

}  // namespace

void run_filter(const Filtering& job, const Tensor& source, const Images& target, bool winograd) {
  const auto images = [&] { return Images(source, job.windows, job.source_side()); };
  if (is_depthwise(job) && (has_many_groups(job) || fills_vectors_flat(job))) {
    return filter_depthwise(job, images(), target);
  }
  if (const Convolution merged = with_merged_groups(job); merged.groups < job.groups) {
    const Buffer weights = merged_weights(job, merged, job.weights);
    run_filter({merged, weights.data(), job.bias, job.transposed}, source, target, false);
    if (is_finite(target)) return;
  }
  if (winograd && winograd_pays(job) && filter_by_winograd(job, images(), target)) return;
  if (is_narrow(job)) return filter_narrow(job, images(), target);
  filter_directly(job, source, target);
}

void run_weight_grad(const Convolution& job, const Tensor& x, const Images& gy, float* gw,
                     bool winograd) {
  const auto images = [&] { return Images(x, job.windows, kInput); };
  if (is_depthwise(job) && has_many_groups(job))
    return depthwise_weight_grad(job, images(), gy, gw);
  if (const Convolution merged = with_merged_groups(job); merged.groups < job.groups) {
    const Buffer blocks(merged.weight_count());
    direct_weight_grad(merged, x, gy, blocks.data());
    return split_weights(job, merged, blocks.data(), gw);
  }
  if (winograd && winograd_pays(job) && winograd_weight_grad(job, images(), gy, gw)) return;
  direct_weight_grad(job, x, gy, gw);
}

namespace {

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
  run_filter(job, source, target, winograd);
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
  run_weight_grad(job, x, gy, gw.data, winograd);
  return gw;
}
KERNEL(convolve_weight_grad);

}  // namespace
}  // namespace kusari
