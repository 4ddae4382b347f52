// Where Winograd's rounding would show. It is proportional to the largest values in a tile, also
// for a result whose window holds none of them. So a result that is far smaller than its tile's
// others, or beside one that is not finite, is left to the direct method.
#pragma once

#include <limits>
#include <mutex>
#include <vector>

#include "convolution/algorithms.h"
#include "core/vector_math.h"

namespace kusari::winograd {

// Shares of a tile's summed magnitudes, which are about 12 times a typical one. Rounding may be all
// that there is of a lost result. A faint one has about three digits fewer than the largest.
// By chance, one normal result in 50,000 is lost and one in 200 is faint.
constexpr float kLost = 0x1p-19f, kFaint = 0x1p-11f;
// So many of a pixel's channels are not faint by chance.
constexpr int kManyLanes = kLanes > 8 ? 6 : 4;

// The lanes in which `size` is under a share of `total`, or in which `total` is not finite.
KUSARI_INLINE unsigned lanes_under(Vec size, float share, Vec total) {
  return lane_bits(~(size >= share * total + (total - total)));
}

// Products of values of one sign have one sign too, on which roots and logarithms rely.
bool has_one_sign(const float* values, Index count);
inline bool has_one_sign(const Images& x) { return has_one_sign(x.data, x.tensor.size()); }

// Whether, for some lane, a tap is zero in most of the filters that are not wholly zero.
// `packed` is (9, sources, kLanes).
bool are_masked(const float* packed, Index sources, int lanes);

// For each tap of the weights, its place in a window of the source.
inline const Index* tap_slots(const Filtering& job) {
  static constexpr Index kForward[] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
  static constexpr Index kFlipped[] = {8, 7, 6, 5, 4, 3, 2, 1, 0};
  return job.transposed ? kFlipped : kForward;
}

// The magnitudes of a tile's results in a vector of channels, before the bias.
struct TileSizes {
  Vec total{}, least = splat(std::numeric_limits<float>::infinity());

  KUSARI_INLINE void add(Vec value) {
    const Vec size = abs(value);
    total += size;
    least = least < size ? least : size;
  }
  KUSARI_INLINE bool are_uneven() const {
    return lanes_under(least, kLost, total) ||
           __builtin_popcount(lanes_under(least, kFaint, total)) >= kManyLanes;
  }
};

// The results of a pass that must be computed again. Threads may share it.
class Doubts {
 public:
  Doubts(const Filtering& job, const Images& source, const Images& target)
      : job_(job), source_(source), target_(target) {}

  // Notes those of an uneven tile, from its products, which lie `step` apart. A pixel outside the
  // target is null.
  void examine(const float* products, Index step, float* const (&pixels)[16], Index channel,
               int lanes);

  // Returns false if there are so many that the direct method should do the whole pass.
  bool recompute();

 private:
  struct Doubt {
    Index pixel, channel;
    unsigned lanes;
  };

  // The source's pixel at one place of a target pixel's window, or null on the padding.
  const float* seen_by(Index pixel, int slot) const;
  void recompute_element(Index pixel, Index channel) const;
  void recompute_pixels(const Index* pixels, Index count) const;

  const Filtering& job_;
  const Images &source_, &target_;
  std::mutex mutex_;
  std::vector<Doubt> doubts_;
};

// Counts the faint taps of a weight gradient. Each is a sum over all tiles, too dear to compute
// again by itself, so the pass stands or falls as a whole. Threads may share it.
class TapCensus {
 public:
  struct Sample {
    Vec taps{}, faint{}, size{}, faint_size{};

    // A vector of filters: their 36 products, and the 9 taps that came of those.
    KUSARI_INLINE void add(const float* products, Index step, const float* results,
                           Index result_step, Part lanes) {
      // Every pixel that can leak is in one of these products, even if it is in no tap.
      Vec total{}, count{};
      for (int position : {1, 6, 7, 11, 31}) total += abs(load(products + position * step, lanes));
#pragma GCC unroll 9
      for (int tap = 0; tap < 9; ++tap) {
        const Vec result = abs(load(results + tap * result_step));
        count += result >= kFaint * total ? Vec{} : splat(1);
        size += result - result;  // NaN unless it is finite
      }
      taps += total > 0 ? splat(9) : Vec{};
      faint += count;
      size += 9 * total;
      faint_size += count * total;
    }
  };

  void add(const Sample& sample);
  bool is_sound() const;

 private:
  std::mutex mutex_;
  double taps_ = 0, faint_ = 0, size_ = 0, faint_size_ = 0;
};

}  // namespace kusari::winograd
