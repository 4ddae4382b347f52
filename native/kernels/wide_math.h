// Functions on vectors of doubles, good to nine digits or so. A float result is then rounded only
// once, and formulas need little care about cancellation. Outside its range, each returns NaN.
#pragma once

#include <cmath>

#include "core/simd.h"

namespace kusari::wide {

constexpr int kWideLanes = kLanes / 2;
using Wide = double __attribute__((vector_size(kLanes * 4)));
using Bits = uint64_t __attribute__((vector_size(kLanes * 4)));
using Narrow = float __attribute__((vector_size(kLanes * 2)));

constexpr double kPi = 3.141592653589793, kLog2 = 0.6931471805599453, kRoot2 = 1.4142135623730951;
constexpr double kRounder = 0x1.8p52;  // adding it leaves the nearest integer in the lowest bits

template <int First, int... I>
KUSARI_INLINE Wide widened(Vec x, std::integer_sequence<int, I...>) {
  return Wide{x[First + I]...};
}

template <int... I>
KUSARI_INLINE Vec joined(Narrow low, Narrow high, std::integer_sequence<int, I...>) {
  return Vec{low[I]..., high[I]...};
}

// Applies f to each half of the lanes.
template <class F, class... Vectors>
KUSARI_INLINE Vec in_double(F f, Vectors... x) {
  constexpr auto kHalf = std::make_integer_sequence<int, kWideLanes>();
  return joined(__builtin_convertvector(f(widened<0>(x, kHalf)...), Narrow),
                __builtin_convertvector(f(widened<kWideLanes>(x, kHalf)...), Narrow), kHalf);
}

KUSARI_INLINE Wide all(double x) { return x - Wide{}; }
KUSARI_INLINE Wide abs(Wide x) { return Wide(Bits(x) << 1 >> 1); }
KUSARI_INLINE Wide times_sign(Wide y, Wide x) { return Wide(Bits(y) ^ Bits(x) >> 63 << 63); }

template <class Condition>
KUSARI_INLINE Wide only_if(Condition holds, Wide x) {
  return Wide(Bits(x) | ~Bits(holds));  // all ones is a NaN
}

KUSARI_INLINE Wide sqrt(Wide x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_pd(0xff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_pd(x);
#else
  return Wide{std::sqrt(x[0]), std::sqrt(x[1])};
#endif
}

// The coefficients start with the highest power.
template <class... Numbers>
KUSARI_INLINE Wide polynomial(Wide x, double first, Numbers... others) {
  Wide sum = all(first);
  ((sum = sum * x + double(others)), ...);
  return sum;
}

// exp(x) = scale * (1 + excess). Beyond 200 either way, a float has long been zero or infinite.
struct SplitExp {
  Wide scale, excess;

  KUSARI_INLINE explicit SplitExp(Wide x) {
    x = x < -200 ? all(-200) : x;
    x = x > 200 ? all(200) : x;
    const Wide rounded = x * (1 / kLog2) + kRounder, r = x - (rounded - kRounder) * kLog2;
    scale = Wide((Bits(rounded) + 1023) << 52);
    excess =
        r * polynomial(r, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1);
  }
};

KUSARI_INLINE Wide exp(Wide x) {
  const SplitExp split(x);
  return split.scale * split.excess + split.scale;
}

KUSARI_INLINE Wide expm1(Wide x) {
  const SplitExp split(x);
  return split.scale * split.excess - (1 - split.scale);
}

KUSARI_INLINE Wide log(Wide x) {
  // The mantissa lies between 0.71 and 1.41.
  const Bits exponent = (Bits(x) + (0x3ff0000000000000 - 0x3fe6a09e667f3bcd)) >> 52;
  const Wide mantissa = Wide(Bits(x) - ((exponent - 1023) << 52));
  const Wide power = Wide(exponent | Bits(all(0x1p52))) - (0x1p52 + 1023);
  const Wide s = (mantissa - 1) / (mantissa + 1);
  const Wide series = polynomial(s * s, 2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2);
  return only_if((x > 1e-300) & (x < 1e300), power * kLog2 + s * series);
}

KUSARI_INLINE Wide log1p(Wide x) { return abs(x) < 1e-5 ? x * (1 - 0.5 * x) : log(1 + x); }

// x = a whole number of quarter turns + rest.
struct Turn {
  Bits quarters;
  Wide sine, cosine;  // of the rest

  KUSARI_INLINE explicit Turn(Wide x) {
    const Wide rounded = x * (2 / kPi) + kRounder, count = rounded - kRounder;
    quarters = Bits(rounded);
    // pi / 2 in two parts, of which the first has 33 bits.
    const Wide rest = (x - count * 1.57079632673412561417) - count * 6.07710050650619224932e-11;
    const Wide r = only_if(abs(x) < 1e6, rest), square = r * r;
    sine =
        r * polynomial(square, -1.0 / 39916800, 1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1);
    cosine = polynomial(square, -1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -0.5, 1);
  }

  KUSARI_INLINE Wide sine_after(uint64_t more_quarters) const {
    const Bits turns = quarters + more_quarters, odd = -(turns & 1);
    return Wide(((Bits(cosine) & odd) | (Bits(sine) & ~odd)) ^ turns >> 1 << 63);
  }
};

KUSARI_INLINE Wide arctan2(Wide y, Wide x) {
  // Turned by none, one or two eighths, so that the tangent is at most 0.42.
  const Wide up = abs(y), across = abs(x);
  const auto flat = up <= (kRoot2 - 1) * across, steep = across < (kRoot2 - 1) * up;
  const Wide t = (flat    ? up
                  : steep ? -across
                          : up - across) /
                 (flat    ? across
                  : steep ? up
                          : up + across);
  const Wide series = polynomial(t * t, -1.0 / 19, 1.0 / 17, -1.0 / 15, 1.0 / 13, -1.0 / 11,
                                 1.0 / 9, -1.0 / 7, 1.0 / 5, -1.0 / 3, 1);
  const Wide angle = t * series + (flat ? Wide{} : steep ? all(kPi / 2) : all(kPi / 4));
  return times_sign(x < 0 ? kPi - angle : angle, y);
}

// erfc(|x|) / exp(-x * x), as a least-squares fit with a relative error of 2e-10.
KUSARI_INLINE Wide tail_ratio(Wide x) {
  const Wide t = 3 / (3 + abs(x));
  return t * polynomial(2 * t - 1, 5.762093499452e-07, -3.493913780081e-06, -8.436832160125e-06,
                        3.308963982101e-05, 9.070189685467e-05, -0.0001810705624445,
                        -0.001010578911862, -0.0004046802747937, 0.008942213907064, 0.0398426686925,
                        0.1034891094005, 0.196742781181, 0.294464817013, 0.3580023024021);
}

KUSARI_INLINE Wide erfc(Wide x) {
  const Wide tail = tail_ratio(x) * exp(-x * x);
  return x < 0 ? 2 - tail : tail;
}

// The inverse of erf at x, given 1 - x * x. A least-squares fit with a relative error of 6e-9.
KUSARI_INLINE Wide inverse_erf(Wide x, Wide complement) {
  const Wide u = sqrt(4 - log(complement)) * 0.7744206699948047 - 2.5488413399896097;
  return only_if(u <= 1, x * polynomial(u, 0.002196414064212, -0.001202390077769, -0.01104182700459,
                                        0.009598344380662, 0.0200041991155, -0.03002951902801,
                                        -0.003927470083603, 0.04075824131493, -0.04383716884044,
                                        0.006186194670938, 0.05420016888878, -0.09347008445039,
                                        0.07548970971231, -0.001241092219544, -0.1161919317199,
                                        1.60832467053, 2.448259197939));
}

// The gamma functions take positive numbers. They step up by 8, to where Stirling's series holds.
// The steps cancel digits near a root, so results there are left out.
KUSARI_INLINE Wide log_gamma(Wide x) {
  Wide product = x;
  for (int step = 1; step < 8; ++step) product *= x + double(step);
  const Wide z = x + 8, inverse = 1 / z;
  const Wide series = polynomial(inverse * inverse, -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12);
  const Wide y = (z - 0.5) * log(z) - z + 0.9189385332046728 + inverse * series - log(product);
  return only_if((x > 0) & (abs(y) > 1e-3), y);
}

KUSARI_INLINE Wide digamma(Wide x) {
  Wide product = x, slope = all(1);
  for (int step = 1; step < 8; ++step) {
    slope = slope * (x + double(step)) + product;
    product *= x + double(step);
  }
  const Wide inverse = 1 / (x + 8), square = inverse * inverse;
  const Wide series = polynomial(square, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12);
  const Wide y = log(x + 8) - 0.5 * inverse - square * series - slope / product;
  return only_if((x > 0) & (abs(y) > 1e-3), y);
}

// The sum of (q + k) ** -s, by Euler and Maclaurin from k = 8 on. power(x) is x ** -s.
template <class Power>
KUSARI_INLINE Wide hurwitz_zeta(Wide s, Wide q, Power power) {
  Wide sum{};
  for (int k = 0; k < 8; ++k) sum += power(q + double(k));
  const Wide z = q + 8, inverse = 1 / z;
  Wide tail = z / (s - 1) + 0.5, term = s * inverse, rising = s;
  for (double bernoulli : {1.0 / 12, -1.0 / 720, 1.0 / 30240, -1.0 / 1209600, 1.0 / 47900160}) {
    tail += bernoulli * term;
    term *= (rising + 1) * (rising + 2) * inverse * inverse;
    rising += 2;
  }
  return only_if((s > 1) & (s <= 8) & (q > 0) & (q < 1e9), sum + power(z) * tail);
}

}  // namespace kusari::wide
