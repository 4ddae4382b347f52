// The lattice of CTC and Gram-CTC, as kernels/lattice.py describes it. State (j, i) is number
// j * places + i. Lengths and ids are bounded here, since their checks may not have been read yet.

struct Lattice {
  const int* grams;
  int places, longest, blank, symbols;

  HELPER int states() const { return (longest + 1) * places; }

  HELPER int id(int state) const {
    const int j = state / places, i = state % places;
    const int found = j == 0 ? blank : i == 0 ? -1 : grams[(i - 1) * longest + j - 1];
    return found < symbols ? found : -1;
  }

  template <class Visit>
  HELPER void over_sources(int state, Visit visit) const {
    const int i = state % places - state / places, mine = id(state);
    visit(state);
    for (int source = i; i >= 0 && source < states(); source += places)
      if (id(source) != mine) visit(source);
  }

  template <class Visit>
  HELPER void over_targets(int state, Visit visit) const {
    const int i = state % places, mine = id(state);
    visit(state);
    for (int j = 0; j <= longest && i + j < places; ++j)
      if (id(j * places + i + j) != mine) visit(j * places + i + j);
  }
};

// A sum of masses, which are logarithms: each one's share is exp(mass - peak) / total.
struct Pool {
  double peak, total;
  HELPER double mass() const { return peak + log(total); }
  HELPER double part(double mass) const { return exp(mass - (peak == -INF ? 0 : peak)); }
};

template <class Over>
HELPER Pool pooled(const double* masses, Over over) {
  Pool pool = {-INF, 0};
  over([&](int state) { pool.peak = fmax(pool.peak, masses[state]); });
  over([&](int state) { pool.total += pool.part(masses[state]); });
  if (pool.total < 1) pool.total = 1;
  return pool;
}

HELPER int bounded(int value, i64 most) { return max(0, min(value, (int)most)); }

// A block for each frame of each sample.
KERNEL normalize_frames(In logits, Out normalizers, i64 symbols) {
  const Softmax s = softmax_of(logits + blockIdx.x * symbols, symbols);
  if (threadIdx.x == 0) ((Softmax*)normalizers)[blockIdx.x] = s;
}

// A block for each sample. `history` is (batch, kept, states). If `kept` is time + 1, it is left
// holding each state's probability of lying on the path; 2 is enough for the loss alone.
KERNEL lattice_paths(In logits, In normalizers, const int* grams, const int* frames,
                     const int* lengths, double* history, double* scratch, Out loss, i64 time,
                     i64 kept, i64 with_grad, i64 length, i64 longest, i64 blank, i64 symbols,
                     double hopeless) {
  const i64 sample = blockIdx.x, batch = gridDim.x;
  const Lattice lattice = {grams + sample * length * longest, (int)length + 1, (int)longest,
                           (int)blank, (int)symbols};
  const int states = lattice.states(), live = bounded(frames[sample], time);
  const int end = bounded(lengths[sample], length);
  const auto after = [&](int t) { return history + (sample * kept + t % kept) * states; };
  const auto arriving = [&](int t, int state) {
    return pooled(after(t), [&](auto visit) { lattice.over_sources(state, visit); });
  };

  OVER_BLOCK(state, states) after(0)[state] = state == 0 ? 0 : -INF;
  __syncthreads();
  for (int t = 0; t < live; ++t) {
    const Softmax s = ((const Softmax*)normalizers)[t * batch + sample];
    In frame = logits + (t * batch + sample) * symbols;
    OVER_BLOCK(state, states) {
      const int id = lattice.id(state);
      const double emission = id < 0 ? -INF : (double)frame[id] - s.peak - log((double)s.total);
      after(t + 1)[state] = arriving(t, state).mass() + emission;
    }
    __syncthreads();
  }
  const Pool last = pooled(after(live), [&](auto visit) {
    for (int state = end; state < states; state += lattice.places) visit(state);
  });
  if (threadIdx.x == 0) loss[sample] = last.mass() < -hopeless ? INF : 0 - last.mass();
  if (!with_grad) return;

  __syncthreads();
  OVER_BLOCK(state, states) {
    double& mass = after(live)[state];
    mass = state % lattice.places == end ? last.part(mass) / last.total : 0;
  }
  Pool* pools = (Pool*)scratch + sample * states;
  for (int t = live - 1; t > 0; --t) {
    OVER_BLOCK(state, states) pools[state] = arriving(t, state);
    __syncthreads();
    OVER_BLOCK(state, states) {
      double flow = 0;
      lattice.over_targets(state, [&](int target) {
        flow += after(t + 1)[target] * pools[target].part(after(t)[state]) / pools[target].total;
      });
      after(t)[state] = flow;
    }
    __syncthreads();
  }
}

// A block for each frame of each sample.
KERNEL lattice_grad(In logits, In normalizers, const int* grams, const int* frames,
                    const double* history, In loss, float* grad, i64 batch, i64 length, i64 longest,
                    i64 blank, i64 symbols) {
  const i64 t = blockIdx.x / batch, sample = blockIdx.x % batch, kept = gridDim.x / batch + 1;
  const Lattice lattice = {grams + sample * length * longest, (int)length + 1, (int)longest,
                           (int)blank, (int)symbols};
  const Softmax s = ((const Softmax*)normalizers)[blockIdx.x];
  const bool counts = t < frames[sample] && loss[sample] != INF;
  In frame = logits + blockIdx.x * symbols;
  float* row = grad + blockIdx.x * symbols;
  OVER_BLOCK(i, symbols) row[i] = counts ? expf(frame[i] - s.peak) / s.total : 0.0f;
  __syncthreads();
  if (!counts) return;
  // Each symbol is one thread's, which adds its states in order.
  const double* on_path = history + (sample * kept + t + 1) * lattice.states();
  for (int state = 0; state < lattice.states(); ++state) {
    const int id = lattice.id(state);
    if (id >= 0 && id % blockDim.x == threadIdx.x) row[id] -= on_path[state];
  }
}
