// Groups too small to fill a vector are merged into larger ones with block-diagonal weights.
#include "convolution/algorithms.h"
#include "core/threads.h"

namespace kusari {
namespace {

// Calls f(offset in the own weights, offset in the merged ones) for each filter.
template <class F>
void each_filter(const Convolution& own, const Convolution& merged, F f) {
  const Index taps = own.windows.taps(), factor = own.groups / merged.groups;
  for (Index output = 0; output < own.groups * own.outputs; ++output) {
    const Index first_input = output / own.outputs % factor * own.inputs;
    f(output * own.inputs * taps, (output * merged.inputs + first_input) * taps);
  }
}

}  // namespace

bool is_finite(const Images& images) {
  std::atomic<bool> finite{true};
  parallel_for(images.tensor.size(), 0.1, kLanes, [&](Range part) {
    IntVec bits{};  // of x - x, which is zero or NaN
    each_vector(part.size(), [&, values = images.data + part.begin](Index i, auto lanes) {
      const Vec x = load(values + i, lanes);
      bits |= IntVec(x - x);
    });
    if (lane_bits(bits != 0)) finite = false;
  });
  return finite;
}

Convolution with_merged_groups(const Convolution& job) {
  Index factor = std::max<Index>(1, kLanes / std::max(job.inputs, job.outputs));
  while (job.groups % factor) --factor;
  return {job.windows, job.batch, job.groups / factor, job.inputs * factor, job.outputs * factor};
}

Buffer merged_weights(const Convolution& own, const Convolution& merged, const float* weights) {
  Buffer result(merged.weight_count());
  std::fill_n(result.data(), merged.weight_count(), 0.0f);
  each_filter(own, merged, [&](Index from, Index to) {
    copy_floats(result.data() + to, weights + from, own.inputs * own.windows.taps());
  });
  return result;
}

void split_weights(const Convolution& own, const Convolution& merged, const float* from,
                   float* to) {
  each_filter(own, merged, [&](Index own_offset, Index merged_offset) {
    copy_floats(to + own_offset, from + merged_offset, own.inputs * own.windows.taps());
  });
}

}  // namespace kusari
