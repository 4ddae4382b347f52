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

// One pixel's taps, in rising order of their numbers; those on padding are left out.
struct Pixel {
  Index offset;  // its own
  Index origin;  // to add to each tap's offset
  const Tap* taps;
  Index count;
};

class Stencil {
 public:
  // Walks the pixels of `side`. Both sides have `channels` channels.
  Stencil(const Windows& windows, Index WindowAxis::* side, Index batch, Index channels);

  Index rows() const { return batch_ * size_[0] * size_[1]; }
  Index width() const { return size_[2]; }
  double cycles_per_row() const { return width() * taps_ * (2.0 + ceil_div(channels_, kLanes)); }

  // Calls f(Pixel) for each pixel of these rows.
  template <class F>
  void walk(Range rows, F f) const {
    std::vector<Tap> taps(most_taps_);
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index image = row / (size_[0] * size_[1]), z = row / size_[1] % size_[0];
      const Entry &deep = entries_[0][z], &down = entries_[1][row % size_[1]];
      Index count = 0, pattern = -1;
      for (Index x = 0; x < size_[2]; ++x) {
        const Entry& across = entries_[2][x];
        // Away from the edges neighbours have the same taps, from another origin.
        if (across.first != pattern) count = combine(deep, down, across, taps.data());
        pattern = across.first;
        f(Pixel{(row * size_[2] + x) * channels_,
                image * other_image_ + deep.origin + down.origin + across.origin, taps.data(),
                count});
      }
    }
  }

  template <class F>
  void walk_in_parallel(F f) const {
    parallel_for(rows(), cycles_per_row(), 1, [&](Range part) { walk(part, f); });
  }

 private:
  // One coordinate's taps along one axis: `count` of them from taps_of_[first].
  struct Entry {
    Index origin, first, count;
  };

  Index combine(const Entry& deep, const Entry& down, const Entry& across, Tap* taps) const;

  Index batch_, channels_, size_[3], taps_, most_taps_ = 1, other_image_;
  std::vector<Entry> entries_[3];
  std::vector<Tap> taps_of_;
};

// Calls f(channel, vectors, lanes) over all channels, several vectors at a time where it can.
template <class F>
KUSARI_INLINE void each_vector_group(Index channels, F f) {
  Index c = 0;
  for (; c + 4 * kLanes <= channels; c += 4 * kLanes) {
    f(c, std::integral_constant<int, 4>(), Whole());
  }
  if (c + 2 * kLanes <= channels) {
    f(c, std::integral_constant<int, 2>(), Whole());
    c += 2 * kLanes;
  }
  each_vector(channels - c,
              [&](Index i, auto lanes) { f(c + i, std::integral_constant<int, 1>(), lanes); });
}

// Writes each pixel of `y` as finish(sum of term(tap, index in the other side, channel, lanes)).
template <class Term, class Finish>
void sum_taps(const Stencil& stencil, const Images& y, Term term, Finish finish) {
  stencil.walk_in_parallel([term, finish, out = y.data, channels = y.channels](Pixel pixel) {
    each_vector_group(channels, [&](Index c, auto vectors, auto lanes) {
      constexpr int kVectors = decltype(vectors)::value;
      Vec sums[kVectors] = {};
      for (Index i = 0; i < pixel.count; ++i) {
        const Tap tap = pixel.taps[i];
        for (int v = 0; v < kVectors; ++v) {
          const Index channel = c + v * kLanes;
          sums[v] += term(tap.number, pixel.origin + tap.offset + channel, channel, lanes);
        }
      }
      for (int v = 0; v < kVectors; ++v) {
        store(out + pixel.offset + c + v * kLanes, finish(sums[v], c + v * kLanes, lanes), lanes);
      }
    });
  });
}

}  // namespace kusari
