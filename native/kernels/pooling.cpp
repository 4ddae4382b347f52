// See kusari/kernels/pooling.py.
#include "core/kernel.h"
#include "core/stencil.h"
#include "core/sums.h"

namespace kusari {
namespace {

// Tap numbers are int32, and travel in float vectors untouched.
KUSARI_INLINE void pick_maxima(const float* x, Index origin, const Run run, Index channels,
                               float* values, float* numbers) {
  each_vector(channels, [&](Index c, auto lanes) {
    Vec best = splat(-INFINITY);
    IntVec number{};
    for (Index i = 0; i < run.count; ++i) {
      const Vec value = load(x + origin + run.taps[i].offset + c, lanes);
      const IntVec candidate = IntVec{} + int32_t(run.taps[i].number);
      // The first NaN wins, as in NumPy.
      number = best == best ? (value <= best ? number : candidate) : number;
      best = best == best ? (value <= best ? best : value) : best;
    }
    store(values + c, best, lanes);
    store(numbers + c, Vec(number), lanes);
  });
}

std::tuple<Tensor, Integers> max_pool(const Tensor& input, const Windows& windows) {
  const Images x(input, windows, kInput);
  const Images y(x.batch, x.channels, windows, kOutput),
      taps(x.batch, x.channels, windows, kOutput);
  const Stencil stencil(windows, kOutput, x.batch, x.channels);
  stencil.walk_in_parallel([&](const Run& run) {
    for (Index i = 0; i < run.length; ++i) {
      const Index at = run.offset + i * run.step;
      pick_maxima(x.data, run.origin + i * run.origin_step, run, x.channels, y.data + at,
                  taps.data + at);
    }
  });
  return {y.tensor, taps.tensor.as<int32_t>()};
}
KERNEL(max_pool);

Tensor add_to_taps(const Tensor& grad, const Integers& indexes, const Windows& windows) {
  require(grad.shape == indexes.shape);
  const Images gy(grad, windows, kOutput), chosen(indexes.as<float>(), windows, kOutput);
  const Images gx(gy.batch, gy.channels, windows, kInput);
  const auto term = [g = gy.data, chosen = chosen.data](Index tap, Index at, Index, auto lanes) {
    return IntVec(load(chosen + at, lanes)) == int32_t(tap) ? load(g + at, lanes) : Vec{};
  };
  Stencil(windows, kInput, gy.batch, gy.channels)
      .walk_in_parallel(tap_summer(gy.data, gx, term, plus_bias(nullptr)));
  return gx.tensor;
}
KERNEL(add_to_taps);

// For large windows: it reads pixel after pixel, and its error does not grow with their number.
void sum_many(const Run& run, const Images& x, float factor, const Images& y) {
  std::vector<double> totals(x.channels);
  for (Index i = 0; i < run.length; ++i) {
    const float* origin = x.data + run.origin + i * run.origin_step;
    add_column_sums<1>({0, run.count}, x.channels, totals.data(),
                       [&](Index tap, Index c, auto lanes) {
                         return std::array<Vec, 1>{load(origin + run.taps[tap].offset + c, lanes)};
                       });
    float* out = y.data + run.offset + i * run.step;
    for (Index c = 0; c < x.channels; ++c) out[c] = std::exchange(totals[c], 0) * factor;
  }
}

Tensor sum_between(const Tensor& input, const Windows& windows, double factor,
                   Index WindowAxis::* from, Index WindowAxis::* to) {
  const Images x(input, windows, from), y(x.batch, x.channels, windows, to);
  const auto term = [x = x.data](Index, Index at, Index, auto lanes) {
    return load(x + at, lanes);
  };
  // A rounded reciprocal would put the mean of 41 ones below 1.
  const auto scaled = [divisor = float(1 / factor)](Vec sum, Index, auto) { return sum / divisor; };
  const auto sum_few = tap_summer(x.data, y, term, scaled);
  Stencil(windows, to, x.batch, x.channels).walk_in_parallel([&](const Run& run) {
    run.count <= kRowsPerSum ? sum_few(run) : sum_many(run, x, factor, y);
  });
  return y.tensor;
}

Tensor sum_pool(const Tensor& x, const Windows& windows, double factor) {
  return sum_between(x, windows, factor, kInput, kOutput);
}
KERNEL(sum_pool);

Tensor sum_pool_transposed(const Tensor& gy, const Windows& windows, double factor) {
  return sum_between(gy, windows, factor, kOutput, kInput);
}
KERNEL(sum_pool_transposed);

}  // namespace
}  // namespace kusari
