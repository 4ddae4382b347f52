// Runs a list of steps over the arrays of one call.
#include <chrono>

#include "plans/step.h"

namespace kusari::plans {
namespace {

constexpr Index kMostSlots = 1 << 24;

struct Plan {
  std::vector<std::shared_ptr<Step>> steps;
  std::vector<Index> slots, ends;
  Index floats = 0;  // of all its slots together
};

template <class T>
constexpr const char* kCapsule = std::is_same_v<T, Step> ? "kusari.step" : "kusari.plan";

template <class T>
python::Object capsule_of(std::shared_ptr<T> value) {
  auto held = std::make_unique<std::shared_ptr<T>>(std::move(value));
  python::Object capsule = python::own(PyCapsule_New(held.get(), kCapsule<T>, [](PyObject* self) {
    delete static_cast<std::shared_ptr<T>*>(PyCapsule_GetPointer(self, kCapsule<T>));
  }));
  held.release();
  return capsule;
}

template <class T>
struct Held {
  std::shared_ptr<T> value;
};

template <class T>
bool read(PyObject* object, Held<T>& held) {
  if (!PyCapsule_IsValid(object, kCapsule<T>)) return false;
  held.value = *static_cast<std::shared_ptr<T>*>(PyCapsule_GetPointer(object, kCapsule<T>));
  return true;
}

python::Object write(Held<Plan> plan) { return capsule_of(std::move(plan.value)); }

Held<Plan> make_plan(const std::vector<Held<Step>>& steps) {
  auto plan = std::make_shared<Plan>();
  std::vector<Index> ends;
  for (const auto& held : steps) {
    const Step& step = *plan->steps.emplace_back(held.value);
    for (size_t i = 0; i < step.slots.size(); ++i) {
      ends.resize(std::max<Index>(ends.size(), step.slots[i] + 1));
      ends[step.slots[i]] = std::max(ends[step.slots[i]], step.ends[i]);
    }
  }
  for (size_t slot = 0; slot < ends.size(); ++slot) {
    if (!ends[slot]) continue;
    plan->slots.push_back(slot);
    plan->ends.push_back(ends[slot]);
    plan->floats += ends[slot];
  }
  return {plan};
}
KERNEL(make_plan);

// `arrays` is a list with an array for each slot in use, dense in some order of its axes.
void run_plan(const Held<Plan>& held, const Given& arrays) {
  const Plan& plan = *held.value;
  const Index count = plan.slots.empty() ? 0 : plan.slots.back() + 1;
  require(PyList_Check(arrays.object) && PyList_Size(arrays.object) >= count);
  const std::unique_ptr<float*[]> frame(new float*[count]);
  for (size_t i = 0; i < plan.slots.size(); ++i) {
    Tensor array;
    require(python::read(PyList_GetItem(arrays.object, plan.slots[i]), array));
    require(array.size() >= plan.ends[i] &&
            (array.contiguous() || permuted(array, memory_order(array)).contiguous()));
    frame[plan.slots[i]] = array.data;
  }
  std::optional<python::WithoutGil> released;
  if (plan.floats + 100 * plan.steps.size() > 1 << 13) released.emplace();
  using Clock = std::chrono::steady_clock;
  auto start = Clock::now();
  for (const auto& step : plan.steps) {
    step->work(frame.get());
    const auto end = Clock::now();
    step->seconds.store(std::chrono::duration<float>(end - start).count(),
                        std::memory_order_relaxed);
    start = end;
  }
}
KERNEL(run_plan);

double step_seconds(const Held<Step>& step) { return step.value->seconds; }
KERNEL(step_seconds);

// Unfilled memory from the cache of buffers.
Tensor plan_memory(Index floats) {
  require(floats > 0);
  return empty({floats});
}
KERNEL(plan_memory);

double vector_lanes(Index) { return kLanes; }
KERNEL(vector_lanes);

}  // namespace

bool read(PyObject* object, Place& value) {
  return read_fields(object, value.slot, value.offset, value.shape, value.strides);
}

python::Object write(std::shared_ptr<Step> step) { return capsule_of(std::move(step)); }

void Step::note(const Place& place) {
  require(place.slot >= 0 && place.slot < kMostSlots && place.strides.rank == place.rank());
  double low = place.offset, high = place.offset, size = 1;
  for (int axis = 0; axis < place.rank(); ++axis) {
    require(place.shape[axis] > 0 && std::abs(double(place.strides[axis])) < kMostFloats);
    (place.strides[axis] < 0 ? low : high) += place.strides[axis] * (place.shape[axis] - 1.0);
    size *= place.shape[axis];
  }
  require(low >= 0 && high < kMostFloats && size < kMostFloats);
  slots.push_back(place.slot);
  ends.push_back(Index(high) + 1);
}

}  // namespace kusari::plans
