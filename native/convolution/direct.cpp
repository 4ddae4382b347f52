// Convolution as a matrix product. The source is padded once, so that each pixel's taps lie at
// fixed offsets from it and the micro-kernel reads them in place.
#include <vector>

#include "convolution/algorithms.h"
#include "core/threads.h"

namespace kusari {
namespace {

// A box of pixels in each image of a batch, numbered in C order.
struct Lattice {
  float* origin;
  Index count[3], step[3], image_step;

  // The whole of `images`, in strides of `skip` pixels from `first`, as `count` allows.
  Lattice(const Images& images, const Index (&first)[3], const Index (&skip)[3],
          const Index (&counts)[3])
      : origin(images.data + images.offset(0, first[0], first[1], first[2])),
        count{counts[0], counts[1], counts[2]},
        step{images.offset(0, skip[0], 0, 0), images.offset(0, 0, skip[1], 0),
             images.offset(0, 0, 0, skip[2])},
        image_step(images.offset(1, 0, 0, 0)) {}

  Index pixels() const { return count[0] * count[1] * count[2]; }

  template <class Pointer>
  void point_to(Range pixels, Index channel, Pointer* pointers) const {
    Index x = pixels.begin % count[2], row = pixels.begin / count[2];
    for (Index left = pixels.size(); left > 0; x = 0, ++row) {
      const Index plane = row / count[1];
      float* start = origin + channel + plane / count[0] * image_step + plane % count[0] * step[0] +
                     row % count[1] * step[1];
      for (; x < count[2] && left > 0; ++x, --left) *pointers++ = start + x * step[2];
    }
  }
};

// One axis of a pass in which every target pixel has the same taps.
struct AxisPlan {
  Index first = 0, skip = 1, count = 0;  // the target pixels
  Index source_first = 0, source_skip = 1;
  std::vector<Index> taps, positions;  // by rising position in the padded source
};

// Where the taps of a pixel lie in the source, and how the weights are ordered to match.
struct TapTable {
  std::vector<Index> slots, offsets;
  // If taps along the width are neighbours in memory, they also come as fewer, longer runs.
  std::vector<Index> run_offsets;
  Index taps_per_run = 1;

  TapTable(const Windows& windows, const AxisPlan* const (&plans)[3], const Images& source,
           Index groups)
      : slots(windows.taps(), -1) {
    const AxisPlan &deep = *plans[0], &down = *plans[1], &across = *plans[2];
    const Index width = across.taps.size();
    if (groups == 1 && width && across.positions.back() - across.positions[0] == width - 1) {
      taps_per_run = width;
    }
    for (size_t i = 0; i < deep.taps.size(); ++i) {
      for (size_t j = 0; j < down.taps.size(); ++j) {
        for (Index k = 0; k < width; ++k) {
          const Index row = deep.taps[i] * windows[1].ksize + down.taps[j];
          slots[row * windows[2].ksize + across.taps[k]] = offsets.size();
          offsets.push_back(
              source.offset(0, deep.positions[i], down.positions[j], across.positions[k]));
          if (k % taps_per_run == 0) run_offsets.push_back(offsets.back());
        }
      }
    }
  }
};

class FilterProduct final : public Product {
 public:
  FilterProduct(const Filtering& job, Index group, const TapTable& table, const Lattice& source,
                const Lattice& target)
      : Product(job.batch * target.pixels(), job.targets(), job.sources(), table.offsets.size()),
        job_(job),
        group_(group),
        table_(table),
        source_(source),
        target_(target) {}

 private:
  Depth left_rows(Range rows, Range k, const float** pointers, float*) const override {
    source_.point_to(rows, group_ * k_ + k.begin, pointers);
    if (k.size() < k_) return {table_.offsets.data(), taps_, k.size(), 1};
    return {table_.run_offsets.data(), taps_ / table_.taps_per_run, k_ * table_.taps_per_run, 1};
  }
  void pack_right(Range k, Range columns, float* to, Index step) const override {
    if (taps_) job_.pack(group_, table_.slots.data(), k, columns, to, step);
  }
  void result_rows(Range rows, float** pointers) const override {
    target_.point_to(rows, group_ * n_, pointers);
  }

