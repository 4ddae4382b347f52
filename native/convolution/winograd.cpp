// Winograd convolution: tiles of 4 by 4 outputs take 36 products of channel matrices in place of
// 144. Tiles are transformed in blocks that stay in the cache.
#include <vector>

#include "convolution/algorithms.h"
#include "convolution/winograd_checks.h"
#include "convolution/winograd_transforms.h"
#include "core/threads.h"

namespace kusari {
namespace {

using namespace winograd;

constexpr int kPositions = 36;
constexpr Index kMostRows = 96;

// Block sizes, found by timing on a core with 1 MiB of level-2 cache.
constexpr Index kTilesPerBlock = 24, kFewTiles = 64, kFilterDepth = 32;
constexpr Index kTilesPerGradient = 128, kOutputsPerGradient = 64;

// Transformed values: a (rows, channels) matrix for each position in a tile.
struct Stack {
  float* data;
  Index position_step, row_step, panel_step, panel_width = kPanel;

  // Rows that are whole in memory suit a left factor, and panels that are whole a right one.
  static Stack by_rows(Index rows, Index channels) {
    const Index row_step = round_up(channels, kLanes) + (channels % 256 ? 0 : 16);
    return {nullptr, apart(checked_product(rows, row_step)), row_step, kPanel};
  }
  static Stack by_panels(Index rows, Index channels, Index width = kPanel) {
    const Index row_step = std::min(width, round_up(channels, kLanes));
    const Index panel_step = checked_product(rows, row_step);
    const Index floats = checked_product(panel_step, ceil_div(channels, width));
    return {nullptr, apart(floats), row_step, panel_step, width};
  }
  // An odd number of cache lines, so that the 36 positions fall in different cache sets.
  static Index apart(Index floats) { return round_up(floats, 32) + 16; }

  Index floats() const { return checked_product(kPositions, position_step); }
  float* at(Index row, Index channel, Index position = 0) const {
    const Index panel = channel >> __builtin_ctzll(panel_width),
                within = channel & (panel_width - 1);
    return data + position * position_step + row * row_step + panel * panel_step + within;
  }
  // The panel that follows this one, in the order of positions first.
  Upcoming after(int position, Index channel) const {
    if (position + 1 < kPositions) return {at(0, channel, position + 1), panel_step};
    const bool more = at(0, channel) - data + 2 * panel_step <= position_step;
    return {more ? at(0, channel + panel_width) : data, panel_step};
  }
  Stack from_row(Index row) const {
    return {at(row, 0), position_step, row_step, panel_step, panel_width};
  }
  Panels panels(Index position, Range channels) const {
    return {at(0, channels.begin, position), channels.size(), row_step, panel_step};
  }
};

// The tiles that cover the target, numbered in C order.
struct Tiles {
  Index down, across, count;

  Tiles(Index batch, Index height, Index width)
      : down(ceil_div(height, 4)), across(ceil_div(width, 4)), count(batch * down * across) {}

  // Points to the pixels of a tile's square, which starts `pad` before it, or to `outside`.
  template <int Size>
  void point_to(Index tile, const Images& images, Index pad_y, Index pad_x, float* outside,
                float* (&pixels)[Size * Size]) const {
    const Index image = tile / (down * across);
    const Index top = tile / across % down * 4 - pad_y, left = tile % across * 4 - pad_x;
    for (int i = 0; i < Size; ++i) {
      const bool row_inside = size_t(top + i) < size_t(images.size[1]);
      const Index row = images.offset(image, 0, top + i, left);
      for (int j = 0; j < Size; ++j) {
        const bool inside = row_inside && size_t(left + j) < size_t(images.size[2]);
        pixels[i * Size + j] = inside ? images.data + (row + j * images.channels) : outside;
      }
    }
  }
};

// Reads squares of images into a Stack.
struct TileReader {
  const Tiles& tiles;
  const Images& images;
  Index pad_y, pad_x;
  Buffer zeros{images.channels};

  TileReader(const Tiles& tiles, const Images& images, Index pad_y, Index pad_x)
      : tiles(tiles), images(images), pad_y(pad_y), pad_x(pad_x) {
    std::fill_n(zeros.data(), images.channels, 0.0f);
  }

