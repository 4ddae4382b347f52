// The steps of a compiled plan. See kusari/compiler/lowering.py.
//
// A step is made once, from shapes and places, by a function that is marked STEP(name). Python
// calls that as `plan_name`. It must `require` all that its run relies on, and the run may touch
// nothing outside the places among its arguments.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "core/kernel.h"

namespace kusari::plans {

// The memory of one run: where each slot starts.
using Frame = float* const*;
using Work = std::function<void(Frame)>;

// A strided array in one of the slots.
struct Place {
  Index slot = 0, offset = 0;
  Axes shape, strides;

  int rank() const { return shape.rank; }
  float* at(Frame frame) const { return frame[slot] + offset; }
  Tensor unbound() const { return {nullptr, shape, strides, {}}; }
  Tensor in(Frame frame) const { return {at(frame), shape, strides, {}}; }

  bool runs_along(int axis) const { return shape[axis] == 1 || strides[axis] == 1; }
  bool is_vector(Index length) const { return shape == Axes{length} && runs_along(0); }
  bool is_matrix(Index rows, Index columns) const {
    return shape == Axes{rows, columns} && runs_along(1);
  }
};

using Optional = std::optional<Place>;

inline float* at(const Optional& place, Frame frame) { return place ? place->at(frame) : nullptr; }

struct Step {
  Work work;
  std::vector<Index> slots, ends;  // it stays below these elements of those slots
  std::atomic<float> seconds{0};   // of its latest run

  void note(const Place& place);
  void note(const Optional& place) {
    if (place) note(*place);
  }
  void note(const std::vector<Place>& places) {
    for (const Place& place : places) note(place);
  }
  template <class T>
  auto note(const T& group) -> decltype(group.note_in(*this)) {
    group.note_in(*this);
  }
  template <class... Ignored>
  void note(const Ignored&...) {}
};

// A Python object as it is.
struct Given {
  PyObject* object;
};

inline bool read(PyObject* object, Given& value) {
  value.object = object;
  return true;
}

bool read(PyObject* object, Place& value);
python::Object write(std::shared_ptr<Step> step);

// Reads a tuple into as many variables.
template <class... T>
bool read_fields(PyObject* object, T&... fields) {
  using python::read;
  if (!PyTuple_Check(object) || PyTuple_Size(object) != sizeof...(T)) return false;
  Index i = 0;
  return (read(PyTuple_GetItem(object, i++), fields) && ...);
}

template <auto Make, class... Args>
auto step_maker(Work (*)(Args...)) {
  return +[](Args... args) {
    auto step = std::make_shared<Step>();
    (step->note(args), ...);
    step->work = Make(args...);
    return step;
  };
}

}  // namespace kusari::plans

#define STEP(name)                                                  \
  [[maybe_unused]] const bool name##_is_added = python::add_kernel( \
      "plan_" #name,                                                \
      [](PyObject* arguments) { return python::call(step_maker<name>(name), arguments); })
