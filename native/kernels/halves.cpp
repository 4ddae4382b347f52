// Conversions between float32 and float16. See kusari/kernels/layout.py.
#include "core/kernel.h"

namespace kusari {
namespace {

using HalfVec = uint16_t __attribute__((vector_size(kLanes * 2)));

// Declines an array that has gaps or repeats, in whatever order its axes lie.
template <class T>
Tensor dense_layout(const Array<T>& x) {
  const Tensor layout{nullptr, x.shape, x.strides, {}};
  require(permuted(layout, memory_order(layout)).contiguous());
  return layout;
}

Tensor from_halves(const Halves& x) {
  Tensor y = empty(x.shape, memory_order(dense_layout(x)));
  parallel_for(x.size(), 2 * kCheap, 64, [&](Range part) {
    each_vector(
        part.size(), [from = x.data + part.begin, to = y.data + part.begin](Index i, auto lanes) {
          HalfVec halves{};
          std::memcpy(&halves, from + i, lanes.count * sizeof(uint16_t));
          const IntVec bits = __builtin_convertvector(halves, IntVec), size = bits & 0x7fff;
          const IntVec normal = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
          const IntVec subnormal = IntVec(__builtin_convertvector(size, Vec) * 0x1p-24f);
          store(to + i, Vec((size < 0x400 ? subnormal : normal) | ((bits > 0x7fff) & INT32_MIN)),
                lanes);
        });
  });
  return y;
}
KERNEL(from_halves);

// Rounds to the nearest, and ties to even. An overflow is left to NumPy, which warns of it.
Halves to_halves(const Tensor& x) {
  const Tensor layout = dense_layout(x);
  const Buffer storage(ceil_div(x.size(), 2));
  const Halves y{reinterpret_cast<uint16_t*>(storage.data()), x.shape, layout.strides, storage};
  std::atomic<bool> fits{true};
  parallel_for(x.size(), 2 * kCheap, 64, [&](Range part) {
    IntVec overflows{};
    each_vector(part.size(), [&, from = x.data + part.begin, to = y.data + part.begin](Index i,
                                                                                       auto lanes) {
      const Vec value = load(from + i, lanes), size = abs(value),
                bounded = size < 65520.0f ? size : splat(65536);
      const IntVec bits = IntVec(bounded);
      const IntVec normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
      const IntVec subnormal = IntVec(bounded + 0.5f) - 0x3f000000;  // the sum does the rounding
      const IntVec half = (size < 0x1p-14f ? subnormal : normal) | ((size != size) & 0x200);
      overflows |= (size >= 65520.0f) & (size < INFINITY);
      const HalfVec halves =
          __builtin_convertvector(half | (IntVec(value) >> 16 & 0x8000), HalfVec);
      std::memcpy(to + i, &halves, lanes.count * sizeof(uint16_t));
    });
    if (lane_bits(overflows)) fits = false;
  });
  require(fits);
  return y;
}
KERNEL(to_halves);

}  // namespace
}  // namespace kusari
