// Convolution to a few channels, such as an image's three, which would leave most lanes idle.
// The vectors run along the taps instead: one product gives each source pixel's contribution
// through every tap, and each target pixel then adds up its own.

#include "convolution/algorithms.h"
#include "core/stencil.h"

namespace kusari {

bool is_narrow(const Filtering& job) {
  const Index taps = job.windows.taps();
  if (job.groups > 1 || job.targets() > kLanes / 2 || taps > 1024) return false;
  const auto pixels = [&](Index WindowAxis::* side) {
    return double(job.windows.shape(1, 1, side).product());
  };
  const double terms = pixels(kOutput) * taps;
  const double vectors = pixels(job.source_side()) * ceil_div(taps * job.targets(), kLanes);
  return vectors * (0.6 * job.sources() + 4) + 2 * terms < 0.7 * terms * job.sources();
}

void filter_narrow(const Filtering& job, const Images& source, const Images& target) {
  const Index taps = job.windows.taps(), depth = job.sources(), channels = job.targets();
  const Index width = taps * channels;
  const Buffer weights(depth * width);  // (sources, taps, targets)
  for (Index k = 0; k < depth; ++k) {
    for (Index c = 0; c < channels; ++c) {
      const float* filter =
          job.weights + (job.transposed ? k * channels + c : c * depth + k) * taps;
      for (Index t = 0; t < taps; ++t) weights.data()[k * width + t * channels + c] = filter[t];
    }
  }
  const Stencil stencil(job.windows, job.target_side(), job.batch, channels, width);

  // Bands of rows keep the products in the cache. They overlap, so each must be several windows
  // high.
  const Index rows = stencil.rows(), pixels = source.batch * source.pixels();
  const Index overlap = stencil.reach(Range{0, rows}.from(rows / job.batch / 2, 1)).size();
  const Index band_pixels = std::max<Index>({(128 << 10) / width, 6 * overlap, 1});
  const int threads = threads_for(product_cycles(double(pixels) * depth * width));
  const Index bands = std::min(rows, round_up(ceil_div(pixels, band_pixels), threads));
  run_tasks(bands, [&](Index band) {
    const Range part = share(rows, bands, band), reach = stencil.reach(part);
    const Scratch products(checked_product(reach.size(), width));
    if (reach.size()) {
      multiply({source.data + reach.begin * depth, reach.size(), depth, depth, 1},
               {weights.data(), depth, width, width, 1}, nullptr, products.data(), width, 1);
    }
    const auto term = [from = products.data(), skipped = reach.begin * width, channels](
                          Index tap, Index at, Index, auto lanes) {
      return load(from + (at - skipped + tap * channels), lanes);
    };
    stencil.walk(part, tap_summer(nullptr, target, term, plus_bias(job.bias)));
  });
}

}  // namespace kusari
