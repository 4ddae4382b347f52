// Any number of elementwise operations in one pass, block by block in the level-1 cache.
#include <numeric>

#include "plans/formulas.h"

namespace kusari::plans {
namespace {

constexpr Index kBlock = 768, kMostArrays = 24, kMostRegisters = 24;

// Operands are numbered: the outputs, then the inputs, then the registers.
struct Instruction {
  Formula formula;
  Index to, a, b;
};

bool read(PyObject* object, Instruction& value) {
  return read_fields(object, value.formula, value.to, value.a, value.b);
}

// Puts the axes in the first array's memory order, merges those that all allow, and leaves two at
// least.
std::vector<Place> merged(const std::vector<Place>& arrays) {
  std::vector<Place> result = arrays;
  for (Place& array : result) array.shape = array.strides = {};
  for (Index axis : memory_order(arrays[0].unbound())) {
    const Index length = arrays[0].shape[axis];
    if (length == 1) continue;
    const int last = result[0].rank() - 1;
    bool merges = last >= 0;
    for (size_t i = 0; i < arrays.size() && merges; ++i) {
      merges = result[i].strides[last] == length * arrays[i].strides[axis];
    }
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (merges) {
        result[i].shape[last] *= length;
        result[i].strides[last] = arrays[i].strides[axis];
      } else {
        result[i].shape.push(length);
        result[i].strides.push(arrays[i].strides[axis]);
      }
    }
  }
  for (Place& array : result) {
    if (array.rank() == 0) array.shape = array.strides = {1};
    if (array.rank() > 1) continue;
    array.shape = {1, array.shape[0]};
    array.strides = {0, array.strides[0]};
  }
  return result;
}

struct Chain {
  std::vector<Place> arrays;
  std::vector<Instruction> code;
  Index outputs, operands;
  Index rows, columns, height, width, down, across;  // of the last two axes, a block, and blocks

  void run_blocks(Frame frame, Range blocks) const {
    const Scratch scratch(operands * (kBlock + kLanes));
    const int last = arrays[0].rank() - 1;
    const Index count = arrays.size();
    float* data[kMostArrays + kMostRegisters];
    float* homes[kMostArrays];
    Index steps[kMostArrays + kMostRegisters];
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      Index index[kMostAxes] = {};
      if (block) {
        index[last] = block % across * width;
        index[last - 1] = block / across % down * height;
        Index rest = block / across / down;
        for (int axis = last - 2; axis >= 0; rest /= arrays[0].shape[axis--]) {
          index[axis] = rest % arrays[0].shape[axis];
        }
      }
      const Index m = std::min(height, rows - index[last - 1]);
      const Index n = std::min(width, columns - index[last]);
      for (Index i = 0; i < operands; ++i) {
        data[i] = scratch.data() + i * (kBlock + kLanes);
        steps[i] = n;
        if (i >= count) continue;
        const Place& array = arrays[i];
        float* start = array.at(frame);
        for (int axis = 0; block && axis <= last; ++axis)
          start += index[axis] * array.strides[axis];
        homes[i] = start;
        const Index row_step = array.strides[last - 1], step = array.strides[last];
        if (step == 1) {
          data[i] = start;
          steps[i] = row_step;
        } else if (i >= outputs) {
          if (!row_step) steps[i] = 0;
          for (Index row = 0; row < (row_step ? m : 1); ++row) {
            gather(data[i] + row * n, start + row * row_step, step, n);
          }
        }
      }
      for (const Instruction& one : code) {
        Block block{data[one.to], data[one.a],  data[one.b], steps[one.to],
                    steps[one.a], steps[one.b], m,           n};
        if (block.to_step == n && block.a_step == n && block.b_step == n) {
          block.columns *= std::exchange(block.rows, 1);
        }
        one.formula.apply(block, one.formula.p, one.formula.q);
      }
      for (Index i = 0; i < outputs; ++i) {
        const Index row_step = arrays[i].strides[last - 1], step = arrays[i].strides[last];
        for (Index row = 0; step != 1 && row < m; ++row) {
          for (Index j = 0; j < n; ++j) homes[i][row * row_step + j * step] = data[i][row * n + j];
        }
      }
    }
  }

  static void gather(float* to, const float* from, Index step, Index n) {
    if (step == 0) {
      for (Index j = 0; j < n; j += kLanes) store(to + j, splat(*from));
    } else {
      for (Index j = 0; j < n; ++j) to[j] = from[j * step];
    }
  }
};

// The arrays have one shape, and the first `outputs` of them are written.
Work chain(const std::vector<Place>& arrays, Index outputs, const std::vector<Instruction>& code) {
  const Index count = arrays.size();
  require(outputs > 0 && outputs <= count && count <= kMostArrays);
  for (const Place& array : arrays) require(array.shape == arrays[0].shape);
  Chain job{merged(arrays), code, outputs, count};
  double cycles = 1.5 * count;
  for (const Instruction& one : code) {
    const Index most = std::max({one.to, one.a, one.b});
    require(std::min({one.to, one.a, one.b}) >= 0 && most < count + kMostRegisters);
    require(one.to < outputs || one.to >= count);
    job.operands = std::max(job.operands, most + 1);
    cycles += one.formula.cycles;
  }
  const Axes& shape = job.arrays[0].shape;
  job.rows = shape[shape.rank - 2];
  job.columns = shape[shape.rank - 1];
  job.width = std::min(job.columns, even_block(job.columns, kBlock, 64));
  job.height = std::min(job.rows, kBlock / job.width);
  job.across = ceil_div(job.columns, job.width);
  job.down = ceil_div(job.rows, job.height);
  const Index blocks = shape.product() / job.rows / job.columns * job.down * job.across;
  cycles *= job.height * ceil_div(job.width, kLanes);
  return [job, blocks, cycles](Frame frame) {
    parallel_for(blocks, cycles, 1, [&](Range some) { job.run_blocks(frame, some); });
  };
}
STEP(chain);

}  // namespace
}  // namespace kusari::plans
