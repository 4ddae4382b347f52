// Batch norm and sums over the columns of a matrix.
//
// A thread takes `lanes` neighbouring columns, and `across` threads lie side by side in a row, so
// that a warp reads neighbours. The grid is (tiles of columns, chunks of rows). Each chunk leaves a
// pair of partial sums for each column, which a second kernel adds up with a block for each column.

struct Matrix {
  i64 rows, width, lanes, across;

  HELPER i64 column() const { return (blockIdx.x * across + threadIdx.x % (int)across) * lanes; }

  template <class Visit>
  HELPER void over_rows(Visit visit) const {
    const int down = blockDim.x / (int)across;
    const i64 stride = gridDim.y * down * width, end = rows * width;
#pragma unroll 4
    for (i64 i = (blockIdx.y * down + threadIdx.x / (int)across) * width + column(); i < end;
         i += stride)
      visit(i);
  }
};

struct Pair {
  double first, second;
  HELPER void add(Pair other) { first += other.first, second += other.second; }
};

// Adds up the threads that share columns. `partial` is (width, chunks).
template <int N>
HELPER void leave(const Pair (&sums)[N], double* partial, Matrix m) {
  __shared__ Pair of_thread[256 * N];
  for (int k = 0; k < N; ++k) of_thread[threadIdx.x * N + k] = sums[k];
  __syncthreads();
  const int tile = m.across * N;
  const i64 column = (i64)blockIdx.x * tile + threadIdx.x;
  if (threadIdx.x >= tile || column >= m.width) return;
  Pair total = {0, 0};
  for (int i = threadIdx.x; i < 256 * N; i += tile) total.add(of_thread[i]);
  ((Pair*)partial)[column * gridDim.y + blockIdx.y] = total;
}

// Returns the sums of the column that this block finishes.
HELPER Pair finished(const double* partial, i64 chunks) {
  Pair sums = {0, 0};
  OVER_BLOCK(chunk, chunks) sums.add(((const Pair*)partial)[blockIdx.x * chunks + chunk]);
  return {block_sum(sums.first), block_sum(sums.second)};
}

// Distances from the first row, whose squares do not cancel however far the mean is from 0.
template <int N>
HELPER void add_moments(In x, double* partial, Matrix m) {
  Pair sums[N] = {};
  if (m.column() < m.width) {
    const Pack<N> first = load<N>(x + m.column());
    m.over_rows([&](i64 i) {
      const Pack<N> values = load<N>(x + i);
      for (int k = 0; k < N; ++k) {
        const double distance = values.lane[k] - first.lane[k];
        sums[k].add({distance, distance * distance});
      }
    });
  }
  leave(sums, partial, m);
}

KERNEL partial_moments(In x, double* partial, Matrix m) {
  m.lanes == 4 ? add_moments<4>(x, partial, m) : add_moments<1>(x, partial, m);
}

// Also moves the running statistics, and finds batch norm's factor. All after `var` may be null.
KERNEL finish_moments(const double* partial, In x, Out mean, Out var, In gamma, Out inv_std,
                      Out scale, float* running_mean, float* running_var, double eps, double decay,
                      i64 rows, i64 chunks) {
  const Pair sums = finished(partial, chunks);
  if (threadIdx.x > 0) return;
  const i64 c = blockIdx.x;
  const double distance = sums.first / rows, spread = sums.second / rows - distance * distance;
  mean[c] = x[c] + distance;
  var[c] = spread < 0 ? 0 : spread;
  if (gamma) scale[c] = gamma[c] * (inv_std[c] = 1 / sqrt(var[c] + eps));
  const double unbiasing = rows > 1 ? rows / (rows - 1.0) : 1;
  if (running_mean) running_mean[c] = decay * running_mean[c] + (1 - decay) * mean[c];
  if (running_var) running_var[c] = decay * running_var[c] + (1 - decay) * unbiasing * var[c];
}

// Sums gy and gy * (x - mean). Either of x and mean may be null.
template <int N>
HELPER void add_products(In gy, In x, In mean, double* partial, Matrix m) {
  Pair sums[N] = {};
  if (m.column() < m.width) {
    const Pack<N> zeros = {}, centre = mean ? load<N>(mean + m.column()) : zeros;
    m.over_rows([&](i64 i) {
      const Pack<N> g = load<N>(gy + i), values = x ? load<N>(x + i) : zeros;
      for (int k = 0; k < N; ++k)
        sums[k].add({g.lane[k], g.lane[k] * (values.lane[k] - centre.lane[k])});
    });
  }
  leave(sums, partial, m);
}

KERNEL partial_sums(In gy, In x, In mean, double* partial, Matrix m) {
  m.lanes == 4 ? add_products<4>(gy, x, mean, partial, m) : add_products<1>(gy, x, mean, partial, m);
}

// `second` may be null.
KERNEL finish_sums(const double* partial, Out first, Out second, double factor, i64 chunks) {
  const Pair sums = finished(partial, chunks);
  if (threadIdx.x > 0) return;
  first[blockIdx.x] = sums.first * factor;
  if (second) second[blockIdx.x] = sums.second * factor;
}

// Finds the gradients of batch norm's gamma and beta, and the terms of column_affine_grad.
KERNEL finish_slopes(const double* partial, In gamma, In inv_std, Out ggamma, Out gbeta, Out scale,
                     Out slope, Out offset, i64 rows, i64 chunks) {
  const Pair sums = finished(partial, chunks);
  if (threadIdx.x > 0) return;
  const i64 c = blockIdx.x;
  const double share = (scale[c] = gamma[c] * inv_std[c]) / -(double)rows;
  slope[c] = share * (ggamma[c] = sums.second * inv_std[c]) * inv_std[c];
  offset[c] = share * (gbeta[c] = sums.first);
}

// y = gy * scale + (x - mean) * slope + offset, without the first term if gy is null.
template <int N>
HELPER void affine(In x, In gy, In mean, In scale, In slope, In offset, Out y, Matrix m) {
  const i64 c = m.column();
  if (c >= m.width) return;
  const Pack<N> centre = load<N>(mean + c), b = load<N>(slope + c), shift = load<N>(offset + c);
  const auto line = [](float x, float centre, float b, float shift) {
    return (x - centre) * b + shift;
  };
  const auto at = [&](i64 i) { return each<N>(line, load<N>(x + i), centre, b, shift); };
  if (!gy) return m.over_rows([&](i64 i) { store(y + i, at(i)); });
  const Pack<N> a = load<N>(scale + c);
  const auto plus = [](float gy, float a, float rest) { return gy * a + rest; };
  m.over_rows([&](i64 i) { store(y + i, each<N>(plus, load<N>(gy + i), a, at(i))); });
}

KERNEL column_affine(In x, In gy, In mean, In scale, In slope, In offset, Out y, Matrix m) {
  m.lanes == 4 ? affine<4>(x, gy, mean, scale, slope, offset, y, m)
               : affine<1>(x, gy, mean, scale, slope, offset, y, m);
}