  const Filtering& job_;
  Index group_;
  const TapTable& table_;
  const Lattice &source_, &target_;
};

// gy, transposed, times the patches of x. The result has a row (taps, inputs) for each output.
class WeightGradProduct final : public RowProduct {
 public:
  WeightGradProduct(const Convolution& job, Index group, const TapTable& table, const Lattice& x,
                    const Images& gy, float* result)
      : RowProduct(
            {gy.data + group * job.outputs, job.outputs, gy.batch * gy.pixels(), 1, gy.channels},
            job.inputs * job.windows.taps(), result, job.inputs * job.windows.taps()),
        channel_(group * job.inputs),
        run_(job.inputs * table.taps_per_run),
        table_(table),
        x_(x) {}

 private:
  void pack_right(Range k, Range columns, float* to, Index step) const override {
    struct Piece {
      Index from, to, length;
    } pieces[kPanel];
    int count = 0;
    for (Index j = columns.begin; j < columns.end; j += pieces[count++].length) {
      pieces[count] = {table_.run_offsets[j / run_] + j % run_, j - columns.begin,
                       std::min(run_ - j % run_, columns.end - j)};
    }
    const Index ragged = columns.size() % kLanes;
    const float* pixels[kMostRows];
    for (Index first = k.begin; first < k.end; first += kMostRows) {
      const Range some = k.from(first, kMostRows);
      x_.point_to(some, channel_, pixels);
      if (pieces[0].length == kPanel) {  // the usual case, which needs no loop over pieces
        for (Index i = 0, from = pieces[0].from; i < some.size(); ++i, to += step) {
          if (i + 8 < some.size()) prefetch(pixels[i + 8] + from, kPanel);
          copy_floats(to, pixels[i] + from, kPanel);
        }
        continue;
      }
      for (Index i = 0; i < some.size(); ++i, to += step) {
        if (i + 8 < some.size()) prefetch(pixels[i + 8] + pieces[0].from, pieces[0].length);
        if (ragged) store(to + columns.size() - ragged, Vec{});
        for (int p = 0; p < count; ++p) {
          copy_floats(to + pieces[p].to, pixels[i] + pieces[p].from, pieces[p].length);
        }
      }
    }
  }

  Upcoming memory_of(Range k) const override {
    const Upcoming slopes = RowProduct::memory_of(k);
    if (k.size() * x_.step[2] <= slopes.floats) return slopes;
    const float* first;
    x_.point_to({k.begin, k.begin + 1}, 0, &first);
    return {first + table_.run_offsets.back(), k.size() * x_.step[2]};
  }

  Index channel_, run_;
  const TapTable& table_;
  const Lattice& x_;
};

// The padding of the source, and each axis's plans. A transposed pass at stride s has s plans on
// an axis, one for each remainder of the position, so that it multiplies by no inserted zeros.
struct Plans {
  Index before[3], after[3];
  std::vector<AxisPlan> axes[3];

  Plans(const Windows& windows, bool transposed) {
    for (int axis = 0; axis < 3; ++axis) {
      transposed ? plan_transposed(axis, windows[axis]) : plan_forward(axis, windows[axis]);
    }
  }

  void plan_forward(int axis, const WindowAxis& w) {
    const Index end = (w.out_size - 1) * w.stride + (w.ksize - 1) * w.dilate + 1;
    before[axis] = w.pad;
    after[axis] = std::max<Index>(0, end - w.pad - w.in_size);
    AxisPlan& plan = axes[axis].emplace_back();
    plan.count = w.out_size;
    plan.source_skip = w.out_size > 1 ? w.stride : 0;
    for (Index k = 0; k < w.ksize; ++k) {
      plan.taps.push_back(k);
      plan.positions.push_back(k * w.dilate);
    }
  }

  void plan_transposed(int axis, const WindowAxis& w) {
    before[axis] = std::max<Index>(0, (w.ksize - 1) * w.dilate - w.pad) / w.stride;
    after[axis] = std::max<Index>(0, (w.in_size - 1 + w.pad) / w.stride + 1 - w.out_size);
    for (Index first = 0; first < std::min(w.stride, w.in_size); ++first) {
      AxisPlan& plan = axes[axis].emplace_back();
      plan.first = first;
      plan.count = ceil_div(w.in_size - first, w.stride);
      plan.skip = plan.count > 1 ? w.stride : 0;
      for (Index k = w.ksize - 1; k >= 0; --k) {
        const Index reach = first + w.pad - k * w.dilate;
        if (reach % w.stride) continue;
        plan.taps.push_back(k);
        plan.positions.push_back(before[axis] + reach / w.stride);
      }
      if (plan.taps.empty()) plan.source_skip = 0;
    }
  }

