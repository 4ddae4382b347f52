// See kusari/kernels/softmax.py.
#include "core/kernel.h"
#include "core/sums.h"
#include "kernels/rows.h"

namespace kusari {
namespace {

KUSARI_INLINE float row_max(const float* x, Index n) {
  Vec top = splat(-INFINITY);
  each_vector(n, [&](Index j, auto lanes) {
    top = at_least(top, or_else(load(x + j, lanes), lanes, -INFINITY));
  });
  return across_lanes(top, [](Vec a, Vec b) { return at_least(a, b); })[0];
}

// Writes f(j, lanes) to each element of a row.
template <class F>
KUSARI_INLINE void fill_row(float* y, Index n, F f) {
  each_vector(n, [&](Index j, auto lanes) { store(y + j, f(j, lanes), lanes); });
}

// Writes the softmax of a row, times `factor`.
KUSARI_INLINE void softmax_row(const float* x, float* y, Index n, float factor) {
  const float top = row_max(x, n);
  const double sum = sum_of(n, [&](Index j, auto lanes) {
    const Vec power = exp(load(x + j, lanes) - top);
    store(y + j, power, lanes);
    return power;
  });
  const float scale = factor / sum;
  fill_row(y, n, [&](Index j, auto lanes) { return load(y + j, lanes) * scale; });
}

KUSARI_INLINE float log_sum_exp(const float* x, Index n, float top) {
  return std::log(sum_of(n, [&](Index j, auto lanes) { return exp(load(x + j, lanes) - top); }));
}

template <class F>
void each_row(const Tensor& x, F f) {
  parallel_for(x.shape[0], 60 + kTranscendental * x.shape[1], 1, [&](Range rows) {
    for (Index i = rows.begin; i < rows.end; ++i) f(i);
  });
}

// Returns a matrix like `x`, whose rows f(offset of the row, its place in the result, n) writes.
template <class F>
Tensor map_rows(const Tensor& x, F f) {
  Tensor y = empty(x.shape);
  const Index n = x.shape[1];
  each_row(x, [&](Index i) { f(i * n, y.data + i * n, n); });
  return y;
}

Tensor softmax(const Tensor& input) {
  const Tensor x = contiguous_matrix(input), y = empty(x.shape);
  softmax_into(y, x);
  return y;
}
KERNEL(softmax);

Tensor softmax_grad(const Tensor& output, const Tensor& grad) {
  const Tensor y = contiguous_matrix(output), gy = contiguous(grad, y.shape);
  return map_rows(y, [&](Index at, float* gx, Index n) {
    const float *p = y.data + at, *g = gy.data + at;
    const float dot = sum_of(n, [&](Index j, auto m) { return load(p + j, m) * load(g + j, m); });
    fill_row(gx, n, [&](Index j, auto m) { return load(p + j, m) * (load(g + j, m) - dot); });
  });
}
KERNEL(softmax_grad);

Tensor log_softmax(const Tensor& input) {
  const Tensor x = contiguous_matrix(input);
  return map_rows(x, [&](Index at, float* y, Index n) {
    const float* row = x.data + at;
    const float top = row_max(row, n), norm = log_sum_exp(row, n, top);
    fill_row(y, n, [&](Index j, auto lanes) { return (load(row + j, lanes) - top) - norm; });
  });
}
KERNEL(log_softmax);

Tensor log_softmax_grad(const Tensor& output, const Tensor& grad) {
  const Tensor y = contiguous_matrix(output), gy = contiguous(grad, y.shape);
  return map_rows(y, [&](Index at, float* gx, Index n) {
    const float *p = y.data + at, *g = gy.data + at;
    const float sum = sum_of(n, [&](Index j, auto m) { return load(g + j, m); });
    fill_row(gx, n, [&](Index j, auto m) { return load(g + j, m) - exp(load(p + j, m)) * sum; });
  });
}
KERNEL(log_softmax_grad);

// A private copy, so that another thread cannot change a label after it was checked.
std::vector<int32_t> checked_labels(const Integers& labels, const Tensor& x) {
  require(labels.shape == Axes{x.shape[0]});
  std::vector<int32_t> result(x.shape[0]);
  for (Index i = 0; i < x.shape[0]; ++i) {
    result[i] = labels.data[i * labels.strides[0]];
    require(result[i] < x.shape[1]);
  }
  return result;
}

// Rows of a few classes would leave most lanes idle, so kLanes of them go into the lanes instead.
constexpr Index kFewClasses = kLanes / 2;

struct ShortRows {
  Vec columns[kLanes];  // each class's score, less the row's highest
  IntVec labels;
  Vec sum{};  // of their exponentials

