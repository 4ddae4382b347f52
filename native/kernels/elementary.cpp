// See kusari/kernels/elementary.py.
#include "core/kernel.h"
#include "kernels/wide_math.h"

namespace kusari {
namespace {

using wide::kLog2, wide::kRoot2, wide::Wide;

// The result, and 1 if any of it is not finite.
using Result = std::tuple<Tensor, double>;

template <class F, size_t... I>
Result map_noting(double cycles, F f, const Tensor* const (&inputs)[sizeof...(I)],
                  std::index_sequence<I...>) {
  Tensor y = empty_for(inputs, sizeof...(I));
  std::atomic<bool> finite{true};
  map_runs(y, inputs, sizeof...(I), cycles, [&](float* to, const float* const* in, Index n) {
    IntVec bits{};                           // of y - y, which is zero or NaN
    for (Index i = 0; i < n; i += kLanes) {  // one copy of f, since the functions are long
      const Part lanes = first_lanes(n - i);
      const bool whole = lanes.count == kLanes;
      const Vec result =
          f((whole ? load(in[I] + i) : or_else(load(in[I] + i, lanes), lanes, in[I][i]))...);
      whole ? store(to + i, result) : store(to + i, result, lanes);
      bits |= IntVec(result - result);
    }
    if (lane_bits(bits != 0)) finite.store(false, std::memory_order_relaxed);
  });
  return {y, !finite};
}

template <class F, class... Inputs>
Result in_float(F f, const Inputs&... x) {
  const Tensor* const inputs[] = {&x...};
  return map_noting(kTranscendental, f, inputs, std::index_sequence_for<Inputs...>());
}

template <class F, class... Inputs>
Result in_double(F f, const Inputs&... x) {
  const Tensor* const inputs[] = {&x...};
  const auto both_halves = [f](auto... v) { return wide::in_double(f, v...); };
  return map_noting(3 * kTranscendental, both_halves, inputs, std::index_sequence_for<Inputs...>());
}

KUSARI_INLINE Wide other_leg(Wide x) { return wide::sqrt((1 - x) * (1 + x)); }
KUSARI_INLINE Wide inverse_erfc(Wide x) { return wide::inverse_erf(1 - x, x * (2 - x)); }

#define OF_X(Type, formula) [](Type x) __attribute__((always_inline)) { return formula; }

Result unary(const Tensor& x, Index function) {
  using namespace wide;
  // In the order of UNARY.
  enum {
    kExp,
    kLog,
    kSqrt,
    kRsqrt,
    kSign,
    kExpm1,
    kLog1p,
    kLogBase2,
    kLogBase10,
    kSin,
    kCos,
    kTan,
    kArcsin,
    kArccos,
    kArctan,
    kSinh,
    kCosh,
    kArctanh,
    kErfc,
    kErfcx,
    kNdtr,
    kLogNdtr,
    kErfinv,
    kErfcinv,
    kNdtri,
    kGammaln,
    kDigamma,
    kTrigamma
  };
  const auto of = [&](auto f) { return kusari::in_double(f, x); };
  switch (function) {
    case kExp:
      return in_float(OF_X(Vec, kusari::exp(x)), x);
    case kLog:
      return in_float(OF_X(Vec, kusari::log(x)), x);
    case kSqrt:
      return in_float(OF_X(Vec, kusari::sqrt(x)), x);
    case kRsqrt:
      return in_float(OF_X(Vec, 1.0f / kusari::sqrt(x)), x);
    case kSign:
      return in_float(OF_X(Vec, x > 0 ? splat(1) : x < 0 ? splat(-1) : x - x), x);
    case kExpm1:
      return of(OF_X(Wide, x == 0 ? x : expm1(x)));
    case kLog1p:
      return of(OF_X(Wide, log1p(x)));
    case kLogBase2:
      return of(OF_X(Wide, log(x) * (1 / kLog2)));
    case kLogBase10:
      return of(OF_X(Wide, log(x) * 0.4342944819032518));
    case kSin:
      return of(OF_X(Wide, times_sign(Turn(abs(x)).sine_after(0), x)));
    case kCos:
      return of(OF_X(Wide, Turn(x).sine_after(1)));
    case kTan:
      return of([](Wide x) {
        const Turn turn(abs(x));
        return times_sign(turn.sine_after(0) / turn.sine_after(1), x);
      });
    case kArcsin:
      return of(OF_X(Wide, arctan2(x, other_leg(x))));
    case kArccos:
      return of(OF_X(Wide, arctan2(other_leg(x), x)));
    case kArctan:
      return of(OF_X(Wide, arctan2(x, all(1))));
    case kSinh:
      return of([](Wide x) {
        const Wide t = expm1(abs(x));
        return times_sign(0.5 * (t + t / (t + 1)), x);
      });
    case kCosh:
      return of(OF_X(Wide, 0.5 * exp(x) + 0.5 / exp(x)));
    case kArctanh:
      return of(OF_X(Wide, times_sign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)));
    case kErfc:
      return of(OF_X(Wide, erfc(x)));
    case kErfcx:
      return of(OF_X(Wide, x < 0 ? 2 * exp(x * x) - tail_ratio(x) : tail_ratio(x)));
    case kNdtr:
      return of(OF_X(Wide, 0.5 * erfc(x * (-1 / kRoot2))));
    case kLogNdtr:
      return of([](Wide x) {
        const Wide ratio = 0.5 * tail_ratio(x * (1 / kRoot2)), exponent = -0.5 * x * x;
        return x < 0 ? log(ratio) + exponent : log1p(-ratio * exp(exponent));
      });
    case kErfinv:
      return of(OF_X(Wide, inverse_erf(x, (1 - x) * (1 + x))));
    case kErfcinv:
      return of(OF_X(Wide, inverse_erfc(x)));
    case kNdtri:
      return of(OF_X(Wide, 0 - kRoot2 * inverse_erfc(2 * x)));
    case kGammaln:
      return of(OF_X(Wide, log_gamma(x)));
    case kDigamma:
      return of(OF_X(Wide, digamma(x)));
    case kTrigamma:
      return of(OF_X(Wide, hurwitz_zeta(all(2), x, OF_X(Wide, 1 / (x * x)))));
  }
  throw Unsupported();
}
KERNEL(unary);

Result binary(const Tensor& a, const Tensor& b, Index function) {
  using namespace wide;
  enum { kPower, kArctan2, kFmod, kZeta };  // in the order of BINARY
  const auto of = [&](auto f) { return kusari::in_double(f, a, b); };
  switch (function) {
    case kPower:
      return of([](Wide a, Wide b) { return (Bits(a) == 0) & (b > 0) ? a : exp(b * log(a)); });
    case kArctan2:
      return of([](Wide a, Wide b) { return arctan2(a, b); });
    case kFmod:
      return of([](Wide a, Wide b) {
        // A quotient under 2^28 times a float is exact.
        const Wide quotient = abs(a / b), rest = abs(a) - (quotient + kRounder - kRounder) * abs(b);
        return only_if(quotient < 0x1p28, times_sign(rest < 0 ? rest + abs(b) : rest, a));
      });
    case kZeta:
      return of([](Wide s, Wide q) {
        return hurwitz_zeta(s, q, [s](Wide x) { return exp(-s * log(x)); });
      });
  }
  throw Unsupported();
}
KERNEL(binary);

}  // namespace
}  // namespace kusari
