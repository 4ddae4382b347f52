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

}  // namespace
}  // namespace kusari
