// The transforms of Winograd's F(4x4, 3x3): y = A' [(G g G') * (B' d B)] A, where ' transposes.
//
// They evaluate polynomials at 0, +-5/8, +-3/2 and infinity, which loses about two bits fewer
// than the usual 0, +-1, +-2. The weight gradient uses the adjoints of G and A'.
#pragma once

#include "core/simd.h"

namespace kusari::winograd {

constexpr float a = 0.625f, b = 1.5f, a2 = a * a, b2 = b * b;
constexpr float kScale0 = 1 / (a2 * b2), kScaleA = 1 / (2 * a2 * (a2 - b2));
constexpr float kScaleB = 1 / (2 * b2 * (b2 - a2));

struct Input {  // B'
  static constexpr int kIn = 6, kOut = 6;
  static KUSARI_INLINE void apply(const Vec* d, Vec* t) {
    const Vec even_a = d[4] - b2 * d[2], odd_a = d[3] - b2 * d[1];
    const Vec even_b = d[4] - a2 * d[2], odd_b = d[3] - a2 * d[1];
    t[0] = a2 * b2 * d[0] + (d[4] - (a2 + b2) * d[2]);
    t[1] = even_a + a * odd_a;
    t[2] = even_a - a * odd_a;
    t[3] = even_b + b * odd_b;
    t[4] = even_b - b * odd_b;
    t[5] = a2 * b2 * d[1] + (d[5] - (a2 + b2) * d[3]);
  }
};

struct Filter {  // G
  static constexpr int kIn = 3, kOut = 6;
  static KUSARI_INLINE void apply(const Vec* g, Vec* t) {
    const Vec even_a = kScaleA * g[0] + kScaleA * a2 * g[2];
    const Vec even_b = kScaleB * g[0] + kScaleB * b2 * g[2];
    t[0] = kScale0 * g[0];
    t[1] = even_a + kScaleA * a * g[1];
    t[2] = even_a - kScaleA * a * g[1];
    t[3] = even_b + kScaleB * b * g[1];
    t[4] = even_b - kScaleB * b * g[1];
    t[5] = g[2];
  }
};

struct FilterAdjoint {
  static constexpr int kIn = 6, kOut = 3;
  static KUSARI_INLINE void apply(const Vec* m, Vec* g) {
    const Vec sum_a = kScaleA * (m[1] + m[2]), sum_b = kScaleB * (m[3] + m[4]);
    g[0] = kScale0 * m[0] + (sum_a + sum_b);
    g[1] = kScaleA * a * (m[1] - m[2]) + kScaleB * b * (m[3] - m[4]);
    g[2] = a2 * sum_a + (b2 * sum_b + m[5]);
  }
};

struct Output {  // A'
  static constexpr int kIn = 6, kOut = 4;
  static KUSARI_INLINE void apply(const Vec* m, Vec* y) {
    const Vec sum_a = m[1] + m[2], gap_a = m[1] - m[2], sum_b = m[3] + m[4], gap_b = m[3] - m[4];
    y[0] = m[0] + (sum_a + sum_b);
    y[1] = a * gap_a + b * gap_b;
    y[2] = a2 * sum_a + b2 * sum_b;
    y[3] = a * a2 * gap_a + (b * b2 * gap_b + m[5]);
  }
};

struct OutputAdjoint {
  static constexpr int kIn = 4, kOut = 6;
  static KUSARI_INLINE void apply(const Vec* y, Vec* m) {
    const Vec even_a = y[0] + a2 * y[2], odd_a = y[1] + a2 * y[3];
    const Vec even_b = y[0] + b2 * y[2], odd_b = y[1] + b2 * y[3];
    m[0] = y[0];
    m[1] = even_a + a * odd_a;
    m[2] = even_a - a * odd_a;
    m[3] = even_b + b * odd_b;
    m[4] = even_b - b * odd_b;
    m[5] = y[3];
  }
};

// F(2x2, 3x3) saves fewer products, but its filters take less than half the memory.
struct SmallInput {
  static constexpr int kIn = 4, kOut = 4;
  static KUSARI_INLINE void apply(const Vec* d, Vec* t) {
    t[0] = d[0] - d[2];
    t[1] = d[1] + d[2];
    t[2] = d[2] - d[1];
    t[3] = d[3] - d[1];
  }
};

struct SmallFilter {
  static constexpr int kIn = 3, kOut = 4;
  static KUSARI_INLINE void apply(const Vec* g, Vec* t) {
    t[0] = g[0];
    t[1] = 0.5f * (g[0] + g[2] + g[1]);
    t[2] = 0.5f * (g[0] + g[2] - g[1]);
    t[3] = g[2];
  }
};

struct SmallOutput {
  static constexpr int kIn = 4, kOut = 2;
  static KUSARI_INLINE void apply(const Vec* m, Vec* y) {
    y[0] = m[0] + (m[1] + m[2]);
    y[1] = (m[1] - m[2]) + m[3];
  }
};

// Applies a transform along both axes of a square. get(i) reads and put(i, value) writes its
// elements in C order.
template <class T, class Get, class Put>
KUSARI_INLINE void transform(Get get, Put put) {
  Vec half[T::kOut][T::kIn];
#pragma GCC unroll 6
  for (int j = 0; j < T::kIn; ++j) {
    Vec in[T::kIn], out[T::kOut];
#pragma GCC unroll 6
    for (int i = 0; i < T::kIn; ++i) in[i] = get(i * T::kIn + j);
    T::apply(in, out);
#pragma GCC unroll 6
    for (int i = 0; i < T::kOut; ++i) half[i][j] = out[i];
  }
#pragma GCC unroll 6
  for (int i = 0; i < T::kOut; ++i) {
    Vec out[T::kOut];
    T::apply(half[i], out);
#pragma GCC unroll 6
    for (int j = 0; j < T::kOut; ++j) put(i * T::kOut + j, out[j]);
  }
}

}  // namespace kusari::winograd
