// Batch norm and sums over the columns of a matrix.
//
// A block of 256 threads covers 32 columns and 8 rows at a time, so that a warp reads neighbours.
// The grid is (tiles of columns, chunks of rows). Each chunk leaves a pair of partial sums.

#define COLUMN ((i64)blockIdx.x * 32 + threadIdx.x % 32)
#define OVER_ROWS(row, rows) \
  for (i64 row = blockIdx.y * 8 + threadIdx.x / 32; COLUMN < width && row < rows; row += gridDim.y * 8)

struct Pair {
  double first, second;
};

// Returns true in the one thread of each column that then holds the block's total.
HELPER bool gathered(Pair& sums, i64 width) {
  __shared__ Pair of_thread[256];
  of_thread[threadIdx.x] = sums;
  __syncthreads();
  if (threadIdx.x >= 32 || COLUMN >= width) return false;
  for (int other = threadIdx.x + 32; other < 256; other += 32) {
    sums.first += of_thread[other].first;
    sums.second += of_thread[other].second;
  }
  return true;
}

HELPER void leave(Pair sums, double* partial, i64 width) {
  if (gathered(sums, width)) ((Pair*)partial)[blockIdx.y * width + COLUMN] = sums;
}

HELPER Pair read(const double* partial, i64 chunks, i64 width) {
  Pair sums = {0, 0};
  OVER_ROWS(chunk, chunks) {
    const Pair part = ((const Pair*)partial)[chunk * width + COLUMN];
    sums.first += part.first;
    sums.second += part.second;
  }
  return sums;
}

// Distances from the first row, whose squares do not cancel however far the mean is from 0.
KERNEL partial_moments(In x, double* partial, i64 rows, i64 width) {
  Pair sums = {0, 0};
  OVER_ROWS(row, rows) {
    const double distance = (double)x[row * width + COLUMN] - x[COLUMN];
    sums.first += distance;
    sums.second += distance * distance;
  }
  leave(sums, partial, width);
}

KERNEL finish_moments(const double* partial, In x, Out mean, Out var, i64 rows, i64 chunks,
                      i64 width) {
  Pair sums = read(partial, chunks, width);
  if (!gathered(sums, width)) return;
  const double distance = sums.first / rows, spread = sums.second / rows - distance * distance;
  mean[COLUMN] = x[COLUMN] + distance;
  var[COLUMN] = spread < 0 ? 0 : spread;
}

// Sums gy and gy * (x - mean). Either of x and mean may be null.
KERNEL partial_sums(In gy, In x, In mean, double* partial, i64 rows, i64 width) {
  Pair sums = {0, 0};
  OVER_ROWS(row, rows) {
    const i64 i = row * width + COLUMN;
    sums.first += gy[i];
    if (x) sums.second += gy[i] * (x[i] - (mean ? mean[COLUMN] : 0.0f));
  }
  leave(sums, partial, width);
}

KERNEL finish_sums(const double* partial, Out first, Out second, double factor, i64 chunks,
                   i64 width) {
  Pair sums = read(partial, chunks, width);
  if (!gathered(sums, width)) return;
  first[COLUMN] = sums.first * factor;
  second[COLUMN] = sums.second * factor;
}

KERNEL column_affine(In x, In mean, In scale, In offset, Out y, i64 rows, i64 width) {
  OVER_ROWS(row, rows) {
    const i64 c = COLUMN, i = row * width + c;
    y[i] = (x[i] - mean[c]) * scale[c] + offset[c];
  }
}

KERNEL column_affine_grad(In x, In gy, In mean, In scale, In slope, In offset, Out gx, i64 rows,
                          i64 width) {
  OVER_ROWS(row, rows) {
    const i64 c = COLUMN, i = row * width + c;
    gx[i] = gy[i] * scale[c] + (x[i] - mean[c]) * slope[c] + offset[c];
  }
}
