// A strided array: a view of NumPy's memory, or a result that owns its own.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "core/memory.h"

namespace kusari {

constexpr int kMostAxes = 8;

// Lengths, strides or axis numbers.
struct Axes {
  int rank = 0;
  Index values[kMostAxes] = {};

  Axes() = default;
  Axes(std::initializer_list<Index> list) {
    for (Index value : list) push(value);
  }
  void push(Index value) {
    require(rank < kMostAxes);
    values[rank++] = value;
  }
  Index& operator[](int axis) { return values[axis]; }
  Index operator[](int axis) const { return values[axis]; }
  const Index* begin() const { return values; }
  const Index* end() const { return values + rank; }
  Index product() const {
    Index result = 1;
    for (Index value : *this) result *= value;
    return result;
  }
  bool operator==(const Axes& other) const {
    if (rank != other.rank) return false;
    for (int i = 0; i < rank; ++i) {
      if (values[i] != other.values[i]) return false;
    }
    return true;
  }
};

// As an argument it is never empty: such calls go to the Python version.
template <class T>
struct Array {
  T* data = nullptr;
  Axes shape, strides;  // strides count elements, and may be zero or negative
  Buffer owner;         // none for an argument

  int rank() const { return shape.rank; }
  Index size() const { return shape.product(); }

  bool contiguous() const {
    Index expected = 1;
    for (int axis = rank() - 1; axis >= 0; expected *= shape[axis--]) {
      if (shape[axis] > 1 && strides[axis] != expected) return false;
    }
    return true;
  }

  // The same memory, seen as elements of another type of the same size.
  template <class Other>
  Array<Other> as() const {
    static_assert(sizeof(Other) == sizeof(T));
    return {reinterpret_cast<Other*>(data), shape, strides, owner};
  }
};

using Tensor = Array<float>;
using Integers = Array<int32_t>;
using Halves = Array<uint16_t>;  // the bits of float16

// An argument that the kernel writes into.
struct Target : Tensor {};

// The axes of `x`, from the one with the longest stride to the one with the shortest.
Axes memory_order(const Tensor& x);

// New, unfilled tensors: in C order, or with the axes lying in memory in `order`.
Tensor empty(const Axes& shape);
Tensor empty(const Axes& shape, const Axes& order);

// Returns `x` with its axes reordered: axis i of the result is axis order[i] of `x`.
Tensor permuted(const Tensor& x, const Axes& order);

// Returns `x` repeated to `shape` by NumPy's rules, without a copy.
Tensor broadcast(const Tensor& x, const Axes& shape);
Axes broadcast_shapes(const Axes& a, const Axes& b);

// Copies between any two layouts of one shape.
void copy_into(const Tensor& to, const Tensor& from);

// Returns `x` itself if it is in C order, and otherwise such a copy.
Tensor contiguous(const Tensor& x);

// Return a C-contiguous `x`, which must have this shape or rank.
Tensor contiguous(const Tensor& x, const Axes& shape);
Tensor contiguous_matrix(const Tensor& x);

}  // namespace kusari
