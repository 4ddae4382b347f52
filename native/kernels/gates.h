// Activations of the form x * gate(x).
#pragma once

#include "core/vector_math.h"

namespace kusari {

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
KUSARI_INLINE Vec gated(Vec x) {
  x = at_least(x, -kReach);
  return x * Gate(at_most(x, kReach)).value;
}

template <class Gate>
KUSARI_INLINE Vec gated_grad(Vec x, Vec gy) {
  x = at_most(at_least(x, -kReach), kReach);
  const Gate gate(x);
  return gy * (gate.value + x * gate.slope);
}

}  // namespace kusari
