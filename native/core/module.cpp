// The Python module, and the only code that touches NumPy's C API.
#include <unistd.h>

#include "core/kernel.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

namespace kusari::python {
namespace {

std::vector<std::pair<const char*, Entry>>& kernels() {
  static std::vector<std::pair<const char*, Entry>> list;
  return list;
}

template <class T>
bool read_array(PyObject* object, int type, Array<T>& value) {
  if (!PyArray_CheckExact(object)) return false;
  auto* array = reinterpret_cast<PyArrayObject*>(object);
  const int rank = PyArray_NDIM(array);
  if (PyArray_TYPE(array) != type || rank > kMostAxes || !PyArray_ISBEHAVED_RO(array)) return false;
  value.data = static_cast<T*>(PyArray_DATA(array));
  value.shape.rank = value.strides.rank = rank;
  for (int axis = 0; axis < rank; ++axis) {
    const Index length = value.shape[axis] = PyArray_DIM(array, axis);
    if (length == 0) return false;
    value.strides[axis] = length == 1 ? 1 : PyArray_STRIDE(array, axis) / Index(sizeof(T));
  }
  return true;
}

// The array's base keeps the buffer, which so returns to the cache when the last view has died.
template <class T>
nb::object write_array(Array<T>& value, int type) {
  if (!value.owner) throw std::logic_error("A kernel returned memory that it does not own.");
  npy_intp shape[kMostAxes], strides[kMostAxes];
  for (int axis = 0; axis < value.rank(); ++axis) {
    shape[axis] = value.shape[axis];
    strides[axis] = value.strides[axis] * Index(sizeof(T));
  }
  nb::object array = nb::steal(PyArray_New(&PyArray_Type, value.rank(), shape, type, strides,
                                           value.data, 0, NPY_ARRAY_WRITEABLE, nullptr));
  if (!array) throw nb::python_error();
  Buffer::Block* block = value.owner.detach();
  PyObject* base = PyCapsule_New(block, nullptr, [](PyObject* capsule) {
    Buffer::drop(static_cast<Buffer::Block*>(PyCapsule_GetPointer(capsule, nullptr)));
  });
  if (!base) Buffer::drop(block);
  if (!base || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), base) < 0) {
    throw nb::python_error();
  }
  return array;
}

nb::list instruction_sets() {
  nb::list names;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      names.append("avx512");
    }
    names.append("avx2");
  }
#endif
  names.append("baseline");
  return names;
}

// While Python exits, it ends a daemon thread that asks for the GIL by unwinding its stack. That
// would abort the process at the first destructor, so the thread stops here, as in Python 3.14.
[[gnu::noinline]] void take_gil(PyThreadState* state) {
  struct Stop {
    bool unwinding = true;
    ~Stop() {
      while (unwinding) pause();
    }
  } stop;
  PyEval_RestoreThread(state);
  stop.unwinding = false;
}

nb::object run_kernel(const char* name, Entry entry, PyObject* arguments) {
  prepare_to_throw();
  age_cached_buffers();
  try {
    return entry(arguments);
  } catch (const std::bad_alloc& error) {
    char amount[32] = "working memory";  // the standard containers do not say how much
    if (const auto* known = dynamic_cast<const OutOfMemory*>(&error)) {
      const char* units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
      const int unit = std::min(6, int(std::log2(std::max(known->bytes, 1.0))) / 10);
      std::snprintf(amount, sizeof(amount), "%.4g %s", std::ldexp(known->bytes, -10 * unit),
                    units[unit]);
    }
    PyErr_Format(PyExc_MemoryError,
                 "Unable to allocate %s in the kernel '%s'. Check the shapes, or use a smaller "
                 "batch.",
                 amount, name);
    return {};  // null, which tells Python of the error
  }
}

}  // namespace

WithoutGil::~WithoutGil() { take_gil(state_); }

bool add_kernel(const char* name, Entry entry) {
  kernels().emplace_back(name, entry);
  return true;
}

bool read(PyObject* object, Tensor& value) { return read_array(object, NPY_FLOAT32, value); }
bool read(PyObject* object, Integers& value) { return read_array(object, NPY_INT32, value); }

bool read(PyObject* object, Target& value) {
  return read_array(object, NPY_FLOAT32, value) &&
         PyArray_ISWRITEABLE(reinterpret_cast<PyArrayObject*>(object));
}

bool read(PyObject* object, Index& value) {
  if (!PyLong_Check(object) && !PyArray_IsScalar(object, Integer)) return false;
  value = PyNumber_AsSsize_t(object, nullptr);  // clips what is too large
  return true;
}

bool read(PyObject* object, double& value) {
  if (!PyFloat_Check(object) && !PyLong_Check(object) && !PyArray_IsScalar(object, Floating)) {
    return false;
  }
  value = PyFloat_AsDouble(object);
  if (value != -1 || !PyErr_Occurred()) return true;
  PyErr_Clear();
  return false;
}

bool read(PyObject* object, bool& value) {
  value = object == Py_True;
  return PyBool_Check(object);
}

bool read(PyObject* object, Axes& value) {
  if (!PyTuple_Check(object) || PyTuple_GET_SIZE(object) > kMostAxes) return false;
  value.rank = PyTuple_GET_SIZE(object);
  for (int i = 0; i < value.rank; ++i) {
    if (!read(PyTuple_GET_ITEM(object, i), value[i])) return false;
  }
  return true;
}

bool read(PyObject* object, Windows& value) {
  constexpr Index WindowAxis::* kFields[] = {&WindowAxis::ksize,   &WindowAxis::stride,
                                             &WindowAxis::pad,     &WindowAxis::dilate,
                                             &WindowAxis::in_size, &WindowAxis::out_size};
  if (!PyTuple_Check(object) || PyTuple_GET_SIZE(object) != 6) return false;
  for (int i = 0; i < 6; ++i) {
    Axes field;
    if (!read(PyTuple_GET_ITEM(object, i), field) || field.rank < 1 || field.rank > 3) return false;
    if (i > 0 && field.rank != value.rank) return false;
    value.rank = field.rank;
    // Within these limits, no product that describes a position overflows.
    const Index least = kFields[i] == &WindowAxis::pad ? 0 : 1, most = i < 4 ? 1 << 20 : 1 << 30;
    for (int axis = 0; axis < field.rank; ++axis) {
      if (field[axis] < least || field[axis] > most) return false;
      value.axes[3 - field.rank + axis].*kFields[i] = field[axis];
    }
  }
  return value.taps() <= 1 << 24;
}

nb::object write(Tensor value) { return write_array(value, NPY_FLOAT32); }
nb::object write(Integers value) { return write_array(value, NPY_INT32); }

}  // namespace kusari::python

// One more level of macros expands KUSARI_BUILD before NB_MODULE pastes it into a name.
#define KUSARI_MODULE(name, variable) NB_MODULE(name, variable)

KUSARI_MODULE(KUSARI_BUILD, module) {
  using namespace kusari::python;
  if (_import_array() < 0) throw nb::python_error();
  module.def("instruction_sets", instruction_sets);
  module.def("threads", kusari::thread_count);
  module.def("set_threads", kusari::set_thread_count);
  module.def("rehearse_threads", kusari::rehearse_threads);
  for (const auto& kernel : kernels()) {
    module.def(kernel.first, [kernel](nb::args args) {
      return run_kernel(kernel.first, kernel.second, args.ptr());
    });
  }
}
