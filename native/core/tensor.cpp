#include "core/tensor.h"

#include <cstdlib>

#include "core/loop.h"
#include "core/simd.h"
#include "core/threads.h"

namespace kusari {
namespace {

Axes c_order(int rank) {
  Axes order;
  for (int axis = 0; axis < rank; ++axis) order.push(axis);
  return order;
}

// Copies squares whose rows are contiguous in `from` along `axis`, and in `to` along the last.
void copy_transposing(float* to, const float* from, Loop loop, int axis) {
  const int last = loop.shape.rank - 1;
  const Index rows = loop.shape[last], columns = loop.shape[axis];
  const Index from_stride = loop.strides[1][last], to_stride = loop.strides[0][axis];
  constexpr Index kBlock = 64;
  loop.shape[last] = ceil_div(rows, kBlock);
  loop.shape[axis] = ceil_div(columns, kBlock);
  for (int operand : {0, 1}) {
    loop.strides[operand][last] *= kBlock;
    loop.strides[operand][axis] *= kBlock;
  }
  const double cycles = 0.4 * std::min(rows, kBlock) * std::min(columns, kBlock);
  parallel_for(loop.shape.product(), cycles, 1, [&](Range blocks) {
    LoopPosition at(loop, blocks.begin);
    for (Index block = blocks.begin; block < blocks.end; ++block, at.advance(1, last)) {
      const Index height = std::min(kBlock, rows - at.index[last] * kBlock);
      const Index width = std::min(kBlock, columns - at.index[axis] * kBlock);
      each_vector(width, [&](Index j, auto across) {
        each_vector(height, [&](Index i, auto down) {
          Vec square[kLanes];
          load_transposed(square, from + at.offset[1] + i * from_stride + j, from_stride,
                          down.count, across);
          float* corner = to + at.offset[0] + j * to_stride + i;
#pragma GCC unroll 16
          for (int k = 0; k < kLanes; ++k) {
            if (k < across.count) store(corner + k * to_stride, square[k], down);
          }
        });
      });
    }
  });
}

}  // namespace

Axes memory_order(const Tensor& x) {
  Axes order = c_order(x.rank());
  // The stride of an axis of length 1, or of a repeated one, says nothing: those keep their place.
  const auto telling = [&](Index axis) { return x.shape[axis] > 1 && x.strides[axis] != 0; };
  for (int i = 0; i < order.rank; ++i) {
    for (int j = i + 1; j < order.rank && telling(order[i]); ++j) {
      if (telling(order[j]) && std::abs(x.strides[order[j]]) > std::abs(x.strides[order[i]])) {
        std::swap(order[i], order[j]);
      }
    }
  }
  return order;
}

Tensor empty(const Axes& shape, const Axes& order) {
  Tensor result{nullptr, shape, shape, {}};
  double bytes = sizeof(float);
  for (Index length : shape) bytes *= length;
  if (bytes > kMostFloats * sizeof(float)) throw OutOfMemory(bytes);
  Index size = 1;
  for (int i = shape.rank - 1; i >= 0; --i) {
    result.strides[order[i]] = size;
    size *= shape[order[i]];
  }
  result.owner = Buffer(size);
  result.data = result.owner.data();
  return result;
}

Tensor empty(const Axes& shape) { return empty(shape, c_order(shape.rank)); }

Tensor permuted(const Tensor& x, const Axes& order) {
  Tensor result = x;
  for (int i = 0; i < order.rank; ++i) {
    result.shape[i] = x.shape[order[i]];
    result.strides[i] = x.strides[order[i]];
  }
  return result;
}

Axes broadcast_shapes(const Axes& a, const Axes& b) {
  if (a.rank < b.rank) return broadcast_shapes(b, a);
  Axes shape = a;
  for (int axis = 0; axis < b.rank; ++axis) {
    Index& length = shape[axis + a.rank - b.rank];
    require(length == b[axis] || length == 1 || b[axis] == 1);
    length = std::max(length, b[axis]);
  }
  return shape;
}

Tensor broadcast(const Tensor& x, const Axes& shape) {
  require(broadcast_shapes(x.shape, shape) == shape);
  Tensor result{x.data, shape, shape, x.owner};
  for (int axis = 0; axis < shape.rank; ++axis) {
    const int own = axis - (shape.rank - x.rank());
    result.strides[axis] = own >= 0 && x.shape[own] > 1 ? x.strides[own] : 0;
  }
  return result;
}

void copy_into(const Tensor& to, const Tensor& from) {
  require(to.shape == from.shape);
  const Tensor* operands[] = {&to, &from};
  const Loop loop(operands, 2);
  const int last = loop.shape.rank - 1;
  if (loop.strides[0][last] == 1 && std::abs(loop.strides[1][last]) > 1) {
    for (int axis = 0; axis < last; ++axis) {
      if (loop.strides[1][axis] == 1) return copy_transposing(to.data, from.data, loop, axis);
    }
  }
  loop.for_each_run(
      0.25, [](float* out, const float* const* in, Index n) { copy_floats(out, in[0], n); });
}

Tensor contiguous(const Tensor& x) {
  if (x.contiguous()) return x;
  Tensor result = empty(x.shape);
  copy_into(result, x);
  return result;
}

Tensor contiguous(const Tensor& x, const Axes& shape) {
  require(x.shape == shape);
  return contiguous(x);
}

Tensor contiguous_matrix(const Tensor& x) {
  require(x.rank() == 2);
  return contiguous(x);
}

}  // namespace kusari
