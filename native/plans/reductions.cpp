// Pooling and sums.
#include "core/sums.h"
#include "plans/panels.h"

namespace kusari::plans {
namespace {

// Folds each window of some rows by `combine`, from `start`, and multiplies by `factor`.
template <class F>
void pool_rows(const Tensor& y, const Tensor& x, const Windows& windows, Range rows, float start,
               float factor, F combine) {
  const WindowAxis down = windows[1], across = windows[2];
  const Index channels = x.shape[1], row_step = x.strides[2], step = x.strides[3];
  const auto within = [](const WindowAxis& w, Index i) {
    const Index first = i * w.stride - w.pad;
    return Range{std::max<Index>(first, 0), std::min(first + w.ksize, w.in_size)};
  };
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Index image = row / down.out_size, i = row % down.out_size;
    const Range high = within(down, i);
    const float* in = x.data + image * x.strides[0];
    for (Index j = 0; j < across.out_size; ++j) {
      const Range wide = within(across, j);
      float* out = y.data + image * y.strides[0] + i * y.strides[2] + j * y.strides[3];
      const auto fold = [&](Index c, auto vectors, auto lanes) __attribute__((always_inline)) {
        constexpr int kVectors = decltype(vectors)::value;
        Vec totals[kVectors];
        for (int v = 0; v < kVectors; ++v) totals[v] = splat(start);
        for (Index a = high.begin; a < high.end; ++a) {
          for (Index b = wide.begin; b < wide.end; ++b) {
            const float* pixel = in + a * row_step + b * step + c;
#pragma GCC unroll 4
            for (int v = 0; v < kVectors; ++v) {
              totals[v] = combine(totals[v], load(pixel + v * kLanes, lanes));
            }
          }
        }
        for (int v = 0; v < kVectors; ++v) put(out + c + v * kLanes, totals[v] * factor, lanes);
      };
      Index c = 0;
      for (; c + 4 * kLanes <= channels; c += 4 * kLanes) {
        fold(c, std::integral_constant<int, 4>(), Whole());
      }
      if (c + 3 * kLanes == channels) {
        fold(c, std::integral_constant<int, 3>(), Whole());
        continue;
      }
      each_vector(channels - c, [&](Index k, auto lanes) __attribute__((always_inline)) {
        fold(c + k, std::integral_constant<int, 1>(), lanes);
      });
    }
  }
}

// The maximum of each window, or its mean with the padding counted.
Work pool(const Place& y, const Place& x, const Windows& windows, bool maximum) {
  require(windows.rank == 2 && x.rank() == 4 && x.runs_along(1) && windows.taps() <= 4096);
  require(x.shape == windows.shape(x.shape[0], x.shape[1], kInput));
  require(y.shape == windows.shape(x.shape[0], x.shape[1], kOutput) && y.runs_along(1));
  const double cycles = y.shape[3] * windows.taps() * (2.0 + 1.5 * ceil_div(x.shape[1], kLanes));
  return [=](Frame frame) {
    parallel_for(y.shape[0] * y.shape[2], cycles, 1, [&](Range rows) {
      if (maximum) {  // NaN wins: all its bits are set, and `at_least` keeps it
        pool_rows(y.in(frame), x.in(frame), windows, rows, -INFINITY, 1,
                  [](Vec a, Vec b) { return Vec(IntVec(at_least(a, b)) | (b != b)); });
      } else {
        pool_rows(y.in(frame), x.in(frame), windows, rows, 0, 1.0 / windows.taps(),
                  [](Vec a, Vec b) { return a + b; });
      }
    });
  };
}
STEP(pool);

// Sums `x`, or its product with `weights`, over the middle of its three axes, times `factor`.
Work sum(const Place& y, const Place& x, const Optional& weights, double factor) {
  require(x.rank() == 3 && y.is_matrix(x.shape[0], x.shape[2]));
  const Index outer = x.shape[0], count = x.shape[1], inner = x.shape[2], along = inner > 1 ? 2 : 1;
  require(x.runs_along(along));
  require(!weights || (weights->shape == x.shape && weights->runs_along(along)));
  const auto add = [=](Frame frame, Index slab, Range rows, double* totals) {
    const auto with = [&](auto term) __attribute__((always_inline)) {
      if (inner == 1) {
        *totals += sum_of(rows.size(), [&](Index i, auto n) { return term(0, rows.begin + i, n); });
      } else {
        add_column_sums<1>(rows, inner, totals, [=](Index i, Index j, auto n) {
          return std::array<Vec, 1>{term(i, j, n)};
        });
      }
    };
    const float* a = x.at(frame) + slab * x.strides[0];
    const Index a_step = x.strides[1];
    if (!weights)
      return with([=](Index i, Index j, auto n) { return load(a + i * a_step + j, n); });
    const float* b = weights->at(frame) + slab * weights->strides[0];
    with([=, b_step = weights->strides[1]](Index i, Index j, auto n) {
      return load(a + i * a_step + j, n) * load(b + i * b_step + j, n);
    });
  };
  return [=](Frame frame) {
    float* out = y.at(frame);
    if (outer == 1) {
      const auto totals = parallel_sums(
          count, 0.25 * inner, inner, [&](Range rows, double* sums) { add(frame, 0, rows, sums); });
      for (Index j = 0; j < inner; ++j) out[j] = totals[j] * factor;
      return;
    }
    parallel_for(outer, 20 + 0.25 * count * inner, 1, [&](Range slabs) {
      std::vector<double> totals(inner);
      for (Index slab = slabs.begin; slab < slabs.end; ++slab) {
        add(frame, slab, {0, count}, totals.data());
        for (Index j = 0; j < inner; ++j) {
          out[slab * y.strides[0] + j] = std::exchange(totals[j], 0) * factor;
        }
      }
    });
  };
}
STEP(sum);

}  // namespace
}  // namespace kusari::plans
