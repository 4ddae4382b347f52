#include "core/stencil.h"

namespace kusari {

Stencil::Stencil(const Windows& windows, Index WindowAxis::* side, Index batch, Index channels)
    : batch_(batch), channels_(channels), taps_(windows.taps()) {
  const bool from_outputs = side == kOutput;
  Index pixel_step = channels, tap_step = 1;
  for (int axis = 2; axis >= 0; --axis) {
    const WindowAxis& w = windows[axis];
    const Index other_size = from_outputs ? w.in_size : w.out_size;
    size_[axis] = w.*side;
    std::vector<Entry>& entries = entries_[axis];
    Index most = 0;
    for (Index at = 0; at < size_[axis]; ++at) {
      Entry entry{0, Index(taps_of_.size()), 0};
      for (Index k = 0; k < w.ksize; ++k) {
        const Index reach = at + w.pad - k * w.dilate;
        if (!from_outputs && reach % w.stride) continue;
        const Index other = from_outputs ? at * w.stride - w.pad + k * w.dilate : reach / w.stride;
        if (other < 0 || other >= other_size) continue;
        if (entry.count++ == 0) entry.origin = other * pixel_step;
        taps_of_.push_back({other * pixel_step - entry.origin, k * tap_step});
      }
      if (entry.count == 0) taps_of_.push_back({});  // so that `first` tells the lists apart
      const auto same = [](const Tap& a, const Tap& b) {
        return a.offset == b.offset && a.number == b.number;
      };
      if (at > 0 && entries.back().count == entry.count &&
          std::equal(taps_of_.begin() + entry.first, taps_of_.end(),
                     taps_of_.begin() + entries.back().first, same)) {
        taps_of_.resize(entry.first);
        entry.first = entries.back().first;
      }
      entries.push_back(entry);
      most = std::max(most, entry.count);
    }
    most_taps_ *= most;
    pixel_step *= other_size;
    tap_step *= w.ksize;
  }
  other_image_ = pixel_step;
}

Index Stencil::combine(const Entry& deep, const Entry& down, const Entry& across, Tap* taps) const {
  Index count = 0;
  for (Index i = 0; i < deep.count; ++i) {
    for (Index j = 0; j < down.count; ++j) {
      const Tap a = taps_of_[deep.first + i], b = taps_of_[down.first + j];
      for (Index k = 0; k < across.count; ++k) {
        const Tap c = taps_of_[across.first + k];
        taps[count++] = {a.offset + b.offset + c.offset, a.number + b.number + c.number};
      }
    }
  }
  return count;
}

}  // namespace kusari
