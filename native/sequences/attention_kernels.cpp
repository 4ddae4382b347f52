// See kusari/kernels/attention.py.
#include "core/kernel.h"
#include "random/twister.h"
#include "sequences/attention.h"

namespace kusari {
namespace {

using Offsets = std::optional<Tensor>;
using Results = std::tuple<Tensor, Tensor>;
using Grads = std::tuple<Tensor, Tensor, Tensor>;

// Heads that were split off the features are laid out so again, and joining them copies nothing.
Tensor empty_like_heads(const Tensor& model, const Axes& shape) {
  const Axes order = memory_order(model);
  return order[order.rank - 1] == order.rank - 1 ? empty(shape, order) : empty(shape);
}

Attention dropping(Attention job, const Integers& marks, double ratio) {
  require(ratio >= 0 && ratio < 1);
  MarkedStream(marks, checked_product(checked_product(job.heads, job.queries), job.keys));
  job.marks = marks;
  job.ratio = ratio;
  return job;
}

Results forward(const Attention& job) {
  Tensor y = empty_like_heads(job.q, job.result_shape());
  Tensor log_totals = empty(job.shape(job.queries, 1));
  job.run(y, log_totals.data);
  return {y, log_totals};
}

Grads backward(const Attention& job, const Tensor& y, const Tensor& log_totals, const Tensor& gy) {
  require(y.shape == job.result_shape() && gy.shape == y.shape);
  const auto like = [](const Tensor& x) { return empty_like_heads(x, x.shape); };
  Tensor gq = like(job.q), gk = like(job.k), gv = like(job.v);
  job.run_backward(y, contiguous(log_totals, job.shape(job.queries, 1)).data, gy, gq, gk, gv);
  return {gq, gk, gv};
}

Results attention(const Tensor& q, const Tensor& k, const Tensor& v, const Offsets& offsets,
                  bool causal, double scale) {
  return forward({q, k, v, offsets, causal, scale});
}
KERNEL(attention);

Grads attention_grad(const Tensor& q, const Tensor& k, const Tensor& v, const Offsets& offsets,
                     const Tensor& y, const Tensor& log_totals, const Tensor& gy, bool causal,
                     double scale) {
  return backward({q, k, v, offsets, causal, scale}, y, log_totals, gy);
}
KERNEL(attention_grad);

Results dropping_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                           const Offsets& offsets, bool causal, double scale, const Integers& marks,
                           double ratio) {
  return forward(dropping({q, k, v, offsets, causal, scale}, marks, ratio));
}
KERNEL(dropping_attention);

Grads dropping_attention_grad(const Tensor& q, const Tensor& k, const Tensor& v,
                              const Offsets& offsets, const Tensor& y, const Tensor& log_totals,
                              const Tensor& gy, bool causal, double scale, const Integers& marks,
                              double ratio) {
  return backward(dropping({q, k, v, offsets, causal, scale}, marks, ratio), y, log_totals, gy);
}
KERNEL(dropping_attention_grad);

}  // namespace
}  // namespace kusari
