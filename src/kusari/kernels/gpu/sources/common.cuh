// Stands before every source. Scalar arguments are i64 or double, as CuPy passes Python's numbers.
// Blocks are one-dimensional, in whole warps. No sum uses atomics, so results repeat exactly.

typedef long long i64;
typedef const float* __restrict__ In;
typedef float* __restrict__ Out;

#define KERNEL extern "C" __global__ void
#define HELPER __device__ __forceinline__
#define INF __int_as_float(0x7f800000)
#define NOT_A_NUMBER __int_as_float(0x7fc00000)

// Shares the positions below n among the threads of the grid, or among those of one block.
#define OVER_GRID(i, n) \
  for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += (i64)gridDim.x * blockDim.x)
#define OVER_BLOCK(i, n) for (i64 i = threadIdx.x; i < (n); i += blockDim.x)

// N neighbours, which one instruction moves if their address is `aligned`.
template <int N>
struct alignas(4 * N) Pack {
  float lane[N];
};

template <class... T>
HELPER bool aligned(const T*... pointers) {
  return ((i64)pointers | ...) % 16 == 0;
}

template <int N>
HELPER Pack<N> load(const float* at) {
  return *(const Pack<N>*)at;
}

template <int N>
HELPER void store(float* at, Pack<N> values) {
  *(Pack<N>*)at = values;
}

template <int N, class Formula, class... Operand>
HELPER Pack<N> each(Formula formula, Operand... packs) {
  Pack<N> result;
  for (int k = 0; k < N; ++k) result.lane[k] = formula(packs.lane[k]...);
  return result;
}

// Combines one value of each thread, and gives all of them the result.
template <class T, class Combine>
HELPER T across_block(T value, Combine combine) {
  __shared__ T of_warp[32];
  for (int reach = 16; reach > 0; reach /= 2)
    value = combine(value, __shfl_xor_sync(0xffffffffu, value, reach));
  if (blockDim.x == 32) return value;
  __syncthreads();  // the last call's readers are done
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

HELPER double block_sum(double value) {
  return across_block(value, [](double a, double b) { return a + b; });
}

// A row's softmax is exp(x - peak) / total. NaN is no peak, but it reaches the total.
struct Softmax {
  float peak, total;
};

HELPER Softmax softmax_of(In row, i64 width) {
  float peak = -INF;
  OVER_BLOCK(i, width) peak = fmaxf(peak, row[i]);
  peak = across_block(peak, [](float a, float b) { return fmaxf(a, b); });
  double total = 0;
  OVER_BLOCK(i, width) total += expf(row[i] - peak);
  return {peak, (float)block_sum(total)};
}
