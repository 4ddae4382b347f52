// Winograd convolution with filters that were transformed beforehand.
#include "convolution/winograd_checks.h"
#include "convolution/winograd_transforms.h"
#include "core/sums.h"
#include "plans/panels.h"

namespace kusari::plans {
namespace {

using namespace kusari::winograd;

constexpr Index kMostTiles = 60;  // in a block

struct Large {
  using In = Input;
  using Weights = Filter;
  using Out = Output;
};
struct Small {
  using In = SmallInput;
  using Weights = SmallFilter;
  using Out = SmallOutput;
};

// Each panel holds a matrix for each position in a tile. One more float ends them all: 1 if these
// filters need the direct method.
Index transformed_floats(Index size, Index outputs, Index inputs) {
  return packed_floats(1, outputs, (size + 2) * (size + 2) * inputs) + 1;
}

template <class Size>
bool transform_panel(const Tensor& weights, const Panel& panel, float* to) {
  constexpr Index kBlock = 16;
  alignas(64) float taps[9 * kBlock * kLanes];
  const Index inputs = weights.shape[1];
  for (Index first = 0; first < inputs; first += kBlock) {
    Tensor some = weights;
    some.data += first * weights.strides[1];
    const Index count = some.shape[1] = std::min(kBlock, inputs - first);
    for (Index j = 0; j < panel.width; j += kLanes) {
      const int lanes = first_lanes(panel.width - j).count;
      pack_panel(some, {0, panel.column + j, lanes, kLanes, 0}, taps);
      if (are_masked(taps, count, lanes)) return false;
      for (Index i = 0; i < count; ++i) {
        float* out = to + (first + i) * panel.step + j;
        transform<typename Size::Weights>(
            [&](int tap) { return load(taps + (tap * count + i) * kLanes); },
            [&](int, Vec value) { store(out, value), out += inputs * panel.step; });
      }
    }
  }
  return true;
}

Work pack_winograd(const Place& packed, const Place& weights, Index size) {
  require(weights.rank() == 4 && weights.shape[2] == 3 && weights.shape[3] == 3);
  require((size == 2 || size == 4) && weights.unbound().contiguous());
  const Index outputs = weights.shape[0], inputs = weights.shape[1];
  require(packed.is_vector(transformed_floats(size, outputs, inputs)));
  return [=, panels = panels_of(1, outputs, (size + 2) * (size + 2) * inputs)](Frame frame) {
    std::atomic<bool> unfit{has_one_sign(weights.at(frame), weights.shape.product())};
    parallel_for(panels.size(), 300.0 * inputs, 1, [&](Range some) {
      for (Index i = some.begin; i < some.end && !unfit; ++i) {
        const auto work = size == 4 ? transform_panel<Large> : transform_panel<Small>;
        if (!work(weights.in(frame), panels[i], packed.at(frame) + panels[i].offset)) unfit = true;
      }
    });
    packed.at(frame)[packed.shape[0] - 1] = unfit;
  };
}
STEP(pack_winograd);

template <class Size>
struct Winograd {
  static constexpr int kOut = Size::Out::kOut, kIn = kOut + 2, kPositions = kIn * kIn;

  Place y, x, packed, weights;
  Windows windows;
  Last last;
  Index inputs, outputs, y_step, down, across, tiles;
  std::vector<Panel> panels;
  Index blocks, panel_parts;

  struct Corner {
    Index image, top, left;
  };
  Corner corner_of(Index tile) const {
    const unsigned row = unsigned(tile) / unsigned(across), image = row / unsigned(down);
    return {image, (row - image * down) * kOut, (tile - row * across) * kOut};
  }
  // An odd number of cache lines, so that the positions fall in different cache sets.
  static Index apart(Index floats) { return round_up(floats, 32) + 16; }

