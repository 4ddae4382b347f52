#include "core/threads.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <functional>
#include <mutex>
#include <queue>
#include <thread>
#include <vector>

#include "core/platform.h"

namespace kusari {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMostThreads = 4096;
// Longer than Python takes between two kernels, so that workers stay awake through a step.
constexpr auto kSpinTime = std::chrono::microseconds(1000);

std::atomic<int> wanted_threads{1};

// Spins until `done` or the deadline. Every few microseconds it offers the core to other threads.
template <class F>
bool spin_until(Clock::time_point deadline, F done) {
  for (;; std::this_thread::yield()) {
    for (int i = 0; i < 128; ++i, platform::relax()) {
      if (done()) return true;
    }
    if (Clock::now() > deadline) return false;
  }
}

// Where one thread sleeps. Waking a thread that is awake costs one read.
class alignas(64) Bed {
 public:
  // Whoever makes `needed` true must then call `wake`. This may also return for no reason.
  template <class F>
  void sleep_unless(F needed) {
    std::unique_lock<std::mutex> lock(mutex_);
    asleep_ = true;
    if (!needed()) alarm_.wait(lock, [&] { return !asleep_; });
    asleep_ = false;
  }

  void wake() {
    if (!asleep_) return;
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      asleep_ = false;
    }
    alarm_.notify_one();
  }

 private:
  std::atomic<bool> asleep_{false};
  std::mutex mutex_;
  std::condition_variable alarm_;
};

// The unclaimed tasks of one thread. The owner takes them from the front, and others from the back.
class alignas(64) Share {
 public:
  void fill(Range tasks) {
    ends_.store(uint64_t(tasks.end) << 32 | uint64_t(tasks.begin), std::memory_order_release);
  }

  // Returns -1 if there is none.
  Index claim(bool is_owner) {
    uint64_t ends = ends_.load(std::memory_order_relaxed);
    for (;;) {
      const uint32_t first = uint32_t(ends), end = uint32_t(ends >> 32);
      if (first == end) return -1;
      if (ends_.compare_exchange_weak(ends, is_owner ? ends + 1 : ends - (uint64_t(1) << 32),
                                      std::memory_order_acquire, std::memory_order_relaxed)) {
        return is_owner ? first : end - 1;
      }
    }
  }

 private:
  std::atomic<uint64_t> ends_;
};