  // Cuts an axis's plans where taps enter or leave the padding, and drops the taps on it, if that
  // saves much, as with wide dilation. Each piece packs weights anew, so it must have many pixels.
  void skip_padding(int axis, Index source_size, Index pixels) {
    std::vector<AxisPlan> pieces;
    Index all = 0, kept = 0;
    for (const AxisPlan& plan : axes[axis]) {
      AxisPlan next{0, plan.skip, 1, 0, plan.source_skip, {}, {}};
      for (Index i = 0; i < plan.count; ++i) {
        next.first = plan.first + i * plan.skip;
        next.source_first = i * plan.source_skip;
        next.taps.clear();
        next.positions.clear();
        for (size_t k = 0; k < plan.taps.size(); ++k) {
          const Index at = next.source_first + plan.positions[k] - before[axis];
          if (at < 0 || at >= source_size) continue;
          next.taps.push_back(plan.taps[k]);
          next.positions.push_back(plan.positions[k]);
        }
        all += plan.taps.size();
        kept += next.taps.size();
        if (i > 0 && next.taps == pieces.back().taps) {
          ++pieces.back().count;
        } else {
          pieces.push_back(next);
        }
      }
    }
    const Index count = pieces.size();
    if (kept < 0.85 * all && pixels >= 100 * count * count) axes[axis] = std::move(pieces);
  }
};

Lattice source_lattice(const Images& source, const AxisPlan* const (&p)[3]) {
  return {source,
          {p[0]->source_first, p[1]->source_first, p[2]->source_first},
          {p[0]->source_skip, p[1]->source_skip, p[2]->source_skip},
          {p[0]->count, p[1]->count, p[2]->count}};
}

}  // namespace

void filter_directly(const Filtering& job, const Tensor& unpadded, const Images& target) {
  Plans plans(job.windows, job.transposed);
  for (int axis = 0; axis < 3; ++axis) {
    const Index size = job.windows[axis].*job.source_side();
    if (8 * plans.before[axis] < size) continue;
    plans.skip_padding(axis, size, target.batch * target.pixels());
  }
  const Images source = padded(unpadded, job.windows, job.source_side(), plans.before, plans.after);
  for (const AxisPlan& deep : plans.axes[0]) {
    for (const AxisPlan& down : plans.axes[1]) {
      for (const AxisPlan& across : plans.axes[2]) {
        const AxisPlan* const plan[] = {&deep, &down, &across};
        const TapTable table(job.windows, plan, source, job.groups);
        const Lattice from = source_lattice(source, plan);
        const Lattice to(target, {deep.first, down.first, across.first},
                         {deep.skip, down.skip, across.skip}, from.count);
        const double cycles = FilterProduct(job, 0, table, from, to).cycles();
        run_jobs(job.groups, cycles, [&](Index group, int threads) {
          FilterProduct(job, group, table, from, to)
              .run(job.bias ? job.bias + group * job.targets() : nullptr, threads);
        });
      }
    }
  }
}

void direct_weight_grad(const Convolution& job, const Tensor& unpadded, const Images& gy,
                        float* gw) {
  const Plans plans(job.windows, false);
  const Images x = padded(unpadded, job.windows, kInput, plans.before, plans.after);
  const AxisPlan* const plan[] = {&plans.axes[0][0], &plans.axes[1][0], &plans.axes[2][0]};
  const TapTable table(job.windows, plan, x, job.groups);
  const Lattice pixels = source_lattice(x, plan);
  const Index taps = job.windows.taps(), filter = taps * job.inputs;
  const double cycles = WeightGradProduct(job, 0, table, pixels, gy, gw).cycles();
  run_jobs(job.groups, cycles, [&](Index group, int threads) {
    WeightGradProduct(job, group, table, pixels, gy, gw + group * job.outputs * filter)
        .run(nullptr, threads);
  });
  if (taps == 1 || job.inputs == 1) return;
  parallel_for(gy.channels, 100 + filter, 1, [&](Range outputs) {
    const Scratch row(filter);
    for (Index i = outputs.begin; i < outputs.end; ++i) {
      copy_floats(row.data(), gw + i * filter, filter);
      unpack_weights(row.data(), job.inputs, taps, job.inputs, gw + i * filter);
    }
  });
}

}  // namespace kusari