  KUSARI_INLINE ShortRows(const float* x, const int32_t* all_labels, Index first, Part rows,
                          Index n) {
    load_transposed(columns, x + first * n, n, rows.count, Part{int(n)});
    labels = IntVec(load(reinterpret_cast<const float*>(all_labels) + first, rows));
    Vec top = columns[0];
    for (Index j = 1; j < n; ++j) top = at_least(top, columns[j]);
    for (Index j = 0; j < n; ++j) sum += exp(columns[j] -= top);
  }
};

template <class F>
void each_square(const Tensor& x, F f) {
  parallel_for(x.shape[0], 8 + 2 * x.shape[1], kLanes, [&](Range rows) {
    for (Index i = rows.begin; i < rows.end; i += kLanes) f(i, first_lanes(rows.end - i));
  });
}

Tensor cross_entropy(const Tensor& input, const Integers& given) {
  const Tensor x = contiguous_matrix(input);
  const auto labels = checked_labels(given, x);
  const Index n = x.shape[1];
  Tensor losses = empty({x.shape[0]});
  if (n <= kFewClasses) {
    each_square(x, [&](Index first, Part part) {
      const ShortRows rows(x.data, labels.data(), first, part, n);
      Vec loss = log(rows.sum);
      for (int j = 0; j < n; ++j) loss = rows.labels == j ? loss - rows.columns[j] : loss;
      store(losses.data + first, rows.labels < 0 ? Vec{} : loss, part);
    });
    return losses;
  }
  each_row(x, [&](Index i) {
    const float* row = x.data + i * n;
    losses.data[i] = 0;
    if (labels[i] < 0) return;
    const float top = row_max(row, n);
    losses.data[i] = log_sum_exp(row, n, top) - (row[labels[i]] - top);
  });
  return losses;
}
KERNEL(cross_entropy);

Tensor cross_entropy_grad(const Tensor& input, const Integers& given, const Tensor& grad) {
  const Tensor x = contiguous_matrix(input), gy = contiguous(grad, {x.shape[0]});
  const auto labels = checked_labels(given, x);
  if (const Index n = x.shape[1]; n <= kFewClasses) {
    Tensor gx = empty(x.shape);
    each_square(x, [&](Index first, Part part) {
      ShortRows rows(x.data, labels.data(), first, part, n);
      const Vec weight = load(gy.data + first, part);
      for (int j = 0; j < n; ++j) {
        const Vec excess = exp(rows.columns[j]) / rows.sum - (rows.labels == j ? splat(1) : Vec{});
        rows.columns[j] = rows.labels < 0 ? Vec{} : excess * weight;
      }
      transpose(rows.columns);
      for (int i = 0; i < part.count; ++i)
        store(gx.data + (first + i) * n, rows.columns[i], Part{int(n)});
    });
    return gx;
  }
  return map_rows(x, [&](Index at, float* gx, Index n) {
    const Index i = at / n;
    if (labels[i] < 0) return std::fill(gx, gx + n, 0.0f);
    softmax_row(x.data + at, gx, n, gy.data[i]);
    gx[labels[i]] -= gy.data[i];
  });
}
KERNEL(cross_entropy_grad);

}  // namespace

void softmax_into(const Tensor& y, const Tensor& x) {
  const Index n = x.shape[1];
  each_row(x, [&](Index i) { softmax_row(x.data + i * n, y.data + i * n, n, 1); });
}

}  // namespace kusari
