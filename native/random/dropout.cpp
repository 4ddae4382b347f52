// See kusari/kernels/dropout.py.
#include "core/kernel.h"
#include "random/twister.h"

namespace kusari {
namespace {

Integers empty_integers(const Axes& shape) { return empty(shape).as<int32_t>(); }

void start(Twister& twister, const Integers& state, Index draws) {
  require(state.shape == Axes{Twister::kStateSize} && state.contiguous());
  require(draws > 0 && draws <= kMostFloats);
  twister.restore(state.data);
}

Integers state_of(const Twister& twister) {
  Integers state = empty_integers({Twister::kStateSize});
  twister.save(state.data);
  return state;
}

std::tuple<Integers, Integers> draw_survivors(const Integers& state, Index draws, double ratio) {
  require(ratio >= 0 && ratio < 1);
  Twister twister;
  start(twister, state, draws);
  Integers bits = empty_integers({ceil_div(draws, 32)});
  twister.compare(draws, ratio, reinterpret_cast<uint32_t*>(bits.data));
  return {bits, state_of(twister)};
}
KERNEL(draw_survivors);

std::tuple<Integers, Integers> mark_stream(const Integers& state, Index draws, Index count) {
  require(count > 0 && count <= draws);
  Twister twister;
  start(twister, state, draws);
  Integers marks = empty_integers({count, Twister::kStateSize});
  const Index spacing = ceil_div(draws, count);
  for (Index i = 0; i < count; ++i) {
    twister.save(marks.data + i * Twister::kStateSize);
    twister.skip(std::clamp<Index>(draws - i * spacing, 0, spacing));
  }
  return {marks, state_of(twister)};
}
KERNEL(mark_stream);

// Returns a C-ordered tensor of f(element, lanes, its factor).
template <class F>
Tensor with_factors(const Axes& shape, const int32_t* bits, float factor, F f) {
  Tensor y = empty(shape);
  parallel_for(y.size(), kCheap, 32, [=, out = y.data](Range part) {
    const IntVec own_bit = (IntVec{} + 1) << lane_numbers();
    const Vec kept = splat(factor);
    each_vector(part.size(), [&, first = size_t(part.begin)](size_t i, auto lanes) {
      const int32_t word = bits[(first + i) / 32] >> i % 32;
      store(out + first + i, f(first + i, lanes, (own_bit & word) != 0 ? kept : Vec{}), lanes);
    });
  });
  return y;
}

Tensor scale_survivors(const Tensor& x, const Integers& bits, double factor) {
  require(bits.shape == Axes{ceil_div(x.size(), 32)} && bits.contiguous());
  if (x.contiguous()) {
    return with_factors(x.shape, bits.data, factor, [in = x.data](Index i, auto lanes, Vec own) {
      return load(in + i, lanes) * own;
    });
  }
  const Tensor factors =
      with_factors(x.shape, bits.data, factor, [](Index, auto, Vec own) { return own; });
  return map(kCheap, [](Vec x, Vec own) { return x * own; }, x, factors);
}
KERNEL(scale_survivors);

}  // namespace
}  // namespace kusari
