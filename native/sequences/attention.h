// Attention, block by block: it keeps no scores. See kusari/kernels/attention.py.
#pragma once

#include <optional>

#include "core/tensor.h"

namespace kusari {

// The tensors may be bare views, of any strides. A plan can keep this, and set their `data` anew.
struct Attention {
  // Checks the shapes, and broadcasts the axes before the last two.
  Attention(const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& offsets,
            bool causal, double scale);

  Tensor q, k, v, offsets;  // without offsets, their data is null
  bool causal;
  float scale;
  Integers marks;  // of the draws for dropout, one for each score in C order; null for none
  double ratio = 0;

  Index queries, keys, heads;  // the heads of the whole batch

  // The shape of the batch, and then these two.
  Axes shape(Index rows, Index columns) const;
  Axes result_shape() const { return shape(queries, v.shape[v.rank() - 1]); }

  // Writes the result to `y`. `log_totals` has a float for each query in C order, or is null.
  void run(const Tensor& y, float* log_totals) const;

  // The gradients have the broadcast shapes.
  void run_backward(const Tensor& y, const float* log_totals, const Tensor& gy, const Tensor& gq,
                    const Tensor& gk, const Tensor& gv) const;
};

}  // namespace kusari
