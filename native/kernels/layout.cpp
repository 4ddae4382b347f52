// See kusari/kernels/layout.py.
#include "core/kernel.h"

namespace kusari {
namespace {

Tensor copy(const Tensor& x) {
  Tensor result = empty(x.shape);
  copy_into(result, x);
  return result;
}
KERNEL(copy);

void assign(const Target& target, const Tensor& x) {
  require_no_overlap(target, x);
  copy_into(target, x);
}
KERNEL(assign);

Tensor empty_like(const Tensor& prototype, const Axes& shape) {
  for (Index length : shape) require(length > 0);
  return shape.rank == prototype.rank() ? empty(shape, memory_order(prototype)) : empty(shape);
}
KERNEL(empty_like);

}  // namespace
}  // namespace kusari
