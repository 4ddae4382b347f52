#include "core/windows.h"

#include <cstring>

#include "core/threads.h"

namespace kusari {
namespace {

Axes channels_last(int rank) {
  Axes order{0};
  for (int axis = 2; axis < rank; ++axis) order.push(axis);
  order.push(1);
  return order;
}

void require_fit(const Tensor& x, const Windows& windows, Index WindowAxis::* side) {
  require(x.rank() > 2 && x.shape == windows.shape(x.shape[0], x.shape[1], side));
}

}  // namespace

Images::Images(Index batch, Index channels, const Windows& windows, Index WindowAxis::* side)
    : Images(empty(windows.shape(batch, channels, side), channels_last(windows.rank + 2)), windows,
             side) {}

Images::Images(const Tensor& x, const Windows& windows, Index WindowAxis::* side) : tensor(x) {
  require_fit(x, windows, side);
  const Axes order = channels_last(x.rank());
  if (!permuted(x, order).contiguous()) {
    tensor = empty(x.shape, order);
    copy_into(tensor, x);
  }
  data = tensor.data;
  batch = x.shape[0];
  channels = x.shape[1];
  for (int axis = 0; axis < 3; ++axis) size[axis] = windows[axis].*side;
}

Images padded(const Tensor& x, const Windows& windows, Index WindowAxis::* side,
              const Index (&before)[3], const Index (&after)[3]) {
  require_fit(x, windows, side);
  Windows larger = windows;
  for (int axis = 0; axis < 3; ++axis) larger.axes[axis].*side += before[axis] + after[axis];
  if (larger.shape(x.shape[0], x.shape[1], side) == x.shape) return Images(x, windows, side);

  const Images result(x.shape[0], x.shape[1], larger, side);
  const Index channels = result.channels, width = result.size[2];
  const auto outside = [&](int axis, Index i) {
    return i < before[axis] || i >= result.size[axis] - after[axis];
  };
  const auto clear = [&](float* start, Index pixels) {
    std::memset(start, 0, pixels * channels * sizeof(float));
  };
  parallel_for(result.batch * result.size[0] * result.size[1], 30 + channels, 1, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      float* start = result.data + row * width * channels;
      if (outside(1, row % result.size[1]) || outside(0, row / result.size[1] % result.size[0])) {
        clear(start, width);
      } else {
        clear(start, before[2]);
        clear(start + (width - after[2]) * channels, after[2]);
      }
    }
  });
  Tensor inside = result.tensor;
  inside.data += result.offset(0, before[0], before[1], before[2]);
  inside.shape = x.shape;
  copy_into(inside, x);
  return result;
}

}  // namespace kusari
