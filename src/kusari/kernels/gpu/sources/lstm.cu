// The gates of an LSTM, for a single cell and for a whole layer.

HELPER float sigmoid(float x) {
  const float small = expf(-fabsf(x));
  return (x < 0 ? small : 1.0f) / (1 + small);
}

struct Gates {
  float input, forget, candidate, output;

  HELPER Gates activated() const {
    return {sigmoid(input), sigmoid(forget), tanhf(candidate), sigmoid(output)};
  }

  HELPER float cell(float c_prev) const { return candidate * input + forget * c_prev; }

  // Returns the gradients of the raw gates, and turns gc into that of c_prev.
  HELPER Gates slopes(float c_prev, float& gc, float gh) const {
    const float squashed = tanhf(cell(c_prev));
    const float g = gc + gh * output * (1 - squashed * squashed);
    gc = g * forget;
    return {g * candidate * input * (1 - input), g * c_prev * forget * (1 - forget),
            g * input * (1 - candidate * candidate), gh * squashed * output * (1 - output)};
  }

  // A whole layer keeps a block of `width` columns for each gate.
  HELPER static Gates from_blocks(const float* at, i64 width) {
    return {at[0], at[width], at[2 * width], at[3 * width]};
  }

  HELPER void to_blocks(float* at, i64 width) const {
    at[0] = input, at[width] = forget, at[2 * width] = candidate, at[3 * width] = output;
  }

  // A single cell keeps each unit's four gates side by side.
  HELPER static Gates from_unit(const float* at) { return {at[1], at[2], at[0], at[3]}; }

  HELPER void to_unit(float* at) const {
    at[0] = candidate, at[1] = input, at[2] = forget, at[3] = output;
  }
};

KERNEL lstm_cell(In c_prev, In x, Out c, Out h, i64 n) {
  OVER_GRID(i, n) {
    const Gates gates = Gates::from_unit(x + 4 * i).activated();
    c[i] = gates.cell(c_prev[i]);
    h[i] = gates.output * tanhf(c[i]);
  }
}

KERNEL lstm_cell_grad(In c_prev, In x, In gc, In gh, Out gc_prev, Out gx, i64 n) {
  OVER_GRID(i, n) {
    float g = gc[i];
    Gates::from_unit(x + 4 * i).activated().slopes(c_prev[i], g, gh[i]).to_unit(gx + 4 * i);
    gc_prev[i] = g;
  }
}

// A whole layer, on the packed arrays of kernels/recurrent.py. A large one takes a launch for each
// step, after cuBLAS has found the product with the weights. A small one takes a single launch, in
// which a team of whole warps finds a tile of that product: ROWS sequences by 4 columns.

#define ROWS 8

// Where a step's rows begin and how many it has; likewise for the step that ran before it.
struct Step {
  i64 start, count, last_start, last_count, width;
};

// Calls visit(step, first row, column, is_real) for each tile of each step. All blocks are
// resident, so they can wait for each other; `arrivals` counts them from zero.
template <class Visit>
HELPER void over_tiles(const Step* plan, i64 steps, i64* arrivals, int columns, int team,
                       Visit visit) {
  const int teams = blockDim.x / team;
  for (i64 t = 0; t < steps; ++t) {
    const Step s = plan[t];
    const int tiles = columns * (int)((max(s.count, s.last_count) + ROWS - 1) / ROWS);
    for (int first = blockIdx.x * teams; first < tiles; first += gridDim.x * teams) {
      const int wanted = first + threadIdx.x / team, tile = min(wanted, tiles - 1);
      visit(s, (i64)(tile / columns * ROWS), (i64)(tile % columns), tile == wanted);
      __syncthreads();
    }
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd((unsigned long long*)arrivals, 1ull);
      while (*(volatile i64*)arrivals < (t + 1) * gridDim.x) continue;
      __threadfence();
    }
    __syncthreads();
  }
}

// Returns the product of left(lane / 4) and right(lane % 4) to each lane of a team's first warp.
template <class Left, class Right>
HELPER float products(Left left, Right right, int length, int team) {
  float sums[4 * ROWS] = {};
#pragma unroll 4
  for (int k = threadIdx.x % team; k < length; k += team) {
    float b[4];
    for (int j = 0; j < 4; ++j) b[j] = right(j)[k];
    for (int row = 0; row < ROWS; ++row) {
      const float a = left(row)[k];
      for (int j = 0; j < 4; ++j) sums[4 * row + j] += a * b[j];
    }
  }
  // In each round a lane keeps half of its sums, and hands the other half to its partner.
#pragma unroll
  for (int half = 16; half > 0; half /= 2) {
    const bool upper = threadIdx.x & half;
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const float kept = upper ? sums[i + half] : sums[i], given = upper ? sums[i] : sums[i + half];
      sums[i] = kept + __shfl_xor_sync(0xffffffffu, given, half);
    }
  }
  __shared__ float of_thread[256];
  of_thread[threadIdx.x] = sums[0];
  __syncthreads();
  float total = 0;
  for (int i = 0; i < team; i += 32) total += of_thread[(threadIdx.x + i) % 256];
  return total;
}

