// Sums whose error does not grow with the number of terms: short float sums, added up in double.
#pragma once

#include <array>
#include <vector>

#include "core/memory.h"
#include "core/simd.h"
#include "core/threads.h"

namespace kusari {

// Sums term(i, lanes) over [0, n).
template <class F>
KUSARI_INLINE double sum_of(Index n, F term) {
  constexpr Index kBlock = 64 * kLanes;
  double total = 0;
  for (Index start = 0; start < n; start += kBlock) {
    const Index end = std::min(n, start + kBlock);
    Vec partial{}, second{};  // so that an addition need not wait for the last
    Index at = start;
    for (; at + 2 * kLanes <= end; at += 2 * kLanes) {
      partial += term(at, Whole());
      second += term(at + kLanes, Whole());
    }
    partial += second;
    each_vector(end - at,
                [&](Index i, auto lanes) { partial += or_else(term(at + i, lanes), lanes, 0); });
    total += lane_sum(partial);
  }
  return total;
}

constexpr Index kRowsPerSum = 128, kColumnsPerSum = 1024;

// Sums N terms for each column of a block that is at most kRowsPerSum by kColumnsPerSum.
// terms(row, column, lanes) returns std::array<Vec, N>.
template <int N, class F>
KUSARI_INLINE void sum_block(Range rows, Range columns, float (&sums)[N][kColumnsPerSum], F terms) {
  for (int k = 0; k < N; ++k) {
    for (Index j = 0; j < columns.size(); j += kLanes) store(sums[k] + j, Vec{});
  }
  const auto add_rows = [&](Index row, auto count) {
    each_vector(columns.size(), [&](Index j, auto lanes) {
      std::array<Vec, N> sum = terms(row, columns.begin + j, lanes);
      for (int i = 1; i < count; ++i) {
        const std::array<Vec, N> more = terms(row + i, columns.begin + j, lanes);
        for (int k = 0; k < N; ++k) sum[k] += more[k];
      }
      for (int k = 0; k < N; ++k) store(sums[k] + j, load(sums[k] + j) + sum[k]);
    });
  };
  Index row = rows.begin;
  for (; row + 4 <= rows.end; row += 4) add_rows(row, std::integral_constant<int, 4>());
  for (; row < rows.end; ++row) add_rows(row, std::integral_constant<int, 1>());
}

// Splits [0, n) among threads. Each calls add(part, totals) on `count` zeros of its own, and the
// results are added in a fixed order.
template <class F>
std::vector<double> parallel_sums(Index n, double cycles, Index count, const F& add) {
  const Index parts = std::min<Index>(n, threads_for(n * cycles));
  std::vector<double> totals(count);
  if (parts <= 1) return add(Range{0, n}, totals.data()), totals;
  const Index stride = round_up(count, 16);  // no cache line is shared
  const Buffer storage(checked_product(2 * parts, stride));
  double* const partials = reinterpret_cast<double*>(storage.data());
  run_tasks(parts, [&](Index part) {
    std::fill_n(partials + part * stride, count, 0.0);
    add(share(n, parts, part), partials + part * stride);
  });
  parallel_for(count, 4.0 * parts, 16, [&](Range some) {  // they come from other cores' caches
    for (Index part = 0; part < parts; ++part) {
      for (Index i = some.begin; i < some.end; ++i) totals[i] += partials[part * stride + i];
    }
  });
  return totals;
}

// Calls f(rows, columns) on blocks that `sum_block` can take.
template <class F>
KUSARI_INLINE void each_block(Range rows, Index columns, F f) {
  for (Index row = rows.begin; row < rows.end; row += kRowsPerSum) {
    for (Index column = 0; column < columns; column += kColumnsPerSum) {
      f(rows.from(row, kRowsPerSum), Range{0, columns}.from(column, kColumnsPerSum));
    }
  }
}

// Adds the column sums of N terms to `totals`, which holds N runs of `columns`.
template <int N, class F>
void add_column_sums(Range rows, Index columns, double* totals, F terms) {
  each_block(rows, columns, [&](Range some_rows, Range part) {
    float sums[N][kColumnsPerSum];
    sum_block<N>(some_rows, part, sums, terms);
    for (int k = 0; k < N; ++k) {
      for (Index j = 0; j < part.size(); ++j) totals[k * columns + part.begin + j] += sums[k][j];
    }
  });
}

template <int N, class F>
std::vector<double> column_sums(Index rows, Index columns, F terms) {
  return parallel_sums(
      rows, 0.15 * N * round_up(columns, kLanes), N * columns,
      [&](Range part, double* totals) { add_column_sums<N>(part, columns, totals, terms); });
}

}  // namespace kusari
