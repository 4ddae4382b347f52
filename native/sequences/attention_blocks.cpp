#include "sequences/attention_blocks.h"

namespace kusari::attention {
namespace {

Index padded_size(const Tensor& x) { return round_up(x.shape[x.rank() - 1], kLanes); }

bool is_spread(const Tensor& x) { return x.strides[x.rank() - 2] != x.shape[x.rank() - 1]; }

// Room for the bits of each query in a block, and of one more as it is drawn.
Index survivor_words(const Attention& job) {
  return job.marks.data ? round_up(ceil_div(job.keys, 32) * (kQueries + 1), 16) : 0;
}

}  // namespace

Matrix head_of(const Tensor& x, Index head) {
  const int row = x.rank() - 2, column = row + 1;
  const float* data = x.data;
  for (int axis = row - 1; axis >= 0; head /= x.shape[axis--]) {
    data += head % x.shape[axis] * x.strides[axis];
  }
  return {data, x.shape[row], x.shape[column], x.strides[row], x.strides[column]};
}

void copy_matrix(const Matrix& to, const Matrix& from) {
  const auto place = [&](Index i, Index j) { return const_cast<float*>(to.at(i, j)); };
  if (to.column_stride == 1 && from.column_stride == 1) {
    for (Index i = 0; i < to.rows; ++i) copy_floats(place(i, 0), from.at(i, 0), to.columns);
  } else if (to.column_stride == 1 && from.row_stride == 1) {
    each_vector(to.rows, [&](Index i, auto down) {
      each_vector(to.columns, [&](Index j, auto across) {
        Vec square[kLanes];
        load_transposed(square, from.at(i, j), from.column_stride, across.count, down);
#pragma GCC unroll 16
        for (int k = 0; k < kLanes; ++k) {
          if (k < down.count) store(place(i + k, j), square[k], across);
        }
      });
    });
  } else {
    for (Index i = 0; i < to.rows; ++i) {
      for (Index j = 0; j < to.columns; ++j) *place(i, j) = *from.at(i, j);
    }
  }
}

void multiply_block(const Matrix& left, const Matrix& right, float* result, Index step, bool adds) {
  const float* from[kKeys];
  float* to[kKeys];
  for (Index first = 0; first < left.rows; first += kKeys) {
    const Index rows = std::min(kKeys, left.rows - first);
    for (Index i = 0; i < rows; ++i) {
      from[i] = left.at(first + i, 0);
      to[i] = result + (first + i) * step;
    }
    multiply_rows(from, to, rows, one_run(left.columns, left.column_stride),
                  {right.data, right.columns, right.row_stride, kPanel}, {nullptr, adds});
  }
}

Tasks::Tasks(const Attention& job, int products) : blocks(ceil_div(job.queries, kQueries)) {
  const double scores = double(round_up(job.queries, kLanes)) * job.keys / (1 + job.causal);
  const double size = 0.5 * (padded_size(job.k) + padded_size(job.v));
  const double each_head = 500 + product_cycles(scores * size * products) + scores;
  // Few parts, since each has its own gradients of the keys.
  parts = even_parts(job.heads, threads_for(each_head * job.heads), blocks);
  count = job.heads * parts;
  cycles = each_head / parts;
}

Scorer::Scorer(const Attention& job, bool rereads)
    : job_(job),
      // The micro-kernel cannot step by 0 along a left factor.
      gathers_((rereads && (is_spread(job.k) || is_spread(job.v))) ||
               !job.k.strides[job.k.rank() - 1] || !job.v.strides[job.v.rank() - 1] ||
               !job.k.strides[job.k.rank() - 2] || !job.v.strides[job.v.rank() - 2]),
      memory_(checked_product(padded_size(job.q), kQueries) + survivor_words(job) +
              (gathers_ ? checked_product(job.keys, padded_size(job.k) + padded_size(job.v)) : 0)),
      scaled_(memory_.data()),
      survivors_(scaled_ + padded_size(job.q) * kQueries),
      gathered_(survivors_ + survivor_words(job)) {
  if (job.marks.data) stream_.emplace(job.marks, job.heads * job.queries * job.keys);
}

void Scorer::start_head(Index head) {
  if (std::exchange(head_, head) == head) return;
  q = head_of(job_.q, head), k = head_of(job_.k, head), v = head_of(job_.v, head);
  if (job_.offsets.data) offsets_ = head_of(job_.offsets, head);
  if (!gathers_) return;
  float* to = gathered_;
  for (Matrix* x : {&k, &v}) {
    const Index step = round_up(x->columns, kLanes);
    pack(*x, {0, x->rows}, {0, x->columns}, to, step);
    *x = {to, x->rows, x->columns, step, 1};
    to += x->rows * step;
  }
}

void Scorer::start_block(Range queries) {
  queries_ = queries;
  lanes = round_up(queries.size(), kLanes);
  seen_ = job_.causal ? std::max<Index>(0, queries.end + job_.keys - job_.queries) : job_.keys;
  pack(q.transposed(), {0, q.columns}, queries, scaled_, kQueries);
  const float scale = job_.scale;
  for (float* row = scaled_; row < scaled_ + q.columns * kQueries; row += kQueries) {
    for (Index j = 0; j < lanes; j += kLanes) store(row + j, load(row + j) * scale);
  }
  if (stream_) draw_survivors();
}

void Scorer::draw_survivors() {
  const Index words = ceil_div(seen_, 32);
  auto* bits = reinterpret_cast<uint32_t*>(survivors_);
  uint32_t* row = bits + words * kQueries;
  for (Index i = 0; i < queries_.size(); ++i) {
    stream_->compare((head_ * job_.queries + queries_.begin + i) * job_.keys, seen_, job_.ratio,
                     row);
    for (Index word = 0; word < words; ++word) bits[word * kQueries + i] = row[word];
  }
}

// Returns whether they leave any score visible.
bool Scorer::copy_offsets(Range keys, float* scores) const {
  const bool by_key = offsets_.row_stride == 0;
  if (!by_key) pack(offsets_.transposed(), keys, queries_, scores, kQueries);
  IntVec visible{};
  for (Index key = keys.begin; key < keys.end; ++key, scores += kQueries) {
    each_vector(queries_.size(), [&](Index j, auto used) {
      if (by_key) store(scores + j, splat(*offsets_.at(0, key)));
      visible |= or_else(load(scores + j), used, -INFINITY) != -INFINITY;
    });
  }
  return lane_bits(visible);
}

bool Scorer::score(Range keys, float* scores) const {
  if (offsets_.data && !copy_offsets(keys, scores)) return false;
  multiply_block(rows_of(k, keys), {scaled_, k.columns, lanes, kQueries, 1}, scores, kQueries,
                 offsets_.data);
  if (!job_.causal) return true;
  const Index level = queries_.begin + job_.keys - job_.queries;  // the first query's last key
  for (Index key = std::max(keys.begin, level + 1); key < keys.end; ++key) {
    float* row = scores + (key - keys.begin) * kQueries;
    for (Index j = 0; j < key - level; j += kLanes) {
      const IntVec hidden = lane_numbers() < int32_t(key - level - j);
      store(row + j, hidden ? splat(-INFINITY) : load(row + j));
    }
  }
  return true;
}

}  // namespace kusari::attention
