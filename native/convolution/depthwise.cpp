// Depthwise convolution: the vectors run along the channels.
#include "convolution/algorithms.h"
#include "core/stencil.h"
#include "core/sums.h"

namespace kusari {
namespace {

// Adds a run's products of `x` and `gy` to the sums of its taps, which lie `step` apart.
void add_products(const Run run, const float* x, const float* gy, Index channels, float* sums,
                  Index step) {
  each_block_of(
      run.length, channels, [=](Index pixel, auto pixels, Index c, auto vectors, auto lanes) {
        constexpr int kPixels = decltype(pixels)::value, kVectors = decltype(vectors)::value;
        Vec slopes[kVectors][kPixels];
#pragma GCC unroll 8
        for (int k = 0; k < kPixels * kVectors; ++k) {
          const Index at =
              run.offset + (pixel + k / kVectors) * run.step + c + k % kVectors * kLanes;
          slopes[k % kVectors][k / kVectors] = load(gy + at, lanes);
          run.fetch_own(gy, pixel + k / kVectors, c + k % kVectors * kLanes);
          run.fetch_other(x, pixel + k / kVectors, c + k % kVectors * kLanes);
        }
        for (Index i = 0; i < run.count; ++i) {
          const float* in = x + run.origin + pixel * run.origin_step + run.taps[i].offset + c;
          float* sum = sums + run.taps[i].number * step + c;
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v) {
            Vec total = load(sum + v * kLanes);
#pragma GCC unroll 4
            for (int p = 0; p < kPixels; ++p) {
              total += slopes[v][p] * load(in + p * run.origin_step + v * kLanes, lanes);
            }
            store(sum + v * kLanes, total);
          }
        }
      });
}

}  // namespace

void filter_depthwise(const Filtering& job, const Images& source, const Images& target) {
  const Index taps = job.windows.taps(), channels = job.groups, step = round_up(channels, kLanes);
  const Buffer packed(checked_product(taps, step));
  pack({job.weights, taps, channels, 1, taps}, {0, taps}, {0, channels}, packed.data(), step);
  const auto term = [x = source.data, w = packed.data(), step](Index tap, Index at, Index c,
                                                               auto lanes) {
    return load(x + at, lanes) * load(w + tap * step + c);
  };
  Stencil(job.windows, job.target_side(), job.batch, channels)
      .walk_in_parallel(tap_summer(source.data, target, term, plus_bias(job.bias)));
}

void depthwise_weight_grad(const Convolution& job, const Images& x, const Images& gy, float* gw) {
  constexpr Index kPixelsPerSum = 512;
  const Index taps = job.windows.taps(), channels = job.groups, step = round_up(channels, kLanes);
  const Index count = checked_product(taps, step);
  const Stencil stencil(job.windows, kOutput, job.batch, channels);
  const auto add = [&](Range rows, double* totals) {
    const Scratch sums(count);
    std::fill_n(sums.data(), count, 0.0f);
    Index pending = 0;
    const auto flush = [&] {
      for (Index i = 0; i < count; ++i) totals[i] += std::exchange(sums.data()[i], 0);
      pending = 0;
    };
    stencil.walk(rows, [&](const Run& whole) {
      for (Index first = 0; first < whole.length; first += kPixelsPerSum) {
        Run part = whole;
        part.length = std::min(kPixelsPerSum, whole.length - first);
        part.offset += first * whole.step;
        part.origin += first * whole.origin_step;
        add_products(part, x.data, gy.data, channels, sums.data(), step);
        if ((pending += part.length) >= kPixelsPerSum) flush();
      }
    });
    flush();
  };
  const auto totals = parallel_sums(stencil.rows(), stencil.cycles_per_row(), count, add);
  for (Index c = 0; c < channels; ++c) {
    for (Index tap = 0; tap < taps; ++tap) gw[c * taps + tap] = totals[tap * step + c];
  }
}

}  // namespace kusari
