#include "products/product.h"

#include "core/sums.h"
#include "core/threads.h"

namespace kusari {
namespace {

// A block of the right factor stays in the level-2 cache while the rows of the left one pass.
constexpr Index kBlockFloats = kLanes == 16 ? 96 << 10 : 48 << 10;
constexpr Index kMostDepth = 512, kMostTappedDepth = kBlockFloats / kPanel;

constexpr Index kStreamDepth = 128, kWidestStream = 512;
constexpr Index kAhead = 12;  // how many rows before their use strided rows are fetched

// Into how many parts the threads cut the rows, the columns and the depth.
struct Grid {
  Index rows, columns, depths;
};

Grid choose_grid(Index m, Index n, Index k, Index taps, int threads) {
  Grid best{1, 1, 1};
  double least = 1e300;
  const Index strips = ceil_div(m, kTileRows), vectors = ceil_div(n, kLanes);
  // Of the counts that leave the same number of threads to the other axes, only the largest
  // matters.
  const auto next = [](Index count, Index all, Index most) {
    return count < std::min(all, most) ? std::min(all / (all / (count + 1)), most) : 0;
  };
  for (Index depths = 1; depths; depths = next(depths, threads, k)) {
    for (Index rows = 1; rows; rows = next(rows, threads / depths, strips)) {
      const Index columns = std::min(threads / depths / rows, ceil_div(vectors, 2));
      const double height = ceil_div(strips, rows) * kTileRows;
      const double width = ceil_div(vectors, columns) * kLanes, depth = ceil_div(k, depths) * taps;
      const double narrow = width < kPanel ? 1.15 : 1;
      const double adding = depths > 1 ? 5000 + 0.5 * depths * m * n / threads : 0;
      const double cycles = product_cycles(height * width * depth) * narrow +
                            (0.3 * width + 0.2 * height) * depth + adding;
      if (cycles < least) least = cycles, best = {rows, columns, depths};
    }
  }
  // Tall parts are cut further, which evens out a thread that is slow or interrupted.
  best.rows *= std::clamp<Index>(m / best.rows / 768, 1, 4);
  return best;
}

class MatrixProduct final : public RowProduct {
 public:
  MatrixProduct(const Matrix& a, const Matrix& b, float* result, Index stride)
      : RowProduct(a, b.columns, result, stride), right_(b) {}

