// See kusari/kernels/products.py.
#include "core/kernel.h"
#include "products/product.h"

namespace kusari {
namespace {

// The first matrix of a stack.
Matrix matrix_of(const Tensor& x) {
  const int row = x.rank() - 2, column = row + 1;
  return {x.data, x.shape[row], x.shape[column], x.strides[row], x.strides[column]};
}

Tensor stack_of(const Tensor& x) {
  Tensor stack = x;
  stack.shape.rank = stack.strides.rank = x.rank() - 2;
  return stack;
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  require(a.rank() >= 2 && b.rank() >= 2);
  Matrix left = matrix_of(a);
  const Matrix right = matrix_of(b);
  require(left.columns == right.rows);
  const Axes stack = broadcast_shapes(stack_of(a).shape, stack_of(b).shape);
  Axes shape = stack;
  shape.push(left.rows);
  shape.push(right.columns);
  Tensor y = empty(shape);
  if (stack.rank == 0 || (stack_of(b).size() == 1 && a.contiguous())) {
    if (stack.rank) left = {a.data, a.size() / left.columns, left.columns, left.columns, 1};
    multiply(left, right, nullptr, y.data, right.columns, thread_count());
    return y;
  }
  const Tensor lefts = broadcast(stack_of(a), stack), rights = broadcast(stack_of(b), stack);
  const Index size = left.rows * right.columns;
  const double cycles = 200 + product_cycles(double(size) * left.columns);
  run_jobs(stack.product(), cycles, [&](Index job, int threads) {
    Matrix p = left, q = right;
    Index rest = job;
    for (int axis = stack.rank - 1; axis >= 0; rest /= stack[axis--]) {
      p.data += rest % stack[axis] * lefts.strides[axis];
      q.data += rest % stack[axis] * rights.strides[axis];
    }
    multiply(p, q, nullptr, y.data + job * size, right.columns, threads);
  });
  return y;
}
KERNEL(matmul);

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  require(x.rank() == 2 && weight.rank() == 2 && x.shape[1] == weight.shape[1]);
  const Index outputs = weight.shape[0];
  const Tensor offsets = bias ? contiguous(*bias, {outputs}) : Tensor();
  Tensor y = empty({x.shape[0], outputs});
  multiply(matrix_of(x), matrix_of(weight).transposed(), offsets.data, y.data, outputs,
           thread_count());
  return y;
}
KERNEL(linear);

}  // namespace
}  // namespace kusari
