// Passes over a C-contiguous matrix whose columns are channels, shared by the normalizations.
#pragma once

#include "core/sums.h"
#include "core/tensor.h"

namespace kusari {

using Pair = std::array<Vec, 2>;

inline Tensor rounded(const double* values, Index n) {
  Tensor result = empty({n});
  std::copy(values, values + n, result.data);
  return result;
}

// Returns `vector`, contiguous, which must have an element for each channel of `x`.
inline Tensor per_column(const Tensor& vector, const Tensor& x) {
  return contiguous(vector, {x.shape[x.rank() - 1]});
}

// Each method is the kernel of kusari/kernels/normalization.py that has "column_" before its name.
struct Columns {
  const float* x;
  Index rows, count;

  std::vector<double> moments() const;  // the means, then the variances
  void affine(const float* mean, const float* scale, const float* offset, float* y) const;
  std::vector<double> grad_sums(const float* gy, const float* mean) const;
  void affine_grad(const float* gy, const float* mean, const float* scale, const float* slope,
                   const float* offset, float* gx) const;
};

}  // namespace kusari
