// See kusari/kernels/activation.py.
#include "core/kernel.h"

namespace kusari {
namespace {

Tensor clip(const Tensor& x, double low, double high) {
  const auto f = [a = float(low), b = float(high)](Vec x) { return at_most(at_least(x, a), b); };
  return map(kCheap, f, x);
}
KERNEL(clip);

Tensor clip_grad(const Tensor& y, const Tensor& gy, double low, double high) {
  const auto f = [a = float(low), b = float(high)](Vec y, Vec gy) {
    return y > a ? (y < b ? gy : Vec{}) : Vec{};
  };
  return map(kCheap, f, y, gy);
}
KERNEL(clip_grad);

Tensor inclusive_clip_grad(const Tensor& x, const Tensor& gy, double low, double high) {
  const auto f = [a = float(low), b = float(high)](Vec x, Vec gy) {
    return x >= a ? (x <= b ? gy : Vec{}) : Vec{};
  };
  return map(kCheap, f, x, gy);
}
KERNEL(inclusive_clip_grad);

Tensor hard_sigmoid(const Tensor& x) {
  return map(kCheap, [](Vec x) { return at_most(at_least(x * 0.2f + 0.5f, 0.0f), 1.0f); }, x);
}
KERNEL(hard_sigmoid);

Tensor relu(const Tensor& x) {
  return map(kCheap, [](Vec x) { return at_least(x, 0.0f); }, x);
}
KERNEL(relu);

Tensor relu_grad(const Tensor& y, const Tensor& gy) {
  return map(kCheap, [](Vec y, Vec gy) { return y > 0 ? gy : Vec{}; }, y, gy);
}
KERNEL(relu_grad);

Tensor leaky_relu_grad(const Tensor& x, const Tensor& gy, double slope) {
  return map(kCheap, [c = float(slope)](Vec x, Vec gy) { return x > 0 ? gy : gy * c; }, x, gy);
}
KERNEL(leaky_relu_grad);

Tensor prelu_grad(const Tensor& x, const Tensor& gy, const Tensor& slopes) {
  return map(kCheap, [](Vec x, Vec gy, Vec a) { return x < 0 ? gy * a : gy; }, x, gy, slopes);
}
KERNEL(prelu_grad);

Tensor absolute_grad(const Tensor& x, const Tensor& gy) {
  const auto f = [](Vec x, Vec gy) { return gy * (x > 0 ? splat(1) : x < 0 ? splat(-1) : x); };
  return map(kCheap, f, x, gy);
}
KERNEL(absolute_grad);

Tensor elu(const Tensor& x, double alpha) {
  const auto f = [c = float(alpha)](Vec x) {
    return x > 0 ? x : c * expm1_of_negative(at_most(x, 0.0f));
  };
  return map(kTranscendental, f, x);
}
KERNEL(elu);

Tensor elu_grad(const Tensor& x, const Tensor& gy, double alpha) {
  const auto f = [c = float(alpha)](Vec x, Vec gy) { return x > 0 ? gy : gy * c * exp(x); };
  return map(kTranscendental, f, x, gy);
}
KERNEL(elu_grad);

Tensor sigmoid(const Tensor& x) {
  return map(kTranscendental, [](Vec x) { return kusari::sigmoid(x); }, x);
}
KERNEL(sigmoid);

Tensor sigmoid_grad(const Tensor& y, const Tensor& gy) {
  return map(kCheap, [](Vec y, Vec gy) { return gy * y * (1.0f - y); }, y, gy);
}
KERNEL(sigmoid_grad);

Tensor tanh(const Tensor& x) {
  return map(kTranscendental, [](Vec x) { return kusari::tanh(x); }, x);
}
KERNEL(tanh);

Tensor tanh_grad(const Tensor& y, const Tensor& gy) {
  return map(kCheap, [](Vec y, Vec gy) { return gy * (1.0f - y * y); }, y, gy);
}
KERNEL(tanh_grad);

Tensor softplus(const Tensor& x, double beta) {
  const auto f = [c = float(beta)](Vec x) {
    return (at_least(x * c, 0.0f) + log1p_of_fraction(exp(-abs(x * c)))) / c;
  };
  return map(2 * kTranscendental, f, x);
}
KERNEL(softplus);

Tensor erf(const Tensor& x) {
  return map(2 * kTranscendental, [](Vec x) { return kusari::erf(x); }, x);
}
KERNEL(erf);

}  // namespace
}  // namespace kusari
