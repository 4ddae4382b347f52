// See kusari/kernels/recurrent.py.
#include "core/kernel.h"
#include "products/product.h"
#include "sequences/lstm_gates.h"

namespace kusari {
namespace {

enum Cell { kLstm, kGru, kTanh, kRelu };  // the order of CELLS

struct Step {
  Index first_row, size;
};

// Every `stride`-th sequence from `first` on, and the units of one panel.
struct Work {
  Index first, stride;
  Range units;
};

// What the forward and the backward pass know of a layer.
struct Layer {
  Cell cell;
  Index gate_count, batch, width;
  std::vector<Step> steps;  // in the order of this pass

  Layer(const Tensor& gates, const Tensor& weight, const Tensor& h, const std::optional<Target>& c,
        const std::vector<Index>& sizes, Index kind, bool last_step_first) {
    require(kind >= kLstm && kind <= kRelu && c.has_value() == (kind == kLstm));
    require(h.rank() == 2 && h.contiguous() && (!c || (c->shape == h.shape && c->contiguous())));
    cell = Cell(kind), batch = h.shape[0], width = h.shape[1];
    gate_count = cell == kLstm ? 4 : cell == kGru ? 3 : 1;
    Index rows = 0, most = batch;
    for (Index size : sizes) {
      require(size >= 0 && size <= most);
      steps.push_back({rows, size});
      rows += size, most = size;
    }
    if (last_step_first) std::reverse(steps.begin(), steps.end());
    require(gates.shape == Axes{rows, gate_count * width});
    require(weight.shape == Axes{gate_count * width, width});
  }

  // Returns step `s`, or one without rows before the first and after the last.
  Step step(Index s) const { return s >= 0 && s < Index(steps.size()) ? steps[s] : Step{0, 0}; }

  // Calls f(phase, Work) for all sequences and units. A phase may read, of its own sequences, what
  // the one before wrote for any unit.
  void run(Index phases, Callback<void(Index, const Work&)> f) const {
    const Index panels = ceil_div(width, kPanel), weights = gate_count * width * width;
    const auto run_panel = [&](Index phase, Index first, Index stride, Index panel) {
      f(phase, {first, stride, Range{0, width}.from(panel * kPanel, kPanel)});
    };
    const double row_cycles = product_cycles(weights) + 2 * kTranscendental * gate_count * width;
    const Index threads = threads_for(row_cycles * batch * phases);
    const Index teams = std::min(threads, ceil_div(batch, 4));
    // Threads that share out the sequences never wait for each other, but each reads all weights.
    // Threads that share out the units keep their part of large weights in their own cache.
    constexpr Index kCachedWeights = 160 << 10, kRowsThatHideReading = 8;
    const bool cheap_weights = weights <= kCachedWeights || batch >= kRowsThatHideReading * threads;
    if (panels == 1 || (teams == threads && cheap_weights)) {
      return run_tasks(teams, [&](Index team) {
        for (Index phase = 0; phase < phases; ++phase) {
          for (Index panel = 0; panel < panels; ++panel) run_panel(phase, team, teams, panel);
        }
      });
    }
    const Index parts = std::min(teams, ceil_div(threads, panels));
    for (Index phase = 0; phase < phases; ++phase) {
      const Index rows = std::max(step(phase).size, step(phase - 1).size);
      const auto task = [&](Index i) { run_panel(phase, i % parts, parts, i / parts); };
      if (threads_for(row_cycles * (rows + 3)) > 1)
        run_tasks(panels * parts, task);
      else
        for (Index i = 0; i < panels * parts; ++i) task(i);
    }
  }
};

// For the sequences b of `work` below `size`, multiplies row left(b) with the panel of its units,
// and writes or adds the product to those units of result(b).
template <class Left, class Result>
void multiply_panel(const Work& work, Index size, Index depth, const PackedMatrix& right,
                    bool accumulate, Left left, Result result) {
  Panels panel = right.panels;
  panel.data += work.units.begin / kPanel * panel.stride;
  panel.columns = work.units.size();
  const float* from[Product::kMostRows];
  float* to[Product::kMostRows];
  for (Index b = work.first; b < size;) {
    Index rows = 0;
    for (; b < size && rows < Product::kMostRows; b += work.stride, ++rows) {
      from[rows] = left(b), to[rows] = result(b) + work.units.begin;
    }
    multiply_rows(from, to, rows, one_run(depth), panel, {nullptr, accumulate});
  }
}

// One vector of units, in any row.
template <class Lanes>
struct Units {
  Index first, width;
  Lanes lanes;

