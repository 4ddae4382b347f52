// Attention's forward pass. Each query keeps its highest score so far, and rescales when it rises.
#include "core/kernel.h"
#include "core/sums.h"
#include "sequences/attention_blocks.h"

namespace kusari {
namespace {

using namespace attention;

Axes leading(const Tensor& x) {
  Axes shape = x.shape;
  shape.rank -= 2;
  return shape;
}

// A block of queries, on its way through the keys.
class Softmax {
 public:
  Softmax(const Scorer& scorer, float* sums) : scorer_(scorer), sums_(sums) {
    std::fill_n(peaks_, kQueries, -INFINITY);
    std::fill_n(totals_, kQueries, 0.0f);
  }

  template <bool Drops>
  void add(Range keys, float* scores) {
    const Index count = keys.size(), size = scorer_.v.columns;
    for (Index j = 0; j < scorer_.lanes; j += kLanes) {
      float* const column = scores + j;
      const Vec old_peak = load(peaks_ + j);
      Vec peak = at_least(old_peak, load(column)), other = old_peak;
      for (Index i = count % 2; i < count; i += 2) {
        peak = at_least(peak, load(column + i * kQueries));
        other = at_least(other, load(column + (i + 1) * kQueries));
      }
      peak = at_least(peak, other);
      const Vec shift = peak == -INFINITY ? Vec{} : peak,
                fading = exp_of_negative(old_peak - shift);
      Vec total{};
      for (Index i = 0; i < count; ++i) {
        const Vec weight = exp_of_negative(load(column + i * kQueries) - shift);
        total += weight;
        store(column + i * kQueries, Drops ? scorer_.kept(weight, keys.begin + i, j) : weight);
      }
      store(peaks_ + j, peak);
      store(totals_ + j, load(totals_ + j) * fading + total);
      if (!has_sums_ || !lane_bits(peak != old_peak)) continue;
      for (float* sum = sums_ + j; sum < sums_ + size * kQueries; sum += kQueries) {
        store(sum, load(sum) * fading);
      }
    }
    multiply_block(rows_of(scorer_.v, keys).transposed(),
                   {scores, count, scorer_.lanes, kQueries, 1}, sums_, kQueries,
                   std::exchange(has_sums_, true));
  }

  void finish(float factor, const Matrix& y, float* log_totals) {
    each_vector(y.rows, [&](Index j, auto used) {
      const Vec total = load(totals_ + j), scale = factor / total;
      for (float* sum = sums_ + j; sum < sums_ + y.columns * kQueries; sum += kQueries) {
        store(sum, total == 0 ? Vec{} : load(sum) * scale);
      }
      if (log_totals)
        store(log_totals + j, total == 0 ? Vec{} : load(peaks_ + j) + log(total), used);
    });
    copy_matrix(y, {sums_, y.rows, y.columns, 1, kQueries});
  }