  double cycles_per_tile() const { return 120 * ceil_div(images.channels, kLanes); }

  // Tile `first` has row 0.
  template <class Transform>
  void read(Range some, Index first, const Stack& to) const {
    constexpr int kSize = Transform::kIn;
    const Index step = to.position_step;
    for (Index tile = some.begin; tile < some.end; ++tile) {
      float* pixels[kSize * kSize];
      tiles.point_to<kSize>(tile, images, pad_y, pad_x, zeros.data(), pixels);
      each_vector(images.channels, [&](Index c, auto lanes) {
        float* out = to.at(tile - first, c);
        transform<Transform>([&](int i) { return load(pixels[i] + c, lanes); },
                             [&](int, Vec value) { store(out, value), out += step; });
      });
    }
  }
};

// Writes some channels of the target from their products, which start at row and column 0.
void write_tiles(const Tiles& tiles, Range some, Range channels, const Stack& from,
                 const float* bias, const Images& target, Doubts& doubts) {
  const Index step = from.position_step;
  for (Index tile = some.begin; tile < some.end; ++tile) {
    float* pixels[16];
    tiles.point_to<4>(tile, target, 0, 0, nullptr, pixels);
    each_vector(channels.size(), [&](Index j, auto lanes) {
      const Index c = channels.begin + j;
      const float* in = from.at(tile - some.begin, j);
      const Vec offset = bias ? load(bias + c, lanes) : Vec{};
      TileSizes sizes;
      transform<Output>([&](int i) { return load(in + i * step, lanes); },
                        [&](int i, Vec value) __attribute__((always_inline)) {
                          if (!pixels[i]) return;
                          sizes.add(value);
                          store(pixels[i] + c, value + offset, lanes);
                        });
      if (sizes.are_uneven()) doubts.examine(in, step, pixels, c, lanes.count);
    });
  }
}

// Transforms the filters from the channels `k` to one panel of channels `n`, to rows from `row`.
// Returns false, with the work undone, if they are masked.
bool transform_filters(const Filtering& job, Range k, Range n, const Stack& to, Index row,
                       Index column) {
  constexpr Index kBlock = 16;
  alignas(64) float packed[9 * kBlock * kLanes];
  const Index step = to.position_step;
  for (Index j = 0; j < n.size(); j += kLanes) {
    for (Index first = k.begin; first < k.end; first += kBlock) {
      const Range some = k.from(first, kBlock);
      const Range targets = n.from(n.begin + j, kLanes);
      job.pack(0, tap_slots(job), some, targets, packed, kLanes);
      if (are_masked(packed, some.size(), targets.size())) return false;
      for (Index i = 0; i < some.size(); ++i) {
        float* out = to.at(row + first - k.begin + i, column + j);
        transform<Filter>([&](int tap) { return load(packed + (tap * some.size() + i) * kLanes); },
                          [&](int, Vec value) { store(out, value), out += step; });
      }
    }
  }
  return true;
}

// For each position: products (rows, n) = inputs (rows, k) times filters (k, n).
// upcoming(position) says what the next position needs that is not yet in the cache.
void multiply_stacks(const Stack& inputs, Index rows, Range k, const Stack& filters, Range n,
                     const Stack& products, bool accumulate, Callback<Upcoming(int)> upcoming) {
  const float* left[kMostRows];
  float* result[kMostRows];
  for (int position = 0; position < kPositions; ++position) {
    const Upcoming next = upcoming(position);
    for (Index first = 0; first < rows; first += kMostRows) {
      const Index count = std::min(kMostRows, rows - first);
      const float* in = inputs.at(first, k.begin, position);
      float* out = products.at(first, 0, position);
      for (Index i = 0; i < count; ++i) {
        left[i] = in + i * inputs.row_step;
        result[i] = out + i * products.row_step;
      }
      multiply_rows(left, result, count, one_run(k.size()), filters.panels(position, n),
                    {nullptr, accumulate}, next);
    }
  }
}

// Many tiles: the filters are transformed once, and each thread takes blocks of tiles.
bool filter_many_tiles(const Filtering& job, const TileReader& reader, const Images& target,
                       Doubts& doubts) {
  const Range k{0, job.sources()}, n{0, job.targets()};
  Stack filters = Stack::by_panels(k.size(), n.size());
  const Buffer storage(filters.floats());
  filters.data = storage.data();
  const Index panels = ceil_div(n.size(), kPanel), slabs = ceil_div(k.size(), 32);
  std::atomic<bool> masked{false};
  parallel_for(panels * slabs, 32 * kTileVectors * 100, 1, [&](Range part) {
    for (Index i = part.begin; i < part.end && !masked; ++i) {
      const Range rows = k.from(i % slabs * 32, 32), columns = n.from(i / slabs * kPanel, kPanel);
      if (!transform_filters(job, rows, columns, filters, rows.begin, columns.begin)) masked = true;
    }
  });
  if (masked) return false;

  const Index count = reader.tiles.count;
  const double cycles = product_cycles(kPositions * k.size() * n.size());
  const int threads = threads_for(count * cycles);
  const Index blocks = round_up(ceil_div(count, kTilesPerBlock), threads);
  run_tasks(blocks, [&](Index block) {
    const Range some = share(count, blocks, block, kTileRows);
    Stack inputs = Stack::by_rows(some.size(), k.size());
    Stack products = Stack::by_rows(some.size(), std::min(kPanel, n.size()));
    const Scratch scratch(inputs.floats() + products.floats());
    inputs.data = scratch.data();
    products.data = inputs.data + inputs.floats();
    reader.read<Input>(some, some.begin, inputs);
    for (Index column = 0; column < n.end; column += kPanel) {
      const Range panel = n.from(column, kPanel);
      multiply_stacks(inputs, some.size(), k, filters, panel, products, false,
                      [&](int position) { return filters.after(position, column); });
      write_tiles(reader.tiles, some, panel, products, job.bias, target, doubts);
    }
  });
  return true;
}

// How `filter_few_tiles` is cut into tasks: into groups of tiles, and strips of channels.
struct FewTilesCut {
  Index groups = 1, width = kPanel;