struct Layer {
  float* gates;
  const float* bias;
  float *h, *c, *y, *h_prev, *c_prev;
};

// `lateral` holds the four products with the state, `stride` apart.
HELPER void advance(Layer layer, Step s, i64 row, i64 unit, In lateral, i64 stride) {
  const i64 i = row * s.width + unit, packed = s.start * s.width + i;
  float* mine = layer.gates + 4 * packed - 3 * unit;
  float raw[4];
  for (int k = 0; k < 4; ++k)
    raw[k] = mine[k * s.width] + (lateral[k * stride] + layer.bias[k * s.width + unit]);
  const Gates now = Gates::from_blocks(raw, 1).activated();
  const float h_prev = layer.h[i], c_prev = layer.c[i], c = now.cell(c_prev);
  now.to_blocks(mine, s.width);
  layer.h_prev[packed] = h_prev, layer.c_prev[packed] = c_prev, layer.c[i] = c;
  layer.y[packed] = layer.h[i] = now.output * tanhf(c);
}

KERNEL lstm_step_after(Layer layer, In product, Step s, i64 n) {
  OVER_GRID(i, n) {
    const i64 unit = i % s.width;
    advance(layer, s, i / s.width, unit, product + 4 * i - 3 * unit, s.width);
  }
}

// A tile holds one unit's gates. Other teams overwrite h, so it is read from y or first_h.
KERNEL lstm_steps(Layer layer, In weight, In first_h, const i64* table, i64 steps, i64* arrivals,
                  i64 team) {
  const Step* plan = (const Step*)table;
  const i64 width = plan->width;
  __shared__ float lateral[256];
  const int lane = threadIdx.x % (int)team;
  over_tiles(plan, steps, arrivals, width, team, [&](Step s, i64 first, i64 unit, bool is_real) {
    const auto state = [&](int offset) {
      const i64 row = min(first + offset, s.count - 1);
      return (row < s.last_count ? layer.y + s.last_start * width : first_h) + row * width;
    };
    const auto gate = [&](int k) { return weight + (k * width + unit) * width; };
    lateral[threadIdx.x] = products(state, gate, first < s.count ? width : 0, team);
    __syncthreads();
    if (is_real && lane < ROWS && first + lane < s.count)
      advance(layer, s, first + lane, unit, lateral + threadIdx.x + 3 * lane, 1);
  });
}

struct LayerGrad {
  const float *gates, *c_prev, *gy;
  float *gh, *gc, *g_gates;
};

HELPER void step_back(LayerGrad layer, Step s, i64 row, i64 unit) {
  const i64 i = row * s.width + unit, packed = s.start * s.width + i, first = 4 * packed - 3 * unit;
  const Gates now = Gates::from_blocks(layer.gates + first, s.width);
  now.slopes(layer.c_prev[packed], layer.gc[i], layer.gh[i] + layer.gy[packed])
      .to_blocks(layer.g_gates + first, s.width);
}

KERNEL lstm_step_grad_after(LayerGrad layer, Step s, i64 n) {
  OVER_GRID(i, n) step_back(layer, s, i / s.width, i % s.width);
}

// A tile holds four units. It first carries the last step's gradients to gh.
KERNEL lstm_steps_grad(LayerGrad layer, In transposed_weight, const i64* table, i64 steps,
                       i64* arrivals, i64 team) {
  const Step* plan = (const Step*)table;
  const int lane = threadIdx.x % (int)team;
  const i64 width = plan->width, length = 4 * width, fours = (width + 3) / 4;
  over_tiles(plan, steps, arrivals, fours, team, [&](Step s, i64 first, i64 four, bool is_real) {
    const auto slopes = [&](int offset) {
      return layer.g_gates + (s.last_start + min(first + offset, s.last_count - 1)) * length;
    };
    const auto column = [&](int k) {
      return transposed_weight + min(4 * four + k, width - 1) * length;
    };
    const float product = products(slopes, column, first < s.last_count ? length : 0, team);
    const i64 row = first + lane / 4, unit = 4 * four + lane % 4;
    if (!is_real || lane >= 4 * ROWS || unit >= width) return;
    if (row < s.last_count) layer.gh[row * width + unit] = product;
    if (row < s.count) step_back(layer, s, row, unit);
  });
}
