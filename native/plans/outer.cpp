// The gradient of the weights of a convolution or a linear layer: a sum over pixels of outer
// products. Block by block, one factor is transposed and the other packed, for `multiply_panel`.
#include "convolution/algorithms.h"
#include "plans/panels.h"

namespace kusari::plans {
namespace {

constexpr Index kMostDepth = 208, kMostHeight = 264, kMostWidth = 192;

struct Outer {
  Place gw, left, right;  // gy and x; or for one tap x and gy, with the result transposed
  WindowAxis down, across;
  bool is_swapped, has_windows;
  Index pixels, height, width, channels, left_step, right_step;
  Index depth_parts, row_parts, column_parts;

  void share_out() {
    const double size = double(height) * width, cycles = size * pixels / (2 * kLanes);
    const Index threads = threads_for(2 * cycles + pixels * (height + width));
    double least = 1e300;
    for (Index depths = 1; depths <= std::min(threads, pixels); ++depths) {
      for (Index rows = 1; rows <= std::min(threads / depths, ceil_div(height, 6)); ++rows) {
        const Index columns = std::min(threads / depths / rows, ceil_div(width, 2 * kLanes));
        // Threads that share out the pixels read what they have made themselves.
        const double reading = (rows * columns > 1 ? 0.7 : 0.3) * pixels / depths *
                               (double(height) / rows + double(width) / columns);
        const double cost =
            cycles / (depths * rows * columns) + reading + (depths > 1) * 0.8 * size;
        if (cost < least)
          least = cost, depth_parts = depths, row_parts = rows, column_parts = columns;
      }
    }
  }

  // Copies some columns of a pixel's window, where they lie tap by tap. It may write a vector more.
  void gather(const float* image, Index row, Index column, Range columns, Index tap,
              float* to) const {
    Index i = tap / across.ksize, j = tap - i * across.ksize, c = columns.begin - tap * channels;
    for (Index left_over = columns.size(); left_over > 0; c = 0) {
      const Index y = row * down.stride - down.pad + i * down.dilate;
      const Index x = column * across.stride - across.pad + j * across.dilate;
      const bool inside = size_t(y) < size_t(down.in_size) && size_t(x) < size_t(across.in_size);
      const bool runs_on = inside && across.dilate == 1 && right.strides[3] == channels;
      const Index taps = runs_on ? std::min(across.ksize - j, across.in_size - x) : 1;
      const Index count = std::min(taps * channels - c, left_over);
      const float* from =
          inside ? image + y * right.strides[2] + x * right.strides[3] + c : nullptr;
      each_vector(count, [&](Index k, auto n) { store(to + k, from ? load(from + k, n) : Vec{}); });
      to += count;
      left_over -= count;
      if ((j += taps) == across.ksize) j = 0, ++i;
    }
  }

  void pack_right(Frame frame, Range some, Range columns, const std::vector<Panel>& panels,
                  float* to) const {
    alignas(64) float window[kMostWidth + kLanes];
    Index column = some.begin % across.out_size, row = some.begin / across.out_size % down.out_size;
    const float* image =
        right.at(frame) + some.begin / across.out_size / down.out_size * right.strides[0];
    const Index tap = columns.begin / channels, depth = some.size();
    for (Index k = 0; k < depth; ++k) {
      const float* from = window;
      if (has_windows) {
        gather(image, row, column, columns, tap, window);
        if (++column == across.out_size) {
          column = 0;
          if (++row == down.out_size) row = 0, image += right.strides[0];
        }
      } else {
        from = right.at(frame) + (some.begin + k) * right_step + columns.begin;
        for (Index j = 0; j < columns.size(); j += 16) fetch(uintptr_t(from + j) + 32 * right_step);
      }
      for (const Panel& panel : panels) {
        each_vector(panel.width,
                    [in = from + panel.column, out = to + panel.column * depth + k * panel.step](
                        Index j, auto n) { store(out + j, load(in + j, n)); });
      }
    }
  }

  void transpose_left(Frame frame, Range some, Range rows, float* to, Index step) const {
    const Index from_step = left_step;
    for (Index k = 0; k < some.size(); k += kLanes) {
      const float* from = left.at(frame) + (some.begin + k) * from_step + rows.begin;
      each_vector(rows.size(), [&](Index i, auto lanes) {
        Vec square[kLanes];
        load_transposed(square, from + i, from_step, some.size() - k, lanes);
#pragma GCC unroll 16
        for (int j = 0; j < kLanes; ++j) {
          if (i % 16 == 0) fetch(uintptr_t(from + i) + 4 * (2 * kLanes + j) * from_step);
          if (j < lanes.count) store(to + (i + j) * step + k, square[j]);
        }
      });
    }
  }