  FewTilesCut(Index tiles, Index channels) {
    const Index threads = thread_count(), fewest = ceil_div(tiles, kFewTiles);
    double least = 1e300;
    for (Index vectors = kTileVectors; vectors > 0; vectors /= 2) {
      const Index strips = ceil_div(channels, vectors * kLanes);
      const Index most = std::min(fewest + threads / strips + 1, ceil_div(tiles, kTileRows));
      for (Index count = fewest; count <= most; ++count) {
        // For each source channel. Each group transforms the filters anew.
        const double cycles = 130.0 * vectors + (18.0 * vectors + 8) * ceil_div(tiles, count);
        const double total = cycles * ceil_div(strips * count, threads);
        if (total < least) least = total, groups = count, width = vectors * kLanes;
      }
    }
  }
};

// Few tiles and many filters: the tiles are transformed once, and each thread takes strips of
// filters, whose transforms, four times the weights' size, then never leave its cache.
bool filter_few_tiles(const Filtering& job, const TileReader& reader, const Images& target,
                      Doubts& doubts) {
  const Range k{0, job.sources()}, n{0, job.targets()};
  const Index depth = kFilterDepth, count = reader.tiles.count;
  const FewTilesCut cut(count, n.size());
  const Stack layout = Stack::by_panels(ceil_div(count, cut.groups), k.size(), depth);
  const Buffer storage(checked_product(layout.floats(), cut.groups));
  const auto inputs_of = [&](Index group) {
    Stack inputs = layout;
    inputs.data = storage.data() + group * layout.floats();
    return inputs;
  };
  parallel_for(count, reader.cycles_per_tile(), 1, [&](Range some) {
    for (Index group = 0; group < cut.groups; ++group) {
      const Range own = share(count, cut.groups, group);
      const Range both{std::max(own.begin, some.begin), std::min(own.end, some.end)};
      reader.read<Input>(both, own.begin, inputs_of(group));
    }
  });

  std::atomic<bool> masked{false};
  const Index strips = ceil_div(n.size(), cut.width);
  run_tasks(cut.groups * strips, [&](Index task) {
    const Range strip = n.from(task % strips * cut.width, cut.width);
    const Range tiles = share(count, cut.groups, task / strips);
    const Stack inputs = inputs_of(task / strips);
    Stack filters = Stack::by_panels(depth, cut.width);
    Stack products = Stack::by_rows(tiles.size(), cut.width);
    const Scratch scratch(filters.floats() + products.floats());
    filters.data = scratch.data();
    products.data = filters.data + filters.floats();
    for (Index first = 0; first < k.end; first += depth) {
      const Range slab = k.from(first, depth);
      if (masked || !transform_filters(job, slab, strip, filters, 0, 0)) return masked.store(true);
      const auto upcoming = [&](int position) {
        if (slab.end < k.end) job.prefetch(k.from(slab.end, depth), strip, position, kPositions);
        return inputs.after(position, first);
      };
      multiply_stacks(inputs, tiles.size(), slab, filters, {0, strip.size()}, products, first > 0,
                      upcoming);
    }
    write_tiles(reader.tiles, tiles, strip, products, job.bias, target, doubts);
  });
  return !masked;
}

// Adds or writes the weight gradient of some outputs and one panel of inputs, from `tiles` tiles.
void add_weight_block(const Stack& slopes, const Stack& inputs, Index tiles, Range outputs,
                      Range panel, Index all_inputs, bool accumulate, float* gw,
                      TapCensus& census) {
  Stack products = Stack::by_rows(outputs.size(), kPanel);
  const Scratch scratch(products.floats());
  products.data = scratch.data();
  const float* left[kMostRows];
  float* result[kMostRows];
  for (Index i = 0; i < outputs.size(); ++i) {
    left[i] = slopes.at(0, outputs.begin + i);
    result[i] = products.at(i, 0);
  }
  for (int position = 0; position < kPositions; ++position) {
    const Upcoming next = inputs.after(position, panel.begin);
    multiply_rows(left, result, outputs.size(), one_run(tiles, slopes.row_step),
                  inputs.panels(position, panel), {}, next);
    for (Index i = 0; i < outputs.size() && position + 1 < kPositions; ++i) {
      left[i] += slopes.position_step;
      result[i] += products.position_step;
    }
  }
  TapCensus::Sample sample;
  for (Index i = 0, sampled = 0; i < outputs.size(); ++i) {
    alignas(64) float taps[9 * kPanel];
    each_vector(panel.size(), [&](Index j, auto lanes) {
      const float* in = products.at(i, j);
      transform<FilterAdjoint>([&](int p) { return load(in + p * products.position_step, lanes); },
                               [&](int tap, Vec value) { store(taps + tap * kPanel + j, value); });
    });
    // A vector from each row, along diagonals, meets every input and every output channel.
    sample.add(products.at(i, sampled), products.position_step, taps + sampled, kPanel,
               first_lanes(panel.size() - sampled));
    if ((sampled += kLanes) >= panel.size()) sampled = 0;
    float* to = gw + ((outputs.begin + i) * all_inputs + panel.begin) * 9;
    unpack_weights(taps, kPanel, 9, panel.size(), to, accumulate);
  }
  census.add(sample);
}

// The blocks of a weight gradient, which `add_weight_block` takes one at a time.
struct WeightBlocks {
  Index height, strips, count;

