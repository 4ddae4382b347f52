// What attention's two passes share. A block of scores has a row for each key and a lane for each
// query. So a softmax never crosses lanes, and keys and values are left factors, read in place.
#pragma once

#include <vector>

#include "core/threads.h"
#include "core/vector_math.h"
#include "products/product.h"
#include "random/twister.h"
#include "sequences/attention.h"

namespace kusari::attention {

constexpr Index kQueries = 64, kKeys = 96;  // in a block, whose rows lie kQueries apart

// One head's matrix.
Matrix head_of(const Tensor& x, Index head);

// Copies between matrices of one shape. `to` must view writable memory.
void copy_matrix(const Matrix& to, const Matrix& from);

// Writes or adds left * right to rows that lie `step` apart. The rows of `right` are whole vectors.
void multiply_block(const Matrix& left, const Matrix& right, float* result, Index step, bool adds);

inline Matrix rows_of(const Matrix& x, Range rows) {
  return {x.at(rows.begin, 0), rows.size(), x.columns, x.row_stride, x.column_stride};
}

// Each head's blocks of queries are dealt to `parts` tasks.
struct Tasks {
  Index blocks, parts, count;
  double cycles;  // of each

  Tasks(const Attention& job, int products);

  // Calls f(queries) for a task's blocks. They are dealt to and fro, since causal ones grow.
  template <class F>
  void each_block(Index task, Index queries, F f) const {
    for (Index round = 0; round * parts < blocks; ++round) {
      const Index block = round * parts + (round % 2 ? parts - 1 - task % parts : task % parts);
      if (block < blocks) f(Range{0, queries}.from(block * kQueries, kQueries));
    }
  }
};

// One thread's view of a head, and of a block of its queries.
class Scorer {
 public:
  // With `rereads`, keys and values whose rows lie far apart are copied together first.
  Scorer(const Attention& job, bool rereads);

  void start_head(Index head);
  void start_block(Range queries);

  // Calls f(keys) for each block that these queries may see, once `scores` holds it.
  template <class F>
  void each_visible(float* scores, F f) const {
    for (Index first = 0; first < seen_; first += kKeys) {
      const Range keys = Range{0, seen_}.from(first, kKeys);
      if (score(keys, scores)) f(keys);
    }
  }

  // Zeroes the lanes that dropout drops, for this key and the queries from `lane` on.
  KUSARI_INLINE Vec kept(Vec x, Index key, Index lane) const {
    const Vec words = load(survivors_ + size_t(key) / 32 * kQueries + lane);
    return (IntVec(words) & int32_t(1u << size_t(key) % 32)) != 0 ? x : Vec{};
  }

  Matrix q, k, v;
  Index lanes = 0;  // the queries, rounded up to whole vectors

 private:
  bool score(Range keys, float* scores) const;
  bool copy_offsets(Range keys, float* scores) const;
  void draw_survivors();

  const Attention& job_;
  bool gathers_;
  Scratch memory_;
  float *scaled_, *survivors_, *gathered_;
  std::optional<MarkedStream> stream_;
  Matrix offsets_{};
  Index head_ = -1, seen_ = 0;
  Range queries_{};
};

}  // namespace kusari::attention
