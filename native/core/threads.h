// The one thread pool that all kernels share.
#pragma once

#include "core/basics.h"

namespace kusari {

int thread_count();
void set_thread_count(int count);

// A thread's first exception allocates the C++ runtime's record of it, and the process aborts if
// that fails. This allocates the record while there is memory.
void prepare_to_throw();

// Runs task(0) to task(count - 1). A result must depend on a task's number only, never on which
// thread ran it: a nested or concurrent call runs all its tasks on the calling thread.
void run_tasks(Index count, Callback<void(Index)> task);

// While this is on, tasks are cut as usual, but run one by one and timed. Returns the seconds that
// a core for each thread would have saved so far. It serves to estimate scaling on few cores.
double rehearse_threads(bool is_on);

// How many threads a job of about `cycles` processor cycles is worth waking.
inline int threads_for(double cycles) {
  constexpr double kCyclesPerThread = 10000;
  return int(std::clamp(cycles / kCyclesPerThread, 1.0, double(thread_count())));
}

// Calls f(Range) on pieces of [0, n), cut at multiples of `unit`; an item costs about `cycles`.
template <class F>
void parallel_for(Index n, double cycles, Index unit, const F& f) {
  const int threads = threads_for(n * cycles);
  if (threads == 1) return f(Range{0, n});
  // Long jobs get spare pieces, which even out a thread that starts late or is interrupted.
  const Index parts =
      std::min(ceil_div(n, unit), Index(threads) * (n * cycles > 1e5 * threads ? 4 : 1));
  run_tasks(parts, [&](Index part) { f(share(n, parts, part, unit)); });
}

}  // namespace kusari
