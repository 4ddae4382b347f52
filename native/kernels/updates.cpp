// See kusari/kernels/updates.py. Each update makes one pass over its arrays.
#include "core/kernel.h"

namespace kusari {
namespace {

void add_scaled(const Target& total, const Tensor& x, double factor) {
  require_no_overlap(total, x);
  update(total, [c = float(factor)](Vec a, Vec b) { return a + c * b; }, x);
}
KERNEL(add_scaled);

void sgd_update(const Target& param, const Tensor& grad, double lr) {
  add_scaled(param, grad, -lr);
}
KERNEL(sgd_update);

// Calls step(i, lanes) over arrays that must all be contiguous and of one shape.
template <class F>
void each_element(std::initializer_list<const Tensor*> arrays, F step) {
  const Tensor& first = **arrays.begin();
  for (const Tensor* x : arrays) require(x->shape == first.shape && x->contiguous());
  parallel_for(first.size(), kCheap * arrays.size(), 64, [&](Range part) {
    const F local = step;
    each_vector(part.size(), [&](Index i, auto lanes) { local(part.begin + i, lanes); });
  });
}

void momentum_update(const Target& param, const Tensor& grad, const Target& velocity, double lr,
                     double momentum) {
  float *p = param.data, *g = grad.data, *v = velocity.data;
  const float rate = lr, decay = momentum;
  each_element({&param, &grad, &velocity}, [=](Index i, auto lanes) {
    const Vec moved = decay * load(v + i, lanes) - rate * load(g + i, lanes);
    store(v + i, moved, lanes);
    store(p + i, load(p + i, lanes) + moved, lanes);
  });
}
KERNEL(momentum_update);

void adam_update(const Target& param, const Tensor& grad, const Target& first, const Target& second,
                 double beta1, double beta2, double eps, double step, double keep) {
  float *p = param.data, *g = grad.data, *m = first.data, *v = second.data;
  const float rate1 = 1 - beta1, rate2 = 1 - beta2, floor = eps, length = step, kept = keep;
  each_element({&param, &grad, &first, &second}, [=](Index i, auto lanes) {
    const Vec slope = load(g + i, lanes);
    Vec mean = load(m + i, lanes), square = load(v + i, lanes);
    mean += rate1 * (slope - mean);
    square += rate2 * (slope * slope - square);
    store(m + i, mean, lanes);
    store(v + i, square, lanes);
    store(p + i, kept * load(p + i, lanes) - length * mean / (sqrt(square) + floor), lanes);
  });
}
KERNEL(adam_update);

}  // namespace
}  // namespace kusari
