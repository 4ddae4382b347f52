#include "core/stencil.h"

namespace kusari {
namespace {

bool same_taps(const std::vector<Tap>& a, const std::vector<Tap>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Tap& x, const Tap& y) {
    return x.offset == y.offset && x.number == y.number;
  });
}

}  // namespace

Stencil::Stencil(const Windows& windows, Index WindowAxis::* side, Index batch, Index channels,
                 Index others)
    : batch_(batch), channels_(channels), others_(others), taps_(windows.taps()) {
  const bool from_outputs = side == kOutput;
  Index pixel_step = others, tap_step = 1;
  std::vector<Tap> taps;
  for (int axis = 2; axis >= 0; --axis) {
    const WindowAxis& w = windows[axis];
    size_[axis] = w.*side;
    other_size_[axis] = from_outputs ? w.in_size : w.out_size;
    std::vector<Stretch>& stretches = stretches_[axis];
    // Along the width, inputs that lie a stride apart have the same taps.
    const Index step = axis == 2 && !from_outputs ? w.stride : 1;
    const Index origin_step = (from_outputs ? w.stride : 1) * pixel_step;
    size_t most = 0;
    for (Index start = 0; start < std::min(step, size_[axis]); ++start) {
      for (Index at = start; at < size_[axis]; at += step) {
        Index origin = 0;
        taps.clear();
        // Only every stride-th tap reaches an input, and a window may be as long as the axis.
        const bool skips = !from_outputs && w.dilate == 1;
        for (Index k = skips ? (at + w.pad) % w.stride : 0; k < w.ksize;
             k += skips ? w.stride : 1) {
          Index other =
              from_outputs ? at * w.stride - w.pad + k * w.dilate : at + w.pad - k * w.dilate;
          if (!from_outputs && w.stride > 1) other = other % w.stride ? -1 : other / w.stride;
          if (other < 0 || other >= other_size_[axis]) continue;
          if (taps.empty()) origin = other * pixel_step;
          taps.push_back({other * pixel_step - origin, k * tap_step});
        }
        most = std::max(most, taps.size());
        if (axis == 2 && at > start && same_taps(stretches.back().taps, taps)) {
          ++stretches.back().length;
        } else {
          stretches.push_back({at, 1, step, origin, origin_step, taps});
        }
      }
    }
    most_taps_ *= most;
    pixel_step *= other_size_[axis];
    tap_step *= w.ksize;
  }
}

void Stencil::walk(Range rows, Callback<void(const Run&)> visit) const {
  std::vector<Tap> taps(most_taps_);
  const Index other_image = other_size_[0] * other_size_[1] * other_size_[2] * others_;
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Index plane = row / size_[1];
    const Stretch &deep = stretches_[0][plane % size_[0]], &down = stretches_[1][row % size_[1]];
    const Index origin = plane / size_[0] * other_image + deep.origin + down.origin;
    for (const Stretch& across : stretches_[2]) {
      Index count = 0;
      for (const Tap& a : deep.taps) {
        for (const Tap& b : down.taps) {
          for (const Tap& c : across.taps) {
            taps[count++] = {a.offset + b.offset + c.offset, a.number + b.number + c.number};
          }
        }
      }
      visit({across.length, (row * size_[2] + across.first) * channels_, across.step * channels_,
             origin + across.origin, across.origin_step, taps.data(), count});
    }
  }
}

Range Stencil::reach(Range rows) const {
  Index low = PTRDIFF_MAX, high = -1;
  walk(rows, [&](const Run& run) {
    for (Index i = 0; i < run.count; ++i) {
      const Index at = run.origin + run.taps[i].offset;
      low = std::min(low, at);
      high = std::max(high, at + (run.length - 1) * run.origin_step);
    }
  });
  return high < 0 ? Range{0, 0} : Range{low / others_, high / others_ + 1};
}

}  // namespace kusari