  void share_out() {
    const double filters = packed.shape[0], vectors = filters / kPositions / inputs / kLanes;
    const double products = 0.5 * tiles * filters / kLanes + 3.0 * kPositions * tiles * vectors;
    const double reading = 4.0 * kPositions * tiles * ceil_div(inputs, kLanes);
    const Index threads = threads_for(2 * (products + reading)), count = panels.size();
    // Each block reads all filters, so the more of them there are, the larger the blocks.
    const Index wanted = filters <= 40 << 10 ? 12 : filters <= 200 << 10 ? 24 : 48;
    double least = 1e300;
    for (Index columns = 1; columns <= std::min(threads, count); ++columns) {
      const Index rows = std::min(threads / columns, tiles);
      const Index parts = std::min(tiles, round_up(ceil_div(tiles, wanted + 6), rows));
      const double width = double(ceil_div(count, columns)) / count;
      const double height = double(ceil_div(tiles, rows)) / tiles;
      const double slowly = std::max(1.0, 5.0 * parts / tiles);  // with too few rows in a strip
      const double cost = (products * width * slowly + reading) * height +
                          0.15 * filters * width * ceil_div(parts, rows);
      if (cost < least) least = cost, blocks = parts, panel_parts = columns;
    }
  }

  void read_tiles(Frame frame, Range some, const float* zeros, float* to, Index row_step,
                  Index position_step) const {
    for (Index tile = some.begin; tile < some.end; ++tile, to += row_step) {
      const Corner at = corner_of(tile);
      const Index top = at.top - windows[1].pad, left = at.left - windows[2].pad;
      const float* image = x.at(frame) + at.image * x.strides[0];
      const float* pixels[kPositions];
#pragma GCC unroll 6
      for (int i = 0; i < kIn; ++i) {
        const bool row_inside = size_t(top + i) < size_t(x.shape[2]);
#pragma GCC unroll 6
        for (int j = 0; j < kIn; ++j) {
          const bool inside = row_inside && size_t(left + j) < size_t(x.shape[3]);
          pixels[i * kIn + j] =
              inside ? image + ((top + i) * x.strides[2] + (left + j) * x.strides[3]) : zeros;
        }
      }
      each_vector(inputs, [&](Index c, auto lanes) {
        float* out = to + c;
        transform<typename Size::In>(
            [&](int i) { return load(pixels[i] + c, lanes); },
            [&](int, Vec value) { store(out, value), out += position_step; });
      });
    }
  }

  // Computes again, by the direct method, the results of an uneven tile that rounding may have
  // spoiled; see winograd_checks.h. Returns how many pixels had some.
  [[gnu::noinline]] Index mend(Frame frame, Corner at, Vec* values, const TileSizes& sizes,
                               Index channel, int lanes) const {
    const unsigned spoiled = lanes_under(sizes.least, kLost, sizes.total), all = (1u << lanes) - 1;
    Index count = 0;
    for (int i = 0; i < kOut * kOut; ++i) {
      const Index row = at.top + i / kOut, column = at.left + i % kOut;
      if (row >= y.shape[2] || column >= y.shape[3]) continue;
      const unsigned faint = lanes_under(abs(values[i]), kFaint, sizes.total) & all;
      unsigned doubted = __builtin_popcount(faint) >= kManyLanes ? all : faint & spoiled;
      if (!doubted) continue;
      ++count;
      const Scratch window(9 * inputs);
      for (int tap = 0; tap < 9; ++tap) {
        const Index r = row + tap / 3 - windows[1].pad, c = column + tap % 3 - windows[2].pad;
        const bool inside = size_t(r) < size_t(x.shape[2]) && size_t(c) < size_t(x.shape[3]);
        const Index start = at.image * x.strides[0] + r * x.strides[2] + c * x.strides[3];
        const float* from = x.at(frame);
        float* to = window.data() + tap;
        for (Index k = 0; k < inputs; ++k) to[9 * k] = inside ? from[start + k] : 0;
      }
      for (; doubted; doubted &= doubted - 1) {
        const int lane = __builtin_ctz(doubted);
        const float *filter = weights.at(frame) + (channel + lane) * 9 * inputs,
                    *seen = window.data();
        values[i][lane] = sum_of(
            9 * inputs, [=](Index k, auto n) { return load(filter + k, n) * load(seen + k, n); });
      }
    }
    return count;
  }

