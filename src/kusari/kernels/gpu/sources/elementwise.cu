// One pass over arrays of n elements that lie in memory alike. The result may replace an operand.

template <class Formula, class... Operand>
HELPER void map(float* y, i64 n, Formula formula, const Operand*... x) {
  const i64 packs = aligned(y, x...) ? n / 4 : 0;
  OVER_GRID(i, packs) store(y + 4 * i, each<4>(formula, load<4>(x + 4 * i)...));
  OVER_GRID(i, n - 4 * packs) y[4 * packs + i] = formula(x[4 * packs + i]...);
}

KERNEL add(const float* a, const float* b, float* y, i64 n) {
  map(y, n, [](float a, float b) { return a + b; }, a, b);
}

KERNEL scale(In x, double factor, Out y, i64 n) {
  map(y, n, [=](float x) { return x * (float)factor; }, x);
}

KERNEL relu(In x, Out y, i64 n) {
  map(y, n, [](float x) { return x < 0 ? 0.0f : x; }, x);
}

KERNEL relu_grad(In y, In gy, Out gx, i64 n) {
  map(gx, n, [](float y, float gy) { return y > 0 ? gy : 0.0f; }, y, gy);
}

KERNEL leaky_relu_grad(const float* x, const float* gy, double slope, Out gx, i64 n) {
  map(gx, n, [=](float x, float gy) { return x > 0 ? gy : gy * (float)slope; }, x, gy);
}
