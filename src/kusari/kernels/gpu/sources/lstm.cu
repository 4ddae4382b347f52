// The gates of an LSTM. Each thread takes one of the n units of a step's rows.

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

// `start` is the step's first row in the packed arrays; `lateral`, h and c begin with it.
KERNEL lstm_step(Out gates, In lateral, In bias, Out h, Out c, Out y, Out h_prev, Out c_prev,
                 i64 start, i64 width, i64 n) {
  OVER_GRID(i, n) {
    const i64 unit = i % width, in_step = 4 * (i - unit) + unit, packed = start * width + i;
    float* mine = gates + 4 * start * width + in_step;
    for (i64 k = 0; k < 4 * width; k += width) mine[k] += lateral[in_step + k] + bias[unit + k];
    const Gates now = Gates::from_blocks(mine, width).activated();
    now.to_blocks(mine, width);
    h_prev[packed] = h[i];
    c_prev[packed] = c[i];
    c[i] = now.cell(c[i]);
    y[packed] = h[i] = now.output * tanhf(c[i]);
  }
}

KERNEL lstm_step_grad(In gates, In c_prev, In gy, In gh, Out gc, Out g_gates, i64 start, i64 width,
                      i64 n) {
  OVER_GRID(i, n) {
    const i64 packed = start * width + i, first = 4 * packed - 3 * (i % width);
    const Gates now = Gates::from_blocks(gates + first, width);
    now.slopes(c_prev[packed], gc[i], gh[i] + gy[packed]).to_blocks(g_gates + first, width);
  }
}
