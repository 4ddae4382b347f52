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

KUSARI_INLINE Vec widened(HalfVec halves) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, __m256i(halves));
#elif defined(__AVX2__) && defined(__F16C__)
  return _mm256_cvtph_ps(__m128i(halves));
#else
  const IntVec bits = __builtin_convertvector(halves, IntVec), size = bits & 0x7fff;
  const IntVec normal = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
  const IntVec subnormal = IntVec(__builtin_convertvector(size, Vec) * 0x1p-24f);
  return Vec((size < 0x400 ? subnormal : normal) | ((bits > 0x7fff) & INT32_MIN));
#endif
}

constexpr float kOverflow = 65520;

// Rounds to the nearest, and ties to even.
KUSARI_INLINE HalfVec narrowed(Vec x) {
#if defined(__AVX512F__)
  return HalfVec(_mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__) && defined(__F16C__)
  return HalfVec(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#else
  const Vec size = abs(x), bounded = size < kOverflow ? size : splat(65536);
  const IntVec bits = IntVec(bounded);
  const IntVec normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  const IntVec subnormal = IntVec(bounded + 0.5f) - 0x3f000000;  // the sum does the rounding
  const IntVec half = (size < 0x1p-14f ? subnormal : normal) | ((size != size) & 0x200);
  return __builtin_convertvector(half | (IntVec(x) >> 16 & 0x8000), HalfVec);
#endif
}

Tensor from_halves(const Halves& x) {
  Tensor y = empty(x.shape, memory_order(dense_layout(x)));
  parallel_for(x.size(), kCheap, 64, [&](Range part) {
    const uint16_t* from = x.data + part.begin;
    each_vector(part.size(), [from, to = y.data + part.begin](Index i, auto lanes) {
      HalfVec halves{};
      std::memcpy(&halves, from + i, lanes.count * sizeof(uint16_t));
      store(to + i, widened(halves), lanes);
    });
  });
  return y;
}
KERNEL(from_halves);

// An overflow is left to NumPy, which warns of it.
Halves to_halves(const Tensor& x) {
  const Tensor layout = dense_layout(x);
  const Buffer storage(ceil_div(x.size(), 2));
  const Halves y{reinterpret_cast<uint16_t*>(storage.data()), x.shape, layout.strides, storage};
  std::atomic<bool> fits{true};
  parallel_for(x.size(), kCheap, 64, [&](Range part) {
    const float* from = x.data + part.begin;
    uint16_t* to = y.data + part.begin;
    IntVec overflows{};
    each_vector(part.size(), [&](Index i, auto lanes) {
      const Vec value = load(from + i, lanes);
      overflows |= (abs(value) >= kOverflow) & (abs(value) < INFINITY);
      const HalfVec halves = narrowed(value);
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
