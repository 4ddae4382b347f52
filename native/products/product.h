// Matrix products cut into blocks that fit the caches, and shared among threads.
#pragma once

#include "core/memory.h"
#include "products/tile.h"

namespace kusari {

// A strided view.
struct Matrix {
  const float* data;
  Index rows, columns, row_stride, column_stride;

  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  const float* at(Index i, Index j) const { return data + i * row_stride + j * column_stride; }
};

// Copies part of `matrix` to rows that lie `step` apart, and pads each to whole vectors with zeros.
void pack(const Matrix& matrix, Range rows, Range columns, float* to, Index step);

// A whole right factor, packed once to serve many calls of `multiply_rows`.
struct PackedMatrix {
  Buffer storage;
  Panels panels;
  explicit PackedMatrix(const Matrix& matrix);
};

// An (m, k) by (k, n) product. A subclass says where the factors and the result are.
class Product {
 public:
  static constexpr Index kMostRows = 96;  // at a time, in `left_rows` and `result_rows`

  // Each of the k units stands for `taps` elements of the depth, which are never split.
  Product(Index m, Index n, Index k, Index taps = 1) : m_(m), n_(n), k_(k), taps_(taps) {}

  double cycles() const;
  void run(const float* bias, int threads) const;

 protected:
  // Points to these rows of the left factor, and describes their part `k` of the depth.
  // `scratch` has room for a copy of them.
  virtual Depth left_rows(Range rows, Range k, const float** pointers, float* scratch) const = 0;
  virtual bool copies_left(Index depth) const { return false; }
  // Writes this part of the right factor, at most a panel wide, as `pack` does.
  virtual void pack_right(Range k, Range columns, float* to, Index step) const = 0;
  virtual void result_rows(Range rows, float** pointers) const = 0;
  // The right factor itself, if reading it in place beats packing it for so few rows.
  virtual const Matrix* unpacked_right(Index rows) const { return nullptr; }
  // If the depth runs across the rows of memory, as in a weight gradient: the stretch of memory
  // that this part of it covers in the wider factor.
  virtual Upcoming memory_of(Range k) const { return {}; }

  Index m_, n_, k_, taps_;

 private:
  bool streams(Index rows) const;
  Index block_depth(Index depth, bool streaming) const;
  Buffer pack_for_all() const;
  // `partial` stands in for the result, and `packed` is from `pack_for_all`. Both may be null.
  void run_block(Range rows, Range columns, Range depth, const float* bias, float* partial,
                 const float* packed) const;
};

// A product whose left factor and result are plain matrices.
class RowProduct : public Product {
 public:
  RowProduct(const Matrix& left, Index n, float* result, Index result_stride)
      : Product(left.rows, n, left.columns), left_(left), result_(result), stride_(result_stride) {}

 protected:
  Depth left_rows(Range rows, Range k, const float** pointers, float* scratch) const override;
  bool copies_left(Index depth) const override;
  void result_rows(Range rows, float** pointers) const override;
  Upcoming memory_of(Range k) const override;

 private:
  Matrix left_;
  float* result_;
  Index stride_;
};

// Writes a * b + bias to rows that lie `result_stride` apart. The bias may be null.
void multiply(const Matrix& a, const Matrix& b, const float* bias, float* result,
              Index result_stride, int threads);

// Runs `count` independent jobs of about `cycles` each as job(i, threads): side by side if they
// can keep the threads busy, and otherwise one after another with all threads.
void run_jobs(Index count, double cycles, Callback<void(Index, int)> job);

// The fewest parts, up to `most`, into which to cut each of `count` jobs to keep the threads busy.
inline Index even_parts(Index count, Index threads, Index most) {
  Index parts = 1;
  while (parts < most && count * parts < 0.85 * round_up(count * parts, threads)) ++parts;
  return parts;
}

// The cycles that one core takes for this many multiply-adds at full speed.
inline double product_cycles(double multiply_adds) { return multiply_adds / (2 * kLanes); }

}  // namespace kusari
