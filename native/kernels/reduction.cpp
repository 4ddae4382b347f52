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

// Like sum_middle, for the element that `better` keeps of each pair. NaN beats all.
template <class Better>
void best_of_middle(const float* x, Index outer, Index count, Index inner, float* y,
                    Better better) {
  const auto pick = [=](Vec a, Vec b) { return (better(b, a) || b != b) ? b : a; };
  parallel_for(outer, 5 + 0.3 * count * inner, 1, [&](Range slabs) {
    for (Index slab = slabs.begin; slab < slabs.end; ++slab) {
      const float* from = x + slab * count * inner;
      float* to = y + slab * inner;
      if (inner > 1) {
        copy_floats(to, from, inner);
        for (Index row = 1; row < count; ++row) {
          each_vector(inner, [&](Index j, auto m) {
            store(to + j, pick(load(to + j, m), load(from + row * inner + j, m)), m);
          });
        }
        continue;
      }
      Vec best = splat(*from);
      each_vector(count, [&](Index i, auto m) {
        best = pick(best, or_else(load(from + i, m), m, *from));
      });
      *to = across_lanes(best, pick)[0];
    }
  });
}

// Reduces `axes` to length 1 by calls of pass(x, outer, count, inner, y, whether it is the last).
template <class Pass>
Tensor reduce(const Tensor& input, const Axes& axes, Pass pass) {
  bool reduced[kMostAxes] = {};
  for (Index axis : axes) {
    require(axis >= 0 && axis < input.rank() && !reduced[axis]);
    reduced[axis] = true;
  }
  const Axes order = memory_order(input);
  Tensor x = contiguous(permuted(input, order));
  // Each pass takes the last run of axes that are neighbours in memory.
  for (int end = x.rank();;) {
    const auto pending = [&](int i) { return reduced[order[i]] && x.shape[i] > 1; };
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
    pass(x.data, outer, count, inner, y.data, last);
    x = std::move(y);
    end = begin;
    if (last) break;
  }
  Axes inverse = order;
  for (int i = 0; i < order.rank; ++i) inverse[order[i]] = i;
  return permuted(x, inverse);
}

Tensor scaled_sum(const Tensor& input, const Axes& axes, double factor) {
  return reduce(input, axes, [&](auto* x, Index outer, Index n, Index inner, float* y, bool last) {
    sum_middle(x, outer, n, inner, last ? factor : 1, y);
  });
}
KERNEL(scaled_sum);

Tensor extreme(const Tensor& input, const Axes& axes, bool largest) {
  return reduce(input, axes, [&](auto* x, Index outer, Index n, Index inner, float* y, bool) {
    if (largest) return best_of_middle(x, outer, n, inner, y, [](Vec a, Vec b) { return a > b; });
    best_of_middle(x, outer, n, inner, y, [](Vec a, Vec b) { return a < b; });
  });
}
KERNEL(extreme);

Tensor extreme_grad(const Tensor& x, const Tensor& y, const Tensor& gy) {
  return map(kCheap, [](Vec x, Vec y, Vec gy) { return x == y ? gy : Vec{}; }, x, y, gy);
}
KERNEL(extreme_grad);

Tensor running_sum(const Tensor& input, Index axis, bool backwards) {
  require(axis >= 0 && axis < input.rank());
  const Tensor x = contiguous(input), y = empty(x.shape);
  const Index count = x.shape[axis];
  Index inner = 1;
  for (int i = axis + 1; i < x.rank(); ++i) inner *= x.shape[i];
  const Index step = backwards ? -inner : inner;
  parallel_for(x.size() / (count * inner), 20 + 2.0 * count * inner, 1, [&](Range slabs) {
    std::vector<double> totals(inner);
    for (Index slab = slabs.begin; slab < slabs.end; ++slab) {
      Index at = (slab * count + (backwards ? count - 1 : 0)) * inner;
      if (inner == 1) {  // the total stays in a register
        double total = 0;
        for (Index i = 0; i < count; ++i, at += step) y.data[at] = total += x.data[at];
        continue;
      }
      std::fill(totals.begin(), totals.end(), 0);
      for (Index i = 0; i < count; ++i, at += step) {
        for (Index j = 0; j < inner; ++j) y.data[at + j] = totals[j] += x.data[at + j];
      }
    }
  });
  return y;
}
KERNEL(running_sum);

}  // namespace
}  // namespace kusari
