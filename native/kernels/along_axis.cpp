// Running products, and indexing, along one axis. See kusari/kernels/along_axis.py.
#include "core/kernel.h"

namespace kusari {
namespace {

// A C-ordered array as (outer, length, inner). Each line along the axis is handled alone.
struct Lines {
  Index outer = 1, length, inner = 1;

  Lines(const Axes& shape, Index axis) {
    require(axis >= 0 && axis < shape.rank);
    length = shape[axis];
    for (int i = 0; i < shape.rank; ++i) (i < axis ? outer : inner) *= i == axis ? 1 : shape[i];
  }

  static constexpr Index kWidest = 64;

  // Calls f(outer index, first inner one, count). If there is only one, their count is a constant.
  template <class F>
  void each_strip(double cycles_per_line, F f) const {
    const Index strips = ceil_div(inner, kWidest);
    parallel_for(outer * strips, cycles_per_line * std::min(inner, kWidest), 1, [&](Range part) {
      for (Index i = part.begin; i < part.end; ++i) {
        const Range strip = Range{0, inner}.from(i % strips * kWidest, kWidest);
        if (inner == 1) {
          f(i, Index(0), std::integral_constant<Index, 1>());
        } else {
          f(i / strips, strip.begin, strip.size());
        }
      }
    });
  }
};

Tensor running_product(const Tensor& input, Index axis) {
  const Tensor x = contiguous(input), y = empty(x.shape);
  const Lines lines(x.shape, axis);
  lines.each_strip(3.0 * lines.length, [&](Index slab, Index first, auto width) {
    double products[Lines::kWidest];
    std::fill_n(products, Index(width), 1.0);
    Index at = slab * lines.length * lines.inner + first;
    for (Index i = 0; i < lines.length; ++i, at += lines.inner) {
      for (Index j = 0; j < width; ++j) y.data[at + j] = products[j] *= x.data[at + j];
    }
  });
  return y;
}
KERNEL(running_product);

// It never divides, so zeros need no care.
Tensor running_product_grad(const Tensor& input, const Tensor& grad, Index axis) {
  const Tensor x = contiguous(input), gy = contiguous(grad, x.shape), gx = empty(x.shape);
  const Lines lines(x.shape, axis);
  lines.each_strip(8.0 * lines.length, [&](Index slab, Index first, auto width) {
    const Scratch memory(checked_product(2 * lines.length, width));
    double *const totals = reinterpret_cast<double*>(memory.data()), carried[Lines::kWidest];
    const Index start = slab * lines.length * lines.inner + first;
    std::fill_n(carried, Index(width), 0.0);
    for (Index i = lines.length - 1; i >= 0; --i) {
      for (Index j = 0, at = start + i * lines.inner; j < width; ++j, ++at) {
        carried[j] = (totals[i * width + j] = carried[j] + gy.data[at]) * x.data[at];
      }
    }
    std::fill_n(carried, Index(width), 1.0);
    for (Index i = 0; i < lines.length; ++i) {
      for (Index j = 0, at = start + i * lines.inner; j < width; ++j, ++at) {
        gx.data[at] = totals[i * width + j] * carried[j];
        carried[j] *= x.data[at];
      }
    }
  });
  return gx;
}
KERNEL(running_product_grad);

// Calls f(place among the indexes, place in an array of `length` along the axis) for a strip.
template <class F>
KUSARI_INLINE void each_index(const Lines& lines, const int32_t* indexes, Index length, Index slab,
                              Index first, Index width, F f) {
  bool fits = true;
  for (Index i = 0; i < lines.length; ++i) {
    for (Index j = 0, at = (slab * lines.length + i) * lines.inner + first; j < width; ++j, ++at) {
      // Read once, so that another thread cannot change it after the check.
      Index index = *static_cast<const volatile int32_t*>(indexes + at);
      index += index < 0 ? length : 0;
      if (size_t(index) >= size_t(length)) fits = false, index = 0;
      f(at, (slab * length + index) * lines.inner + first + j);
    }
  }
  require(fits);
}

Axes with_length(Axes shape, Index axis, Index length) {
  shape[axis] = length;
  return shape;
}

Tensor take_along(const Tensor& input, const Integers& given, Index axis) {
  const Lines lines(given.shape, axis);
  require(input.rank() == given.rank());
  const Index length = input.shape[axis];
  const Tensor x = contiguous(input, with_length(given.shape, axis, length)),
               y = empty(given.shape);
  const Integers indexes = contiguous(given.as<float>()).as<int32_t>();
  lines.each_strip(2.0 * lines.length, [&](Index slab, Index first, Index width) {
    each_index(lines, indexes.data, length, slab, first, width,
               [from = x.data, to = y.data](Index at, Index place) { to[at] = from[place]; });
  });
  return y;
}
KERNEL(take_along);

Tensor add_along(const Tensor& grad, const Integers& given, Index axis, Index length) {
  const Lines lines(given.shape, axis);
  require(length > 0);
  const Tensor gy = contiguous(grad, given.shape), gx = empty(with_length(gy.shape, axis, length));
  const Integers indexes = contiguous(given.as<float>()).as<int32_t>();
  lines.each_strip(3.0 * lines.length + kCheap * length, [&](Index slab, Index first, Index width) {
    float* const start = gx.data + slab * length * lines.inner + first;
    if (width == lines.inner) {
      std::fill_n(start, length * width, 0.0f);
    } else {
      for (Index i = 0; i < length; ++i) std::fill_n(start + i * lines.inner, width, 0.0f);
    }
    each_index(lines, indexes.data, length, slab, first, width,
               [from = gy.data, to = gx.data](Index at, Index place) { to[place] += from[at]; });
  });
  return gx;
}
KERNEL(add_along);

}  // namespace
}  // namespace kusari
