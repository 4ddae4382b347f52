// Between the weights' own layout and the layouts that products need.
#include "convolution/algorithms.h"

namespace kusari {
namespace {

// Calls put(column, vector) for each column of up to kLanes rows that lie `stride` apart.
template <class F>
KUSARI_INLINE void each_column(const float* from, Index stride, Index rows, Index columns, F put) {
  each_vector(columns, [&](Index first, auto lanes) {
    Vec square[kLanes];
    load_transposed(square, from + first, stride, rows, lanes);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      if (i < lanes.count) put(first + i, square[i]);
    }
  });
}

}  // namespace

void Filtering::pack(Index group, const Index* slots, Range k, Range n, float* to,
                     Index step) const {
  const Index taps = windows.taps(), filter = inputs * taps, slot_step = k.size() * step;
  const float* own = weights + group * outputs * filter;
  if (taps == 1) {
    const Matrix matrix{own, outputs, inputs, inputs, 1};
    if (slots[0] == 0) kusari::pack(transposed ? matrix : matrix.transposed(), k, n, to, step);
  } else if (transposed && 4 * taps <= kLanes) {
    // So few taps would fill too little of a square to transpose.
    for (Index tap = 0; tap < taps; ++tap) {
      const Matrix matrix{own + tap, outputs, inputs, filter, taps};
      if (slots[tap] >= 0) kusari::pack(matrix, k, n, to + slots[tap] * slot_step, step);
    }
  } else if (transposed) {
    for (Index c = k.begin; c < k.end; ++c, to += step) {
      for (Index j = 0; j < n.size(); j += kLanes) {
        const float* from = own + c * filter + (n.begin + j) * taps;
        each_column(from, taps, n.size() - j, taps, [&](Index tap, Vec column) {
          if (slots[tap] >= 0) store(to + slots[tap] * slot_step + j, column);
        });
      }
    }
  } else {
    for (Index j = 0; j < n.size(); j += kLanes) {
      const float* from = own + (n.begin + j) * filter + k.begin * taps;
      float* row = to + j;
      Index tap = 0;
      each_column(from, filter, n.size() - j, k.size() * taps, [&](Index, Vec column) {
        if (slots[tap] >= 0) store(row + slots[tap] * slot_step, column);
        if (++tap == taps) tap = 0, row += step;
      });
    }
  }
}

void Filtering::prefetch(Range k, Range n, Index part, Index parts) const {
  const Range rows = transposed ? k : n, columns = transposed ? n : k;
  const Range some = share(rows.size(), parts, part);
  const Index taps = windows.taps();
  for (Index i = some.begin; i < some.end; ++i) {
    const float* row = weights + ((rows.begin + i) * inputs + columns.begin) * taps;
    for (Index j = 0; j < columns.size() * taps; j += 16) __builtin_prefetch(row + j, 0, 2);
  }
}

void unpack_weights(const float* from, Index step, Index taps, Index channels, float* to,
                    bool accumulate) {
  each_vector(taps, [&](Index tap, auto lanes) {
    each_column(from + tap * step, step, lanes.count, channels, [&](Index c, Vec column) {
      float* place = to + c * taps + tap;
      store(place, accumulate ? column + load(place, lanes) : column, lanes);
    });
  });
}

}  // namespace kusari
