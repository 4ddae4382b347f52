// Depthwise convolution: the vectors run along the channels.
#include "convolution/algorithms.h"
#include "core/stencil.h"
#include "core/sums.h"

namespace kusari {

void filter_depthwise(const Filtering& job, const Images& source, const Images& target) {
  const Index taps = job.windows.taps(), channels = job.groups, step = round_up(channels, kLanes);
  const Buffer packed(checked_product(taps, step));
  pack({job.weights, taps, channels, 1, taps}, {0, taps}, {0, channels}, packed.data(), step);
  sum_taps(
      Stencil(job.windows, job.target_side(), job.batch, channels), target,
      [x = source.data, w = packed.data(), step](Index tap, Index at, Index c, auto lanes) {
        return load(x + at, lanes) * load(w + tap * step + c);
      },
      [bias = job.bias](Vec sum, Index c, auto lanes) {
        return bias ? sum + load(bias + c, lanes) : sum;
      });
}

void depthwise_weight_grad(const Convolution& job, const Images& x, const Images& gy, float* gw) {
  const Index taps = job.windows.taps(), channels = job.groups, step = round_up(channels, kLanes);
  const Index count = checked_product(taps, step);
  const Stencil stencil(job.windows, kOutput, job.batch, channels);
  const auto add = [&](Range rows, double* totals) {
    const Scratch scratch(count);
    float* const sums = scratch.data();
    const auto flush = [&] {
      for (Index i = 0; i < count; ++i) totals[i] += std::exchange(sums[i], 0);
    };
    std::fill(sums, sums + count, 0.0f);
    Index pending = 0;
    stencil.walk(rows, [&, from = x.data, slopes = gy.data, step, channels, sums](Pixel pixel) {
      each_vector_group(channels, [&](Index c, auto vectors, auto lanes) {
        constexpr int kVectors = decltype(vectors)::value;
        Vec g[kVectors];
        for (int v = 0; v < kVectors; ++v)
          g[v] = load(slopes + pixel.offset + c + v * kLanes, lanes);
        for (Index i = 0; i < pixel.count; ++i) {
          const float* in = from + pixel.origin + pixel.taps[i].offset + c;
          float* sum = sums + pixel.taps[i].number * step + c;
          for (int v = 0; v < kVectors; ++v) {
            store(sum + v * kLanes, load(sum + v * kLanes) + g[v] * load(in + v * kLanes, lanes));
          }
        }
      });
      if (++pending % 512 == 0) flush();
    });
    flush();
  };
  const auto totals = parallel_sums(stencil.rows(), stencil.cycles_per_row(), count, add);
  for (Index c = 0; c < channels; ++c) {
    for (Index tap = 0; tap < taps; ++tap) gw[c * taps + tap] = totals[tap * step + c];
  }
}

}  // namespace kusari
