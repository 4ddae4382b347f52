// One LSTM step, whose gates alternate from column to column. See kusari/kernels/recurrent.py.
#include "core/kernel.h"
#include "sequences/lstm_gates.h"

namespace kusari {
namespace {

template <int First>
struct EveryOther {
  static constexpr int at(int i) { return 2 * i + First; }
};
template <int Half>
struct Zipped {
  static constexpr int at(int i) { return i / 2 + i % 2 * kLanes + Half * kLanes / 2; }
};

// The lanes of the k-th of the four vectors that hold these units' gates.
KUSARI_INLINE Whole quarter(Whole, int) { return {}; }
KUSARI_INLINE Part quarter(Part units, int k) {
  return {std::clamp(4 * units.count - k * kLanes, 0, kLanes)};
}

template <class Lanes>
KUSARI_INLINE LstmGates load_interleaved(const float* x, Lanes units) {
  Vec v[4];
  unroll<4>([&](auto k) { v[k] = load(x + k * kLanes, quarter(units, k)); });
  using Even = EveryOther<0>;
  using Odd = EveryOther<1>;
  const Vec af0 = shuffle<Even>(v[0], v[1]), af1 = shuffle<Even>(v[2], v[3]);
  const Vec io0 = shuffle<Odd>(v[0], v[1]), io1 = shuffle<Odd>(v[2], v[3]);
  return {shuffle<Even>(io0, io1), shuffle<Odd>(af0, af1), shuffle<Even>(af0, af1),
          shuffle<Odd>(io0, io1)};
}

template <class Lanes>
KUSARI_INLINE void store_interleaved(float* x, const LstmGates& g, Lanes units) {
  unroll<2>([&](auto half) {
    using Pick = Zipped<decltype(half)::value>;
    const Vec af = shuffle<Pick>(g.a, g.f), io = shuffle<Pick>(g.i, g.o);
    store(x + 2 * half * kLanes, shuffle<Zipped<0>>(af, io), quarter(units, 2 * half));
    store(x + (2 * half + 1) * kLanes, shuffle<Zipped<1>>(af, io), quarter(units, 2 * half + 1));
  });
}

template <class F>
void each_unit(const Tensor& c, F f) {
  parallel_for(c.size(), 6 * kTranscendental, kLanes, [&](Range part) {
    each_vector(part.size(), [&](Index i, auto lanes) { f(part.begin + i, lanes); });
  });
}

std::tuple<Tensor, Tensor> lstm_cell(const Tensor& cells, const Tensor& gates) {
  const Tensor c_prev = contiguous_matrix(cells);
  const Tensor x = contiguous(gates, {c_prev.shape[0], 4 * c_prev.shape[1]});
  Tensor c = empty(c_prev.shape), h = empty(c_prev.shape);
  each_unit(c, [&](Index at, auto lanes) {
    const LstmGates g = load_interleaved(x.data + 4 * at, lanes).activated();
    const Vec cell = g.cell(load(c_prev.data + at, lanes));
    store(c.data + at, cell, lanes);
    store(h.data + at, g.o * tanh(cell), lanes);
  });
  return {c, h};
}
KERNEL(lstm_cell);

std::tuple<Tensor, Tensor> lstm_cell_grad(const Tensor& cells, const Tensor& gates,
                                          const Tensor& cell_grad, const Tensor& output_grad) {
  const Tensor c = contiguous_matrix(cells), x = contiguous(gates, {c.shape[0], 4 * c.shape[1]});
  const Tensor gc = contiguous(cell_grad, c.shape), gh = contiguous(output_grad, c.shape);
  Tensor gc_prev = empty(c.shape), gx = empty(x.shape);
  each_unit(c, [&](Index at, auto lanes) {
    const LstmGates g = load_interleaved(x.data + 4 * at, lanes).activated();
    Vec carried = load(gc.data + at, lanes);
    const LstmGates slopes = g.slopes(load(c.data + at, lanes), carried, load(gh.data + at, lanes));
    store_interleaved(gx.data + 4 * at, slopes, lanes);
    store(gc_prev.data + at, carried, lanes);
  });
  return {gc_prev, gx};
}
KERNEL(lstm_cell_grad);

}  // namespace
}  // namespace kusari