 private:
  const Scorer& scorer_;
  float* sums_;  // of the weighted values, with a row for each feature
  float peaks_[kQueries], totals_[kQueries];
  bool has_sums_ = false;
};

// A lone query, as in decoding, would fill one lane. Here the vectors run along the keys instead.
void attend_alone(const Attention& job, Index head, Index query, const Matrix& y,
                  float* log_total) {
  const Index count = job.causal ? query + 1 + job.keys - job.queries : job.keys;
  const Matrix q = head_of(job.q, head), k = head_of(job.k, head), v = head_of(job.v, head);
  const Scratch memory(count + q.columns + v.columns);
  float *scores = memory.data(), *scaled = scores + count, *sums = scaled + q.columns;
  for (Index j = 0; j < q.columns; ++j) scaled[j] = *q.at(query, j) * job.scale;
  multiply({scaled, 1, q.columns, q.columns, 1}, rows_of(k, {0, count}).transposed(), nullptr,
           scores, count, 1);
  if (job.offsets.data) {
    const Matrix offsets = head_of(job.offsets, head);
    for (Index j = 0; j < count; ++j) scores[j] += *offsets.at(query, j);
  }
  Vec peak = splat(-INFINITY);
  each_vector(count, [&](Index j, auto used) {
    peak = at_least(peak, or_else(load(scores + j, used), used, -INFINITY));
  });
  peak = across_lanes(peak, [](Vec a, Vec b) { return at_least(a, b); });
  if (peak[0] == -INFINITY) peak = Vec{};
  const float total = sum_of(count, [&](Index j, auto used) {
    const Vec weight = exp_of_negative(load(scores + j, used) - peak);
    store(scores + j, weight, used);
    return weight;
  });
  multiply({scores, 1, count, count, 1}, rows_of(v, {0, count}), nullptr, sums, v.columns, 1);
  for (Index j = 0; j < v.columns; ++j) sums[j] = total == 0 ? 0 : sums[j] / total;
  copy_matrix(rows_of(y, {query, query + 1}), {sums, 1, v.columns, v.columns, 1});
  if (log_total) *log_total = total == 0 ? 0 : peak[0] + std::log(total);
}

}  // namespace

Attention::Attention(const Tensor& query, const Tensor& key, const Tensor& value,
                     const std::optional<Tensor>& given_offsets, bool causal, double scale)
    : causal(causal), scale(scale) {
  require(query.rank() >= 2 && key.rank() >= 2 && value.rank() >= 2);
  queries = query.shape[query.rank() - 2];
  keys = key.shape[key.rank() - 2];
  const Index size = query.shape[query.rank() - 1];
  require(key.shape[key.rank() - 1] == size && value.shape[value.rank() - 2] == keys);
  Axes all = broadcast_shapes(leading(query), broadcast_shapes(leading(key), leading(value)));
  heads = 1;
  for (Index length : all) heads = checked_product(heads, length);
  all.push(queries);
  all.push(size);
  q = broadcast(query, all);
  k = broadcast(key, shape(keys, size));
  v = broadcast(value, shape(keys, value.shape[value.rank() - 1]));
  if (given_offsets) offsets = broadcast(*given_offsets, shape(queries, keys));
}

Axes Attention::shape(Index rows, Index columns) const {
  Axes result = q.shape;
  result[result.rank - 2] = rows;
  result[result.rank - 1] = columns;
  return result;
}

void Attention::run(const Tensor& y, float* log_totals) const {
  const Index size = y.shape[y.rank() - 1];
  if (4 * queries <= kLanes && queries <= keys && !marks.data) {
    const double cycles = 300 + 0.25 * keys * (size + q.shape[q.rank() - 1]);
    return parallel_for(heads * queries, cycles, 1, [&](Range rows) {
      for (Index i = rows.begin; i < rows.end; ++i) {
        attend_alone(*this, i / queries, i % queries, head_of(y, i / queries),
                     log_totals ? log_totals + i : nullptr);
      }
    });
  }
  const Tasks tasks(*this, 2);
  parallel_for(tasks.count, tasks.cycles, 1, [&](Range some) {
    Scorer scorer(*this, tasks.blocks > tasks.parts);
    const Scratch memory(checked_product(kKeys + size, kQueries));
    float *scores = memory.data(), *sums = scores + kKeys * kQueries;
    for (Index task = some.begin; task < some.end; ++task) {
      const Index head = task / tasks.parts;
      scorer.start_head(head);
      tasks.each_block(task, queries, [&](Range block) {
        scorer.start_block(block);
        Softmax softmax(scorer, sums);
        scorer.each_visible(scores, [&](Range seen) {
          marks.data ? softmax.add<true>(seen, scores) : softmax.add<false>(seen, scores);
        });
        softmax.finish(1 / (1 - ratio), rows_of(head_of(y, head), block),
                       log_totals ? log_totals + head * queries + block.begin : nullptr);
      });
    }
  });
}

}  // namespace kusari
