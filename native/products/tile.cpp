#include "products/tile.h"

#include <array>

namespace kusari {
namespace {

constexpr Index kLine = 16;  // floats in a cache line

struct Tile {
  const float* const* left;
  float* const* result;
  const float* right;
  Index right_step, column;
  Part last;  // the lanes of the last vector
  Start start;
  const float* upcoming;  // moves on by `upcoming_step` for each element of the depth
  Index upcoming_step;
};

template <int Rows, int Vectors>
void multiply_tile(const Tile& tile, const Depth& depth) {
  Vec sums[Rows][Vectors];
  const float* a[Rows];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    a[i] = tile.left[i];
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      sums[i][j] = Vec{};
      __builtin_prefetch(tile.result[i] + tile.column + j * kLanes, 1);
    }
  }
  const float* b = tile.right;
  uintptr_t upcoming = uintptr_t(tile.upcoming);
  const Index step = depth.step, right_step = tile.right_step, upcoming_step = tile.upcoming_step;
  for (Index run = 0; run < depth.runs; ++run) {
    const Index end = depth.offsets[run] + depth.run * step;
    for (Index k = depth.offsets[run]; k != end; k += step) {
      Vec row[Vectors];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) row[j] = load(b + j * kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        const Vec factor = splat(a[i][k]);
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) sums[i][j] += factor * row[j];
      }
      __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);
      upcoming += upcoming_step;
      b += right_step;
    }
  }
  const Index column = tile.column;
  const Start start = tile.start;
  const auto finish = [&](auto last) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      float* out = tile.result[i] + column;
      const float* base = start.accumulate ? out : start.bias ? start.bias + column : nullptr;
      constexpr int kLast = Vectors - 1;
      if (base) {
#pragma GCC unroll 4
        for (int j = 0; j < kLast; ++j) sums[i][j] += load(base + j * kLanes);
        sums[i][kLast] += load(base + kLast * kLanes, last);
      }
#pragma GCC unroll 4
      for (int j = 0; j < kLast; ++j) store(out + j * kLanes, sums[i][j]);
      store(out + kLast * kLanes, sums[i][kLast], last);
    }
  };
  tile.last.count == kLanes ? finish(Whole()) : finish(tile.last);
}

template <int... I>
constexpr auto tile_kernels(std::integer_sequence<int, I...>) {
  return std::array{multiply_tile<I / kTileVectors + 1, I % kTileVectors + 1>...};
}
constexpr auto kTileKernels =
    tile_kernels(std::make_integer_sequence<int, kTileRows * kTileVectors>());

}  // namespace

void multiply_rows(const float* const* left, float* const* result, Index rows, const Depth& depth,
                   const Panels& right, Start start, Upcoming upcoming) {
  const Index strips = ceil_div(rows, kTileRows), length = depth.runs * depth.run;
  Tile tile{left, result, nullptr, right.step, 0, {}, start, right.data, 0};
  if (upcoming.floats && length) {
    const Index steps = strips * ceil_div(right.columns, kPanel) * length;
    tile.upcoming = upcoming.data;
    tile.upcoming_step = std::min<Index>(ceil_div(upcoming.floats * 4, steps), kLine * 4);
  }
  while (rows > 0) {
    // Two middling strips are quicker than a full one and a sliver.
    const Index height = rows >= 2 * kTileRows - 2 || rows <= kTileRows
                             ? std::min<Index>(rows, kTileRows)
                             : (rows + 1) / 2;
    for (Index panel = 0; panel * kPanel < right.columns; ++panel) {
      tile.right = right.data + panel * right.stride;
      tile.column = panel * kPanel;
      const Index width = std::min(kPanel, right.columns - tile.column);
      tile.last = {int((width - 1) % kLanes + 1)};
      kTileKernels[(height - 1) * kTileVectors + (width - 1) / kLanes](tile, depth);
      tile.upcoming =
          reinterpret_cast<const float*>(uintptr_t(tile.upcoming) + length * tile.upcoming_step);
    }
    tile.left += height;
    tile.result += height;
    rows -= height;
  }
}

}  // namespace kusari
