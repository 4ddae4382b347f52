// Attention as one step.
#include "sequences/attention.h"

#include "plans/step.h"

namespace kusari::plans {
namespace {

bool has_nan(const Tensor& dense) {
  IntVec found{};
  each_vector(dense.size(), [&](Index i, auto lanes) {
    const Vec x = load(dense.data + i, lanes);
    found |= x != x;
  });
  return lane_bits(found);
}

// Clears, in copies, the queries that see no key and the keys that no query sees. A NaN or an
// infinity there would survive a weight of 0.
void clear_hidden_rows(Attention& job) {
  for (Tensor* x : {&job.q, &job.k, &job.v}) {
    const Tensor twin = empty(x->shape);
    copy_into(twin, *x);
    *x = twin;
  }
  const auto clear = [](const Tensor& x, Index row) {
    std::fill_n(x.data + row * x.shape[x.rank() - 1], x.shape[x.rank() - 1], 0.0f);
  };
  const int last = job.offsets.rank() - 1;
  for (Index head = 0; head < job.heads; ++head) {
    const float* offsets = job.offsets.data;
    Index rest = head;
    for (int axis = last - 2; axis >= 0; rest /= job.offsets.shape[axis--]) {
      offsets += rest % job.offsets.shape[axis] * job.offsets.strides[axis];
    }
    std::vector<bool> seen(job.keys);
    for (Index i = 0; i < job.queries; ++i) {
      bool sees = false;
      for (Index j = 0; j < (job.causal ? i + 1 + job.keys - job.queries : job.keys); ++j) {
        const float offset =
            offsets[i * job.offsets.strides[last - 1] + j * job.offsets.strides[last]];
        if (offset != -INFINITY) seen[j] = sees = true;
      }
      if (!sees) clear(job.q, head * job.queries + i);
    }
    for (Index j = 0; j < job.keys; ++j) {
      if (!seen[j]) clear(job.k, head * job.keys + j), clear(job.v, head * job.keys + j);
    }
  }
}

// With `hides`, what the offsets hide has no effect, whatever it holds.
Work attention(const Place& y, const Place& q, const Place& k, const Place& v,
               const Optional& offsets, bool causal, double scale, bool hides) {
  const Attention shapes(q.unbound(), k.unbound(), v.unbound(),
                         offsets ? std::optional(offsets->unbound()) : std::nullopt, causal, scale);
  require(y.shape == shapes.result_shape());
  require(permuted(y.unbound(), memory_order(y.unbound())).contiguous());
  return [=](Frame frame) {
    Attention job = shapes;
    job.q.data = q.at(frame);
    job.k.data = k.at(frame);
    job.v.data = v.at(frame);
    job.offsets.data = at(offsets, frame);
    job.run(y.in(frame), nullptr);
    if (!hides || !offsets || !has_nan(y.in(frame))) return;
    clear_hidden_rows(job);
    job.run(y.in(frame), nullptr);
  };
}
STEP(attention);

}  // namespace
}  // namespace kusari::plans
