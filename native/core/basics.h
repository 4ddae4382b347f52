// Integer helpers, ranges, and the way to decline an input.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <utility>

#define KUSARI_INLINE inline __attribute__((always_inline))

namespace kusari {

using Index = std::ptrdiff_t;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index unit) { return ceil_div(a, unit) * unit; }

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
  // The piece of at most `length` that starts at `first`.
  Range from(Index first, Index length) const { return {first, std::min(first + length, end)}; }
};

// Part `part` of `parts` nearly equal parts of [0, n), cut at multiples of `unit`.
inline Range share(Index n, Index parts, Index part, Index unit = 1) {
  const Index units = ceil_div(n, unit);
  return {std::min(n, units * part / parts * unit), std::min(n, units * (part + 1) / parts * unit)};
}

// The length, a multiple of `unit`, that cuts `n` into the fewest even blocks of about `most`.
inline Index even_block(Index n, Index most, Index unit = 1) {
  if (n <= most) return round_up(std::max<Index>(n, 1), unit);
  return round_up(ceil_div(n, ceil_div(n, std::max(most, unit))), unit);
}

// Hands a call back to the kernel's Python version, which computes it or explains what is wrong.
struct Unsupported {};

inline void require(bool condition) {
  if (!condition) throw Unsupported();
}

// A borrowed callable: no allocation, and no template in the code that calls it.
template <class Signature>
class Callback;

template <class Result, class... Args>
class Callback<Result(Args...)> {
 public:
  template <class F, class = std::enable_if_t<!std::is_same_v<F, Callback>>>
  Callback(const F& f)
      : target_(&f), call_([](const void* target, Args... args) -> Result {
          return (*static_cast<const F*>(target))(args...);
        }) {}
  Result operator()(Args... args) const { return call_(target_, args...); }

 private:
  const void* target_;
  Result (*call_)(const void*, Args...);
};

// Calls f(0) to f(N - 1) with compile-time constants, so that small arrays stay in registers.
template <class F, int... I>
KUSARI_INLINE void unroll(F&& f, std::integer_sequence<int, I...>) {
  (f(std::integral_constant<int, I>()), ...);
}

template <int N, class F>
KUSARI_INLINE void unroll(F&& f) {
  unroll(f, std::make_integer_sequence<int, N>());
}

}  // namespace kusari
