// See kusari/kernels/embedding.py.
#include <numeric>

#include "core/ids.h"
#include "core/kernel.h"
#include "core/sums.h"

namespace kusari {
namespace {

Tensor take_rows(const Tensor& source, const Integers& given) {
  require(source.rank() == 2 && source.strides[1] == 1 && given.rank() == 1);
  const auto ids = checked_copy(given, INT32_MIN, source.shape[0] - 1);
  const Index width = source.shape[1];
  Tensor rows = empty({given.shape[0], width});
  parallel_for(ids.size(), 10 + kCheap * width, 1, [&](Range part) {
    for (Index i = part.begin; i < part.end; ++i) {
      float* row = rows.data + i * width;
      if (ids[i] < 0)
        std::fill_n(row, width, 0.0f);
      else
        copy_floats(row, source.data + ids[i] * source.strides[0], width);
    }
  });
  return rows;
}
KERNEL(take_rows);

Tensor sum_rows(const Tensor& input, const Integers& given, Index count) {
  const Tensor rows = contiguous_matrix(input);
  require(count > 0 && count <= INT32_MAX && given.shape == Axes{rows.shape[0]});
  const auto ids = checked_copy(given, INT32_MIN, count - 1);
  const Index width = rows.shape[1];
  Tensor total = empty({count, width});
  // A counting sort: id k has the rows from order[starts[k]] up to order[starts[k + 1]].
  std::vector<Index> starts(count + 2), order(ids.size());
  for (Index id : ids) {
    if (id >= 0) ++starts[id + 2];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (Index i = 0; i < rows.shape[0]; ++i) {
    if (ids[i] >= 0) order[starts[ids[i] + Index(1)]++] = i;
  }
  parallel_for(count, 5 + kCheap * width * (1.0 + 1.0 * ids.size() / count), 1, [&](Range own) {
    std::vector<double> wide(width);
    for (Index id = own.begin; id < own.end; ++id) {
      const Range found{starts[id], starts[id + 1]};
      const auto term = [&](Index k, Index j, auto lanes) {
        return std::array<Vec, 1>{load(rows.data + order[k] * width + j, lanes)};
      };
      float* sum = total.data + id * width;
      if (found.size() > kRowsPerSum) {
        add_column_sums<1>(found, width, wide.data(), term);
        for (Index j = 0; j < width; ++j) sum[j] = std::exchange(wide[j], 0);
        continue;
      }
      each_vector(width, [&](Index j, auto lanes) {
        Vec partial{};
        for (Index k = found.begin; k < found.end; ++k) partial += term(k, j, lanes)[0];
        store(sum + j, partial, lanes);
      });
    }
  });
  return total;
}
KERNEL(sum_rows);

}  // namespace
}  // namespace kusari
