// See kusari/kernels/lattice.py.
//
// Masses are floats with a second float for an exponent. They cannot underflow, they keep float32's
// relative precision where logarithms would lose it, and a sum needs no exp or log.
#include "core/ids.h"
#include "core/kernel.h"
#include "core/sums.h"

namespace kusari {
namespace {

constexpr float kNothing = -1e30f;     // the exponent of a zero
constexpr double kHopeless = 1e28;     // as in lattice.py
constexpr double kLargestLoss = 4e6;   // exponents are whole numbers only up to 2^24
constexpr float kNegligible = 1e-12f;  // an occupancy; its product with a share is still normal

// digits * 2^power, with digits from 1 to 2.
struct Mass {
  Vec digits, power;

  // The value in units of 2^unit, which is not less than 2^power.
  KUSARI_INLINE Vec in_units_of(Vec unit) const {
    const IntVec shift = __builtin_convertvector(at_least(power - unit, -64.0f), IntVec);
    return shift > -64 ? Vec(IntVec(digits) + shift * (1 << 23)) : Vec{};
  }

  KUSARI_INLINE Mass times(Mass other) const {
    const IntVec bits = IntVec(digits * other.digits);
    const Vec carry = __builtin_convertvector((bits >> 23) - 127, Vec);
    return {Vec((bits & 0x7fffff) | 0x3f800000), at_least(power + other.power + carry, kNothing)};
  }
};

// Returns exp(x) for x up to 0, with digits near 1.
KUSARI_INLINE Mass exp_as_mass(Vec x) {
  constexpr float kRounder = 12582912.0f;
  x = at_least(x, kNothing);
  const Vec power = (x * 1.44269504f - kRounder) + kRounder;
  const Vec rest = (x - power * 0.693359375f) + power * 2.12194440e-4f;
  return {exp(at_most(at_least(rest, -1.0f), 1.0f)), power};
}

// One sample's frames.
struct Frames {
  const float* logits;
  float* grad;  // null if none is wanted
  Index count, symbols, logit_stride, grad_stride;
};

// The lattice of one text. `Longest` is the length of the longest gram, or 0 for any.
template <int Longest>
class Lattice {
 public:
  Lattice(const int32_t* grams, Index length, Index longest, int32_t blank)
      : length_(length),
        longest_(longest),
        blank_(blank),
        margin_(round_up(longest, kLanes)),
        states_(round_up(length + 1, kLanes)),
        row_(margin_ + states_),
        plane_(checked_product(row_, longest + 1)),
        ids_(plane_, -1) {
    std::fill_n(&ids_[at(0, 0)], length + 1, blank);
    for (Index i = 1; i <= length; ++i) {
      for (Index j = 1; j <= longest; ++j) {
        const int32_t id = ids_[at(j, i)] = grams[(i - 1) * longest + j - 1];
        if (id >= 0) spelling_.emplace_back(at(j, i), id);
      }
    }
  }

  // Returns the loss, and writes the gradient of these frames.
  double solve(const Frames& frames) const {
    const Index kept = frames.grad ? frames.count + 1 : 2;
    const Buffer history(checked_product(kept, 2 * plane_));
    const auto masses = [&, data = history.data()](Index t) {
      return data + (frames.grad ? t : t % 2) * 2 * plane_;
    };
    std::fill_n(masses(0), plane_, 1.0f);
    std::fill_n(masses(0) + plane_, plane_, kNothing);
    masses(0)[plane_ + at(0, 0)] = 0;

    std::vector<float> emitted(plane_, -INFINITY), occupancy(plane_), earlier(plane_);
    double loss = 0;  // the lattice sees logits less their maximum, so normalizers are added here
    for (Index t = 0; t < frames.count; ++t) {
      const float* logits = frames.logits + t * frames.logit_stride;
      float* grad = frames.grad ? frames.grad + t * frames.grad_stride : nullptr;
      if (t + 2 < frames.count) prefetch(frames, t + 2);
      for (const auto& [state, id] : spelling_) emitted[state] = logits[id];
      const auto [top, sum] = softmax(logits, grad, frames.symbols);
      if (std::isnan(sum)) return NAN;
      loss += std::log(sum);
      advance(masses(t), masses(t + 1), emitted.data(), logits[blank_], top);
    }
    loss -= finish(masses(frames.count), occupancy.data());
    if (loss > kHopeless) return INFINITY;
    require(loss < kLargestLoss);
    for (Index t = frames.grad ? frames.count : 0; t-- > 0; occupancy.swap(earlier)) {
      float* grad = frames.grad + t * frames.grad_stride;
      if (t > 0) prefetch(frames, t - 1);
      retreat(masses(t), masses(std::max<Index>(t - 2, 0)), occupancy.data(), earlier.data(), grad);
    }
    return loss;
  }

