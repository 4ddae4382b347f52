// Elementary functions on vectors, good to a few units in the last place. NaN passes through.
#pragma once

#include <cmath>

#include "core/simd.h"

namespace kusari {

// Both return `x` where it is NaN.
KUSARI_INLINE Vec at_least(Vec x, Vec bound) { return x < bound ? bound : x; }
KUSARI_INLINE Vec at_most(Vec x, Vec bound) { return x > bound ? bound : x; }
KUSARI_INLINE Vec at_least(Vec x, float bound) { return at_least(x, splat(bound)); }
KUSARI_INLINE Vec at_most(Vec x, float bound) { return at_most(x, splat(bound)); }

KUSARI_INLINE Vec abs(Vec x) { return Vec(IntVec(x) & 0x7fffffff); }
KUSARI_INLINE Vec with_sign_of(Vec magnitude, Vec x) {
  return Vec(IntVec(abs(magnitude)) | (IntVec(x) & INT32_MIN));
}

KUSARI_INLINE Vec sqrt(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  for (int i = 0; i < kLanes; ++i) x[i] = std::sqrt(x[i]);
  return x;
#endif
}

// exp(x) = 2^power * (1 + excess), where the excess lies between -0.3 and 0.42.
struct SplitExp {
  Vec power, excess;

  KUSARI_INLINE explicit SplitExp(Vec x) {
    x = at_most(at_least(x, -105.0f), 89.0f);
    constexpr float kRounder = 12582912.0f;  // adding 1.5 * 2^23 drops the fraction
    power = (x * 1.44269504f + kRounder) - kRounder;
    const Vec r = (x - power * 0.693359375f) + power * 2.12194440e-4f;  // ln 2 in two parts
    Vec series = r * (1.0f / 5040) + 1.0f / 720;
    series = series * r + 1.0f / 120;
    series = series * r + 1.0f / 24;
    series = series * r + 1.0f / 6;
    series = series * r + 0.5f;
    excess = series * (r * r) + r;
  }

  KUSARI_INLINE Vec scaled(Vec v) const {
#if defined(__AVX512F__)
    return _mm512_maskz_scalef_ps(0xffff, v, power);
#else
    // In two halves, so that results may overflow or be subnormal.
    const IntVec n = __builtin_convertvector(power == power ? power : Vec{}, IntVec);
    const IntVec half = n >> 1;
    return v * Vec((half + 127) << 23) * Vec((n - half + 127) << 23);
#endif
  }
};

KUSARI_INLINE Vec exp(Vec x) {
  const SplitExp split(x);
  return split.scaled(split.excess + 1.0f);
}

// A quicker exp for x up to 0. Results below 1e-37 are zero, since subnormal factors are slow.
KUSARI_INLINE Vec exp_of_negative(Vec x) {
  constexpr float kRounder = 12582912.0f + 127;  // leaves the biased exponent in the lowest bits
  const Vec rounded = x * 1.44269504f + kRounder, power = rounded - kRounder;
  const Vec r = (x - power * 0.693359375f) + power * 2.12194440e-4f;
  Vec series = r * 0.00829030827f + 0.0418979662f;  // a minimax fit, good to 1e-7
  series = series * r + 0.166676365f;
  series = series * r + 0.499991493f;
  series = series * r + 0.999999707f;
  return x < -85.0f ? Vec{} : (series * r + 1.0f) * Vec((IntVec(rounded) & 255) << 23);
}

KUSARI_INLINE Vec expm1_of_negative(Vec x) {
  const SplitExp split(at_least(x, -30.0f));
  const Vec scale = split.scaled(splat(1));
  return scale * split.excess + (scale - 1.0f);
}

// log(1 + x) for x from -0.5 to 1, as 2 atanh(x / (2 + x)).
KUSARI_INLINE Vec log1p_of_fraction(Vec x) {
  const Vec s = x / (x + 2.0f), square = s * s;
  Vec series = splat(2.0f / 15);
#pragma GCC unroll 8
  for (int odd = 13; odd > 0; odd -= 2) series = series * square + 2.0f / odd;
  return series * s;
}

KUSARI_INLINE Vec log(Vec x) {
  const IntVec subnormal = x < 1.17549435e-38f;
  const IntVec bits = IntVec(abs(subnormal ? x * 8388608.0f : x));
  const IntVec exponent = (bits - 0x3f3504f3) >> 23;  // leaves a mantissa from 0.71 to 1.41
  const Vec mantissa = Vec(bits - exponent * (1 << 23));
  const Vec power = __builtin_convertvector(exponent - (subnormal & 23), Vec);
  const Vec y =
      (log1p_of_fraction(mantissa - 1.0f) - power * 2.12194440e-4f) + power * 0.693359375f;
  return x > 0 ? (x < INFINITY ? y : x) : x == 0 ? splat(-INFINITY) : splat(NAN);
}

KUSARI_INLINE Vec sigmoid(Vec x) {
  const Vec small = exp(-abs(x));
  return (x < 0 ? small : splat(1)) / (small + 1.0f);
}

KUSARI_INLINE Vec tanh(Vec x) {
  const Vec t = expm1_of_negative(-2.0f * abs(x));
  return with_sign_of(t / (t + 2.0f), x);
}

// ndtr(-|x|) / exp(-x * x / 2), as a least-squares fit with a relative error of 3e-7 for |x| < 15.
KUSARI_INLINE Vec normal_tail_ratio(Vec x) {
  const Vec t = 1.0f / (1.0f + 0.3f * abs(x));
  Vec series = t * 0.0357930735f - 0.157533586f;
  series = series * t + 0.206631869f;
  series = series * t - 0.0536644496f;
  series = series * t + 0.128404245f;
  series = series * t + 0.100005217f;
  series = series * t + 0.120732509f;
  series = series * t + 0.119631104f;
  return series * t;
}

KUSARI_INLINE Vec erf(Vec x) {
  // Below 1, Taylor's series keeps the digits that a difference from 1 would lose.
  const Vec square = x * x;
  Vec series = splat(1.0f / 21);
#pragma GCC unroll 10
  for (int n = 10; n > 0; --n) series = 1.0f / (2 * n - 1) - series * square * (1.0f / n);
  const Vec far = 1.0f - 2.0f * normal_tail_ratio(1.41421356f * x) * exp(-square);
  return square < 1 ? series * 1.12837917f * x : with_sign_of(far, x);
}

}  // namespace kusari
