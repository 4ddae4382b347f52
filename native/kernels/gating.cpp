// See kusari/kernels/gating.py.
#include "core/kernel.h"

namespace kusari {
namespace {

constexpr float kNormalPeak = 0.398942280f;
constexpr float kLinear = 1.59576912f, kCubic = kLinear * 0.044715f;
// Beyond this every gate is exactly 0 or 1, and bounding x there avoids inf * 0.
constexpr float kReach = 110.0f;

// Each gate has its value and its slope at x.
struct NormalGate {
  Vec value, slope;

  KUSARI_INLINE explicit NormalGate(Vec x) {
    const Vec bell = exp(-0.5f * x * x);
    const Vec tail = normal_tail_ratio(x) * bell;
    value = x < 0 ? tail : 1.0f - tail;
    slope = kNormalPeak * bell;
  }
};

struct SigmoidGate {
  Vec value, slope;

  KUSARI_INLINE explicit SigmoidGate(Vec x) : value(sigmoid(x)), slope(value * (1.0f - value)) {}
};

struct CubicGate : SigmoidGate {
  KUSARI_INLINE explicit CubicGate(Vec x) : SigmoidGate(x * (kLinear + kCubic * x * x)) {
    slope *= kLinear + 3 * kCubic * x * x;
  }
};

template <class Gate>
Tensor gated(const Tensor& x) {
  const auto f = [](Vec x) {
    x = at_least(x, -kReach);
    return x * Gate(at_most(x, kReach)).value;
  };
  return map(2 * kTranscendental, f, x);
}

template <class Gate>
Tensor gated_grad(const Tensor& x, const Tensor& gy) {
  const auto f = [](Vec x, Vec gy) {
    x = at_most(at_least(x, -kReach), kReach);
    const Gate gate(x);
    return gy * (gate.value + x * gate.slope);
  };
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
