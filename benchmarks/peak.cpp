// Prints the GFLOP/s that argv[1] threads reach on nothing but independent fused multiply-adds.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Vec = float __attribute__((vector_size(4 * kLanes)));
constexpr int kChains = 12;  // enough to hide the latency of two pipelines
constexpr long kSteps = 20'000'000;
volatile float seed = 0.5f, sink;

void spin() {
  const Vec factor = Vec{} + seed;
  Vec chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = factor + float(i);
  for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (int i = 0; i < kChains; ++i) chains[i] = chains[i] * factor + factor;
  }
  Vec total{};
  for (int i = 0; i < kChains; ++i) total += chains[i];
  for (int lane = 0; lane < kLanes; ++lane) sink = sink + total[lane];
}

int main(int, char** argv) {
  const int count = std::atoi(argv[1]);
  double best = 0;
  for (int attempt = 0; attempt < 200; ++attempt) {  // on a shared host, few get whole cores
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> threads;
    for (int i = 0; i < count; ++i) threads.emplace_back(spin);
    for (std::thread& thread : threads) thread.join();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2e-9 * count * kSteps * kChains * kLanes / seconds.count());
  }
  std::printf("%.1f\n", best);
}