  Index write_tiles(Frame frame, Range some, const Panel& panel, const float* from,
                    Index position_step) const {
    const Finish finish = last.in(frame);
    const Index height = y.shape[2], width = y.shape[3], step = y_step;
    Index mended = 0;
    for (Index tile = some.begin; tile < some.end; ++tile, from += panel.step) {
      const Corner at = corner_of(tile);
      const Index first = (at.image * height + at.top) * width + at.left;
      float* const out = y.at(frame) + first * step;
      const auto write = [&](Index rows, Index columns) __attribute__((always_inline)) {
        each_vector(panel.width, [&](Index j, auto lanes) __attribute__((always_inline)) {
          Vec values[kOut * kOut];
          TileSizes sizes;
          transform<typename Size::Out>([&](int i) { return load(from + j + i * position_step); },
                                        [&](int i, Vec value) __attribute__((always_inline)) {
                                          values[i] = value;
                                          if (i / kOut < rows && i % kOut < columns)
                                            sizes.add(value);
                                        });
          const Index c = panel.column + j;
          if (lanes.count < kLanes) sizes.least = or_else(sizes.least, lanes, INFINITY);
          if (sizes.are_uneven()) mended += mend(frame, at, values, sizes, c, lanes.count);
          const Vec scale = finish.scale ? load(finish.scale + c, lanes) : splat(1);
          const Vec shift = finish.shift ? load(finish.shift + c, lanes) : Vec{};
          const Vec low = splat(finish.clips ? finish.low : -INFINITY);
          const Vec high = splat(finish.clips ? finish.high : INFINITY);
          for (Index i = 0; i < rows; ++i) {
#pragma GCC unroll 4
            for (int k = 0; k < kOut; ++k) {
              if (k >= columns) break;
              Vec value = values[i * kOut + k] * scale + shift;
              if (finish.residual) {
                const Index pixel = first + i * width + k;
                value += load(finish.residual + pixel * finish.residual_step + c, lanes);
              }
              put(out + (i * width + k) * step + c, at_most(at_least(value, low), high), lanes);
            }
          }
        });
      };
      const Index rows = std::min<Index>(kOut, height - at.top);
      const Index columns = std::min<Index>(kOut, width - at.left);
      rows == kOut&& columns == kOut ? write(kOut, kOut) : write(rows, columns);
      for (Index i = 0; last.later() && i < rows; ++i) {
        last.later()->in_place(out + i * width * step + panel.column, step, columns, panel.width);
      }
    }
    return mended;
  }

  // Returns false once so much has been mended that the direct method should do the whole pass.
  bool run_block(Frame frame, Range some, Range columns) const {
    const Index count = some.size(), row_step = round_up(inputs, kLanes) + (inputs % 256 ? 0 : 16);
    const Index in_step = apart(checked_product(count, row_step));
    const Index out_step = apart(count * std::max(panels[0].step, panels.back().step));
    const Scratch scratch(kPositions * (in_step + out_step) + row_step);
    float *const spectra = scratch.data(), *const products = spectra + kPositions * in_step;
    float* const zeros = products + kPositions * out_step;
    std::fill_n(zeros, row_step, 0.0f);
    read_tiles(frame, some, zeros, spectra, row_step, in_step);
    const float* left[kMostTiles];
    float* result[kMostTiles];
    for (Index i = 0; i < count; ++i) left[i] = spectra + i * row_step;
    Index mended = 0;
    for (Index p = columns.begin; p < columns.end; ++p) {
      const Panel& panel = panels[p];
      for (Index i = 0; i < count; ++i) result[i] = products + i * panel.step;
      const Index matrix = inputs * panel.step, lead = std::max<Index>(matrix, 1024);
      const float* filters = packed.at(frame) + panel.offset;
      for (Index position = 0; position < kPositions; ++position, filters += matrix) {
        const Index start = position * in_step;
        const bool has_more = filters - packed.at(frame) + lead < packed.shape[0];
        multiply_panel(left, result, position * out_step, count, {&start, 1, inputs}, panel,
                       filters, {}, has_more ? filters + lead : nullptr);
      }
      mended += write_tiles(frame, some, panel, products, out_step);
      const Index vectors = (p + 1 - columns.begin) * (panel.step / kLanes);
      if (mended > 16 + count * vectors * kOut * kOut / 8) return false;
    }
    return true;
  }

