// Rust's library imports ProcessPrng from bcryptprimitives.dll, which Wine 8 lacks.
#include <stddef.h>

unsigned char SystemFunction036(void* buffer, unsigned long bytes);  // RtlGenRandom

__declspec(dllexport) int ProcessPrng(void* buffer, size_t bytes) {
  return SystemFunction036(buffer, bytes);
}
