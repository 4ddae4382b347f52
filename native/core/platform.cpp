#include "core/platform.h"

#include <algorithm>
#include <thread>

#if defined(__x86_64__)

#include <cpuid.h>

// __builtin_cpu_supports would need a part of GCC's runtime that the build for Windows lacks.
kusari::platform::Vectors kusari::platform::widest_vectors() {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a, b, c, d, saved_registers;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA) ||
      !__get_cpuid_count(7, 0, &a, &b, &c, &d)) {
    return Vectors::kBaseline;
  }
  __asm__ volatile("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
  constexpr unsigned kYmm = 0x06, kZmmAndMasks = 0xe0;
  if (!has(saved_registers, kYmm) || !has(b, bit_AVX2)) return Vectors::kBaseline;
  const unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
  return has(saved_registers, kZmmAndMasks) && has(b, avx512) ? Vectors::kAvx512 : Vectors::kAvx2;
}

#else

kusari::platform::Vectors kusari::platform::widest_vectors() { return Vectors::kBaseline; }

#endif

#if defined(_WIN32)

#define NOMINMAX
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <vector>

namespace kusari::platform {

Cores count_cores() {
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &bytes);
  std::vector<char> records(bytes);
  const auto record = [&](DWORD at) {
    return reinterpret_cast<SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX*>(records.data() + at);
  };
  if (!GetLogicalProcessorInformationEx(RelationProcessorCore, record(0), &bytes)) {
    const int threads = std::max<int>(std::thread::hardware_concurrency(), 1);
    return {threads, threads};
  }
  // A mask describes one group of up to 64 processors. It is 0 for a process that spans several.
  DWORD_PTR allowed = 0, system = 0;
  GROUP_AFFINITY own{};
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &system);
  GetThreadGroupAffinity(GetCurrentThread(), &own);
  Cores cores{0, 0};
  for (DWORD at = 0; at < bytes; at += record(at)->Size) {
    const GROUP_AFFINITY& core = record(at)->Processor.GroupMask[0];
    ++cores.present;
    cores.usable += !allowed || (core.Group == own.Group && core.Mask & allowed);
  }
  return {std::max(cores.present, 1), std::max(cores.usable, 1)};
}

void* map_pages(size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void unmap_pages(void* pages, size_t) { VirtualFree(pages, 0, MEM_RELEASE); }

void prefer_huge_pages(void*, size_t) {}  // they need a privilege that users lack

void at_fork(void (*)(), void (*)(), void (*)()) {}

// Ctrl-C gets a thread of its own.
SignalsBlocked::SignalsBlocked() {}
SignalsBlocked::~SignalsBlocked() {}

// Of Windows' two kinds of slot, only the one for fibers has destructors.
PerThread::PerThread(void (*destroy)(void*)) : key_(FlsAlloc(destroy)) {}
void* PerThread::get() const { return FlsGetValue(key_); }
bool PerThread::set(void* value) const { return FlsSetValue(key_, value); }

}  // namespace kusari::platform

#else

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sched.h>

#include <cstdio>
#include <set>
#endif

namespace kusari::platform {

#if defined(__APPLE__)

Cores count_cores() {
  int cores = 1;
  // Level 0 is the fastest kind of core. Levels came with macOS 12.
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    size_t size = sizeof(cores);
    if (sysctlbyname(name, &cores, &size, nullptr, 0) == 0) break;
  }
  return {cores, cores};
}

#elif defined(__linux__)

// A core is known by the first of its processors. Containers may hide which those are.
static int core_of(int processor) {
  char path[96];
  std::snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
                processor);
  int first = processor;
  if (std::FILE* siblings = std::fopen(path, "re")) {
    if (std::fscanf(siblings, "%d", &first) != 1) first = processor;
    std::fclose(siblings);
  }
  return first;
}

Cores count_cores() {
  cpu_set_t allowed[16];  // the kernel refuses a set that is smaller than its own
  const bool known = sched_getaffinity(0, sizeof(allowed), allowed) == 0;
  const int online = std::max<int>(sysconf(_SC_NPROCESSORS_ONLN), 1);
  std::set<int> present, usable;
  for (int processor = 0; processor < int(8 * sizeof(allowed)); ++processor) {
    const bool mine = known ? CPU_ISSET_S(processor, sizeof(allowed), allowed) : processor < online;
    if (!mine && processor >= online) continue;
    const int core = core_of(processor);
    present.insert(core);
    if (mine) usable.insert(core);
  }
  return {int(present.size()), int(usable.size())};
}

#else

Cores count_cores() {
  const int threads = std::max<int>(std::thread::hardware_concurrency(), 1);
  return {threads, threads};
}

#endif

void* map_pages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages == MAP_FAILED ? nullptr : pages;
}

void unmap_pages(void* pages, size_t bytes) { munmap(pages, bytes); }

void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
}

void at_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

SignalsBlocked::SignalsBlocked() {
  static_assert(sizeof(previous_) >= sizeof(sigset_t));
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, reinterpret_cast<sigset_t*>(previous_));
}

SignalsBlocked::~SignalsBlocked() {
  pthread_sigmask(SIG_SETMASK, reinterpret_cast<sigset_t*>(previous_), nullptr);
}

PerThread::PerThread(void (*destroy)(void*)) {
  pthread_key_t key;
  pthread_key_create(&key, destroy);
  key_ = key;
}

void* PerThread::get() const { return pthread_getspecific(key_); }
bool PerThread::set(void* value) const { return pthread_setspecific(key_, value) == 0; }

}  // namespace kusari::platform

#endif