 private:
  KUSARI_INLINE Index longest() const { return Longest ? Longest : longest_; }
  KUSARI_INLINE Index at(Index j, Index i) const { return j * row_ + margin_ + i; }
  KUSARI_INLINE IntVec ids(Index s) const {
    return IntVec(load(reinterpret_cast<const float*>(&ids_[s])));
  }

  // A sample's frames lie too far apart for the processor to foresee.
  static KUSARI_INLINE void prefetch(const Frames& frames, Index t) {
    for (Index v = 0; v < std::min<Index>(frames.symbols, 256); v += 16) {
      __builtin_prefetch(frames.logits + t * frames.logit_stride + v);
      if (frames.grad) __builtin_prefetch(frames.grad + t * frames.grad_stride + v, 1);
    }
  }

  // Returns the maximum and the sum of exp(x - maximum). Writes the softmax unless `y` is null.
  static std::pair<float, double> softmax(const float* x, float* y, Index n) {
    Vec tops = splat(-INFINITY);
    each_vector(n, [&](Index v, auto lanes) {
      tops = at_least(tops, or_else(load(x + v, lanes), lanes, -INFINITY));
    });
    const float top = across_lanes(tops, [](Vec a, Vec b) { return at_least(a, b); })[0];
    const double sum = sum_of(n, [&](Index v, auto lanes) {
      const Vec power = exp(load(x + v, lanes) - top);
      if (y) store(y + v, power, lanes);
      return power;
    });
    const float scale = 1 / sum;
    each_vector(y ? n : 0,
                [&](Index v, auto lanes) { store(y + v, load(y + v, lanes) * scale, lanes); });
    return {top, sum};
  }

  // Calls f(source, its mass) for each edge into the vector of states at (j, i).
  template <class F>
  KUSARI_INLINE void each_edge(const float* masses, Index j, Index i, F f) const {
    const Index own = at(j, i);
    f(own, Mass{load(masses + own), load(masses + plane_ + own)});
    for (Index from = 0; from <= longest(); ++from) {
      if (from == 0 && j == 0) continue;  // that is staying
      const Index s = at(from, i - j);
      const Vec power = ids(s) != ids(own) ? load(masses + plane_ + s) : splat(kNothing);
      f(s, Mass{load(masses + s), power});
    }
  }

  KUSARI_INLINE Mass arriving(const float* masses, Index j, Index i) const {
    Mass total{Vec{}, splat(kNothing)};
    each_edge(masses, j, i, [&](Index, Mass m) { total.power = at_least(total.power, m.power); });
    each_edge(masses, j, i, [&](Index, Mass m) { total.digits += m.in_units_of(total.power); });
    return total;
  }

  void advance(const float* before, float* __restrict after, const float* emitted,
               float blank_logit, float top) const {
    const auto write = [&](Index s, Mass mass) {
      store(after + s, mass.digits);
      store(after + plane_ + s, mass.power);
    };
    const Mass blank = exp_as_mass(splat(blank_logit - top));
    for (Index i = 0; i < states_; i += kLanes)
      write(at(0, i), arriving(before, 0, i).times(blank));
    for (Index j = 1; j <= longest(); ++j) {
      for (Index i = 0; i < states_; i += kLanes) {
        const Index s = at(j, i);
        const Mass emission = exp_as_mass(load(emitted + s) - top);
        write(s, arriving(before, j, i).times(emission));
      }
    }
    for (Index j = 0; j <= longest(); ++j) {
      for (Index i = -margin_; i < 0; i += kLanes) write(at(j, i), {splat(1), splat(kNothing)});
    }
  }

