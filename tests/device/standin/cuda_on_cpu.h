// Enough of CUDA to run Kusari's kernels on the host. The threads of a block are coroutines that
// take turns between barriers. The last goes first, which exposes most missing barriers.

#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static

using std::max;
using std::min;

static struct {
  unsigned x, y;
} threadIdx, blockIdx, blockDim, gridDim;

inline float __int_as_float(int bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

namespace shim {

constexpr size_t STACK = 64 * 1024;
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

static ucontext_t scheduler, contexts[1024];
static State states[1024];
static std::function<void()> body;

static bool in_coroutine, has_diverged;

inline void pause(State state) {
  if (!in_coroutine) {
    has_diverged = true;
    return;
  }
  states[threadIdx.x] = state;
  swapcontext(&contexts[threadIdx.x], &scheduler);
}

// Returns false if the threads of a warp or a block disagree about where to meet.
inline bool run_block() {
  const unsigned count = blockDim.x, last = count - 1;
  static std::vector<char> stacks(1024 * STACK);
  const auto prepare = [](unsigned i) {
    getcontext(&contexts[i]);
    contexts[i].uc_stack.ss_sp = &stacks[i * STACK];
    contexts[i].uc_stack.ss_size = STACK;
    makecontext(&contexts[i], +[] { body(), pause(DONE); }, 0);
  };
  in_coroutine = true, has_diverged = false;
  prepare(last);
  swapcontext(&scheduler, &contexts[threadIdx.x = last]);
  if (states[last] == DONE) {  // it met no barrier, so the others need no coroutines
    in_coroutine = false;
    for (threadIdx.x = last; threadIdx.x-- > 0;) body();
    return !has_diverged;
  }
  for (unsigned i = 0; i < last; ++i) prepare(i);
  bool last_is_ahead = true;
  const auto agree = [](unsigned first, unsigned n) {
    return std::count(states + first, states + first + n, states[first]) == n;
  };
  do {
    for (unsigned warp = count; warp > 0;) {
      warp -= 32;
      do {
        for (unsigned i = warp + 32; i-- > warp;)
          if (!std::exchange(last_is_ahead, false))
            swapcontext(&scheduler, &contexts[threadIdx.x = i]);
        if (!agree(warp, 32)) return false;
      } while (states[warp] == AT_SHUFFLE);
    }
    if (!agree(0, count)) return false;
  } while (states[0] != DONE);
  return true;
}

// NumPy's letter for a number, a star and one for a pointer, and the size of a struct.
template <class T>
std::string kind() {
  if constexpr (std::is_pointer_v<T>)
    return "*" + kind<std::remove_cv_t<std::remove_pointer_t<T>>>();
  else if constexpr (std::is_class_v<T>)
    return "V" + std::to_string(sizeof(T));
  else if constexpr (std::is_same_v<T, bool>)
    return "b1";
  else
    return (std::is_integral_v<T> ? "i" : "f") + std::to_string(sizeof(T));
}

template <class... T>
const char* signature(void (*)(T...)) {
  static std::string text;
  return (text = ((kind<T>() + " ") + ...)).c_str();
}

template <class... T, size_t... i>
void call(void (*kernel)(T...), void** args, std::index_sequence<i...>) {
  kernel(*(T*)args[i]...);
}

template <class... T>
bool launch(void (*kernel)(T...), const unsigned* sizes, void** args) {
  gridDim = {sizes[0], sizes[1]}, blockDim = {sizes[2], 1};
  body = [=] { call(kernel, args, std::index_sequence_for<T...>()); };
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
      if (!run_block()) return false;
  return true;
}

}  // namespace shim

inline void __threadfence() {}
inline void atomicAdd(unsigned long long* total, unsigned long long value) { *total += value; }
inline void __syncthreads() { shim::pause(shim::AT_BARRIER); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  static T offered[1024];
  offered[threadIdx.x] = value;
  shim::pause(shim::AT_SHUFFLE);
  value = offered[threadIdx.x ^ mask];
  shim::pause(shim::AT_SHUFFLE);
  return value;
}

#define EXPORT(name)                                                          \
  extern "C" const char* name##_signature() { return shim::signature(name); } \
  extern "C" bool name##_launch(const unsigned* sizes, void** args) {         \
    return shim::launch(name, sizes, args);                                   \
  }
