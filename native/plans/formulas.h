// The elementwise operations that steps can be told to apply, by name.
#pragma once

#include "plans/step.h"

namespace kusari::plans {

// Rows of contiguous floats. `to` may be one of the operands.
struct Block {
  float* to;
  const float *a, *b;
  Index to_step, a_step, b_step, rows, columns;
};

// An operation of one or two operands, with its two constants. Python gives (name, p, q).
struct Formula {
  void (*apply)(const Block& block, float p, float q) = nullptr;
  const char* name = "";
  double cycles = 0;  // for a vector
  float p = 0, q = 0;

  bool is(const char* other) const { return !std::strcmp(name, other); }
  void in_place(float* values, Index step, Index rows, Index columns) const {
    apply({values, values, values, step, step, step, rows, columns}, p, q);
  }
};

bool read(PyObject* object, Formula& value);

// Like `store`, but in line where a masked store is slow.
KUSARI_INLINE void put(float* to, Vec value, Whole) { store(to, value); }
KUSARI_INLINE void put(float* to, Vec value, Part part) {
  if (kLanes > 8 || part.count == kLanes) return store(to, value, part);
  alignas(sizeof(Vec)) float lanes[kLanes];
  store(lanes, value);
  const int fours = part.count & 4, twos = part.count & 6;
  if (fours) std::memcpy(to, lanes, 16);
  if (part.count & 2) std::memcpy(to + fours, lanes + fours, 8);
  if (part.count & 1) to[twos] = lanes[twos];
}

// Keeps the compiler from loading `value` again for each use.
KUSARI_INLINE void keep_in_register([[maybe_unused]] Vec& value) {
#if defined(__SSE2__)
  asm("" : "+v"(value));
#endif
}

// 1 + exp(-x), with half the work of `exp`. Beyond 1e38 it is infinite.
KUSARI_INLINE Vec inverse_sigmoid(Vec x) {
  const Vec u = at_most(at_least(x, -88.5f), 80.0f);
  const Vec rounded = u * -1.44269504f + (12582912.0f + 127);  // its low bits are the exponent
  const Vec power = rounded - (12582912.0f + 127);
  const Vec r = (power * -0.693359375f - u) + power * 2.12194440e-4f;
  Vec series = r * 0.00828929059f + 0.0418978221f;
  series = series * r + 0.166676521f;
  series = series * r + 0.499991506f;
  series = series * r + 0.999999701f;
  series = series * r + 1.0f;
  using Bits = uint32_t __attribute__((vector_size(kLanes * 4)));
  return series * Vec(Bits(rounded) << 23) + 1.0f;
}

// x * ndtr(x) to within 2e-7 and rounding, from a fit of the logit of ndtr.
KUSARI_INLINE Vec quick_gelu(Vec x) {
  const Vec square = at_most(x * x, 36.0f);
  Vec series = square * 2.79438737e-09f - 2.33049331e-07f;
  series = series * square + 7.43318827e-06f;
  series = series * square - 0.000107089421f;
  series = series * square - 7.66938196e-05f;
  series = series * square + 0.0726817785f;
  series = series * square + 1.59576355f;
  return at_least(x, -88.5f) / inverse_sigmoid(x * series);
}

// The activations that batch normalization can take along: each has `value(x)` and `grad(x, gy)`.
struct Unchanged {
  float p, q;
  KUSARI_INLINE Vec value(Vec x) const { return x; }
  KUSARI_INLINE Vec grad(Vec, Vec gy) const { return gy; }
};

struct Clipped {
  float p, q;
  KUSARI_INLINE Vec value(Vec x) const { return at_most(at_least(x, p), q); }
  KUSARI_INLINE Vec grad(Vec x, Vec gy) const { return Vec(IntVec(gy) & (x > p) & ~(x > q)); }
};

struct Leaky {
  float p, q;
  KUSARI_INLINE Vec value(Vec x) const { return grad(x, x); }
  KUSARI_INLINE Vec grad(Vec x, Vec gy) const { return x > 0 ? gy : gy * p; }
};

struct Silu {
  float p, q;
  KUSARI_INLINE Vec value(Vec x) const { return at_least(x, -88.5f) / inverse_sigmoid(x); }
  KUSARI_INLINE Vec grad(Vec x, Vec gy) const {
    x = at_most(at_least(x, -88.5f), 80.0f);
    const Vec gate = 1.0f / inverse_sigmoid(x);
    return gy * gate * (1.0f + x * (1.0f - gate));
  }
};

struct HardSwish {
  float p, q;
  static KUSARI_INLINE Vec gate(Vec x) {
    return at_most(at_least(x + 3.0f, 0.0f), 6.0f) * (1.0f / 6);
  }
  KUSARI_INLINE Vec value(Vec x) const { return x * gate(x); }
  KUSARI_INLINE Vec grad(Vec x, Vec gy) const {
    return gy * (gate(x) + (abs(x) <= 3 ? x * (1.0f / 6) : Vec{}));
  }
};

}  // namespace kusari::plans
