#include "core/loop.h"

#include <cstdlib>

#include "core/threads.h"

namespace kusari {
namespace {

constexpr Index kGathered = 512;

bool repeats(const Tensor& x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] > 1 && x.strides[axis] == 0) return true;
  }
  return false;
}

// The addresses of the lowest and the highest element.
std::pair<const float*, const float*> extent(const Tensor& x) {
  const float *low = x.data, *high = x.data;
  for (int axis = 0; axis < x.rank(); ++axis) {
    (x.strides[axis] < 0 ? low : high) += x.strides[axis] * (x.shape[axis] - 1);
  }
  return {low, high};
}

void gather(float* to, const float* from, Index stride, Index n) {
  if (stride == 0) {
    for (Index i = 0; i < n; i += kLanes) store(to + i, splat(*from));
  } else {
    for (Index i = 0; i < n; ++i) to[i] = from[i * stride];
  }
}

}  // namespace

Loop::Loop(const Tensor* const* tensors, int count) : operands(count) {
  for (int i = 0; i < count; ++i) data[i] = tensors[i]->data;
  for (Index axis : memory_order(*tensors[0])) {
    const Index length = tensors[0]->shape[axis];
    if (length == 1) continue;
    const int last = shape.rank - 1;
    bool merges = last >= 0;
    for (int i = 0; i < count && merges; ++i) {
      merges = strides[i][last] == length * tensors[i]->strides[axis];
    }
    if (merges) {
      shape[last] *= length;
      for (int i = 0; i < count; ++i) strides[i][last] = tensors[i]->strides[axis];
    } else {
      shape.push(length);
      for (int i = 0; i < count; ++i) strides[i].push(tensors[i]->strides[axis]);
    }
  }
  if (shape.rank == 0) {
    shape.push(1);
    for (int i = 0; i < count; ++i) strides[i].push(1);
  }
}

LoopPosition::LoopPosition(const Loop& loop, Index element) : loop(loop) {
  for (int axis = loop.shape.rank - 1; element > 0; element /= loop.shape[axis--]) {
    index[axis] = element % loop.shape[axis];
    for (int i = 0; i < loop.operands; ++i) offset[i] += index[axis] * loop.strides[i][axis];
  }
}

void Loop::for_each_run(double cycles_per_element, RunKernel kernel) const {
  const int last = shape.rank - 1;
  Index longest = shape[last];
  bool has_rows = last > 0;  // contiguous runs, evenly spaced along the axis before the last
  for (int i = 0; i < operands; ++i) {
    if (strides[i][last] != 1) longest = kGathered, has_rows = false;
  }
  parallel_for(shape.product(), cycles_per_element, 64, [&](Range elements) {
    float gathered[kMostOperands - 1][kGathered], results[kGathered];
    const float* in[kMostOperands - 1];
    LoopPosition at(*this, elements.begin);
    for (Index left = elements.size(); left > 0;) {
      const Index n = std::min({left, shape[last] - at.index[last], longest});
      if (has_rows && n == shape[last]) {  // on short rows, stepping one by one would dominate
        const Index rows = std::min(left / n, shape[last - 1] - at.index[last - 1]);
        for (Index row = 0; row < rows; ++row) {
          const auto start = [&](int i) {
            return data[i] + at.offset[i] + row * strides[i][last - 1];
          };
          for (int i = 1; i < operands; ++i) in[i - 1] = start(i);
          kernel(start(0), in, n);
        }
        at.advance(rows, last - 1);
        left -= rows * n;
        continue;
      }
      for (int i = 1; i < operands; ++i) {
        in[i - 1] = data[i] + at.offset[i];
        if (strides[i][last] == 1) continue;
        gather(gathered[i - 1], in[i - 1], strides[i][last], n);
        in[i - 1] = gathered[i - 1];
      }
      float* out = data[0] + at.offset[0];
      const Index step = strides[0][last];
      kernel(step == 1 ? out : results, in, n);
      for (Index i = 0; step != 1 && i < n; ++i) out[i * step] = results[i];
      at.advance(n, last);
      left -= n;
    }
  });
}

Tensor empty_for(const Tensor* const* inputs, int count) {
  Axes shape = inputs[0]->shape;
  for (int i = 1; i < count; ++i) shape = broadcast_shapes(shape, inputs[i]->shape);
  for (int i = 0; i < count; ++i) {
    const Tensor& x = *inputs[i];
    if (x.shape == shape && !repeats(x)) return empty(shape, memory_order(x));
  }
  return empty(shape);
}

void map_runs(const Tensor& out, const Tensor* const* inputs, int count, double cycles,
              RunKernel kernel) {
  bool flat = out.contiguous() && threads_for(out.size() * cycles) == 1;
  const float* in[kMostOperands - 1];
  for (int i = 0; i < count && flat; ++i) {
    flat = inputs[i]->shape == out.shape && inputs[i]->contiguous();
    in[i] = inputs[i]->data;
  }
  if (flat) return kernel(out.data, in, out.size());

  Tensor views[kMostOperands - 1];
  const Tensor* operands[kMostOperands] = {&out};
  for (int i = 0; i < count; ++i) {
    views[i] = broadcast(*inputs[i], out.shape);
    operands[i + 1] = &views[i];
  }
  const Loop loop(operands, count + 1);
  bool reordered = false;
  for (int i = 0; i < count; ++i) {
    // Transposing in squares first is far quicker than gathering element by element.
    if (std::abs(loop.strides[i + 1][loop.shape.rank - 1]) < kLanes || repeats(views[i])) continue;
    Tensor twin = empty(out.shape, memory_order(out));
    copy_into(twin, views[i]);
    views[i] = std::move(twin);
    reordered = true;
  }
  (reordered ? Loop(operands, count + 1) : loop).for_each_run(cycles, kernel);
}

void require_no_overlap(const Tensor& target, const Tensor& input) {
  require(!repeats(target));
  if (target.data == input.data && target.shape == input.shape && target.strides == input.strides) {
    return;
  }
  const auto a = extent(target), b = extent(input);
  require(a.second < b.first || b.second < a.first);
}

}  // namespace kusari
