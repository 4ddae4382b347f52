// Products with weights that were packed beforehand, and the last step that finishes them.
#pragma once

#include "plans/formulas.h"
#include "products/tile.h"

namespace kusari::plans {

// A panel has kPanelVectors vectors of output channels, and a last one more or fewer.
constexpr int kPanelVectors = kTileVectors, kWidestPanel = kRegisters == 32 ? 4 : 3;

// Some output channels of one group. Their weights are `depth` rows of `step` floats.
struct Panel {
  Index group, column, width, step, offset;
};

std::vector<Panel> panels_of(Index groups, Index outputs_per_group, Index depth);

inline Index packed_floats(Index groups, Index outputs_per_group, Index depth) {
  return checked_product(groups * round_up(outputs_per_group, kLanes), depth);
}

// Packs one panel of `weights`, which are (outputs, inputs, height, width), tap by tap.
void pack_panel(const Tensor& weights, const Panel& panel, float* to);

// The distance between the pixels of (batch, channels, height, width), which must lie evenly and
// have their channels side by side.
Index pixel_step(const Place& images);

// A `Last` whose places have been found. The residual starts at the first row in question.
struct Finish {
  const float *scale = nullptr, *shift = nullptr, *residual = nullptr;
  Index residual_step = 0;
  bool clips = false;
  float low = 0, high = 0;

  template <class Lanes>
  KUSARI_INLINE Vec operator()(Vec sum, Index row, Index column, Lanes lanes) const {
    if (scale) sum *= load(scale + column, lanes);
    if (shift) sum += load(shift + column, lanes);
    if (residual) sum += load(residual + row * residual_step + column, lanes);
    return clips ? at_most(at_least(sum, low), high) : sum;
  }
  Finish from_row(Index row) const {
    Finish moved = *this;
    if (residual) moved.residual += row * residual_step;
    return moved;
  }
};

// activation(sum * scale + shift + residual), where each part may be absent. A clip is done in the
// registers, and any other activation while the results are in the cache.
struct Last {
  Optional scale, shift, residual;
  std::optional<Formula> activation;
  Index residual_step = 0;

  void note_in(Step& step) const { step.note(scale), step.note(shift), step.note(residual); }
  void fit(const Axes& shape);
  const Formula* later() const { return activation && !clips_ ? &*activation : nullptr; }
  double cycles_per_vector() const { return 2 + (later() ? activation->cycles : 0); }
  Finish in(Frame frame) const {
    return {at(scale, frame), at(shift, frame),           at(residual, frame),       residual_step,
            clips_,           clips_ ? activation->p : 0, clips_ ? activation->q : 0};
  }

 private:
  bool clips_ = false;
};

bool read(PyObject* object, Last& value);

// A row of the left factor is `runs` runs of `run` floats, which start at `offsets`.
struct Runs {
  const Index* offsets;
  Index runs, run;
};

// Multiplies rows, given by pointers, with a panel's `weights`, and writes them to
// `result[i] + place`. Meanwhile it fetches as many floats from `next`, unless that is null.
void multiply_panel(const float* const* left, float* const* result, Index place, Index rows,
                    const Runs& runs, const Panel& panel, const float* weights,
                    const Finish& finish, const float* next);

}  // namespace kusari::plans
