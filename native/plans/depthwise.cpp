// Depthwise convolution, a band of rows and a panel of channels at a time. The band may be made on
// the spot by a 1x1 convolution, so that the wide images between the two never leave the cache.
#include "plans/panels.h"

namespace kusari::plans {
namespace {

constexpr int kPixels = 7;  // with a row of 7 weights and an input, they fill 15 registers
constexpr Index kPlaneFloats = 16 << 10;

// One vector of channels in a padded plane, and where its results go.
struct Sweep {
  const float *plane, *weights;
  Index step, row_step, kernel_height, rows, width, row_stride;
  Vec scale, shift, low, high;
  float* out;
  Index out_step, out_row_step;
};

template <int Width, int Stride, int Vectors>
void sweep(const Sweep& given) {
  const Sweep job = given;
  constexpr Index kStep = Vectors * kLanes;
  for (Index row = 0; row < job.rows; ++row) {
    for (Index next = 0; next < job.width; next += kPixels) {
      const Index column = std::max<Index>(0, std::min(next, job.width - kPixels));
      const float* in = job.plane + row * job.row_stride * job.row_step + column * Stride * kStep;
      const float* weights = job.weights;
      Vec sums[kPixels] = {};
      for (Index i = 0; i < job.kernel_height; ++i, in += job.row_step, weights += Width * kStep) {
        Vec taps[Width];
#pragma GCC unroll 8
        for (int k = 0; k < Width; ++k) taps[k] = load(weights + k * kStep);
#pragma GCC unroll 24
        for (int at = 0; at < (kPixels - 1) * Stride + Width; ++at) {
          Vec x = load(in + at * kStep);
          keep_in_register(x);
#pragma GCC unroll 8
          for (int k = 0; k < Width; ++k) {
            const int pixel = (at - k) / Stride;
            if (at >= k && (at - k) % Stride == 0 && pixel < kPixels) sums[pixel] += x * taps[k];
          }
        }
      }
      float* out = job.out + row * job.out_row_step + column * job.out_step;
#pragma GCC unroll 8
      for (int pixel = 0; pixel < kPixels; ++pixel, out += job.out_step) {
        if (pixel >= job.width) break;
        store(out, at_most(at_least(sums[pixel] * job.scale + job.shift, job.low), job.high));
      }
    }
  }
}

using Sweeper = void (*)(const Sweep&);

template <int Vectors = kWidestPanel>
Sweeper sweeper_for(Index width, Index stride, Index vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return sweeper_for<Vectors - 1>(width, stride, vectors);
  }
  constexpr Sweeper kSweepers[3][2] = {{sweep<3, 1, Vectors>, sweep<3, 2, Vectors>},
                                       {sweep<5, 1, Vectors>, sweep<5, 2, Vectors>},
                                       {sweep<7, 1, Vectors>, sweep<7, 2, Vectors>}};
  return kSweepers[width / 2 - 1][stride - 1];
}

struct Depthwise {
  Place y, x, packed;
  Last last;
  Optional means, expansion;
  Last expanded;
  WindowAxis down, across;
  Index channels, y_step, padded_width, before, inside;
  std::vector<Panel> panels;
  Index bands, panel_parts, most_rows;

  Index plane_rows(Index rows) const { return (rows - 1) * down.stride + down.ksize; }

  void share_out() {
    const Index batch = y.shape[0], height = down.out_size, count = panels.size();
    const double vectors = double(y.shape.product()) / kLanes, area = down.stride * across.stride;
    const double making = expansion ? 0.5 * x.shape[1] + expanded.cycles_per_vector() : 2;
    const Index threads = threads_for(
        2 * vectors * (0.6 * down.ksize * across.ksize + last.cycles_per_vector() + area * making));
    // Neighbouring bands both make the rows between them, which a 1x1 convolution makes dear.
    const Index fitting = kPlaneFloats / (expansion ? 1 : 3) / (padded_width * panels[0].step);
    const Index rows = std::max<Index>((fitting - down.ksize) / down.stride + 1,
                                       (expansion ? 5 : 2) * (down.ksize - 1) / down.stride);
    bands = ceil_div(height, rows);
    panel_parts = 1;
    if (batch * bands >= 4 * threads || batch * bands % threads == 0) return;
    const bool by_rows =
        !expansion || count < 2 * threads || height >= 3 * (down.ksize - 1) * threads;
    if (by_rows && height >= 3 * threads) {
      bands = std::min(height, round_up(bands, threads));
    } else {
      panel_parts = std::min(count, threads);
    }
  }

