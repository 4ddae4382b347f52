// The micro-kernel behind every matrix product and convolution.
#pragma once

#include "core/simd.h"

namespace kusari {

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

// A tile of the result takes three quarters of the vector registers, and the factors the rest.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters * 3 / 4 / kTileRows;
constexpr Index kPanel = kTileVectors * kLanes;

// Where a row of the left factor has its elements: `runs` runs of `run` elements that lie `step`
// apart, starting at `offsets`. A convolution has a run for each tap, and so needs no im2col.
struct Depth {
  const Index* offsets;
  Index runs, run, step;
};

inline Depth one_run(Index length, Index step = 1) {
  static constexpr Index kStart = 0;
  return {&kStart, 1, length, step};
}

// The right factor, in panels of kPanel columns that lie `stride` apart; their rows lie `step`
// apart. The last vector of a row is read whole, even past `columns`.
struct Panels {
  const float* data;
  Index columns, step, stride;
};

// What a product is added to.
struct Start {
  const float* bias = nullptr;  // one value for each column
  bool accumulate = false;      // the result's present contents, in place of the bias
};

// Memory to fetch into the cache, a little at a time, while a product runs.
struct Upcoming {
  const float* data = nullptr;
  Index floats = 0;
};

// Multiplies `rows` rows, each given by a pointer, with all panels.
void multiply_rows(const float* const* left, float* const* result, Index rows, const Depth& depth,
                   const Panels& right, Start start, Upcoming upcoming = {});

}  // namespace kusari