  void run_directly(Frame frame) const {
    const Images sums(y.shape[0], outputs, windows, kOutput);
    const Filtering job{
        {windows, y.shape[0], 1, inputs, outputs}, weights.at(frame), nullptr, false};
    filter_directly(job, x.in(frame), sums);
    const Finish finish = last.in(frame);
    parallel_for(sums.batch * sums.pixels(), outputs, 1, [&](Range pixels) {
      for (Index i = pixels.begin; i < pixels.end; ++i) {
        float* out = y.at(frame) + i * y_step;
        each_vector(outputs, [&](Index c, auto lanes) {
          put(out + c, finish(load(sums.data + i * outputs + c, lanes), i, c, lanes), lanes);
        });
        if (last.later()) last.later()->in_place(out, 0, 1, outputs);
      }
    });
  }

  void operator()(Frame frame) const {
    if (packed.at(frame)[packed.shape[0] - 1]) return run_directly(frame);
    std::atomic<bool> sound{true};
    run_tasks(blocks * panel_parts, [&](Index task) {
      const Range some = share(tiles, blocks, task % blocks, tiles >= 24 * blocks ? 6 : 1);
      if (sound && !run_block(frame, some, share(panels.size(), panel_parts, task / blocks))) {
        sound = false;
      }
    });
    if (!sound) run_directly(frame);
  }
};

template <class Size>
Work planned(Winograd<Size> job) {
  job.y_step = pixel_step(job.y);
  job.last.fit(job.y.shape);
  job.down = ceil_div(job.y.shape[2], job.kOut);
  job.across = ceil_div(job.y.shape[3], job.kOut);
  job.tiles = job.y.shape[0] * job.down * job.across;
  require(job.tiles <= INT32_MAX);
  job.panels = panels_of(1, job.outputs, job.kPositions * job.inputs);
  job.share_out();
  return job;
}

// `packed` comes from `pack_winograd` of `weights`, for tiles of `size` by `size` results.
Work winograd(const Place& y, const Place& x, const Place& packed, const Place& weights,
              const Windows& windows, Index size, const Last& last) {
  require(windows.rank == 2 && x.rank() == 4 && y.rank() == 4 && x.runs_along(1));
  for (int axis : {1, 2}) {
    require(windows[axis].ksize == 3 && windows[axis].stride == 1 && windows[axis].dilate == 1);
  }
  const Index inputs = x.shape[1], outputs = y.shape[1];
  require(x.shape == windows.shape(y.shape[0], inputs, kInput));
  require(y.shape == windows.shape(y.shape[0], outputs, kOutput));
  require(weights.shape == Axes{outputs, inputs, 3, 3} && weights.unbound().contiguous());
  require((size == 2 || size == 4) && packed.is_vector(transformed_floats(size, outputs, inputs)));
  if (size == 2) return planned<Small>({y, x, packed, weights, windows, last, inputs, outputs});
  return planned<Large>({y, x, packed, weights, windows, last, inputs, outputs});
}
STEP(winograd);

}  // namespace
}  // namespace kusari::plans