  // Returns the logarithm of the mass that spells the whole text, and writes its states' shares.
  double finish(const float* masses, float* occupancy) const {
    float unit = kNothing, total = 0;
    for (Index s = at(0, length_); s < plane_; s += row_) unit = std::max(unit, masses[plane_ + s]);
    for (Index s = at(0, length_); s < plane_; s += row_) {
      const Mass mass{splat(masses[s]), splat(masses[plane_ + s])};
      total += occupancy[s] = mass.in_units_of(splat(unit))[0];
    }
    for (Index s = at(0, length_); s < plane_; s += row_) occupancy[s] /= total;
    return std::log(double(total)) + unit * std::log(2.0);
  }

  // Takes a frame's occupancy off its gradient, and moves it along the edges into `earlier`. It
  // gathers around the likely alignments, so most vectors are skipped.
  void retreat(const float* before, const float* upcoming, float* occupancy, float* earlier,
               float* grad) const {
    for (Index j = 0; j <= longest(); ++j) {
      for (Index i = 0; i < states_; i += kLanes) {
        const Index own = at(j, i);
        Vec here = load(occupancy + own);
        store(occupancy + own, Vec{});
        here = here > kNegligible ? here : Vec{};
        const float sum = lane_sum(here);
        if (sum == 0) continue;
        __builtin_prefetch(upcoming + own);
        __builtin_prefetch(upcoming + plane_ + own);
        if (j == 0) grad[blank_] -= sum;
        for (Index k = 0, count = j ? first_lanes(length_ + 1 - i).count : 0; k < count; ++k) {
          if (ids_[own + k] >= 0) grad[ids_[own + k]] -= here[k];
        }
        const Mass total = arriving(before, j, i);
        here /= total.digits;
        each_edge(before, j, i, [&](Index s, Mass mass) {
          store(earlier + s, load(earlier + s) + here * mass.in_units_of(total.power));
        });
      }
    }
  }

  Index length_, longest_;
  int32_t blank_;
  // A plane has a row for each j: a margin of states that nothing reaches, then one for each i.
  // Masses take two planes, of digits and of powers.
  Index margin_, states_, row_, plane_;
  std::vector<int32_t> ids_;
  std::vector<std::pair<Index, int32_t>> spelling_;  // each state that emits a gram, and its id
};

std::tuple<Tensor, std::optional<Tensor>> lattice_loss(const Tensor& input, const Integers& table,
                                                       const Integers& frame_counts,
                                                       const Integers& text_lengths, Index blank,
                                                       bool with_grad) {
  require(input.rank() == 3 && table.rank() == 3);
  const Tensor x = input.strides[2] == 1 ? input : contiguous(input);
  const Index time = x.shape[0], batch = x.shape[1], symbols = x.shape[2];
  const Index length = table.shape[1], longest = table.shape[2];
  require(table.shape[0] == batch && blank >= 0 && blank < symbols && symbols <= INT32_MAX);
  require(frame_counts.shape == Axes{batch} && text_lengths.shape == Axes{batch});
  const auto grams = checked_copy(table, -1, symbols - 1);
  const auto counts = checked_copy(frame_counts, 0, time);
  const auto lengths = checked_copy(text_lengths, 0, length);

  const Tensor losses = empty({batch});
  const std::optional<Tensor> grad = with_grad ? std::optional(empty(x.shape)) : std::nullopt;
  const auto solve = [&](Index b) {
    const Frames frames{x.data + b * x.strides[1],
                        grad ? grad->data + b * symbols : nullptr,
                        counts[b],
                        symbols,
                        x.strides[0],
                        batch * symbols};
    const int32_t* ids = &grams[b * length * longest];
    const double loss = longest == 1   ? Lattice<1>(ids, lengths[b], 1, blank).solve(frames)
                        : longest == 2 ? Lattice<2>(ids, lengths[b], 2, blank).solve(frames)
                                       : Lattice<0>(ids, lengths[b], longest, blank).solve(frames);
    losses.data[b] = loss;
    for (Index t = std::isfinite(loss) ? frames.count : 0; grad && t < time; ++t) {
      const bool spoiled = std::isnan(loss) && t < frames.count;
      std::fill_n(frames.grad + t * frames.grad_stride, symbols, spoiled ? NAN : 0.0f);
    }
  };
  const double cycles = time * (200 + kTranscendental * (symbols + 4 * length * longest));
  parallel_for(batch, cycles, 1, [&](Range samples) {
    for (Index b = samples.begin; b < samples.end; ++b) solve(b);
  });
  return {losses, grad};
}
KERNEL(lattice_loss);

}  // namespace
}  // namespace kusari
