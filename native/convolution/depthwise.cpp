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

// With few channels, a run of neighbouring pixels is one long vector, and the weights repeat in it.
void filter_flat(const Filtering& job, const Images& source, const Images& target) {
  const Index taps = job.windows.taps(), channels = job.groups, step = channels + 4 * kLanes;
  const Buffer repeated((taps + 1) * step);  // the last row holds the bias
  for (Index i = 0; i < step; ++i) {
    const Index c = i % channels;
    for (Index tap = 0; tap < taps; ++tap)
      repeated.data()[tap * step + i] = job.weights[c * taps + tap];
    repeated.data()[taps * step + i] = job.bias ? job.bias[c] : 0;
  }
  Stencil(job.windows, job.target_side(), job.batch, channels)
      .walk_in_parallel([&](const Run& run) {
        const auto block = [&](Index, auto, Index i, auto vectors, auto lanes) {
          constexpr int kVectors = decltype(vectors)::value;
          const float* weights = repeated.data() + i % channels;
          Vec sums[kVectors];
          for (int v = 0; v < kVectors; ++v) sums[v] = load(weights + taps * step + v * kLanes);
          for (Index t = 0; t < run.count; ++t) {
            const float* in = source.data + run.origin + run.taps[t].offset + i;
            const float* w = weights + run.taps[t].number * step;
            for (int v = 0; v < kVectors; ++v)
              sums[v] += load(in + v * kLanes, lanes) * load(w + v * kLanes);
          }
          for (int v = 0; v < kVectors; ++v)
            store(target.data + run.offset + i + v * kLanes, sums[v], lanes);
        };
        each_block_of(1, run.length * channels, block);
      });
}

}  // namespace

bool fills_vectors_flat(const Convolution& job) {
  return job.groups < kLanes && job.windows[2].stride == 1;
}

void filter_depthwise(const Filtering& job, const Images& source, const Images& target) {
  if (fills_vectors_flat(job)) return filter_flat(job, source, target);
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
