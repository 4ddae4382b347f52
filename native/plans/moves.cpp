// Steps that only move elements.
#include "plans/formulas.h"

namespace kusari::plans {
namespace {

Work copy(const Place& to, const Place& from) {
  require(to.shape == from.shape);
  return [=](Frame frame) { copy_into(to.in(frame), from.in(frame)); };
}
STEP(copy);

template <int Half>
struct Zipped {
  static constexpr int at(int i) { return i % 2 * kLanes + Half * kLanes / 2 + i / 2; }
};

template <int Parity>
struct Unzipped {
  static constexpr int at(int i) { return 2 * i + Parity; }
};

// Column j of part g is column j * parts + g of the whole. `joins` says which way they are copied.
Work interleave(const Place& whole, const std::vector<Place>& parts, bool joins) {
  const Index count = parts.size();
  require(count > 0 && parts[0].rank() == 2);
  const Index rows = parts[0].shape[0], n = parts[0].shape[1];
  require(whole.is_matrix(rows, n * count));
  for (const Place& part : parts) require(part.is_matrix(rows, n));
  const auto move_rows = [=](Frame frame, Range some) {
    for (Index i = some.begin; i < some.end; ++i) {
      float* all = whole.at(frame) + i * whole.strides[0];
      const auto row_of = [&](Index g) { return parts[g].at(frame) + i * parts[g].strides[0]; };
      if (count != 2 || n < kLanes) {
        for (Index g = 0; g < count; ++g) {
          float* own = row_of(g);
          for (Index j = 0; j < n && joins; ++j) all[j * count + g] = own[j];
          for (Index j = 0; j < n && !joins; ++j) own[j] = all[j * count + g];
        }
        continue;
      }
      float *a = row_of(0), *b = row_of(1);
      for (Index next = 0; next < n; next += kLanes) {
        const Index j = std::min(next, n - kLanes);
        if (joins) {
          const Vec p = load(a + j), q = load(b + j);
          store(all + 2 * j, shuffle<Zipped<0>>(p, q));
          store(all + 2 * j + kLanes, shuffle<Zipped<1>>(p, q));
        } else {
          const Vec p = load(all + 2 * j), q = load(all + 2 * j + kLanes);
          store(a + j, shuffle<Unzipped<0>>(p, q));
          store(b + j, shuffle<Unzipped<1>>(p, q));
        }
      }
    }
  };
  return [=](Frame frame) {
    parallel_for(rows, 10 + 0.7 * n * count, 1, [&](Range some) { move_rows(frame, some); });
  };
}
STEP(interleave);

}  // namespace
}  // namespace kusari::plans
