// Attention's backward pass, which computes each block of weights again from the saved totals.
#include "core/kernel.h"
#include "sequences/attention_blocks.h"

namespace kusari {
namespace {

using namespace attention;

// Past this, as under a mask of -1e9, a total's logarithm has lost digits to the highest score.
constexpr float kExactLogTotal = 32;

// The gradients of one head's keys and values, side by side in padded rows.
struct KeyGrads {
  float* data;
  Index key_floats, step;

  KeyGrads(float* data, Index key_size, Index value_size)
      : data(data),
        key_floats(round_up(key_size, kLanes)),
        step(key_floats + round_up(value_size, kLanes)) {}

  void write(Range keys, const Matrix& gk, const Matrix& gv) const {
    const float* first = data + keys.begin * step;
    copy_matrix(rows_of(gk, keys), {first, keys.size(), gk.columns, step, 1});
    copy_matrix(rows_of(gv, keys), {first + key_floats, keys.size(), gv.columns, step, 1});
  }
};

class Backward {
 public:
  Backward(const Attention& job, const Tasks& tasks, const KeyGrads& layout)
      : scorer(job, tasks.blocks > tasks.parts),
        job_(job),
        key_floats_(layout.key_floats),
        value_floats_(layout.step - layout.key_floats),
        memory_(checked_product(2 * (kKeys + layout.step) + value_floats_, kQueries)),
        weights_(memory_.data()),
        slopes_(weights_ + kKeys * kQueries),
        q_(slopes_ + kKeys * kQueries),
        gq_across_(q_ + key_floats_ * kQueries),
        gy_(gq_across_ + key_floats_ * kQueries),
        gy_across_(gy_ + value_floats_ * kQueries),
        y_across_(gy_across_ + value_floats_ * kQueries) {}

  // The matrices and `log_totals` are those of the head.
  void run_block(Range queries, const Matrix& y, const float* log_totals, const Matrix& gy,
                 const Matrix& gq, const KeyGrads& grads) {
    const Index count = queries.size(), lanes = round_up(count, kLanes);
    scorer.start_block(queries);
    pack(scorer.q, queries, {0, gq.columns}, q_, key_floats_);
    pack(gy, queries, {0, gy.columns}, gy_, value_floats_);
    pack(gy.transposed(), {0, gy.columns}, queries, gy_across_, kQueries);
    pack(y.transposed(), {0, y.columns}, queries, y_across_, kQueries);
    find_statistics(count, y.columns, log_totals + queries.begin);

    bool has_gq = false;
    scorer.each_visible(weights_, [&](Range keys) {
      multiply_block(rows_of(scorer.v, keys), {gy_across_, gy.columns, lanes, kQueries, 1}, slopes_,
                     kQueries, false);
      job_.marks.data ? differentiate<true>(keys) : differentiate<false>(keys);
      float* to = grads.data + keys.begin * grads.step;
      multiply_block({weights_, keys.size(), count, kQueries, 1},
                     {gy_, count, value_floats_, value_floats_, 1}, to + key_floats_, grads.step,
                     true);
      multiply_block({slopes_, keys.size(), count, kQueries, 1},
                     {q_, count, key_floats_, key_floats_, 1}, to, grads.step, true);
      multiply_block(rows_of(scorer.k, keys).transposed(),
                     {slopes_, keys.size(), lanes, kQueries, 1}, gq_across_, kQueries,
                     std::exchange(has_gq, true));
    });
    if (!has_gq) std::fill_n(gq_across_, gq.columns * kQueries, 0.0f);
    copy_matrix(rows_of(gq, queries), {gq_across_, count, gq.columns, 1, kQueries});
  }

  Scorer scorer;