  KUSARI_INLINE Vec get(const float* row, int gate = 0) const {
    return load(row + gate * width + first, lanes);
  }
  KUSARI_INLINE void set(float* row, Vec value, int gate = 0) const {
    store(row + gate * width + first, value, lanes);
  }
  KUSARI_INLINE void set(float* row, const LstmGates& g) const {
    set(row, g.i, 0), set(row, g.f, 1), set(row, g.a, 2), set(row, g.o, 3);
  }
};

template <class F>
KUSARI_INLINE void each_unit(Range units, Index width, F f) {
  each_vector(units.size(), [&](Index j, auto lanes) __attribute__((always_inline)) {
    f(Units<decltype(lanes)>{units.begin + j, width, lanes});
  });
}

// The rows of one sequence at one step.
struct ForwardRows {
  const float *bias, *h;
  float *gates, *c, *y, *h_prev, *memo;
};

void advance(Cell cell, Range units, Index width, const ForwardRows rows) {
  each_unit(units, width, [&](auto u) __attribute__((always_inline)) {
    const auto raw = [&](int gate) { return u.get(rows.gates, gate) + u.get(rows.bias, gate); };
    const Vec h = u.get(rows.h);
    u.set(rows.h_prev, h);
    if (cell == kLstm) {
      const LstmGates g = LstmGates{raw(0), raw(1), raw(2), raw(3)}.activated();
      const Vec c_prev = u.get(rows.c), c = g.cell(c_prev);
      u.set(rows.gates, g), u.set(rows.memo, c_prev), u.set(rows.c, c);
      u.set(rows.y, g.o * tanh(c));
    } else if (cell == kGru) {
      const Vec r = sigmoid(raw(0)), z = sigmoid(raw(1));
      const Vec lateral = u.get(rows.memo) + u.get(rows.bias, 2);
      const Vec a = tanh(u.get(rows.gates, 2) + r * lateral);
      u.set(rows.gates, r, 0), u.set(rows.gates, z, 1), u.set(rows.gates, a, 2);
      u.set(rows.memo, lateral);
      u.set(rows.y, (1.0f - z) * a + z * h);
    } else {
      const Vec y = cell == kTanh ? tanh(raw(0)) : at_least(raw(0), 0.0f);
      u.set(rows.gates, y), u.set(rows.y, y);
    }
  });
}

std::tuple<Tensor, Tensor, Tensor> recur(const Target& gates, const Tensor& weight,
                                         const Tensor& biases, const Target& h,
                                         const std::optional<Target>& c,
                                         const std::vector<Index>& sizes, Index cell,
                                         bool reverse) {
  const Layer layer(gates, weight, h, c, sizes, cell, reverse);
  require(gates.contiguous());
  const Index width = layer.width, span = gates.shape[1];
  const Tensor bias = contiguous(biases, {span});
  const Tensor y = empty({gates.shape[0], width}), h_prev = empty(y.shape);
  const Tensor memo = layer.gate_count > 1 ? empty(y.shape) : h_prev;
  std::vector<PackedMatrix> packed;
  for (Index gate = 0; gate < layer.gate_count; ++gate) {
    const float* first = weight.data + gate * width * weight.strides[0];
    packed.emplace_back(Matrix{first, width, width, weight.strides[1], weight.strides[0]});
  }

  layer.run(layer.steps.size(), [&](Index s, const Work& work) {
    const Step now = layer.step(s), before = layer.step(s - 1);
    const auto state = [&](Index b) {
      return b < before.size ? y.data + (before.first_row + b) * width : h.data + b * width;
    };
    for (Index gate = 0; gate < layer.gate_count; ++gate) {
      const bool apart = layer.cell == kGru && gate == 2;  // the reset gate scales this share
      multiply_panel(work, now.size, width, packed[gate], !apart, state, [&](Index b) {
        const Index row = now.first_row + b;
        return apart ? memo.data + row * width : gates.data + row * span + gate * width;
      });
    }
    for (Index b = work.first; b < now.size; b += work.stride) {
      const Index row = now.first_row + b, at = row * width;
      advance(layer.cell, work.units, width,
              {bias.data, state(b), gates.data + row * span, c ? c->data + b * width : nullptr,
               y.data + at, h_prev.data + at, memo.data + at});
    }
  });
  for (Index s = 0; s < Index(layer.steps.size()); ++s) {
    for (Index b = layer.step(s + 1).size; b < layer.step(s).size; ++b) {
      copy_floats(h.data + b * width, y.data + (layer.step(s).first_row + b) * width, width);
    }
  }
  return {y, h_prev, memo};
}
KERNEL(recur);

struct BackwardRows {
  const float *gates, *h_prev, *memo, *gy;
  float *gh, *gc, *g_input, *g_state;
};

// Writes the gates' gradients, and leaves in `gh` only the part that bypasses the weights.
void retreat(Cell cell, Range units, Index width, const BackwardRows rows) {
  each_unit(units, width, [&](auto u) __attribute__((always_inline)) {
    const auto gate = [&](int k) { return u.get(rows.gates, k); };
    const Vec g = u.get(rows.gh) + u.get(rows.gy);
    u.set(rows.gh, cell == kGru ? g * gate(1) : Vec{});
    if (cell == kLstm) {
      Vec gc = u.get(rows.gc);
      const LstmGates gates{gate(0), gate(1), gate(2), gate(3)};
      u.set(rows.g_input, gates.slopes(u.get(rows.memo), gc, g));
      u.set(rows.gc, gc);
    } else if (cell == kGru) {
      const Vec r = gate(0), z = gate(1), a = gate(2), ga = g * (1.0f - z) * (1.0f - a * a);
      const Vec gr = ga * u.get(rows.memo) * r * (1.0f - r);
      const Vec gz = g * (u.get(rows.h_prev) - a) * z * (1.0f - z);
      u.set(rows.g_input, gr, 0), u.set(rows.g_input, gz, 1), u.set(rows.g_input, ga, 2);
      u.set(rows.g_state, gr, 0), u.set(rows.g_state, gz, 1), u.set(rows.g_state, ga * r, 2);
    } else {
      const Vec y = gate(0);
      u.set(rows.g_input, cell == kTanh ? g * (1.0f - y * y) : y > 0 ? g : Vec{});
    }
  });
}

std::tuple<Tensor, Tensor> recur_grad(const Tensor& activated, const Tensor& weight,
                                      const Tensor& states, const Tensor& memos, const Tensor& grad,
                                      const Target& gh, const std::optional<Target>& gc,
                                      const std::vector<Index>& sizes, Index cell, bool reverse) {
  const Layer layer(activated, weight, gh, gc, sizes, cell, !reverse);
  const Index width = layer.width, span = activated.shape[1];
  const Axes shape{activated.shape[0], width};
  const Tensor gates = contiguous(activated), h_prev = contiguous(states, shape);
  const Tensor memo = contiguous(memos, shape), gy = contiguous(grad, shape);
  const Tensor g_input = empty(gates.shape), g_state = cell == kGru ? empty(gates.shape) : g_input;
  const PackedMatrix packed(Matrix{weight.data, span, width, weight.strides[0], weight.strides[1]});

  // A product needs all units of its step, so it opens the following phase.
  layer.run(layer.steps.size() + 1, [&](Index s, const Work& work) {
    const Step now = layer.step(s), before = layer.step(s - 1);
    multiply_panel(
        work, before.size, span, packed, true,
        [&](Index b) { return g_state.data + (before.first_row + b) * span; },
        [&](Index b) { return gh.data + b * width; });
    for (Index b = work.first; b < now.size; b += work.stride) {
      const Index row = now.first_row + b, at = row * width;
      retreat(layer.cell, work.units, width,
              {gates.data + row * span, h_prev.data + at, memo.data + at, gy.data + at,
               gh.data + b * width, gc ? gc->data + b * width : nullptr, g_input.data + row * span,
               g_state.data + row * span});
    }
  });
  return {g_input, g_state};
}
KERNEL(recur_grad);

}  // namespace
}  // namespace kusari
