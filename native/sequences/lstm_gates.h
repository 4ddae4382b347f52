// The arithmetic that single LSTM steps and whole layers share.
#pragma once

#include "core/vector_math.h"

namespace kusari {

// Input, forget, candidate and output.
struct LstmGates {
  Vec i, f, a, o;

  KUSARI_INLINE LstmGates activated() const {
    return {sigmoid(i), sigmoid(f), tanh(a), sigmoid(o)};
  }
  KUSARI_INLINE Vec cell(Vec c_prev) const { return a * i + f * c_prev; }

  // Returns the gradients of the raw gates, and turns `gc` into that of the previous cell.
  KUSARI_INLINE LstmGates slopes(Vec c_prev, Vec& gc, Vec gh) const {
    const Vec squashed = tanh(cell(c_prev));
    const Vec g = gc + gh * o * (1.0f - squashed * squashed);
    gc = g * f;
    return {g * a * i * (1.0f - i), g * c_prev * f * (1.0f - f), g * i * (1.0f - a * a),
            gh * squashed * o * (1.0f - o)};
  }
};

}  // namespace kusari
