// The ways to convolve, each with its transpose and most with a weight gradient.
#pragma once

#include "core/windows.h"
#include "products/product.h"

namespace kusari {

// The sizes of a convolution. Its weights are C-contiguous (groups * outputs, inputs, taps).
struct Convolution {
  Windows windows;
  Index batch, groups;
  Index inputs, outputs;  // channels per group

  Index weight_count() const { return groups * outputs * inputs * windows.taps(); }
};

// One pass with the weights: forward from x to y, or transposed from y's side to x's.
struct Filtering : Convolution {
  const float* weights;
  const float* bias;  // may be null
  bool transposed;

  Index sources() const { return transposed ? outputs : inputs; }
  Index targets() const { return transposed ? inputs : outputs; }
  Index WindowAxis::* source_side() const { return transposed ? kOutput : kInput; }
  Index WindowAxis::* target_side() const { return transposed ? kInput : kOutput; }

  // At stride 1: how far before a target pixel its window starts in the source.
  Index reach_back(int axis) const {
    const WindowAxis& w = windows[axis];
    return transposed ? (w.ksize - 1) * w.dilate - w.pad : w.pad;
  }

  // Packs one group's weights from the channels `k` to the channels `n`, as the right factor of a
  // product. Tap t fills k.size() rows from row slots[t] * k.size(), or none if its slot is -1.
  void pack(Index group, const Index* slots, Range k, Range n, float* to, Index step) const;

  // Fetches part `part` of `parts` of the weights that `pack` reads from the first group.
  void prefetch(Range k, Range n, Index part, Index parts) const;
};

// Choose among the algorithms below. `winograd` allows that one.
void run_filter(const Filtering& job, const Tensor& source, const Images& target, bool winograd);
void run_weight_grad(const Convolution& job, const Tensor& x, const Images& gy, float* gw,
                     bool winograd);

// Any convolution, as a matrix product whose rows are pixels.
void filter_directly(const Filtering& job, const Tensor& source, const Images& target);
void direct_weight_grad(const Convolution& job, const Tensor& x, const Images& gy, float* gw);

// One input and one output channel per group. With few groups, the vectors may span pixels.
bool fills_vectors_flat(const Convolution& job);
void filter_depthwise(const Filtering& job, const Images& source, const Images& target);
void depthwise_weight_grad(const Convolution& job, const Images& x, const Images& gy, float* gw);

// Few target channels.
bool is_narrow(const Filtering& job);
void filter_narrow(const Filtering& job, const Images& source, const Images& target);

// Small groups. If there are none, the merged convolution is the same one. Its zeros would carry an
// infinity or a NaN into other groups, so only a finite result can be kept.
bool is_finite(const Images& images);
Convolution with_merged_groups(const Convolution& job);
Buffer merged_weights(const Convolution& own, const Convolution& merged, const float* weights);
void split_weights(const Convolution& own, const Convolution& merged, const float* from, float* to);

// 3 by 3 filters at stride 1, by Winograd's F(4x4, 3x3). A pass returns false if these values need
// the direct method; see winograd_checks.h.
bool winograd_pays(const Convolution& job);
bool filter_by_winograd(const Filtering& job, const Images& source, const Images& target);
bool winograd_weight_grad(const Convolution& job, const Images& x, const Images& gy, float* gw);

// Turns a matrix (taps, channels), with rows `step` apart, into the weights' (channels, taps).
void unpack_weights(const float* from, Index step, Index taps, Index channels, float* to,
                    bool accumulate = false);

}  // namespace kusari
