// See kusari/kernels/embedding.py.
#include "core/ids.h"
#include "core/kernel.h"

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
  // Each thread owns a range of ids, so every sum keeps its order.
  const int threads = threads_for(kCheap * width * (count + rows.shape[0]));
  run_tasks(threads, [&](Index task) {
    const Range own = share(count, threads, task);
    std::fill_n(total.data + own.begin * width, own.size() * width, 0.0f);
    for (Index i = 0; i < rows.shape[0]; ++i) {
      if (ids[i] < own.begin || ids[i] >= own.end) continue;
      float *sum = total.data + ids[i] * width, *row = rows.data + i * width;
      each_vector(width, [&](Index j, auto lanes) {
        store(sum + j, load(sum + j, lanes) + load(row + j, lanes), lanes);
      });
    }
  });
  return total;
}
KERNEL(sum_rows);

}  // namespace
}  // namespace kusari
