// Elementwise work on tensors of any layout.
#pragma once

#include "core/simd.h"
#include "core/tensor.h"

namespace kusari {

constexpr int kMostOperands = 5;

// Computes n contiguous results from n contiguous elements of each input.
using RunKernel = Callback<void(float* out, const float* const* in, Index n)>;

// The axes of an output and its inputs, all of one shape, in the output's memory order and merged
// wherever every operand allows.
struct Loop {
  int operands;
  Axes shape, strides[kMostOperands];
  float* data[kMostOperands];

  Loop(const Tensor* const* tensors, int count);
  void for_each_run(double cycles_per_element, RunKernel kernel) const;
};

// An element's index in a Loop, with its offset in each operand.
struct LoopPosition {
  const Loop& loop;
  Index index[kMostAxes] = {}, offset[kMostOperands] = {};

  LoopPosition(const Loop& loop, Index element);

  // Moves on by `steps` along `axis`, which must not pass its end.
  void advance(Index steps, int axis) {
    for (; axis >= 0; --axis, steps = 1) {
      const bool wraps = index[axis] + steps == loop.shape[axis];
      if (wraps) steps = -index[axis];
      index[axis] += steps;
      for (int i = 0; i < loop.operands; ++i) offset[i] += steps * loop.strides[i][axis];
      if (!wraps) return;
    }
  }
};

// Returns a new tensor for the broadcast of the inputs, laid out like the first full-sized one.
Tensor empty_for(const Tensor* const* inputs, int count);

void map_runs(const Tensor& out, const Tensor* const* inputs, int count, double cycles,
              RunKernel kernel);

template <class F, size_t... I>
void map_vectors(const Tensor& out, const Tensor* const* inputs, double cycles, F f,
                 std::index_sequence<I...>) {
  map_runs(out, inputs, sizeof...(I), cycles, [f](float* to, const float* const* in, Index n) {
    const float* const from[] = {in[I]...};
    const F local = f;  // its constants stay in registers, since no store can change them
    each_vector(
        n, [&](Index i, auto lanes) { store(to + i, local(load(from[I] + i, lanes)...), lanes); });
  });
}

// Rough cycles per element, which decide when threads pay.
constexpr double kCheap = 0.25, kTranscendental = 16.0 / kLanes;

// Applies f to vectors of the inputs, which broadcast together. It owns tails, layouts and threads.
template <class F, class... Inputs>
Tensor map(double cycles, F f, const Inputs&... inputs) {
  const Tensor* list[] = {&inputs...};
  Tensor out = empty_for(list, sizeof...(Inputs));
  map_vectors(out, list, cycles, f, std::index_sequence_for<Inputs...>());
  return out;
}

// Like `map`, but f's first input is `target`, which gets the result.
template <class F, class... Inputs>
void update(const Target& target, F f, const Inputs&... inputs) {
  const Tensor* list[] = {&target, &inputs...};
  map_vectors(target, list, kCheap, f, std::index_sequence_for<Target, Inputs...>());
}

// Declines inputs that share memory with `target` other than element for element.
void require_no_overlap(const Tensor& target, const Tensor& input);

}  // namespace kusari
