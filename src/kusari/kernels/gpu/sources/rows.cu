// Softmax, cross-entropy and layer norm. Each block takes one row of a matrix.

#define ROW(matrix) (matrix + blockIdx.x * width)

KERNEL softmax(In x, Out y, i64 width) {
  const Softmax s = softmax_of(ROW(x), width);
  OVER_BLOCK(i, width) ROW(y)[i] = expf(ROW(x)[i] - s.peak) / s.total;
}

KERNEL softmax_grad(In y, In gy, Out gx, i64 width) {
  double part = 0;
  OVER_BLOCK(i, width) part += ROW(y)[i] * ROW(gy)[i];
  const float total = block_sum(part);
  OVER_BLOCK(i, width) ROW(gx)[i] = ROW(y)[i] * (ROW(gy)[i] - total);
}

KERNEL log_softmax(In x, Out y, i64 width) {
  const Softmax s = softmax_of(ROW(x), width);
  OVER_BLOCK(i, width) ROW(y)[i] = ROW(x)[i] - s.peak - logf(s.total);
}

KERNEL log_softmax_grad(In y, In gy, Out gx, i64 width) {
  double part = 0;
  OVER_BLOCK(i, width) part += ROW(gy)[i];
  const float total = block_sum(part);
  OVER_BLOCK(i, width) ROW(gx)[i] = ROW(gy)[i] - expf(ROW(y)[i]) * total;
}

// A label that is too large gets here before its check has been read.
KERNEL cross_entropy(In x, const int* labels, Out loss, i64 width) {
  const int label = labels[blockIdx.x];
  const Softmax s = softmax_of(ROW(x), width);
  if (threadIdx.x > 0) return;
  if (label < 0 || label >= width)
    loss[blockIdx.x] = label < 0 ? 0.0f : NOT_A_NUMBER;
  else
    loss[blockIdx.x] = logf(s.total) - (ROW(x)[label] - s.peak);
}

KERNEL cross_entropy_grad(In x, const int* labels, In gy, Out gx, i64 width) {
  const int label = labels[blockIdx.x];
  const Softmax s = softmax_of(ROW(x), width);
  OVER_BLOCK(i, width) {
    const float slope = expf(ROW(x)[i] - s.peak) / s.total - (i == label);
    ROW(gx)[i] = label < 0 ? 0.0f : slope * gy[blockIdx.x];
  }
}

// One block. `factors` may be null, and a divisor of -1 stands for the number of labels that count.
KERNEL weighted_total(In losses, const int* labels, In factors, Out total, Out weights, i64 divisor,
                      i64 rows) {
  double count = 0, sum = 0;
  OVER_BLOCK(i, rows) count += labels[i] >= 0;
  const float share = 1 / fmax(divisor < 0 ? block_sum(count) : divisor, 1.0);
  OVER_BLOCK(i, rows) {
    weights[i] = labels[i] < 0 ? 0.0f : factors ? share * factors[labels[i]] : share;
    sum += losses[i] * weights[i];
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) *total = sum;
}

struct Standardizer {
  float mean, inverse_std;
  HELPER float operator()(float x) const { return (x - mean) * inverse_std; }
};

HELPER Standardizer standardizer_of(In row, i64 width, double eps) {
  double sum = 0, squares = 0;
  OVER_BLOCK(i, width) sum += row[i];
  const float mean = block_sum(sum) / width;
  OVER_BLOCK(i, width) squares += (row[i] - mean) * (row[i] - mean);
  return {mean, (float)(1 / sqrt(block_sum(squares) / width + eps))};
}

KERNEL layer_norm(In x, In gamma, In beta, Out y, double eps, i64 width) {
  const Standardizer unit = standardizer_of(ROW(x), width, eps);
  OVER_BLOCK(i, width) ROW(y)[i] = unit(ROW(x)[i]) * gamma[i] + beta[i];
}

// Also keeps the standardized x, from which the gradient of gamma is summed.
KERNEL layer_norm_grad(In x, In gy, In gamma, Out gx, Out units, double eps, i64 width) {
  const Standardizer unit = standardizer_of(ROW(x), width, eps);
  double sum = 0, along = 0;
  OVER_BLOCK(i, width) {
    const float g = ROW(gy)[i] * gamma[i];
    sum += g;
    along += g * (ROW(units)[i] = unit(ROW(x)[i]));
  }
  const float offset = block_sum(sum) / width, slope = block_sum(along) / width;
  OVER_BLOCK(i, width)
  ROW(gx)[i] = (ROW(gy)[i] * gamma[i] - offset - ROW(units)[i] * slope) * unit.inverse_std;
}
