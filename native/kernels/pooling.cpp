// See kusari/kernels/pooling.py.
#include "core/kernel.h"
#include "core/stencil.h"

namespace kusari {
namespace {

// Tap numbers are int32, and travel in float vectors untouched.
std::tuple<Tensor, Integers> max_pool(const Tensor& input, const Windows& windows) {
  const Images x(input, windows, kInput);
  const Images y(x.batch, x.channels, windows, kOutput),
      taps(x.batch, x.channels, windows, kOutput);
  const Stencil stencil(windows, kOutput, x.batch, x.channels);
  stencil.walk_in_parallel(
      [from = x.data, values = y.data, numbers = taps.data, channels = x.channels](Pixel pixel) {
        each_vector(channels, [&](Index c, auto lanes) {
          Vec best = splat(-INFINITY);
          IntVec number{};
          for (Index i = 0; i < pixel.count; ++i) {
            const Vec value = load(from + pixel.origin + pixel.taps[i].offset + c, lanes);
            const IntVec candidate = IntVec{} + int32_t(pixel.taps[i].number);
            // The first NaN wins, as in NumPy.
            number = best == best ? (value <= best ? number : candidate) : number;
            best = best == best ? (value <= best ? best : value) : best;
          }
          store(values + pixel.offset + c, best, lanes);
          store(numbers + pixel.offset + c, Vec(number), lanes);
        });
      });
  return {y.tensor, taps.tensor.as<int32_t>()};
}
KERNEL(max_pool);

Tensor add_to_taps(const Tensor& grad, const Integers& indexes, const Windows& windows) {
  require(grad.shape == indexes.shape);
  const Images gy(grad, windows, kOutput), chosen(indexes.as<float>(), windows, kOutput);
  const Images gx(gy.batch, gy.channels, windows, kInput);
  sum_taps(
      Stencil(windows, kInput, gy.batch, gy.channels), gx,
      [g = gy.data, chosen = chosen.data](Index tap, Index at, Index, auto lanes) {
        return IntVec(load(chosen + at, lanes)) == int32_t(tap) ? load(g + at, lanes) : Vec{};
      },
      [](Vec sum, Index, auto) { return sum; });
  return gx.tensor;
}
KERNEL(add_to_taps);

Tensor sum_between(const Tensor& input, const Windows& windows, float factor,
                   Index WindowAxis::* from, Index WindowAxis::* to) {
  require(windows.taps() <= 4096);  // a longer sum needs the plain version's float64
  const Images x(input, windows, from), y(x.batch, x.channels, windows, to);
  sum_taps(
      Stencil(windows, to, x.batch, x.channels), y,
      [x = x.data](Index, Index at, Index, auto lanes) { return load(x + at, lanes); },
      [factor](Vec sum, Index, auto) { return sum * factor; });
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
