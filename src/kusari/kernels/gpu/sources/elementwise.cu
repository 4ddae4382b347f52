// One pass over arrays of n elements that lie in memory alike.

KERNEL relu_grad(In y, In gy, Out gx, i64 n) { OVER_GRID(i, n) gx[i] = y[i] > 0 ? gy[i] : 0.0f; }

KERNEL add_scaled(float* total, const float* x, double factor, i64 n) {
  OVER_GRID(i, n) total[i] += (float)factor * x[i];
}

KERNEL momentum_update(float* param, const float* grad, Out v, double lr, double momentum, i64 n) {
  OVER_GRID(i, n) param[i] += v[i] = (float)momentum * v[i] - (float)lr * grad[i];
}

KERNEL adam_update(float* param, const float* grad, Out m, Out v, double beta1, double beta2,
                   double eps, double step, double keep, i64 n) {
  const float rate1 = 1 - beta1, rate2 = 1 - beta2;
  OVER_GRID(i, n) {
    const float g = grad[i];
    const float mean = m[i] += rate1 * (g - m[i]);
    const float square = v[i] += rate2 * (g * g - v[i]);
    param[i] = (float)keep * param[i] - (float)step * mean / (sqrtf(square) + (float)eps);
  }
}
