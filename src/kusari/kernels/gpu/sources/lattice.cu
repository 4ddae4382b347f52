// The lattice of CTC and Gram-CTC, as kernels/lattice.py describes it. State (j, i) is number
// j * places + i. Lengths and ids are bounded here, since their checks may not have been read yet.

// The logarithm of a sum of exponentials. Masses need double, but their differences only float.
template <class Over>
HELPER double pooled(const double* masses, Over over) {
  double peak = -INF;
  over([&](int state) { peak = fmax(peak, masses[state]); });
  const double base = peak == -INF ? 0 : peak;
  float total = 0;
  over([&](int state) { total += expf((float)(masses[state] - base)); });
  return base + logf(total);
}

HELPER int bounded(int value, i64 most) { return max(0, min(value, (int)most)); }

struct Sizes {
  i64 time, batch, symbols, length, longest, blank;
  HELPER int places() const { return length + 1; }
  HELPER int states() const { return (longest + 1) * places(); }
};

// A row's softmax is exp(x - peak - log_total).
struct Normalizer {
  float peak, log_total;
  HELPER double log_probability(float logit) const { return (double)logit - peak - log_total; }
};

// A block for each frame of each sample.
KERNEL normalize_frames(In logits, Out normalizers, i64 symbols) {
  const Softmax s = softmax_of(logits + blockIdx.x * symbols, symbols);
  if (threadIdx.x == 0) ((Normalizer*)normalizers)[blockIdx.x] = {s.peak, logf(s.total)};
}

// A block for each sample. `table` is (batch, 3, states): each state's id, the next state with that
// id, and whether it is the first. The blanks are not linked.
KERNEL lattice_states(const int* grams, int* table, Sizes n) {
  const int states = n.states(), places = n.places();
  int *ids = table + (i64)blockIdx.x * 3 * states, *next = ids + states, *is_first = next + states;
  OVER_BLOCK(state, states) {
    const int j = (int)state / places, i = (int)state % places;
    const int id = j == 0   ? n.blank
                   : i == 0 ? -1
                            : grams[(blockIdx.x * n.length + i - 1) * n.longest + j - 1];
    ids[state] = id < n.symbols ? id : -1;
    is_first[state] = j > 0 && ids[state] >= 0;
  }
  __syncthreads();
  OVER_BLOCK(state, states) {
    int other = state < places || ids[state] < 0 ? states : state + 1;
    while (other < states && ids[other] != ids[state]) ++other;
    next[state] = other;
    if (other < states) is_first[other] = false;
  }
}

// The grid is (samples, directions), and `masses` is (directions, batch, kept, states), where
// `kept` is the number of frames, or 2 for the loss alone. Forwards, a mass is that of the paths
// from the start into a state; backwards, from it to the end. Both include the state's emission.
KERNEL lattice_paths(In logits, In normalizers, const int* table, const int* frames,
                     const int* lengths, double* masses, Out loss, i64 kept, double hopeless,
                     Sizes n) {
  const i64 sample = blockIdx.x;
  const bool backwards = blockIdx.y;
  const int states = n.states(), places = n.places(), live = bounded(frames[sample], n.time);
  const int end = bounded(lengths[sample], n.length), longest = n.longest;
  const int* ids = table + sample * 3 * states;
  const auto at = [&](int t) {
    return masses + ((backwards * n.batch + sample) * kept + (kept == 2 ? t & 1 : t)) * states;
  };

  for (int step = 0; step < live; ++step) {
    const int t = backwards ? live - 1 - step : step;
    const Normalizer normalizer = ((const Normalizer*)normalizers)[t * n.batch + sample];
    In frame = logits + (t * n.batch + sample) * n.symbols;
    for (int state = threadIdx.x; state < states; state += blockDim.x) {
      const int id = ids[state], j = state / places, i = state - j * places;
      const float logit = id < 0 ? 0 : frame[id];
      double mass;
      if (step == 0) {
        mass = (backwards ? i == end : i == j) ? 0 : -INF;
      } else if (backwards) {
        mass = pooled(at(t + 1), [&](auto visit) {
          visit(state);
          for (int k = 0; k <= longest && i + k < places; ++k)
            if (ids[k * places + i + k] != id) visit(k * places + i + k);
        });
      } else {
        mass = pooled(at(t - 1), [&](auto visit) {
          visit(state);
          for (int source = i - j; i >= j && source < states; source += places)
            if (ids[source] != id) visit(source);
        });
      }
      at(t)[state] = id < 0 ? -INF : mass + normalizer.log_probability(logit);
    }
    __syncthreads();
  }
  if (backwards || threadIdx.x > 0) return;
  double total = end == 0 ? 0 : -INF;
  if (live > 0)
    total = pooled(at(live - 1), [&](auto visit) {
      for (int state = end; state < states; state += places) visit(state);
    });
  loss[sample] = total < -hopeless ? INF : 0 - total;
}

// A block for each frame of each sample. A state's chance of lying on the path is a softmax over
// the frame's states, so that rounding in the masses cannot add up from frame to frame.
KERNEL lattice_grad(In logits, In normalizers, const int* table, const int* frames,
                    const double* masses, In loss, float* grad, Sizes n) {
  const i64 t = blockIdx.x / (unsigned)n.batch, sample = blockIdx.x % (unsigned)n.batch;
  const int states = n.states();
  const int *ids = table + sample * 3 * states, *next = ids + states, *is_first = next + states;
  const Normalizer normalizer = ((const Normalizer*)normalizers)[blockIdx.x];
  const bool counts = t < frames[sample] && loss[sample] != INF;
  In frame = logits + blockIdx.x * n.symbols;
  float* row = grad + blockIdx.x * n.symbols;
  OVER_BLOCK(i, n.symbols) row[i] = counts ? expf(normalizer.log_probability(frame[i])) : 0.0f;
  if (!counts) return;

  const double *into = masses + (sample * n.time + t) * states;
  const double* onward = into + n.batch * n.time * states;
  const auto through = [&](int state) -> double {
    if (into[state] == -INF) return -INF;
    return into[state] + (onward[state] - normalizer.log_probability(frame[ids[state]]));
  };
  double peak = -INF, total = 0, blanks = 0;
  OVER_BLOCK(state, states) peak = fmax(peak, through(state));
  peak = across_block(peak, [](double a, double b) { return fmax(a, b); });
  const auto part = [&](int state) { return expf((float)(through(state) - peak)); };
  OVER_BLOCK(state, states) (state < n.places() ? blanks : total) += part(state);
  blanks = block_sum(blanks);
  total = block_sum(total) + blanks;
  __syncthreads();  // the row has been written
  if (threadIdx.x == 0) row[n.blank] -= blanks / total;
  OVER_BLOCK(first, states) {
    if (!is_first[first]) continue;
    float sum = 0;
    for (int state = first; state < states; state = next[state]) sum += part(state);
    row[ids[first]] -= sum / total;
  }
}
