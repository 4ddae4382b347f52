// See kusari/kernels/gating.py.
#include "core/kernel.h"
#include "kernels/gates.h"

namespace kusari {
namespace {

template <class Gate>
Tensor gated(const Tensor& x) {
  return map(2 * kTranscendental, [](Vec x) { return kusari::gated<Gate>(x); }, x);
}

template <class Gate>
Tensor gated_grad(const Tensor& x, const Tensor& gy) {
  const auto f = [](Vec x, Vec gy) { return kusari::gated_grad<Gate>(x, gy); };
  return map(2 * kTranscendental, f, x, gy);
}

Tensor gelu(const Tensor& x) { return gated<NormalGate>(x); }
KERNEL(gelu);

Tensor gelu_grad(const Tensor& x, const Tensor& gy) { return gated_grad<NormalGate>(x, gy); }
KERNEL(gelu_grad);

Tensor gelu_tanh(const Tensor& x) { return gated<CubicGate>(x); }
KERNEL(gelu_tanh);

Tensor gelu_tanh_grad(const Tensor& x, const Tensor& gy) { return gated_grad<CubicGate>(x, gy); }
KERNEL(gelu_tanh_grad);

Tensor silu(const Tensor& x) { return gated<SigmoidGate>(x); }
KERNEL(silu);

Tensor silu_grad(const Tensor& x, const Tensor& gy) { return gated_grad<SigmoidGate>(x, gy); }
KERNEL(silu_grad);

}  // namespace
}  // namespace kusari
