// All that differs between Linux, macOS and Windows. Only platform.cpp includes a system's headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kusari::platform {

// One step of a spin loop, which leaves the core to its other thread.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");  // `yield` takes no time on cores with one thread
#endif
}

// The widest vectors that both the processor and the system support, among those that have a build.
enum class Vectors { kBaseline, kAvx2, kAvx512 };
Vectors widest_vectors();

// Physical cores: all of the machine's, and those that this process may run on. macOS, whose
// efficiency cores would hold every kernel up, counts its performance cores alone.
struct Cores {
  int present, usable;
};
Cores count_cores();

// Zeroed pages straight from the system, or null.
void* map_pages(size_t bytes);
void unmap_pages(void* pages, size_t bytes);
void prefer_huge_pages(void* start, size_t bytes);

// Any handler may be null. Where there is no fork, none is ever called.
void at_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// A thread that starts while this lives gets no signals, which belong to Python's threads.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  [[maybe_unused]] alignas(8) char previous_[128];
};

// A pointer for each thread, destroyed when the thread ends. With thread_local instead, the C
// library would abort if it found no memory.
class PerThread {
 public:
  explicit PerThread(void (*destroy)(void*));
  void* get() const;
  bool set(void* value) const;  // false for lack of memory

 private:
  uintptr_t key_;
};

}  // namespace kusari::platform
