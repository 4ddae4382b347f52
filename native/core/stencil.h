// For each pixel on one side of the windows, the pixels that it is connected to on the other.
// Depthwise convolution and pooling walk these lists, and so need no padded copy.
#pragma once

#include <vector>

#include "core/simd.h"
#include "core/threads.h"
#include "core/windows.h"

namespace kusari {

struct Tap {
  Index offset;  // of the other pixel, in floats
  Index number;  // within the window, in C order
};

// Evenly spaced pixels of one row that have the same taps; those on padding are left out.
struct Run {
  Index length;
  Index offset, step;         // of the pixels themselves
  Index origin, origin_step;  // on the other side, to add to each tap's offset
  const Tap* taps;            // by rising number
  Index count;

  // Blocks jump between pixels, which defeats the processor's own prefetching. These ask for an
  // element of a pixel some way ahead: its own, and the one that it reads last in memory.
  static constexpr Index kAhead = 8;
  KUSARI_INLINE void fetch_own(const float* data, Index pixel, Index channel) const {
    fetch(uintptr_t(data) + sizeof(float) * (offset + (pixel + kAhead) * step + channel));
  }
  KUSARI_INLINE void fetch_other(const float* data, Index pixel, Index channel) const {
    const Index last = count ? std::max(taps[0].offset, taps[count - 1].offset) : 0;
    fetch(uintptr_t(data) +
          sizeof(float) * (origin + (pixel + kAhead) * origin_step + last + channel));
  }
};

class Stencil {
 public:
  // Walks the pixels of `side`, which hold `channels` floats; the other side's hold `others`.
  Stencil(const Windows& windows, Index WindowAxis::* side, Index batch, Index channels,
          Index others);
  Stencil(const Windows& windows, Index WindowAxis::* side, Index batch, Index channels)
      : Stencil(windows, side, batch, channels, channels) {}

  Index rows() const { return batch_ * size_[0] * size_[1]; }
  double cycles_per_row() const { return size_[2] * taps_ * (1.0 + ceil_div(channels_, kLanes)); }

  void walk(Range rows, Callback<void(const Run&)> visit) const;
  void walk_in_parallel(Callback<void(const Run&)> visit) const {
    parallel_for(rows(), cycles_per_row(), 1, [&](Range part) { walk(part, visit); });
  }

  // The pixels of the other side, numbered in C order, among which these rows' taps lie.
  Range reach(Range rows) const;

 private:
  // Coordinates along one axis that have the same taps.
  struct Stretch {
    Index first, length, step, origin, origin_step;
    std::vector<Tap> taps;
  };

  Index batch_, channels_, others_, size_[3], taps_, most_taps_ = 1, other_size_[3];
  std::vector<Stretch> stretches_[3];  // along depth and height, one for each coordinate
};

template <int N>
using Count = std::integral_constant<int, N>;

// Covers a run's pixels and channels with blocks that fit in registers, by calls of
// f(first pixel, Count<pixels>, first channel, Count<vectors>, lanes).
template <class F>
KUSARI_INLINE void each_block_of(Index length, Index channels, F f) {
  const auto across = [&](Index pixel, auto pixels, auto vectors) __attribute__((always_inline)) {
    Index c = 0;
    for (; c + vectors * kLanes <= channels; c += vectors * kLanes) {
      f(pixel, pixels, c, vectors, Whole());
    }
    for (; c < channels; c += kLanes) f(pixel, pixels, c, Count<1>(), first_lanes(channels - c));
  };
  Index pixel = 0;
  for (; pixel + 4 <= length; pixel += 4) across(pixel, Count<4>(), Count<2>());
  for (; pixel < length; ++pixel) across(pixel, Count<1>(), Count<4>());
}

// Returns the visitor that writes each pixel of `y` as finish(sum, channel, lanes), where the sum
// is that of term(tap number, index in the other side, channel, lanes) over the pixel's taps.
// `x` is that other side, to prefetch from; it may be null.
template <class Term, class Finish>
auto tap_summer(const float* x, const Images& y, Term term, Finish finish) {
  return [x, term, finish, out = y.data, channels = y.channels](const Run& given) {
    const Run run = given;  // local copies stay in registers
    const Term local_term = term;
    const auto block = [&](Index pixel, auto pixels, Index c, auto vectors, auto lanes) {
      constexpr int kPixels = decltype(pixels)::value, kVectors = decltype(vectors)::value;
      Vec sums[kPixels * kVectors] = {};
      for (Index i = 0; i < run.count; ++i) {
        const Tap tap = run.taps[i];
        const Index at = run.origin + pixel * run.origin_step + tap.offset;
#pragma GCC unroll 8
        for (int k = 0; k < kPixels * kVectors; ++k) {
          const Index channel = c + k % kVectors * kLanes;
          sums[k] +=
              local_term(tap.number, at + k / kVectors * run.origin_step + channel, channel, lanes);
        }
      }
      float* const first = out + run.offset + pixel * run.step;
#pragma GCC unroll 8
      for (int k = 0; k < kPixels * kVectors; ++k) {
        const Index channel = c + k % kVectors * kLanes;
        run.fetch_own(out, pixel + k / kVectors, channel);
        if (x) run.fetch_other(x, pixel + k / kVectors, channel);
        store(first + k / kVectors * run.step + channel, finish(sums[k], channel, lanes), lanes);
      }
    };
    each_block_of(run.length, channels, block);
  };
}

// A `finish` that adds a bias, which may be null.
inline auto plus_bias(const float* bias) {
  return [bias](Vec sum, Index c, auto lanes) { return bias ? sum + load(bias + c, lanes) : sum; };
}

}  // namespace kusari