 private:
  void pack_right(Range k, Range columns, float* to, Index step) const override {
    pack(right_, k, columns, to, step);
  }
  const Matrix* unpacked_right(Index rows) const override {
    const bool compact = right_.row_stride > 0 && right_.row_stride <= kPanel;
    const bool whole_vectors = right_.column_stride == 1 && n_ % kLanes == 0;
    return whole_vectors && (rows <= kTileRows || compact) ? &right_ : nullptr;
  }
  Upcoming memory_of(Range k) const override {
    const Upcoming left = RowProduct::memory_of(k);
    const Index floats = k.size() * right_.row_stride;
    return left.floats && floats > left.floats ? Upcoming{right_.at(k.begin, 0), floats} : left;
  }
  Matrix right_;
};

// For a matrix and a vector, which use each element once, so that packing would not pay.
void multiply_by_dots(const Matrix& a, const Matrix& b, const float* bias, float* result,
                      Index result_stride, int threads) {
  const Index count = a.rows * b.columns;
  const Index parts = std::min(threads, threads_for(count * (20 + 0.25 * a.columns)));
  run_tasks(parts, [&](Index part) {
    const Range some = share(count, parts, part);
    for (Index at = some.begin; at < some.end; ++at) {
      const Index i = b.columns == 1 ? at : 0, j = at - i;
      const auto term = [p = a.at(i, 0), q = b.at(0, j)](Index k, auto lanes) {
        return load(p + k, lanes) * load(q + k, lanes);
      };
      result[i * result_stride + j] = sum_of(a.columns, term) + (bias ? bias[j] : 0);
    }
  });
}

// With few rows, transposing a large right factor would take as long as multiplying. As the left
// factor of the transposed product, it is read in place.
bool is_quicker_transposed(const Matrix& a, const Matrix& b) {
  const double swapped = std::max(0.7, 0.5 * ceil_div(a.rows, kLanes));  // cycles for each of b
  return b.row_stride == 1 && b.column_stride != 1 &&
         b.columns >= std::max<Index>(64, 8 * a.rows) && b.rows >= 64 &&
         swapped < 0.85 * (product_cycles(a.rows) + 0.6);
}

void multiply_transposed(const Matrix& a, const Matrix& b, const float* bias, float* result,
                         Index result_stride, int threads) {
  const Index step = round_up(a.rows, kLanes);
  const Buffer columns(checked_product(b.columns, step));
  MatrixProduct(b.transposed(), a.transposed(), columns.data(), step).run(nullptr, threads);
  parallel_for(b.columns, 0.4 * step, kLanes, [&](Range part) {
    each_vector(part.size(), [&](Index j, auto lanes) {
      const Index column = part.begin + j;
      const Vec offset = bias ? load(bias + column, lanes) : Vec{};
      each_vector(a.rows, [&](Index i, auto rows) {
        Vec square[kLanes];
        load_transposed(square, columns.data() + column * step + i, step, lanes.count, rows);
        for (int k = 0; k < rows.count; ++k) {
          store(result + (i + k) * result_stride + column, square[k] + offset, lanes);
        }
      });
    });
  });
}

}  // namespace

void pack(const Matrix& matrix, Range rows, Range columns, float* to, Index step) {
  const float* from = matrix.at(rows.begin, columns.begin);
  const Index height = rows.size(), width = columns.size();
  const Index down = matrix.row_stride, across = matrix.column_stride;
  if (across == 1 || width == 1) {
    for (Index i = 0; i < height; ++i) {
      if (i + kAhead < height) prefetch(from + (i + kAhead) * down, width);
      each_vector(width, [&](Index j, auto lanes) {
        store(to + i * step + j, load(from + i * down + j, lanes));
      });
    }
  } else if (down == 1) {
    for (Index j = 0; j < width; j += kLanes) {
      each_vector(height, [&](Index i, auto lanes) {
        Vec square[kLanes];
        load_transposed(square, from + j * across + i, across, width - j, lanes);
#pragma GCC unroll 16
        for (int k = 0; k < kLanes; ++k) {
          if (k < lanes.count) store(to + (i + k) * step + j, square[k]);
        }
      });
    }
  } else {
    for (Index i = 0; i < height; ++i) {
      store(to + i * step + (width - 1) / kLanes * kLanes, Vec{});
#pragma GCC unroll 4
      for (Index j = 0; j < width; ++j) to[i * step + j] = from[i * down + j * across];
    }
  }
}

PackedMatrix::PackedMatrix(const Matrix& matrix) {
  const Range columns{0, matrix.columns};
  const Index step = std::min(kPanel, round_up(matrix.columns, kLanes));
  const Index stride = checked_product(matrix.rows, step), count = ceil_div(columns.end, kPanel);
  storage = Buffer(checked_product(stride, count));
  panels = {storage.data(), matrix.columns, step, stride};
  parallel_for(count, 0.3 * stride, 1, [&](Range part) {
    for (Index i = part.begin; i < part.end; ++i) {
      pack(matrix, {0, matrix.rows}, columns.from(i * kPanel, kPanel), storage.data() + i * stride,
           step);
    }
  });
}

double Product::cycles() const {
  return (product_cycles(m_) + 0.2) * round_up(n_, kLanes) * std::max<Index>(k_ * taps_, 8);
}

// The next block of the depth is fetched beside this one, if both fit the cache.
bool Product::streams(Index rows) const {
  const Index unit_floats = memory_of({0, 1}).floats;
  return unit_floats > 0 && unit_floats <= kWidestStream && rows <= kWidestStream;
}

Index Product::block_depth(Index depth, bool streaming) const {
  const Index most = taps_ > 1 ? kMostTappedDepth / taps_ : streaming ? kStreamDepth : kMostDepth;
  return even_block(depth, most, taps_ > 1 || depth < most ? 1 : 16);
}

// All threads together pack the right factor: for each block of the depth, all its panels.
Buffer Product::pack_for_all() const {
  const Index block_k = block_depth(k_, false), panels = ceil_div(n_, kPanel);
  const Index stride = block_k * taps_ * kPanel, count = ceil_div(k_, block_k) * panels;
  Buffer packed(checked_product(count, stride));
  parallel_for(count, 0.3 * stride, 1, [&](Range some) {
    for (Index i = some.begin; i < some.end; ++i) {
      pack_right(Range{0, k_}.from(i / panels * block_k, block_k),
                 Range{0, n_}.from(i % panels * kPanel, kPanel), packed.data() + i * stride,
                 kPanel);
    }
  });
  return packed;
}

void Product::run_block(Range rows, Range columns, Range depth, const float* bias, float* partial,
                        const float* packed) const {
  const bool streaming = !packed && streams(rows.size());
  const Index block_k = block_depth(depth.size(), streaming);
  const Index step = packed ? kPanel : std::min(kPanel, round_up(columns.size(), kLanes));
  const Index stride = checked_product(block_k * std::max<Index>(taps_, 1), step);
  const Index cached_n = even_block(columns.size(), kBlockFloats / stride * kPanel, kPanel);
  // A copy of the left factor's rows is dear, so it serves several blocks of the right one.
  const Index block_n =
      copies_left(block_k) ? even_block(columns.size(), 8 * cached_n, cached_n) : cached_n;
  const Matrix* unpacked = unpacked_right(rows.size());
  const Index packed_floats = packed || unpacked ? 0 : block_n / kPanel * stride;
  const Scratch scratch(packed_floats + kMostRows * block_k);
  const float* left[kMostRows];
  float* result[kMostRows];

  for (Index column = columns.begin; column < columns.end; column += block_n) {
    const Range n = columns.from(column, block_n);
    for (Index unit = depth.begin; unit < depth.end; unit += block_k) {
      const Range k = depth.from(unit, block_k);
      Panels right{scratch.data(), n.size(), step, stride};
      if (packed) {
        right.data = packed + (unit / block_k * ceil_div(n_, kPanel) + column / kPanel) * stride;
      } else if (unpacked) {
        right = {unpacked->at(k.begin, n.begin), n.size(), unpacked->row_stride, kPanel};
      } else {
        for (Index j = 0; j < n.size(); j += kPanel) {
          pack_right(k, n.from(n.begin + j, kPanel), scratch.data() + j / kPanel * stride, step);
        }
      }
      for (Index row = rows.begin; row < rows.end; row += kMostRows) {
        const Range m = rows.from(row, kMostRows);
        const Depth where = left_rows(m, k, left, scratch.data() + packed_floats);
        Upcoming next;
        if (streaming && k.end < depth.end) {
          const Range ahead = depth.from(k.end, block_k);
          const auto at = [&](Index i) {
            return ahead.begin + ahead.size() * (i - rows.begin) / rows.size();
          };
          next = memory_of({at(m.begin), at(m.end)});
        }
        if (!partial) result_rows(m, result);
        for (Index i = 0; i < m.size(); ++i) {
          result[i] = (partial ? partial + (row + i) * n_ : result[i]) + column;
        }
        for (Index j = 0; j < n.size(); j += cached_n) {
          const Panels some{right.data + j / kPanel * right.stride,
                            std::min(cached_n, n.size() - j), right.step, right.stride};
          multiply_rows(left, result, m.size(), where, some,
                        {bias ? bias + column + j : nullptr, unit > depth.begin},
                        j ? Upcoming{} : next);
          for (Index i = 0; i < m.size() && j + cached_n < n.size(); ++i) result[i] += cached_n;
        }
      }
    }
  }
}

void Product::run(const float* bias, int threads) const {
  threads = std::min(threads, threads_for(cycles()));
  if (threads == 1) return run_block({0, m_}, {0, n_}, {0, k_}, bias, nullptr, nullptr);

  const Grid grid = choose_grid(m_, n_, k_, taps_, threads);
  // Every part of the depth but the first goes to a matrix of its own, added afterwards.
  const Index size = checked_product(m_, n_);
  const Buffer partials(checked_product(grid.depths - 1, size));
  const bool by_panels = n_ >= 4 * grid.columns * kPanel || n_ % (grid.columns * kPanel) == 0;
  const Index column_unit = by_panels ? kPanel : kLanes;
  // Many short parts would each spend long on packing the same panels.
  const bool shares_panels = grid.rows >= 4 && m_ < 128 * grid.rows && grid.depths == 1 &&
                             (by_panels || grid.columns == 1) && n_ >= kPanel && taps_ > 0 &&
                             n_ * k_ * taps_ >= 4096 * threads;
  const Buffer packed = shares_panels ? pack_for_all() : Buffer();
  run_tasks(grid.rows * grid.columns * grid.depths, [&](Index task) {
    const Index d = task / grid.columns / grid.rows;
    run_block(share(m_, grid.rows, task / grid.columns % grid.rows, kTileRows),
              share(n_, grid.columns, task % grid.columns, column_unit), share(k_, grid.depths, d),
              d ? nullptr : bias, d ? partials.data() + (d - 1) * size : nullptr,
              packed ? packed.data() : nullptr);
  });
  if (grid.depths == 1) return;
  constexpr Index kPiece = 512;
  const Index pieces = ceil_div(n_, kPiece);
  parallel_for(m_ * pieces, 0.5 * std::min(n_, kPiece) * grid.depths, 1, [&](Range some) {
    for (Index at = some.begin; at < some.end; ++at) {
      const Index i = at / pieces;
      const Range piece = Range{0, n_}.from(at % pieces * kPiece, kPiece);
      float* out;
      result_rows({i, i + 1}, &out);
      out += piece.begin;
      for (Index d = 1; d < grid.depths; ++d) {
        const float* part = partials.data() + (d - 1) * size + i * n_ + piece.begin;
        each_vector(piece.size(), [&](Index j, auto lanes) {
          store(out + j, load(out + j, lanes) + load(part + j, lanes), lanes);
        });
      }
    }
  });
}

bool RowProduct::copies_left(Index depth) const {
  // Rows whose distance is no round number fall in different cache sets, so more of them may stay.
  const Index stride = left_.column_stride, most = stride % 64 ? 32 << 10 : 4 << 10;
  return stride != 1 && !(stride > 0 && stride * depth <= most);
}

Depth RowProduct::left_rows(Range rows, Range k, const float** pointers, float* scratch) const {
  if (!copies_left(k.size())) {
    for (Index i = 0; i < rows.size(); ++i) pointers[i] = left_.at(rows.begin + i, k.begin);
    return one_run(k.size(), left_.column_stride);
  }
  // In strips as high as a tile, so that the micro-kernel reads each from end to end.
  const Index strip = kTileRows * k.size(), height = rows.size(), down = left_.row_stride;
  const Index whole = down == 1 ? height / kTileRows : 0;
  for (Index j = 0; j < k.size(); ++j) {
    const float* from = left_.at(rows.begin, k.begin + j);
    float* to = scratch + j * kTileRows;
    if (down == 1 && j + kAhead < k.size()) prefetch(from + kAhead * left_.column_stride, height);
    for (Index s = 0; s < whole; ++s) {
      std::memcpy(to + s * strip, from + s * kTileRows, kTileRows * sizeof(float));
    }
    for (Index i = whole * kTileRows; i < height; ++i) {
      to[i / kTileRows * strip + i % kTileRows] = from[i * down];
    }
  }
  for (Index i = 0; i < height; ++i) pointers[i] = scratch + i / kTileRows * strip + i % kTileRows;
  return one_run(k.size(), kTileRows);
}

Upcoming RowProduct::memory_of(Range k) const {
  if (left_.row_stride != 1 || left_.column_stride <= 1) return {};
  return {left_.at(0, k.begin), k.size() * left_.column_stride};
}

void RowProduct::result_rows(Range rows, float** pointers) const {
  for (Index i = 0; i < rows.size(); ++i) pointers[i] = result_ + (rows.begin + i) * stride_;
}

void multiply(const Matrix& a, const Matrix& b, const float* bias, float* result,
              Index result_stride, int threads) {
  if (a.columns >= 2 * kLanes && a.column_stride == 1 && b.row_stride == 1 &&
      (a.rows == 1 || b.columns == 1)) {
    return multiply_by_dots(a, b, bias, result, result_stride, threads);
  }
  if (b.columns == 1 && a.rows > 1 && result_stride == 1 && !bias) {
    // As a row, the result fills the vectors.
    return multiply(b.transposed(), a.transposed(), nullptr, result, a.rows, threads);
  }
  if (is_quicker_transposed(a, b)) {
    return multiply_transposed(a, b, bias, result, result_stride, threads);
  }
  MatrixProduct(a, b, result, result_stride).run(bias, threads);
}

void run_jobs(Index count, double cycles, Callback<void(Index, int)> job) {
  const int threads = thread_count();
  const double in_turn = count * (1.1 * cycles / threads_for(cycles) + 3000);
  if (ceil_div(count, threads) * cycles <= in_turn) {
    parallel_for(count, cycles, 1, [&](Range jobs) {
      for (Index i = jobs.begin; i < jobs.end; ++i) job(i, 1);
    });
  } else {
    for (Index i = 0; i < count; ++i) job(i, threads);
  }
}

}  // namespace kusari
