// Optimizers' steps. A block takes PIECE elements of one parameter.

#define PIECE 2048

enum Rule { ADD_SCALED, MOMENTUM, ADAM };

struct Step {
  float *param, *m, *v;
  const float* grad;
  i64 size, first_block;
  int rule;
  float rates[5];
};

HELPER void take(const Step s) {
  const i64 first = (blockIdx.x - s.first_block) * PIECE;
  const float* r = s.rates;
  for (i64 i = first + threadIdx.x; i < first + PIECE && i < s.size; i += blockDim.x) {
    const float g = s.grad[i];
    if (s.rule == ADD_SCALED) {
      s.param[i] += r[0] * g;
    } else if (s.rule == MOMENTUM) {
      s.param[i] += s.v[i] = r[1] * s.v[i] - r[0] * g;
    } else {
      const float mean = s.m[i] += r[0] * (g - s.m[i]);
      const float square = s.v[i] += r[1] * (g * g - s.v[i]);
      s.param[i] = r[4] * s.param[i] - r[3] * mean / (sqrtf(square) + r[2]);
    }
  }
}

KERNEL update_one(Step step) { take(step); }

// `table` holds `count` steps, in the order of their blocks.
KERNEL update_all(const i64* table, i64 count) {
  const Step* steps = (const Step*)table;
  i64 low = 0;
  while (count > 1) {
    const i64 half = count / 2;
    if (steps[low + half].first_block <= blockIdx.x) low += half;
    count -= half;
  }
  take(steps[low]);
}
