#include "core/threads.h"

#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <thread>

namespace kusari {
namespace {

constexpr int kMostThreads = 4096;
// Longer than Python takes between two kernels, so that workers stay awake through a step.
constexpr auto kSpinTime = std::chrono::microseconds(500);

std::atomic<int> wanted_threads{1};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

// Spins until `done`, but for kSpinTime at most.
template <class F>
bool spin_until(F done) {
  for (int i = 0; i < 64; ++i, relax()) {
    if (done()) return true;
  }
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline) {
    for (int i = 0; i < 64; ++i, relax()) {
      if (done()) return true;
    }
  }
  return false;
}

class Pool {
 public:
  bool try_run(Index count, Callback<void(Index)> task) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    const int threads = int(std::min<Index>(wanted_threads, count));
    grow(threads - 1);
    task_ = &task;
    count_ = count;
    team_ = threads;
    for (int i = 0; i < threads; ++i) {
      next_[i].task.store(share(count, threads, i).begin, std::memory_order_relaxed);
    }
    ++epoch_;
    if (sleepers_ > 0) {
      const std::lock_guard<std::mutex> lock(mutex_);
      wake_.notify_all();
    }
    work(0);
    ++epoch_;
    // Only workers that have joined are awaited: one that gets no processor delays nothing.
    while (!spin_until([&] { return joined_ == 0; })) std::this_thread::yield();
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  void grow(int workers) {
    if (workers_ >= workers) return;
    sigset_t all, previous;  // signals belong to Python's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    try {
      while (workers_ < workers && start_worker(workers_ + 1)) ++workers_;
    } catch (const std::exception&) {
      // The threads that did start take over the other shares.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  // Returns once the worker has all that it needs to report a lack of memory, or has given up.
  bool start_worker(int self) {
    enum State { kStarting, kReady, kFailed };
    std::atomic<State> state{kStarting};
    std::thread([this, self, &state] {
      void* volatile room = std::malloc(16 << 10);
      if (!room) return state.store(kFailed);
      std::free(room);
      prepare_to_throw();
      state = kReady;
      serve(self);
    }).detach();
    while (state == kStarting) std::this_thread::yield();
    return state == kReady;
  }

  // Each thread starts on its own share, whose data its cache may still hold, then helps the rest.
  void work(int self) {
    for (int i = 0; i < team_; ++i) {
      const int owner = (self + i) % team_;
      const Index end = share(count_, team_, owner).end;
      for (Index task; (task = next_[owner].task.fetch_add(1, std::memory_order_relaxed)) < end;) {
        try {
          (*task_)(task);
        } catch (...) {
          const std::lock_guard<std::mutex> lock(mutex_);
          failure_ = std::current_exception();
        }
      }
    }
  }

  void serve(int self) {
    for (uint64_t served = 0;;) {
      uint64_t epoch;
      const auto has_job = [&] { return (epoch = epoch_) % 2 == 1 && epoch != served; };
      if (self >= wanted_threads || !spin_until(has_job)) {
        std::unique_lock<std::mutex> lock(mutex_);
        ++sleepers_;
        const uint64_t asleep = epoch_;
        if (!has_job()) wake_.wait(lock, [&] { return epoch_ != asleep; });
        --sleepers_;
        if (!has_job()) continue;
      }
      served = epoch;
      ++joined_;
      if (epoch_ == epoch && self < team_) work(self);
      --joined_;
    }
  }

  struct alignas(64) Cursor {
    std::atomic<Index> task;
  };

  alignas(64) std::atomic<uint64_t> epoch_{0};  // odd while a job is open
  const Callback<void(Index)>* task_ = nullptr;
  Index count_ = 0;
  int team_ = 0;
  alignas(64) std::atomic<int> joined_{0};
  alignas(64) std::atomic<bool> busy_{false};
  std::atomic<int> sleepers_{0};
  int workers_ = 0;
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::condition_variable wake_;
  Cursor next_[kMostThreads];
};

// Never destroyed, since workers may outlive static destructors. A forked child has none of the
// workers, so it abandons the parent's pool.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

int thread_count() { return wanted_threads.load(std::memory_order_relaxed); }

void set_thread_count(int count) { wanted_threads = std::clamp(count, 1, kMostThreads); }

void prepare_to_throw() { [[maybe_unused]] const volatile int count = std::uncaught_exceptions(); }

void run_tasks(Index count, Callback<void(Index)> task) {
  if (count > 1 && thread_count() > 1 && pool->try_run(count, task)) return;
  for (Index i = 0; i < count; ++i) task(i);
}

}  // namespace kusari