// A job ends when its tasks have, so a worker that gets no processor delays nothing. A worker reads
// the job only once it has claimed a task, so one that comes late simply helps with the next job.
class Pool {
 public:
  bool try_run(Index count, Callback<void(Index)> task) {
    if (busy_.load(std::memory_order_relaxed) || busy_.exchange(true, std::memory_order_acquire)) {
      return false;
    }
    const int team = grow(int(std::min<Index>(thread_count(), count)));
    task_ = &task;
    unfinished_.store(count, std::memory_order_relaxed);
    for (int i = 0; i < team; ++i) shares_[i].fill(share(count, team, i));
    call_ = (call_.load(std::memory_order_relaxed) | kTeamBits) + 1 + team;
    wake_followers(0, team);

    Index finished = 0;
    for (int i = 0; i < team && finished < unfinished_.load(std::memory_order_relaxed); ++i) {
      finished += drain(i, 0);
    }
    const auto ended = [&] { return unfinished_ == 0; };
    if ((unfinished_ -= finished) && !spin_until(Clock::now() + kSpinTime, ended)) {
      while (!ended()) caller_.sleep_unless(ended);
    }
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  static constexpr uint64_t kTeamBits = 0xffff;

  // Returns how many of these threads there are, with the caller.
  int grow(int threads) {
    if (threads_ >= threads) return threads;
    const platform::SignalsBlocked blocked;
    try {
      while (threads_ < threads && start_worker(threads_)) ++threads_;
    } catch (const std::exception&) {
      // The threads that did start share the work.
    }
    return threads_;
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
      Bed bed;
      beds_[self] = &bed;
      state = kReady;
      serve(self, bed);
    }).detach();
    while (state == kStarting) std::this_thread::yield();
    return state == kReady;
  }

  // The team wakes as a tree, so that no thread makes more than a few system calls.
  void wake_followers(int self, int team) {
    for (int i = 3 * self + 1; i <= 3 * self + 3 && i < team; ++i) beds_[i]->wake();
  }

  // Runs what is left of a share, and returns how many tasks that was.
  Index drain(int owner, int self) {
    Index finished = 0;
    for (Index task; (task = shares_[owner].claim(owner == self)) >= 0; ++finished) {
      try {
        (*task_)(task);
      } catch (...) {
        const std::lock_guard<std::mutex> lock(failure_mutex_);
        failure_ = std::current_exception();
      }
    }
    return finished;
  }

  // A worker starts on its own share, whose data its cache may still hold. Then it helps the
  // threads at distances 1, 2, 4 and so on. Only the caller looks at every share.
  void work(int self, int team) {
    wake_followers(self, team);
    Index finished = drain(self, self);
    for (int distance = 1; distance < team; distance *= 2) {
      finished += drain((self + team - distance) % team, self);
    }
    if (finished && (unfinished_ -= finished) == 0) caller_.wake();
  }

  void serve(int self, Bed& bed) {
    uint64_t served = 0, call = 0;
    const auto is_called = [&] { return (call = call_) != served && int(call & kTeamBits) > self; };
    for (;;) {
      if (!spin_until(Clock::now() + kSpinTime, is_called)) {
        bed.sleep_unless(is_called);
        continue;
      }
      served = call;
      work(self, int(call & kTeamBits));
    }
  }

  alignas(64) std::atomic<uint64_t> call_{0};  // a job's serial number, over the size of its team
  const Callback<void(Index)>* task_ = nullptr;
  alignas(64) std::atomic<Index> unfinished_{0};
  alignas(64) std::atomic<bool> busy_{false};
  int threads_ = 1;
  std::exception_ptr failure_;
  std::mutex failure_mutex_;
  Bed caller_;
  Bed* beds_[kMostThreads];
  Share shares_[kMostThreads];
};

// Never destroyed, since workers may outlive static destructors. A forked child has none of the
// workers, so it abandons the parent's pool.
Pool* pool = [] {
  platform::at_fork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

// Runs jobs on the calling thread, and adds up the time that a core for each thread would save.
class Rehearsal {
 public:
  std::atomic<bool> is_on{false};
  std::atomic<double> saved_seconds{0};

  bool try_run(Index count, Callback<void(Index)> task) {
    if (busy_.exchange(true)) return false;
    struct Release {
      std::atomic<bool>& busy;
      ~Release() { busy = false; }
    } release{busy_};
    // Each task goes to the thread that is free first.
    const Index team = std::min<Index>(thread_count(), count);
    std::priority_queue ends(std::greater<>(), std::vector<double>(team, 0.0));
    double longest = 0;
    const auto first = Clock::now();
    for (Index i = 0; i < count; ++i) {
      const auto start = Clock::now();
      task(i);
      const double end = ends.top() + seconds_since(start);
      ends.pop();
      ends.push(end);
      longest = std::max(longest, end);
    }
    const double handover = kSecondsPerJob + kSecondsPerThread * team;
    saved_seconds = saved_seconds + seconds_since(first) - longest - handover;
    return true;
  }

 private:
  static constexpr double kSecondsPerJob = 1e-6, kSecondsPerThread = 1e-7;

  static double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  std::atomic<bool> busy_{false};
} rehearsal;

}  // namespace

int thread_count() { return wanted_threads.load(std::memory_order_relaxed); }

void set_thread_count(int count) { wanted_threads = std::clamp(count, 1, kMostThreads); }

void prepare_to_throw() { [[maybe_unused]] const volatile int count = std::uncaught_exceptions(); }

void run_tasks(Index count, Callback<void(Index)> task) {
  if (count > 1 && count <= INT32_MAX && thread_count() > 1 &&
      (rehearsal.is_on ? rehearsal.try_run(count, task) : pool->try_run(count, task))) {
    return;
  }
  for (Index i = 0; i < count; ++i) task(i);
}

double rehearse_threads(bool is_on) {
  rehearsal.is_on = is_on;
  return rehearsal.saved_seconds;
}

}  // namespace kusari
