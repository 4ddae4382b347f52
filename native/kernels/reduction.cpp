// See kusari/kernels/reduction.py.
#include "core/kernel.h"
#include "core/sums.h"

namespace kusari {
namespace {

// Sums the middle axis of a contiguous (outer, count, inner) array into (outer, inner).
void sum_middle(const float* x, Index outer, Index count, Index inner, double factor, float* y) {
  const auto add = [&](Index slab, Range rows, double* totals) {
    const float* start = x + slab * count * inner;
    if (inner == 1) {
      *totals += sum_of(rows.size(), [p = start + rows.begin](Index i, auto lanes) {
        return load(p + i, lanes);
      });
    } else {
      add_column_sums<1>(rows, inner, totals, [=](Index row, Index column, auto lanes) {
        return std::array<Vec, 1>{load(start + row * inner + column, lanes)};
      });
    }
  };
  if (outer == 1) {
    const auto totals = parallel_sums(count, 0.15 * inner, inner,
                                      [&](Range rows, double* sums) { add(0, rows, sums); });
    for (Index j = 0; j < inner; ++j) y[j] = totals[j] * factor;
    return;
  }
  parallel_for(outer, 20 + 0.15 * count * inner, 1, [&](Range slabs) {
    std::vector<double> totals(inner);
    for (Index slab = slabs.begin; slab < slabs.end; ++slab) {
      add(slab, {0, count}, totals.data());
      for (Index j = 0; j < inner; ++j) y[slab * inner + j] = std::exchange(totals[j], 0) * factor;
    }
  });
}

Tensor scaled_sum(const Tensor& input, const Axes& axes, double factor) {
  bool summed[kMostAxes] = {};
  for (Index axis : axes) {
    require(axis >= 0 && axis < input.rank() && !summed[axis]);
    summed[axis] = true;
  }
  const Axes order = memory_order(input);
  Tensor x = contiguous(permuted(input, order));
  // Each pass sums the last run of axes that are neighbours in memory.
  for (int end = x.rank();;) {
    const auto pending = [&](int i) { return summed[order[i]] && x.shape[i] > 1; };
    while (end > 0 && !pending(end - 1)) --end;
    int begin = end;
    while (begin > 0 && (pending(begin - 1) || x.shape[begin - 1] == 1)) --begin;
    Axes shape = x.shape;
    Index outer = 1, count = 1, inner = 1;
    bool last = true;
    for (int i = 0; i < x.rank(); ++i) {
      (i < begin ? outer : i < end ? count : inner) *= x.shape[i];
      if (i >= begin && i < end) shape[i] = 1;
      if (i < begin && pending(i)) last = false;
    }
    Tensor y = empty(shape);
    sum_middle(x.data, outer, count, inner, last ? factor : 1, y.data);
    x = std::move(y);
    end = begin;
    if (last) break;
  }
  Axes inverse = order;
  for (int i = 0; i < order.rank; ++i) inverse[order[i]] = i;
  return permuted(x, inverse);
}
KERNEL(scaled_sum);

}  // namespace
}  // namespace kusari
