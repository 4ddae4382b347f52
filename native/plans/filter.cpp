// A convolution or a linear layer, as a product of pixels with packed weights.
#include "plans/panels.h"

namespace kusari::plans {
namespace {

constexpr Index kMostChunk = 480;            // pixels
constexpr Index kChunkFloats = 40 << 10;     // of the source, which stay in the level-2 cache
constexpr Index kResidentFloats = 40 << 10;  // weights that stay there too

// What is done to the source as it is read: activation(x * scale + shift). The scale is (batch,
// channels), which takes in the gate of a squeeze and excitation.
struct First {
  Optional scale, shift;
  std::optional<Formula> activation;

  void note_in(Step& step) const { step.note(scale), step.note(shift); }
};

bool read(PyObject* object, First& value) {
  return read_fields(object, value.scale, value.shift, value.activation);
}

struct Filter {
  Place y, x, packed;
  First first;
  Last last;
  WindowAxis down, across;
  Index channels, inputs, depth, pixels, y_step;  // `inputs` are those of a group
  std::vector<Panel> panels;

  // The source is read in place, or from a padded copy of the rows that a chunk of pixels needs.
  bool is_staged;
  Index padded_height, padded_width, image_step, row_step, step;
  std::vector<Index> offsets;
  Index run;

  Index row_parts, panel_parts, chunk, block;

  void lay_out(Index groups) {
    padded_height = (down.out_size - 1) * down.stride + (down.ksize - 1) * down.dilate + 1;
    padded_width = (across.out_size - 1) * across.stride + (across.ksize - 1) * across.dilate + 1;
    is_staged = first.scale || !x.runs_along(1) || down.pad || across.pad ||
                padded_height > down.in_size || padded_width > across.in_size;
    // Pixels that lie a multiple of 1 KiB apart would crowd into a few sets of the cache.
    step = is_staged ? channels + (channels % 256 ? 0 : 16) : x.strides[3];
    row_step = is_staged ? checked_product(padded_width, step) : x.strides[2];
    image_step = is_staged ? checked_product(padded_height, row_step) : x.strides[0];
    for (Index i = 0; i < down.ksize; ++i) {
      for (Index j = 0; j < across.ksize; ++j) {
        offsets.push_back(i * down.dilate * row_step + j * across.dilate * step);
      }
    }
    run = inputs;
    for (const Index count : {across.ksize, down.ksize}) {  // neighbouring taps make longer runs
      if (count > 1 && (groups > 1 || offsets[1] != run)) break;
      for (size_t i = 0; i < offsets.size() / count; ++i) offsets[i] = offsets[i * count];
      offsets.resize(offsets.size() / count);
      run *= count;
    }
  }

  void share_out() {
    const double weights = packed.shape[0], source = x.shape.product();
    const double vectors = weights / depth / kLanes;
    const double cycles = pixels * vectors * (0.5 * depth + last.cycles_per_vector()) + weights / 4;
    const Index threads = threads_for(2 * cycles), count = panels.size();
    double least = 1e300;
    for (Index columns = 1; columns <= std::min(threads, count); ++columns) {
      const Index rows = std::min(threads / columns, ceil_div(pixels, 4));
      const double height = double(ceil_div(pixels, rows)) / pixels;
      const double width = double(ceil_div(count, columns)) / count;
      // Rows stay with the thread that made them, unless the threads share out the columns.
      const double moved = columns > 1 ? 0.6 * (source + y.shape.product()) * height : 0;
      const double cost = cycles * height * width + 0.25 * weights * width + moved;
      if (cost < least) least = cost, row_parts = rows, panel_parts = columns;
    }
    const Index per_pixel = channels * (is_staged ? down.stride * across.stride : 1);
    chunk = std::clamp(kChunkFloats / per_pixel / 12 * 12, Index(60), kMostChunk);
    const bool resident = weights / panel_parts <= kResidentFloats;
    block = resident ? 24 : chunk;
    // Spare tasks even out a thread that is interrupted.
    for (int i = 0; i < 2 && threads > 1 && cycles > (2e5 * threads) * (1 << i); ++i) {
      if (pixels / row_parts >= 2 * (resident ? 96 : chunk)) {
        row_parts *= 2;
      } else if (!is_staged && count % (2 * panel_parts) == 0 && count >= 16 * panel_parts &&
                 row_parts == 1) {
        panel_parts *= 2;
      }
    }
  }

  // The row of the padded images, counted through the batch, in which a pixel's window starts.
  Index top_of(Index pixel) const {
    const Index row = pixel / across.out_size;
    return row / down.out_size * padded_height + row % down.out_size * down.stride;
  }

  void stage_pixels(Frame frame, Index image, const float* from, Index from_step, Index count,
                    float* to) const {
    if (!x.runs_along(1)) {
      for (Index c = 0; c < channels; ++c) {
        const float* plane = from + c * x.strides[1];
        for (Index i = 0; i < count; ++i) to[i * step + c] = plane[i * from_step];
      }
      if (!first.scale) return;
      from = to;
      from_step = step;
    }
    const auto each = [&, n = channels, to_step = step](auto f) __attribute__((always_inline)) {
      for (Index i = 0; i < count; ++i) {
        each_vector(n, [&, in = from + i * from_step, out = to + i * to_step](Index c, auto lanes) {
          put(out + c, f(load(in + c, lanes), c, lanes), lanes);
        });
      }
    };
    if (!first.scale) {
      if (from_step == channels && step == channels) return copy_floats(to, from, count * step);
      return each([](Vec value, Index, auto) { return value; });
    }
    const float* scale = first.scale->at(frame) + image * first.scale->strides[0];
    const float* shift = at(first.shift, frame);
    if (!shift) return each([=](Vec value, Index c, auto n) { return value * load(scale + c, n); });
    const Formula* activation = first.activation ? &*first.activation : nullptr;
    const bool clips = activation && activation->is("clip");
    const Clipped clip{clips ? activation->p : -INFINITY, clips ? activation->q : INFINITY};
    each([=](Vec value, Index c, auto n) {
      return clip.value(value * load(scale + c, n) + load(shift + c, n));
    });
    if (activation && !clips) activation->in_place(to, step, count, channels);
  }

