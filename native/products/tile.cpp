#include "products/tile.h"

#include <array>

namespace kusari {
namespace {

constexpr Index kLineBytes = 64;

struct Tile {
  const float* const* left;
  float* const* result;
  const float* right;
  Index right_step, column;
  Part last;  // the lanes of the last vector
  Start start;
  uintptr_t upcoming;  // moves on by `upcoming_step` bytes for each element of the depth
  Index upcoming_step;
  Index result_ahead;  // bytes from each row of the result to the one to fetch
};

#if defined(__aarch64__)
// The tile has one register to spare. With the intrinsic, GCC loads too early and spills a sum.
template <int Lane>
KUSARI_INLINE Vec add_product(Vec sum, Vec right, Vec left) {
  __asm__ volatile("fmla %0.4s, %1.4s, %2.s[%3]" : "+w"(sum) : "w"(right), "w"(left), "i"(Lane));
  return sum;
}
#endif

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
      fetch(uintptr_t(tile.result[i] + tile.column + j * kLanes) + tile.result_ahead);
    }
  }
  const float* b = tile.right;
  uintptr_t upcoming = tile.upcoming;
  const Index step = depth.step, right_step = tile.right_step, upcoming_step = tile.upcoming_step;
  for (Index run = 0; run < depth.runs; ++run) {
    const Index end = depth.offsets[run] + depth.run * step;
    Index k = depth.offsets[run];
#if defined(__aarch64__)
    // NEON multiplies by any lane of a register, so one load serves four elements of the depth.
    for (; step == 1 && k + kLanes <= end; k += kLanes) {
      Vec factors[Rows];
      unroll<Rows>([&](auto i) { factors[i] = load(a[i] + k); });
      unroll<kLanes>([&](auto lane) {
        unroll<Vectors>([&](auto j) {
          const Vec right = load(b + j * kLanes);
          unroll<Rows>(
              [&](auto i) { sums[i][j] = add_product<lane.value>(sums[i][j], right, factors[i]); });
        });
        b += right_step;
      });
      fetch(upcoming);
      upcoming += kLanes * upcoming_step;
    }
#endif
    for (; k != end; k += step) {
      Vec row[Vectors];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) row[j] = load(b + j * kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        const Vec factor = splat(a[i][k]);
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) sums[i][j] += factor * row[j];
      }
      fetch(upcoming);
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
  const Index length = std::max<Index>(depth.runs * depth.run, 1);
  const Index steps = ceil_div(right.columns, kPanel) * length;  // in a strip of rows
  const auto pace = [&](Index bytes, Index strips) {
    return std::min(ceil_div(bytes, strips * steps), kLineBytes);
  };
  Tile tile{left, result, nullptr, right.step, 0, {}, start, uintptr_t(right.data), 0, 0};
  Index left_ahead = 0;
  if (upcoming.floats) {
    tile.upcoming = uintptr_t(upcoming.data);
    tile.upcoming_step = pace(upcoming.floats * sizeof(float), ceil_div(rows, kTileRows));
  } else if (rows > 2 * kTileRows && depth.runs) {
    // Thin products are bound by memory. Rows mostly lie evenly, which tells where the next are.
    const Index left_stride = uintptr_t(left[1]) - uintptr_t(left[0]);
    if (depth.step == 1 && left_stride > 0 && left_stride <= 2 * depth.run * Index(sizeof(float))) {
      left_ahead = 2 * kTileRows * left_stride + depth.offsets[depth.runs - 1] * sizeof(float);
      tile.upcoming_step = pace(kTileRows * left_stride, 1);
    }
    if (steps < 512)
      tile.result_ahead = 2 * kTileRows * (uintptr_t(result[1]) - uintptr_t(result[0]));
  }
  while (rows > 0) {
    // Two middling strips are quicker than a full one and a sliver.
    const Index height = rows >= 2 * kTileRows - 2 || rows <= kTileRows
                             ? std::min<Index>(rows, kTileRows)
                             : (rows + 1) / 2;
    if (left_ahead) tile.upcoming = uintptr_t(tile.left[0]) + left_ahead;
    for (Index panel = 0; panel * kPanel < right.columns; ++panel) {
      tile.right = right.data + panel * right.stride;
      tile.column = panel * kPanel;
      const Index width = std::min(kPanel, right.columns - tile.column);
      tile.last = {int((width - 1) % kLanes + 1)};
      kTileKernels[(height - 1) * kTileVectors + (width - 1) / kLanes](tile, depth);
      tile.upcoming += length * tile.upcoming_step;
    }
    tile.left += height;
    tile.result += height;
    rows -= height;
  }
}

}  // namespace kusari
