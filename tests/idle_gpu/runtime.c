// The CUDA calls whose answers CuPy reads, for two GPUs whose memory is the host's. No kernel runs.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GPUS = 2, INVALID_DEVICE = 101, OUT_OF_MEMORY = 2, ALIGNMENT = 512 };
enum { MOST_THREADS = 1, SHARED_MEMORY = 8, WARP = 10, MULTIPROCESSORS = 16, RESIDENT = 39, MAJOR = 75 };

static __thread int current;

int succeed(void) { return 0; }
int make_handle(void** handle) { return *handle = malloc(1), 0; }

int cudaGetDevice(int* device) { return *device = current, 0; }
int cuCtxGetDevice(int* device) { return *device = current, 0; }
int cuCtxGetCurrent(void** context) { return *context = &current, 0; }
int cudaGetDeviceCount(int* count) { return *count = GPUS, 0; }
int cudaSetDevice(int device) {
  return device < 0 || device >= GPUS ? INVALID_DEVICE : (current = device, 0);
}
int cudaDeviceCanAccessPeer(int* can) { return *can = 0, 0; }
int cudaDeviceGetPCIBusId(char* text, int size, int device) {
  return snprintf(text, size, "0000:0%d:00.0", device), 0;
}
int cudaGetDeviceProperties(char* properties) { return strcpy(properties, "Idle GPU"), 0; }
int cudaDeviceGetAttribute(int* value, int attribute) {
  static const int values[] = {[MOST_THREADS] = 1024,   [SHARED_MEMORY] = 49152, [WARP] = 32,
                               [MULTIPROCESSORS] = 132, [RESIDENT] = 2048,       [MAJOR] = 9};
  return *value = attribute <= MAJOR ? values[attribute] : 0, 0;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) { return *blocks = 1, 0; }

int cudaRuntimeGetVersion(int* version) { return *version = 12090, 0; }
int cudaDriverGetVersion(int* version) { return *version = 13000, 0; }
int cublasGetVersion(void* handle, int* version) { return *version = 120901, 0; }
int cusparseGetVersion(void* handle, int* version) { return *version = 12510, 0; }
int cusolverGetProperty(int part, int* number) { return *number = part == 0 ? 11 : 7, 0; }
int cublasGetMathMode(void* handle, int* mode) { return *mode = 0, 0; }
int cublasGetPointerMode(void* handle, int* mode) { return *mode = 0, 0; }
const char* cudaGetErrorName(void) { return "cudaErrorOfTheIdleGpu"; }
const char* cudaGetErrorString(void) { return "the idle GPU refuses this"; }

// Zeros that nobody touches cost no memory. The block's own address stands before the result.
int cudaMalloc(void** result, size_t size) {
  char* block = calloc(size + 2 * ALIGNMENT, 1);
  if (!block) return OUT_OF_MEMORY;
  void** aligned = (void**)(((size_t)block + sizeof block + ALIGNMENT) / ALIGNMENT * ALIGNMENT);
  return aligned[-1] = block, *result = aligned, 0;
}
int cudaFree(void** memory) { return free(memory ? memory[-1] : 0), 0; }
int cudaHostAlloc(void** result, size_t size) { return cudaMalloc(result, size); }
int cudaFreeHost(void** memory) { return cudaFree(memory); }
int cudaMemGetInfo(size_t* available, size_t* total) { return *available = *total = 80ul << 30, 0; }
int cudaPointerGetAttributes(int* kind) { return *kind = 0, 0; }

int cudaMemcpy(void* to, void* from, size_t size) { return memmove(to, from, size), 0; }
int cudaMemcpyAsync(void* to, void* from, size_t size) { return cudaMemcpy(to, from, size); }
int cudaMemcpyPeerAsync(void* to, int there, void* from, int here, size_t size) {
  return cudaMemcpy(to, from, size);
}
int cudaMemsetAsync(void* to, int value, size_t size) { return value && memset(to, value, size), 0; }

int cudaStreamIsCapturing(void* stream, int* status) { return *status = 0, 0; }
int cudaEventElapsedTime(float* milliseconds) { return *milliseconds = 1, 0; }
int cuModuleGetFunction(char** function, void* module, const char* name) {
  return *function = strdup(name), 0;
}
