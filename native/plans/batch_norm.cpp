// Batch normalization in training, together with the activation that follows it.
#include "core/sums.h"
#include "plans/formulas.h"

namespace kusari::plans {
namespace {

using Pair = std::array<Vec, 2>;

// The rows of the statistics that the forward step leaves for the backward one.
enum Statistic { kMean, kInverseStd, kScale, kOffset, kStatistics };

template <class F>
void with_activation(const std::optional<Formula>& formula, F f) {
  if (!formula) return f(Unchanged());
  if (formula->is("clip")) return f(Clipped{formula->p, formula->q});
  if (formula->is("leaky_relu")) return f(Leaky{formula->p, formula->q});
  if (formula->is("silu")) return f(Silu());
  require(formula->is("hard_swish"));
  f(HardSwish());
}

// Writes f(row, column, lanes) to each element. Rows go backwards, so that it starts with those
// that the pass before has left in the cache.
template <class F>
void fill(Frame frame, const Place& y, F f) {
  const Index columns = y.shape[1], threads = threads_for(0.5 * y.shape.product());
  run_tasks(threads, [&](Index part) {
    const F local = f;
    const Range rows = share(y.shape[0], threads, part);
    float* const out = y.at(frame);
    const Index n = columns, step = y.strides[0], block = ceil_div(16 << 10, n);
    for (Index end = rows.end; end > rows.begin; end -= block) {
      for (Index i = std::max(rows.begin, end - block); i < end; ++i) {
        each_vector(n, [&](Index j, auto lanes) __attribute__((always_inline)) {
          put(out + i * step + j, local(i, j, lanes), lanes);
        });
      }
    }
  });
}

// The means, and then the variances. They are summed about a typical value, so that a large mean
// cancels no digits; if that proves to be far off, again about the mean.
std::vector<double> moments_of(const float* x, Index rows, Index columns, Index step) {
  const Buffer pivots(columns);
  float* const pivot = pivots.data();
  each_vector(columns, [&](Index j, auto lanes) {
    const auto sample = [&](double at) { return load(x + Index(at * rows) * step + j, lanes); };
    const Vec a = sample(0.21), b = sample(0.53), c = sample(0.87);
    store(pivot + j, at_least(at_most(a, b), at_most(at_least(a, b), c)), lanes);
  });
  for (bool is_last = false;; is_last = true) {
    auto totals = column_sums<2>(rows, columns, [=](Index i, Index j, auto lanes) {
      const Vec d = load(x + i * step + j, lanes) - load(pivot + j, lanes);
      return Pair{d, d * d};
    });
    bool is_far = false;
    for (Index j = 0; j < columns; ++j) {
      const double shift = totals[j] / rows, variance = totals[columns + j] / rows - shift * shift;
      is_far |= shift * shift > 64 * variance;
      pivot[j] = totals[j] = pivot[j] + shift;
      totals[columns + j] = variance < 0 ? 0 : variance;
    }
    if (is_last || !is_far) return totals;
  }
}

// y = activation(normalized x + residual). The running statistics move in place.
Work batch_norm(const Place& y, const Place& statistics, const Place& x, const Place& gamma,
                const Place& beta, const Optional& residual, const std::vector<Place>& running,
                double eps, double decay, const std::optional<Formula>& activation) {
  require(x.rank() == 2 && (running.empty() || running.size() == 2));
  const Index rows = x.shape[0], n = x.shape[1];
  require(x.runs_along(1) && y.is_matrix(rows, n) && (!residual || residual->is_matrix(rows, n)));
  require(statistics.is_vector(kStatistics * n) && gamma.is_vector(n) && beta.is_vector(n));
  for (const Place& vector : running) require(vector.is_vector(n));
  with_activation(activation, [](auto) {});
  return [=](Frame frame) {
    const float *in = x.at(frame), *other = at(residual, frame);
    const Index step = x.strides[0], other_step = other ? residual->strides[0] : 0;
    const auto moments = moments_of(in, rows, n, step);
    float* const kept = statistics.at(frame);
    for (Index j = 0; j < n; ++j) {
      const float inverse_std = 1 / std::sqrt(moments[n + j] + eps);
      kept[kMean * n + j] = moments[j];
      kept[kInverseStd * n + j] = inverse_std;
      kept[kScale * n + j] = gamma.at(frame)[j] * inverse_std;
      kept[kOffset * n + j] = beta.at(frame)[j];
      for (size_t k = 0; k < running.size(); ++k) {
        const double latest = moments[k * n + j] * (k ? rows / std::max(rows - 1.0, 1.0) : 1);
        float& average = running[k].at(frame)[j];
        average = decay * average + (1 - decay) * latest;
      }
    }
    const float *mean = kept + kMean * n, *scale = kept + kScale * n, *offset = kept + kOffset * n;
    with_activation(activation, [&](auto f) {
      fill(frame, y, [=](Index i, Index j, auto lanes) __attribute__((always_inline)) {
        const Vec centred = load(in + i * step + j, lanes) - load(mean + j, lanes);
        const Vec sum = centred * load(scale + j, lanes) + load(offset + j, lanes);
        return f.value(other ? sum + load(other + i * other_step + j, lanes) : sum);
      });
    });
  };
}
STEP(batch_norm);

// `gx` is x's gradient plus `addend`. The activation's input is computed again from x.
Work batch_norm_grad(const Place& gx, const Place& ggamma, const Place& gbeta, const Place& x,
                     const Place& gy, const Place& statistics, const Optional& addend,
                     const std::optional<Formula>& activation) {
  require(x.rank() == 2);
  const Index rows = x.shape[0], n = x.shape[1];
  require(x.runs_along(1) && gx.is_matrix(rows, n) && gy.is_matrix(rows, n));
  require(!addend || addend->is_matrix(rows, n));
  require(statistics.is_vector(kStatistics * n) && ggamma.is_vector(n) && gbeta.is_vector(n));
  with_activation(activation, [](auto) {});
  return [=](Frame frame) {
    const float *in = x.at(frame), *other = at(addend, frame), *kept = statistics.at(frame);
    const float *mean = kept + kMean * n, *scale = kept + kScale * n, *offset = kept + kOffset * n;
    const Index step = x.strides[0], other_step = other ? addend->strides[0] : 0;
    const Buffer factors(2 * n);
    float *const slope = factors.data(), *const level = slope + n;
    const auto through = [&](auto f, const Place& grads) {
      return [=, g = grads.at(frame), g_step = grads.strides[0]](Index i, Index j, auto lanes)
                 __attribute__((always_inline)) {
                   const Vec centred = load(in + i * step + j, lanes) - load(mean + j, lanes);
                   const Vec sum = centred * load(scale + j, lanes) + load(offset + j, lanes);
                   return Pair{f.grad(sum, load(g + i * g_step + j, lanes)), centred};
                 };
    };
    with_activation(activation, [&](auto f) {
      // A dear derivative is worked out once, and waits in gx for the second pass.
      constexpr bool kIsKept = std::is_same_v<decltype(f), Silu>;
      const auto totals =
          column_sums<2>(rows, n,
                         [get = through(f, gy), out = gx.at(frame), out_step = gx.strides[0]](
                             Index i, Index j, auto lanes) __attribute__((always_inline)) {
                           const Pair terms = get(i, j, lanes);
                           if (kIsKept) put(out + i * out_step + j, terms[0], lanes);
                           return Pair{terms[0], terms[0] * terms[1]};
                         });
      for (Index j = 0; j < n; ++j) {
        const double inverse_std = kept[kInverseStd * n + j], share = scale[j] / -double(rows);
        gbeta.at(frame)[j] = totals[j];
        ggamma.at(frame)[j] = totals[n + j] * inverse_std;
        slope[j] = share * totals[n + j] * inverse_std * inverse_std;
        level[j] = share * totals[j];
      }
      const auto finish = [&](auto get) {
        fill(frame, gx, [=](Index i, Index j, auto lanes) __attribute__((always_inline)) {
          const Pair terms = get(i, j, lanes);
          const Vec own = terms[0] * load(scale + j, lanes) +
                          (terms[1] * load(slope + j, lanes) + load(level + j, lanes));
          return other ? own + load(other + i * other_step + j, lanes) : own;
        });
      };
      if constexpr (kIsKept) {
        finish(through(Unchanged(), gx));
      } else {
        finish(through(f, gy));
      }
    });
  };
}
STEP(batch_norm_grad);

}  // namespace
}  // namespace kusari::plans
