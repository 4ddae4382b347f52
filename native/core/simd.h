// The widest float vector of the instruction set being built, and its loads and stores.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/basics.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace kusari {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Vec = float __attribute__((vector_size(kLanes * 4)));
using IntVec = int32_t __attribute__((vector_size(kLanes * 4)));

KUSARI_INLINE Vec splat(float x) { return x - Vec{}; }  // unlike a sum, this keeps the sign of zero

template <int... I>
KUSARI_INLINE IntVec lane_numbers(std::integer_sequence<int, I...>) {
  return IntVec{I...};
}
KUSARI_INLINE IntVec lane_numbers() {
  return lane_numbers(std::make_integer_sequence<int, kLanes>());
}

// How many lanes an access touches. Code that is generic in the two handles tails for free.
struct Whole {
  static constexpr int count = kLanes;
};
struct Part {
  int count;
};

KUSARI_INLINE Part first_lanes(Index count) { return {int(std::min<Index>(count, kLanes))}; }

// With `using`, Clang would ignore the alignment, and crash on unaligned addresses.
typedef float UnalignedVec __attribute__((vector_size(kLanes * 4), aligned(4), may_alias));

KUSARI_INLINE Vec load(const float* p, Whole = {}) {
  return *reinterpret_cast<const UnalignedVec*>(p);
}
KUSARI_INLINE void store(float* p, Vec v, Whole = {}) { *reinterpret_cast<UnalignedVec*>(p) = v; }

// The other lanes read as zero. The sanitizers cannot see masked accesses, so they get memcpy.
KUSARI_INLINE Vec load(const float* p, Part part) {
#if defined(__AVX512F__) && !defined(KUSARI_SANITIZE)
  return _mm512_maskz_loadu_ps(__mmask16((1u << part.count) - 1), p);
#elif defined(__AVX2__) && !defined(KUSARI_SANITIZE)
  return _mm256_maskload_ps(p, __m256i(lane_numbers() < part.count));
#else
  Vec v{};
  std::memcpy(&v, p, part.count * sizeof(float));
  return v;
#endif
}

KUSARI_INLINE void store(float* p, Vec v, Part part) {
#if defined(__AVX512F__) && !defined(KUSARI_SANITIZE)
  _mm512_mask_storeu_ps(p, __mmask16((1u << part.count) - 1), v);
#elif defined(__AVX2__) && !defined(KUSARI_SANITIZE)
  // In pieces, since AVX2's masked store is slow on AMD, and a call would spill every register.
  if (part.count == kLanes) return store(p, v);
  __m128 rest = _mm256_castps256_ps128(v);
  if (part.count & 4) _mm_storeu_ps(p, rest), p += 4, rest = _mm256_extractf128_ps(v, 1);
  if (part.count & 2) std::memcpy(p, &rest, 8), p += 2, rest = _mm_movehl_ps(rest, rest);
  if (part.count & 1) *p = rest[0];
#else
  if (part.count == kLanes) return store(p, v);
  std::memcpy(p, &v, part.count * sizeof(float));
#endif
}

// Replaces the lanes that an access did not touch, for instance by a sum's neutral element.
KUSARI_INLINE Vec or_else(Vec v, Whole, float) { return v; }
KUSARI_INLINE Vec or_else(Vec v, Part part, float filler) {
  return lane_numbers() < part.count ? v : splat(filler);
}

// Calls f(i, Whole) for each whole vector in [0, n), and f(i, Part) for the rest.
template <class F>
KUSARI_INLINE void each_vector(Index n, F&& f) {
  Index i = 0;
  for (; i + kLanes <= n; i += kLanes) f(i, Whole());
  if (i < n) f(i, Part{int(n - i)});
}

KUSARI_INLINE void copy_floats(float* to, const float* from, Index n) {
  each_vector(n, [&](Index i, auto lanes) { store(to + i, load(from + i, lanes), lanes); });
}

// Asks for a cache line. The address may be any guess: this never faults.
KUSARI_INLINE void fetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

KUSARI_INLINE void prefetch(const float* p, Index floats) {
  for (Index i = 0; i < floats; i += 16) __builtin_prefetch(p + i);
}

// Lane i of the result is lane Pick::at(i) of the concatenation of a and b.
template <class Pick, int... I>
KUSARI_INLINE Vec shuffle(Vec a, Vec b, std::integer_sequence<int, I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pick::at(I)...);
#else
  return __builtin_shuffle(a, b, IntVec{Pick::at(I)...});
#endif
}
template <class Pick>
KUSARI_INLINE Vec shuffle(Vec a, Vec b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanes>());
}

template <int Distance>
struct Partner {
  static constexpr int at(int i) { return i ^ Distance; }
};

// Combines all lanes, and leaves the result in each of them.
template <int Distance = kLanes / 2, class F>
KUSARI_INLINE Vec across_lanes(Vec v, F combine) {
  v = combine(v, shuffle<Partner<Distance>>(v, v));
  if constexpr (Distance > 1) return across_lanes<Distance / 2>(v, combine);
  return v;
}

KUSARI_INLINE float lane_sum(Vec v) {
  return across_lanes(v, [](Vec a, Vec b) { return a + b; })[0];
}

// Bit i is set if a comparison held in lane i.
KUSARI_INLINE unsigned lane_bits(IntVec holds) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(__m512i(holds));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(holds));
#elif defined(__SSE2__)
  return _mm_movemask_ps(__m128(holds));
#else
  unsigned bits = 0;
  for (int i = 0; i < kLanes; ++i) bits |= holds[i] & 1 << i;
  return bits;
#endif
}

template <int Size, bool Upper>
struct Quadrants {
  static constexpr int at(int i) {
    return Upper ? (i & Size ? kLanes + i - Size : i) : (i & Size ? kLanes + i : i + Size);
  }
};

// Transposes a square by swapping its off-diagonal quadrants, then theirs, and so on.
template <int Size = kLanes / 2>
KUSARI_INLINE void transpose(Vec (&rows)[kLanes]) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (i & Size) continue;
    const Vec a = rows[i], b = rows[i | Size];
    rows[i] = shuffle<Quadrants<Size, true>>(a, b);
    rows[i | Size] = shuffle<Quadrants<Size, false>>(a, b);
  }
  if constexpr (Size > 1) transpose<Size / 2>(rows);
}

// Reads up to kLanes rows of up to kLanes floats, and leaves their columns in `square`.
template <class Lanes>
KUSARI_INLINE void load_transposed(Vec (&square)[kLanes], const float* p, Index stride, Index rows,
                                   Lanes columns) {
  if (rows >= kLanes) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = load(p + i * stride, columns);
  } else {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = i < rows ? load(p + i * stride, columns) : Vec{};
  }
  transpose(square);
}

}  // namespace kusari
