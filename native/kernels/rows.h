// Passes over the rows of C-contiguous matrices of one shape, for kernels and for plans.
#pragma once

#include "core/tensor.h"

namespace kusari {

void softmax_into(const Tensor& y, const Tensor& x);
void layer_norm_into(const Tensor& y, const Tensor& x, const float* scale, const float* offset,
                     double eps);

}  // namespace kusari