  WeightBlocks(Index outputs, Index inputs)
      : height(even_block(outputs, kOutputsPerGradient, 2)),
        strips(ceil_div(outputs, height)),
        count(strips * ceil_div(inputs, kPanel)) {}
};

// Writes the weight gradient from some tiles as `parts` terms, each summed `chunk` tiles at a time.
void weight_grad_from(Range some, Index parts, Index chunk, const TileReader& x,
                      const TileReader& gy, Callback<float*(Index)> term, TapCensus& census) {
  const Range n{0, x.images.channels}, m{0, gy.images.channels};
  chunk = even_block(some.size(), chunk * parts);
  Stack inputs = Stack::by_panels(chunk, n.size()), slopes = Stack::by_panels(chunk, m.size());
  const Scratch scratch(inputs.floats() + slopes.floats());
  inputs.data = scratch.data();
  slopes.data = inputs.data + inputs.floats();
  const WeightBlocks blocks(m.size(), n.size());
  for (Index first = some.begin; first < some.end; first += chunk) {
    const Index count = some.from(first, chunk).size();
    parallel_for(count, x.cycles_per_tile() + gy.cycles_per_tile(), 1, [&](Range part) {
      const Range tiles{first + part.begin, first + part.end};
      x.read<Input>(tiles, first, inputs);
      gy.read<OutputAdjoint>(tiles, first, slopes);
    });
    run_tasks(parts * blocks.count, [&](Index task) {
      const Index part = task / blocks.count, block = task % blocks.count;
      const Range rows = share(count, parts, part);
      add_weight_block(slopes.from_row(rows.begin), inputs.from_row(rows.begin), rows.size(),
                       m.from(block % blocks.strips * blocks.height, blocks.height),
                       n.from(block / blocks.strips * kPanel, kPanel), n.size(), first > some.begin,
                       term(part), census);
    });
  }
}

}  // namespace

bool winograd_pays(const Convolution& job) {
  const Windows& w = job.windows;
  if (w.rank != 2 || job.groups != 1) return false;
  for (int axis : {1, 2}) {
    if (w[axis].ksize != 3 || w[axis].stride != 1 || w[axis].dilate != 1) return false;
  }
  // Cycles, per pair of a channel and a vector of channels unless said otherwise.
  const double pixels = double(job.batch) * w[1].out_size * w[2].out_size;
  const double tiles = Tiles(job.batch, w[1].out_size, w[2].out_size).count;
  const double pairs = double(job.inputs) * ceil_div(job.outputs, kLanes);
  const double vectors = ceil_div(job.inputs, kLanes) + ceil_div(job.outputs, kLanes);
  const double direct = pairs * (4.5 * pixels + 40);
  const double transformed = pairs * (20 * tiles + 160) + 150 * vectors * tiles;
  return std::min(job.inputs, job.outputs) >= 8 && transformed < 0.85 * direct;
}

bool filter_by_winograd(const Filtering& job, const Images& source, const Images& target) {
  if (has_one_sign(job.weights, job.weight_count()) && has_one_sign(source)) return false;
  const Tiles tiles(job.batch, target.size[1], target.size[2]);
  const TileReader reader(tiles, source, job.reach_back(1), job.reach_back(2));
  // A thread with only a few tiles would spend its time on reading the transformed filters.
  const bool few = tiles.count <= std::max<Index>(kFewTiles, 12 * thread_count()) &&
                   (job.targets() >= 2 * kPanel || tiles.count < kTileRows * thread_count());
  Doubts doubts(job, source, target);
  return (few ? filter_few_tiles : filter_many_tiles)(job, reader, target, doubts) &&
         doubts.recompute();
}

bool winograd_weight_grad(const Convolution& job, const Images& x, const Images& gy, float* gw) {
  if (has_one_sign(gy) && has_one_sign(x)) return false;
  const Tiles tiles(job.batch, gy.size[1], gy.size[2]);
  const TileReader inputs(tiles, x, job.windows[1].pad, job.windows[2].pad),
      slopes(tiles, gy, 0, 0);
  const Index chunk = kTilesPerGradient, size = job.weight_count(), threads = thread_count();
  // With tiles enough, each thread sums its own, and shares nothing until the end. Otherwise all
  // transform the tiles and share out the weights, and only too few of those need partial sums.
  const bool apart = tiles.count >= threads * (size > 9 * 128 * 128 ? chunk : chunk / 4);
  const Index blocks = WeightBlocks(job.outputs, job.inputs).count;
  const Index parts = apart ? threads : even_parts(blocks, threads, tiles.count / 24);
  const Buffer partials(checked_product(parts - 1, size));
  const auto term = [&](Index part) { return part ? partials.data() + (part - 1) * size : gw; };
  TapCensus census;
  if (apart) {
    run_tasks(parts, [&](Index part) {
      const auto own = [&](Index) { return term(part); };
      weight_grad_from(share(tiles.count, parts, part), 1, chunk, inputs, slopes, own, census);
    });
  } else {
    weight_grad_from({0, tiles.count}, parts, 2 * chunk, inputs, slopes, term, census);
  }
  parallel_for(size, 0.3 * (parts - 1), 64, [&](Range some) {
    for (Index part = 1; part < parts; ++part) {
      const float* addend = partials.data() + (part - 1) * size;
      for (Index i = some.begin; i < some.end; ++i) gw[i] += addend[i];
    }
  });
  return census.is_sound();
}

}  // namespace kusari
