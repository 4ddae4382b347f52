#include "plans/panels.h"

#include <array>

#include "products/product.h"

namespace kusari::plans {
namespace {

constexpr int kMostRows = 8;

constexpr int rows_for(int vectors) {
  return std::min(vectors > 2 ? 6 : kMostRows, (kRegisters - 1 - vectors) / vectors);
}

struct Strips {
  const float* const* left;
  float* const* result;
  Index place, column;
  Runs runs;
  const float* weights;
  Finish finish;
  Part last;        // the lanes of the last vector
  uintptr_t ahead;  // moves on by `pace` bytes for every four elements of the depth
  Index pace;
};

template <int Rows, int Vectors>
KUSARI_INLINE void finish_tile(Vec (&sums)[Rows][Vectors], const Strips& job, Index row) {
  const Finish& finish = job.finish;
  const auto all = [&](auto last) __attribute__((always_inline)) {
    const auto get = [&](const float* from, int j) __attribute__((always_inline)) {
      from += job.column + j * kLanes;
      return j == Vectors - 1 ? load(from, last) : load(from);
    };
    const auto each = [&](auto f) __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
#pragma GCC unroll 8
        for (int i = 0; i < Rows; ++i) sums[i][j] = f(sums[i][j], i, j);
      }
    };
    if (finish.scale) {
      each([&](Vec y, int, int j) { return y * get(finish.scale, j) + get(finish.shift, j); });
    } else if (finish.shift) {
      each([&](Vec y, int, int j) { return y + get(finish.shift, j); });
    }
    if (finish.residual) {
      const float* residual = finish.residual + row * finish.residual_step;
      each([&](Vec y, int i, int j) { return y + get(residual + i * finish.residual_step, j); });
    }
    if (finish.clips) {
      each([low = splat(finish.low)](Vec y, int, int) { return at_least(y, low); });
      if (finish.high < INFINITY) {
        each([high = splat(finish.high)](Vec y, int, int) { return at_most(y, high); });
      }
    }
    const Index place = job.place;
    float* const* result = job.result + row;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      float* out = result[i] + place;
#pragma GCC unroll 4
      for (int j = 0; j < Vectors - 1; ++j) store(out + j * kLanes, sums[i][j]);
      put(out + (Vectors - 1) * kLanes, sums[i][Vectors - 1], last);
    }
  };
  job.last.count == kLanes ? all(Whole()) : all(job.last);
}

// Does `count` strips from `row` on.
template <int Rows, int Vectors>
void multiply_strips(Strips& job, Index row, Index count) {
  uintptr_t ahead = job.ahead;
  for (; count > 0; --count, row += Rows) {
    Vec sums[Rows][Vectors];
    const float* a[Rows];
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      a[i] = job.left[row + i];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) sums[i][j] = Vec{};
    }
    const float* b = job.weights;
    const auto add = [&](Index k, const float* weights) __attribute__((always_inline)) {
      Vec factors[Vectors];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) factors[j] = load(weights + j * kLanes);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        const Vec x = splat(a[i][k]);
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) sums[i][j] += x * factors[j];
      }
    };
    constexpr Index kStep = Vectors * kLanes;
    for (Index run = 0; run < job.runs.runs; ++run) {
      Index k = job.runs.offsets[run];
      const Index end = k + job.runs.run, pace = job.pace;
      for (const Index fours = k + (job.runs.run & ~Index(3)); k != fours; k += 4, b += 4 * kStep) {
#pragma GCC unroll 4
        for (int u = 0; u < 4; ++u) add(k + u, b + u * kStep);
        fetch(ahead);
        if (kStep > 32) fetch(ahead + 64), fetch(ahead + 128);
        ahead += pace;
      }
#pragma GCC unroll 1
      for (; k != end; ++k, b += kStep) add(k, b);
    }
    finish_tile(sums, job, row);
  }
  job.ahead = ahead;
}

using StripKernel = void (*)(Strips&, Index, Index);

template <int Rows, int Vectors>
constexpr StripKernel strip_kernel() {
  if constexpr (Rows <= rows_for(Vectors)) return multiply_strips<Rows, Vectors>;
  return nullptr;
}

