#include "convolution/winograd_checks.h"

#include "convolution/winograd_transforms.h"
#include "core/threads.h"

namespace kusari::winograd {
namespace {

// The direct method for some pixels, whose windows have been copied to rows of (9, sources).
class WindowProduct final : public Product {
 public:
  WindowProduct(const Filtering& job, const float* windows, const Index* pixels, Index count,
                float* target)
      : Product(count, job.targets(), job.sources(), 9),
        job_(job),
        windows_(windows),
        pixels_(pixels),
        target_(target) {
    for (int slot = 0; slot < 9; ++slot) offsets_[slot] = slot * k_;
  }

 private:
  Depth left_rows(Range rows, Range k, const float** pointers, float*) const override {
    for (Index i = rows.begin; i < rows.end; ++i) *pointers++ = windows_ + i * 9 * k_ + k.begin;
    return {offsets_, 9, k.size(), 1};
  }
  void pack_right(Range k, Range columns, float* to, Index step) const override {
    job_.pack(0, tap_slots(job_), k, columns, to, step);
  }
  void result_rows(Range rows, float** pointers) const override {
    for (Index i = rows.begin; i < rows.end; ++i) *pointers++ = target_ + pixels_[i] * n_;
  }

  const Filtering& job_;
  const float* windows_;
  const Index* pixels_;
  float* target_;
  Index offsets_[9];
};

}  // namespace

bool has_one_sign(const float* values, Index count) {
  unsigned positive = 0, negative = 0;
  for (Index i = 0; i < count && !(positive && negative); i += kLanes) {
    const Vec x = load(values + i, first_lanes(count - i));
    positive |= lane_bits(x > 0);
    negative |= lane_bits(x < 0);
  }
  return !positive != !negative;  // nothing but zeros gives exact zeros
}

bool are_masked(const float* packed, Index sources, int lanes) {
  const auto weights = [&](int tap, Index i) {
    return load(packed + (tap * sources + i) * kLanes);
  };
  // A tap that is zero in most filters is zero in one of the first half.
  TileSizes sizes[3];
  for (Index i = 0; 2 * i < sources; ++i) {
#pragma GCC unroll 9
    for (int tap = 0; tap < 9; ++tap) sizes[tap % 3].add(weights(tap, i));
  }
  const IntVec any_zero = (sizes[0].least == 0) | (sizes[1].least == 0) | (sizes[2].least == 0);
  if (!lane_bits(any_zero & (lane_numbers() < lanes))) return false;

  IntVec surplus[9] = {};  // of zeros over other weights; a true comparison is -1
  for (Index i = 0; i < sources; ++i) {
    IntVec live{};
    for (int tap = 0; tap < 9; ++tap) live |= weights(tap, i) != 0;
    for (int tap = 0; tap < 9; ++tap) surplus[tap] += live - 2 * (live & (weights(tap, i) == 0));
  }
  IntVec masked{};
  for (int tap = 0; tap < 9; ++tap) masked |= surplus[tap] > 0;
  return lane_bits(masked);
}

void Doubts::examine(const float* products, Index step, float* const (&pixels)[16], Index channel,
                     int lanes) {
  Vec values[16];
  transform<Output>([&](int i) { return load(products + i * step, Part{lanes}); },
                    [&](int i, Vec value) { values[i] = value; });
  TileSizes sizes;
  for (int i = 0; i < 16; ++i) {
    if (pixels[i]) sizes.add(values[i]);
  }
  const unsigned spoiled = lanes_under(sizes.least, kLost, sizes.total);
  Doubt found[16];
  int count = 0;
  for (int i = 0; i < 16; ++i) {
    if (!pixels[i]) continue;
    const unsigned faint = lanes_under(abs(values[i]), kFaint, sizes.total);
    const bool whole = __builtin_popcount(faint) >= kManyLanes;
    if (const unsigned doubted = whole ? (1u << lanes) - 1 : faint & spoiled) {
      found[count++] = {(pixels[i] - target_.data) / target_.channels, channel, doubted};
    }
  }
  if (!count) return;
  const std::lock_guard<std::mutex> lock(mutex_);
  doubts_.insert(doubts_.end(), found, found + count);
}

bool Doubts::recompute() {
  if (doubts_.empty()) return true;
  const Index all = target_.batch * target_.pixels(), depth = 9 * job_.sources();
  std::vector<bool> listed(all);
  std::vector<Index> pixels;
  Index elements = 0;
  for (const Doubt& doubt : doubts_) {
    elements += __builtin_popcount(doubt.lanes);
    if (!listed[doubt.pixel]) pixels.push_back(doubt.pixel);
    listed[doubt.pixel] = true;
  }
  // In cycles for each element of the depth. Whole pixels need the weights packed.
  if (elements < (0.3 + product_cycles(pixels.size())) * job_.targets()) {
    parallel_for(doubts_.size(), depth, 1, [&](Range part) {
      for (Index i = part.begin; i < part.end; ++i) {
        for (unsigned lanes = doubts_[i].lanes; lanes; lanes &= lanes - 1) {
          recompute_element(doubts_[i].pixel, doubts_[i].channel + __builtin_ctz(lanes));
        }
      }
    });
    return true;
  }
  const Index count = pixels.size(), block = std::max<Index>(512, (1 << 20) / depth);
  if (count > all / 2) return false;
  std::sort(pixels.begin(), pixels.end());  // the threads found them in any order
  for (Index first = 0; first < count; first += block) {
    recompute_pixels(&pixels[first], std::min(block, count - first));
  }
  return true;
}

const float* Doubts::seen_by(Index pixel, int slot) const {
  const Index y = pixel % target_.pixels() / target_.size[2] - job_.reach_back(1) + slot / 3;
  const Index x = pixel % target_.size[2] - job_.reach_back(2) + slot % 3;
  if (y < 0 || y >= source_.size[1] || x < 0 || x >= source_.size[2]) return nullptr;
  return source_.data + source_.offset(pixel / target_.pixels(), 0, y, x);
}

void Doubts::recompute_element(Index pixel, Index channel) const {
  const float* window[9];
  for (int tap = 0; tap < 9; ++tap) window[tap] = seen_by(pixel, tap_slots(job_)[tap]);
  const Index row = 9 * job_.inputs, step = job_.transposed ? row : 9;
  const float* filters = job_.weights + channel * (job_.transposed ? 9 : row);
  float sums[9] = {};
  for (Index k = 0; k < job_.sources(); ++k) {
    fetch(uintptr_t(filters) + (k + 16) * step * sizeof(float));
#pragma GCC unroll 9
    for (int tap = 0; tap < 9; ++tap) {
      sums[tap] += filters[k * step + tap] * (window[tap] ? window[tap][k] : 0);
    }
  }
  float total = 0;
  for (float sum : sums) total += sum;
  target_.data[pixel * target_.channels + channel] = total + (job_.bias ? job_.bias[channel] : 0);
}

void Doubts::recompute_pixels(const Index* pixels, Index count) const {
  const Index channels = job_.sources();
  const Buffer windows(checked_product(9 * count, channels));
  parallel_for(9 * count, 30 + 0.2 * channels, 1, [&](Range part) {
    for (Index i = part.begin; i < part.end; ++i) {
      float* to = windows.data() + i * channels;
      if (const float* from = seen_by(pixels[i / 9], i % 9)) {
        copy_floats(to, from, channels);
      } else {
        std::fill_n(to, channels, 0.0f);
      }
    }
  });
  WindowProduct(job_, windows.data(), pixels, count, target_.data).run(job_.bias, thread_count());
}

void TapCensus::add(const Sample& sample) {
  const std::lock_guard<std::mutex> lock(mutex_);
  taps_ += lane_sum(sample.taps);
  faint_ += lane_sum(sample.faint);
  size_ += lane_sum(sample.size);
  faint_size_ += lane_sum(sample.faint_size);
}

// One tap in every filter is too many. By number, that finds inputs that are mostly zero, and by
// size a few huge values. A few nearly dead channels, as trained networks have, are neither.
bool TapCensus::is_sound() const {
  constexpr double kMost = 1.0 / 16;
  return std::isfinite(size_) && faint_ <= kMost * taps_ && faint_size_ <= kMost * size_;
}

}  // namespace kusari::winograd