  void stage(Frame frame, Range rows, float* to) const {
    const Index before = std::min(across.pad, padded_width);
    const Index inside = std::min(across.in_size, padded_width - before);
    for (Index row = rows.begin, count = 1; row < rows.end; row += count, to += count * row_step) {
      const Index image = row / padded_height, top = row % padded_height, y = top - down.pad;
      count = 1;
      if (y < 0 || y >= down.in_size) {
        std::fill_n(to, row_step, 0.0f);
        continue;
      }
      const float* from = x.at(frame) + image * x.strides[0] + y * x.strides[2];
      if (padded_width == 1 && inside == 1) {  // a column of pixels
        count = std::min({rows.end - row, down.in_size - y, padded_height - top});
        stage_pixels(frame, image, from, x.strides[2], count, to);
        continue;
      }
      std::fill_n(to, before * step, 0.0f);
      stage_pixels(frame, image, from, x.strides[3], inside, to + before * step);
      std::fill(to + (before + inside) * step, to + row_step, 0.0f);
    }
  }

  void run_chunk(Frame frame, Range some, Range columns) const {
    const Index reach = (down.ksize - 1) * down.dilate + 1;
    const Range rows =
        is_staged ? Range{top_of(some.begin), top_of(some.end - 1) + reach} : Range{};
    std::optional<Scratch> staged;
    const float* source = x.at(frame);
    if (is_staged) {
      source = staged.emplace(checked_product(rows.size(), row_step)).data();
      stage(frame, rows, staged->data());
    }
    const float* left[kMostChunk];
    float* result[kMostChunk];
    Index column = 0, row = 0, image = 0;
    if (some.begin) {
      column = some.begin % across.out_size;
      row = some.begin / across.out_size % down.out_size;
      image = some.begin / across.out_size / down.out_size;
    }
    float* const target = y.at(frame) + some.begin * y_step;
    for (Index i = 0; i < some.size(); ++i) {
      left[i] = source + (image * image_step + (row * down.stride - rows.begin) * row_step +
                          column * across.stride * step);
      result[i] = target + i * y_step;
      if (++column < across.out_size) continue;
      column = 0;
      if (++row == down.out_size) row = 0, ++image;
    }
    const float* weights = packed.at(frame);
    const Finish finish = last.in(frame);
    const Panel &leftmost = panels[columns.begin], &rightmost = panels[columns.end - 1];
    const Index height = block >= some.size() ? some.size() : even_block(some.size(), block, 12);
    for (Index top = 0; top < some.size(); top += height) {
      const Index count = std::min(height, some.size() - top);
      for (Index p = columns.begin, group = 0; p < columns.end; ++p) {
        const Panel& panel = panels[p];
        for (Index i = 0; i < count && group != panel.group; ++i) {
          left[top + i] += (panel.group - group) * inputs;
        }
        group = panel.group;
        const Panel& next = p + 1 < columns.end ? panels[p + 1] : leftmost;
        multiply_panel(left + top, result + top, panel.column, count,
                       {offsets.data(), Index(offsets.size()), run}, panel, weights + panel.offset,
                       finish.from_row(some.begin + top),
                       top == 0 || block == chunk ? weights + next.offset : nullptr);
      }
      if (const Formula* activation = last.later()) {
        activation->in_place(result[top] + leftmost.column, y_step, count,
                             rightmost.column + rightmost.width - leftmost.column);
      }
    }
  }

  void operator()(Frame frame) const {
    if (row_parts * panel_parts == 1 && pixels <= chunk) {
      return run_chunk(frame, {0, pixels}, {0, Index(panels.size())});
    }
    run_tasks(row_parts * panel_parts, [&](Index task) {
      const Range rows =
          share(pixels, row_parts, task / panel_parts, pixels < 48 * row_parts ? 1 : 6);
      const Range columns = share(panels.size(), panel_parts, task % panel_parts);
      const Index length = even_block(rows.size(), chunk, 12);
      for (Index first = rows.begin; first < rows.end; first += length) {
        run_chunk(frame, rows.from(first, length), columns);
      }
    });
  }
};

Work filter(const Place& y, const Place& x, const Place& packed, const Windows& windows,
            Index groups, const First& first, const Last& last) {
  require(windows.rank == 2 && x.rank() == 4 && y.rank() == 4 && groups > 0);
  const Index batch = x.shape[0], channels = x.shape[1], outputs = y.shape[1];
  require(x.shape == windows.shape(batch, channels, kInput) && channels % groups == 0);
  require(y.shape == windows.shape(batch, outputs, kOutput) && outputs % groups == 0);
  require(first.scale ? first.scale->is_matrix(batch, channels) : !first.shift);
  require(first.shift ? first.shift->is_vector(channels) : !first.activation);
  Filter job{y, x, packed, first, last, windows[1], windows[2], channels, channels / groups};
  job.depth = checked_product(job.inputs, windows.taps());
  job.pixels = y.shape.product() / outputs;
  job.y_step = pixel_step(y);
  require(packed.is_vector(packed_floats(groups, outputs / groups, job.depth)));
  job.last.fit(y.shape);
  job.panels = panels_of(groups, outputs / groups, job.depth);
  job.lay_out(groups);
  job.share_out();
  return job;
}
STEP(filter);

}  // namespace
}  // namespace kusari::plans