template <int... I>
constexpr std::array<StripKernel, sizeof...(I)> strip_kernels(std::integer_sequence<int, I...>) {
  return {strip_kernel<I % kMostRows + 1, I / kMostRows + 1>()...};
}
constexpr auto kStripKernels =
    strip_kernels(std::make_integer_sequence<int, kMostRows * kWidestPanel>());

Work pack(const Place& packed, const Place& weights, Index groups) {
  require(weights.rank() == 4 && groups > 0 && weights.shape[0] % groups == 0);
  const Index outputs = weights.shape[0] / groups;
  const Index depth = weights.shape.product() / weights.shape[0];
  require(packed.is_vector(packed_floats(groups, outputs, depth)));
  return [=, panels = panels_of(groups, outputs, depth)](Frame frame) {
    parallel_for(panels.size(), 0.5 * depth * panels[0].step, 1, [&](Range some) {
      for (Index i = some.begin; i < some.end; ++i) {
        pack_panel(weights.in(frame), panels[i], packed.at(frame) + panels[i].offset);
      }
    });
  };
}
STEP(pack);

}  // namespace

std::vector<Panel> panels_of(Index groups, Index outputs, Index depth) {
  std::vector<Panel> panels;
  Index offset = 0;
  for (Index group = 0; group < groups; ++group) {
    for (Index first = 0; first < outputs;) {
      const Index left = ceil_div(outputs - first, kLanes);
      const Index step = (left <= kWidestPanel ? left : kPanelVectors) * kLanes;
      panels.push_back(
          {group, group * outputs + first, std::min(step, outputs - first), step, offset});
      first += step;
      offset += step * depth;
    }
  }
  return panels;
}

void pack_panel(const Tensor& weights, const Panel& panel, float* to) {
  const Axes &shape = weights.shape, &strides = weights.strides;
  for (Index y = 0; y < shape[2]; ++y) {
    for (Index x = 0; x < shape[3]; ++x, to += shape[1] * panel.step) {
      const Matrix tap{weights.data + y * strides[2] + x * strides[3], shape[1], shape[0],
                       strides[1], strides[0]};
      kusari::pack(tap, {0, shape[1]}, {panel.column, panel.column + panel.width}, to, panel.step);
    }
  }
}

Index pixel_step(const Place& images) {
  require(images.rank() == 4 && images.runs_along(1));
  Index step = 0, pixels = 1;
  for (int axis : {3, 2, 0}) {
    if (images.shape[axis] == 1) continue;
    if (pixels == 1) step = images.strides[axis];
    require(images.strides[axis] == step * pixels);
    pixels *= images.shape[axis];
  }
  return step;
}

bool read(PyObject* object, Last& value) {
  return read_fields(object, value.scale, value.shift, value.residual, value.activation);
}

void Last::fit(const Axes& shape) {
  require((!scale || (shift && scale->is_vector(shape[1]))) &&
          (!shift || shift->is_vector(shape[1])) && (!residual || residual->shape == shape));
  if (residual) residual_step = pixel_step(*residual);
  clips_ = activation && activation->is("clip");
}

void multiply_panel(const float* const* left, float* const* result, Index place, Index rows,
                    const Runs& runs, const Panel& panel, const float* weights,
                    const Finish& finish, const float* next) {
  const int vectors = unsigned(panel.step) / kLanes;
  const StripKernel* kernels = &kStripKernels[(vectors - 1) * kMostRows];
  // Strips of nearly equal height are quicker than full ones and a sliver.
  const unsigned most = rows_for(vectors), strips = (unsigned(rows) + most - 1) / most;
  const unsigned height = unsigned(rows) / strips, taller = rows - height * strips;
  constexpr unsigned kFetched = kLanes == 16 ? 192 : 64;
  const Index pace =
      next ? std::min((unsigned(16 * panel.step) + strips - 1) / strips, kFetched) : 0;
  Strips job{left,
             result,
             place,
             panel.column,
             runs,
             weights,
             finish,
             {int(panel.width - (vectors - 1) * kLanes)},
             uintptr_t(next ? next : weights),
             pace};
  if (taller) kernels[height](job, 0, taller);
  kernels[height - 1](job, taller * (height + 1), strips - taller);
}

}  // namespace kusari::plans