  // Fills the plane from `top` on, where rows outside the image are zeros.
  void fill_plane(Frame frame, Index image, Index top, Index rows, const Panel& panel, float* plane,
                  const float** left, float** result) const {
    const Index step = panel.step, row_step = padded_width * step;
    const Index first = std::clamp<Index>(-top, 0, rows);
    const Index count = std::clamp<Index>(down.in_size - top, first, rows) - first;
    const auto clear = [](float* start, Index floats) {
      for (Index i = 0; i < floats; i += kLanes) store(start + i, Vec{});
    };
    clear(plane, first * row_step);
    clear(plane + (first + count) * row_step, (rows - first - count) * row_step);
    if (!count) return;
    float* const corner = plane + first * row_step + before * step;
    const float* const source = x.at(frame) + image * x.strides[0] + (top + first) * x.strides[2];
    for (Index i = 0; i < count; ++i) {
      float* to = corner + i * row_step;
      const float* from = source + i * x.strides[2];
      clear(to - before * step, before * step);
      clear(to + inside * step, row_step - (before + inside) * step);
      const Index n = inside, from_step = x.strides[3];
      if (expansion) {
        for (Index j = 0; j < n; ++j) left[i * n + j] = from + j * from_step;
        for (Index j = 0; j < n; ++j) result[i * n + j] = to + j * step;
        continue;
      }
      each_vector(panel.width, [&, from = from + panel.column](Index c, auto lanes) {
#pragma GCC unroll 4
        for (Index j = 0; j < n; ++j)
          store(to + j * step + c, load(from + j * from_step + c, lanes));
      });
    }
    if (!expansion) return;
    static constexpr Index kStart = 0;
    const Index depth = x.shape[1];
    const float* weights = expansion->at(frame) + panel.column * depth;
    if (panel.width < step) {  // lanes that stay unwritten might hold slow, subnormal numbers
      for (Index i = 0; i < count * inside; ++i) store(result[i] + step - kLanes, Vec{});
    }
    multiply_panel(left, result, 0, count * inside, {&kStart, 1, depth}, panel, weights,
                   expanded.in(frame), weights + depth * step);
    if (const Formula* activation = expanded.later()) {
      activation->in_place(corner, row_step, count, inside * step);
    }
  }

  void run_task(Frame frame, Index image, Range rows, Range columns, float* sums) const {
    const Index height = plane_rows(rows.size()), width = across.out_size;
    const Index widest = std::max(panels[0].step, panels.back().step), pixels = rows.size() * width;
    const Index plane_floats = checked_product(height * padded_width, widest);
    const Index pointers = expansion ? height * inside : 0;
    const Scratch scratch(plane_floats + pixels * widest + 2 * pointers * (sizeof(float*) / 4));
    float *const plane = scratch.data(), *const held = plane + plane_floats;
    const auto result = reinterpret_cast<float**>(held + pixels * widest);
    const auto left = reinterpret_cast<const float**>(held + pixels * widest) + pointers;
    float* const target = y.at(frame) + (image * down.out_size + rows.begin) * width * y_step;
    const Finish finish = last.in(frame);
    for (Index p = columns.begin; p < columns.end; ++p) {
      const Panel& panel = panels[p];
      const Index step = panel.step;
      fill_plane(frame, image, rows.begin * down.stride - down.pad, height, panel, plane, left,
                 result);
      const bool direct = !last.later() && !sums && panel.width == step;
      const Index out_step = direct ? y_step : step;
      const Sweeper sweeper = sweeper_for(across.ksize, across.stride, step / kLanes);
      // A row at a time, so that both halves of a cache line are used while it is at hand.
      for (Index row = 0; row < rows.size(); row += 2) {
        for (Index c = 0; c < step; c += kLanes) {
          const Part lanes = first_lanes(panel.width - c);
          const Index channel = panel.column + c;
          sweeper({plane + row * down.stride * padded_width * step + c,
                   packed.at(frame) + panel.offset + c, step, padded_width * step, down.ksize,
                   std::min<Index>(2, rows.size() - row), width, down.stride,
                   finish.scale ? load(finish.scale + channel, lanes) : splat(1),
                   finish.shift ? load(finish.shift + channel, lanes) : Vec{},
                   splat(finish.clips ? finish.low : -INFINITY),
                   splat(finish.clips ? finish.high : INFINITY),
                   (direct ? target + channel : held + c) + row * width * out_step, out_step,
                   width * out_step});
        }
      }
      if (direct) continue;
      if (last.later()) last.later()->in_place(held, 0, 1, pixels * step);
      for (Index first = 0; first < pixels; first += 64) {
        const Index count = std::min<Index>(64, pixels - first), to_step = y_step;
        each_vector(panel.width, [&](Index c, auto lanes) {
          const float* from = held + first * step + c;
          float* to = target + first * to_step + panel.column + c;
          Vec total{};
          for (Index i = 0; i < count; ++i) {
            const Vec value = load(from + i * step);
            put(to + i * to_step, value, lanes);
            total += value;
          }
          if (!sums) return;
          float* sum = sums + panel.column + c;
          store(sum, first ? load(sum) + total : total);
        });
      }
    }
  }