 private:
  void find_statistics(Index count, Index size, const float* log_totals) {
    IntVec inexact{};
    each_vector(count, [&](Index j, auto used) {
      Vec dot{};
      for (Index at = j; at < size * kQueries; at += kQueries) {
        dot += load(gy_across_ + at) * load(y_across_ + at);
      }
      store(dots_ + j, dot);
      store(shifts_ + j, load(log_totals + j, used));
      store(corrections_ + j, splat(1));
      inexact |= abs(load(shifts_ + j)) > kExactLogTotal;
    });
    if (!lane_bits(inexact)) return;
    float totals[kQueries] = {};
    scorer.each_visible(weights_, [&](Range keys) {
      for (Index j = 0; j < count; j += kLanes) {
        Vec total{};
        for (Index at = j; at < keys.size() * kQueries; at += kQueries) {
          total += exp_of_negative(load(weights_ + at) - load(shifts_ + j));
        }
        store(totals + j, load(totals + j) + total);
      }
    });
    for (Index j = 0; j < count; ++j) corrections_[j] = totals[j] ? 1 / totals[j] : 0;
  }

  // Turns scores into the weights as they were applied, and their gradients into those of q * k.
  template <bool Drops>
  void differentiate(Range keys) {
    const float factor = 1 / (1 - job_.ratio), scale = job_.scale;
    float *const weights = weights_, *const slopes = slopes_;
    for (Index j = 0; j < scorer.lanes; j += kLanes) {
      const Vec shift = load(shifts_ + j), correction = load(corrections_ + j),
                dot = load(dots_ + j);
      for (Index key = keys.begin, at = j; key < keys.end; ++key, at += kQueries) {
        const Vec weight = exp_of_negative(load(weights + at) - shift) * correction;
        const Vec applied = Drops ? scorer.kept(weight * factor, key, j) : weight;
        store(weights + at, applied);
        store(slopes + at, (applied * load(slopes + at) - weight * dot) * scale);
      }
    }
  }

  const Attention& job_;
  Index key_floats_, value_floats_;
  Scratch memory_;
  // Those "across" have a lane for each query, and the others a row.
  float *weights_, *slopes_, *q_, *gq_across_, *gy_, *gy_across_, *y_across_;
  float dots_[kQueries], shifts_[kQueries], corrections_[kQueries];
};

}  // namespace

void Attention::run_backward(const Tensor& y, const float* log_totals, const Tensor& gy,
                             const Tensor& gq, const Tensor& gk, const Tensor& gv) const {
  const Tasks tasks(*this, 5);
  const auto grads_at = [&](float* data) {
    return KeyGrads(data, gk.shape[gk.rank() - 1], gv.shape[gv.rank() - 1]);
  };
  const Index step = grads_at(nullptr).step, floats = checked_product(keys, step);
  const bool is_split = tasks.parts > 1;
  const Buffer partials(is_split ? checked_product(tasks.count, floats) : 0);
  parallel_for(tasks.count, tasks.cycles, 1, [&](Range some) {
    Backward pass(*this, tasks, grads_at(nullptr));
    const Scratch own(is_split ? 0 : floats);
    for (Index task = some.begin; task < some.end; ++task) {
      const Index head = task / tasks.parts;
      const KeyGrads grads = grads_at(is_split ? partials.data() + task * floats : own.data());
      std::fill_n(grads.data, floats, 0.0f);
      pass.scorer.start_head(head);
      tasks.each_block(task, queries, [&](Range block) {
        pass.run_block(block, head_of(y, head), log_totals + head * queries, head_of(gy, head),
                       head_of(gq, head), grads);
      });
      if (!is_split) grads.write({0, keys}, head_of(gk, head), head_of(gv, head));
    }
  });
  if (!is_split) return;
  const Index strips = ceil_div(keys, kKeys);
  parallel_for(heads * strips, kCheap * kKeys * step * tasks.parts, 1, [&](Range some) {
    for (Index i = some.begin; i < some.end; ++i) {
      const Index head = i / strips;
      const Range strip = Range{0, keys}.from(i % strips * kKeys, kKeys);
      float* total = partials.data() + head * tasks.parts * floats;
      for (Index part = 1; part < tasks.parts; ++part) {
        for (Index j = strip.begin * step; j < strip.end * step; j += kLanes) {
          store(total + j, load(total + j) + load(total + part * floats + j));
        }
      }
      grads_at(total).write(strip, head_of(gk, head), head_of(gv, head));
    }
  });
}

}  // namespace kusari
