// See kusari/kernels/elementwise.py.
#include "core/kernel.h"

namespace kusari {
namespace {

Tensor add(const Tensor& a, const Tensor& b) {
  return map(kCheap, [](Vec a, Vec b) { return a + b; }, a, b);
}
KERNEL(add);

void add_into(const Target& total, const Tensor& addend) {
  require_no_overlap(total, addend);
  update(total, [](Vec a, Vec b) { return a + b; }, addend);
}
KERNEL(add_into);

Tensor subtract(const Tensor& a, const Tensor& b) {
  return map(kCheap, [](Vec a, Vec b) { return a - b; }, a, b);
}
KERNEL(subtract);

Tensor multiply(const Tensor& a, const Tensor& b) {
  return map(kCheap, [](Vec a, Vec b) { return a * b; }, a, b);
}
KERNEL(multiply);

Tensor divide(const Tensor& a, const Tensor& b) {
  return map(kCheap, [](Vec a, Vec b) { return a / b; }, a, b);
}
KERNEL(divide);

Tensor scale(const Tensor& x, double factor) {
  return map(kCheap, [c = float(factor)](Vec x) { return x * c; }, x);
}
KERNEL(scale);

Tensor shift(const Tensor& x, double offset) {
  return map(kCheap, [c = float(offset)](Vec x) { return x + c; }, x);
}
KERNEL(shift);

Tensor subtract_from(const Tensor& x, double minuend) {
  return map(kCheap, [c = float(minuend)](Vec x) { return c - x; }, x);
}
KERNEL(subtract_from);

// Whole and half exponents by products and a root. Beyond 8 their rounding errors would add up.
Tensor power(const Tensor& x, double exponent) {
  require(std::abs(exponent) <= 8 && std::fmod(exponent, 0.5) == 0);
  const int whole = std::abs(exponent);
  const bool root = whole != std::abs(exponent), inverse = exponent < 0;
  const auto f = [=](Vec x) {
    if (root && exponent != 0.5) x = (x == 0 || x == -INFINITY) ? abs(x) : x;  // as pow has it
    Vec y = root ? sqrt(x) : splat(1);
    for (int bits = whole; bits; bits >>= 1, x *= x) y = bits & 1 ? y * x : y;
    return inverse ? 1.0f / y : y;
  };
  return map(2 * kCheap, f, x);
}
KERNEL(power);

}  // namespace
}  // namespace kusari