  void operator()(Frame frame) const {
    const Index batch = y.shape[0], step = round_up(channels, kLanes);
    const Buffer sums = means ? Buffer(checked_product(batch * bands, step)) : Buffer();
    run_tasks(batch * bands * panel_parts, [&](Index task) {
      const Index band = task % (batch * bands);
      run_task(frame, band / bands, share(down.out_size, bands, band % bands),
               share(panels.size(), panel_parts, task / (batch * bands)),
               means ? sums.data() + band * step : nullptr);
    });
    for (Index image = 0; means && image < batch; ++image) {
      each_vector(channels, [&](Index c, auto lanes) {
        Vec total{};
        for (Index i = 0; i < bands; ++i)
          total += load(sums.data() + (image * bands + i) * step + c);
        store(means->at(frame) + image * means->strides[0] + c,
              total / float(down.out_size * across.out_size), lanes);
      });
    }
  }
};

// `means` gets each image's mean of each channel of `y`. With `expansion`, the packed weights of a
// 1x1 convolution that `expanded` finishes, `x` is the input of that.
Work depthwise(const Place& y, const Optional& means, const Place& x, const Optional& expansion,
               const Last& expanded, const Place& packed, const Windows& windows,
               const Last& last) {
  require(windows.rank == 2 && x.rank() == 4 && y.rank() == 4 && x.runs_along(1));
  const Index batch = y.shape[0], channels = y.shape[1];
  const WindowAxis &down = windows[1], &across = windows[2];
  require(x.shape == windows.shape(batch, expansion ? x.shape[1] : channels, kInput));
  require(y.shape == windows.shape(batch, channels, kOutput));
  require(down.dilate == 1 && across.dilate == 1 && across.stride <= 2);
  require(across.ksize == 3 || across.ksize == 5 || across.ksize == 7);
  require(packed.is_vector(packed_floats(1, channels, windows.taps())));
  require(!expansion || expansion->is_vector(packed_floats(1, channels, x.shape[1])));
  require(!last.residual && !expanded.residual && (!means || means->is_matrix(batch, channels)));
  require(down.ksize > 1);
  Depthwise job{y,        x,    packed, last,     means,        expansion,
                expanded, down, across, channels, pixel_step(y)};
  job.last.fit(y.shape);
  job.expanded.fit(y.shape);
  job.padded_width = (std::max<Index>(across.out_size, kPixels) - 1) * across.stride + across.ksize;
  job.before = across.pad;
  job.inside = std::min(across.in_size, job.padded_width - job.before);
  require(job.inside > 0);
  job.panels = panels_of(1, channels, windows.taps());
  job.share_out();
  return job;
}
STEP(depthwise);

}  // namespace
}  // namespace kusari::plans