  // Writes a part of the sum over `all` pixels to the matrix `sums`.
  void run_part(Frame frame, Range all, Range rows, Range columns, float* sums) const {
    const Index depth = even_block(all.size(), kMostDepth, 16), step = depth | 16;
    const Index tall = even_block(rows.size(), kMostHeight, 12);
    const Index wide = even_block(columns.size(), kMostWidth, kPanelVectors * kLanes);
    const Scratch scratch(tall * step + wide * depth);
    float *const turned = scratch.data(), *const packed = turned + tall * step;
    const float* lefts[kMostHeight];
    float* results[kMostHeight];
    for (Index i = 0; i < tall; ++i) lefts[i] = turned + i * step;
    static constexpr Index kStart = 0;
    for (Index top = rows.begin; top < rows.end; top += tall) {
      const Range m = rows.from(top, tall);
      for (Index i = 0; i < m.size(); ++i) results[i] = sums + (top + i) * width;
      for (Index first = all.begin; first < all.end; first += depth) {
        const Range some = all.from(first, depth);
        transpose_left(frame, some, m, turned, step);
        const bool streams = !has_windows && right_step <= wide && some.end + depth <= pixels;
        for (Index column = columns.begin; column < columns.end; column += wide) {
          const Range n = columns.from(column, wide);
          const std::vector<Panel> panels = panels_of(1, n.size(), some.size());
          pack_right(frame, some, n, panels, packed);
          Finish adding;
          adding.residual = first > all.begin ? results[0] + column : nullptr;
          adding.residual_step = width;
          for (const Panel& panel : panels) {
            const float* next =
                streams ? right.at(frame) + some.end * right_step + panel.offset : nullptr;
            multiply_panel(lefts, results, column + panel.column, m.size(),
                           {&kStart, 1, some.size()}, panel, packed + panel.offset, adding, next);
          }
        }
      }
    }
  }

  void operator()(Frame frame) const {
    const Index size = height * width, taps = width / channels;
    const bool in_place = !is_swapped && taps == 1;
    const Buffer partials(checked_product(depth_parts - in_place, size));
    const auto sums_of = [&](Index part) {
      return in_place && !part ? gw.at(frame) : partials.data() + (part - in_place) * size;
    };
    run_tasks(depth_parts * row_parts * column_parts, [&](Index task) {
      const Index part = task / column_parts / row_parts;
      run_part(frame, share(pixels, depth_parts, part),
               share(height, row_parts, task / column_parts % row_parts, 6),
               share(width, column_parts, task % column_parts, 2 * kLanes), sums_of(part));
    });
    if (in_place && depth_parts == 1) return;
    parallel_for(height, (depth_parts + (taps > 1)) * width, 1, [&](Range rows) {
      for (Index i = rows.begin; i < rows.end; ++i) {
        float* total = sums_of(0) + i * width;
        for (Index part = 1; part < depth_parts; ++part) {
          each_vector(width, [&, more = sums_of(part) + i * width](Index j, auto n) {
            put(total + j, load(total + j, n) + load(more + j, n), n);
          });
        }
        if (taps > 1) unpack_weights(total, channels, taps, channels, gw.at(frame) + i * width);
      }
    });
    if (is_swapped) {
      copy_into({gw.at(frame), {width, height}, {height, 1}, {}},
                {sums_of(0), {width, height}, {1, width}, {}});
    }
  }
};

Work outer(const Place& gw, const Place& x, const Place& gy, const Windows& windows) {
  require(windows.rank == 2 && x.rank() == 4 && gy.rank() == 4 && x.runs_along(1));
  const Index inputs = x.shape[1], outputs = gy.shape[1];
  require(x.shape == windows.shape(x.shape[0], inputs, kInput));
  require(gy.shape == windows.shape(x.shape[0], outputs, kOutput));
  require(gw.shape == windows.shape(outputs, inputs, &WindowAxis::ksize));
  require(gw.unbound().contiguous());
  bool has_windows = windows.taps() > 1;
  for (const WindowAxis& w : windows.axes) {
    has_windows |= w.stride > 1 || w.pad > 0 || w.in_size != w.out_size;
  }
  // Transposing costs more than packing, so it falls to the narrower factor.
  const bool swaps = !has_windows && outputs > inputs && outputs * inputs <= 64 << 10;
  Outer job{gw, swaps ? x : gy, swaps ? gy : x, windows[1], windows[2], swaps, has_windows};
  job.pixels = gy.shape.product() / outputs;
  job.height = job.left.shape[1];
  job.channels = job.right.shape[1];
  job.width = job.channels * windows.taps();
  job.left_step = pixel_step(job.left);
  job.right_step = has_windows ? 0 : pixel_step(job.right);
  job.share_out();
  return job;
}
STEP(outer);

}  // namespace
}  // namespace kusari::plans
