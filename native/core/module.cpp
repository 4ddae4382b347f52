// The Python module, and the only code that touches NumPy's C API.
#include "core/kernel.h"
// Python's header, above, must come before the standard ones.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <stdexcept>
#include <thread>

#include "core/platform.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

namespace kusari::python {
namespace {

struct Kernel {
  PyMethodDef method;
  Entry entry;
};

std::vector<Kernel>& kernels() {
  static auto* list = new std::vector<Kernel>;  // Python's functions point into it to the end
  return *list;
}

template <class T>
bool read_array(PyObject* object, int type, Array<T>& value) {
  if (!PyArray_CheckExact(object)) return false;
  auto* array = reinterpret_cast<PyArrayObject*>(object);
  const int rank = PyArray_NDIM(array);
  // On Windows, int and long are both int32, under two numbers.
  const bool has_type =
      PyArray_TYPE(array) == type || (type == NPY_INT32 && PyArray_TYPE(array) == NPY_INT);
  if (!has_type || rank > kMostAxes || !PyArray_ISBEHAVED_RO(array)) return false;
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
Object write_array(Array<T>& value, int type) {
  if (!value.owner) throw std::runtime_error("A kernel returned memory that it does not own.");
  npy_intp shape[kMostAxes], strides[kMostAxes];
  for (int axis = 0; axis < value.rank(); ++axis) {
    shape[axis] = value.shape[axis];
    strides[axis] = value.strides[axis] * Index(sizeof(T));
  }
  Object array = own(PyArray_New(&PyArray_Type, value.rank(), shape, type, strides, value.data, 0,
                                 NPY_ARRAY_WRITEABLE, nullptr));
  Buffer::Block* block = value.owner.detach();
  PyObject* base = PyCapsule_New(block, nullptr, [](PyObject* capsule) {
    Buffer::drop(static_cast<Buffer::Block*>(PyCapsule_GetPointer(capsule, nullptr)));
  });
  if (!base) Buffer::drop(block);
  if (!base || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.get()), base) < 0) {
    throw Raised();
  }
  return array;
}

PyObject* instruction_sets(PyObject*, PyObject*) {
  switch (platform::widest_vectors()) {
    case platform::Vectors::kAvx512:
      return Py_BuildValue("[sss]", "avx512", "avx2", "baseline");
    case platform::Vectors::kAvx2:
      return Py_BuildValue("[ss]", "avx2", "baseline");
    default:
      return Py_BuildValue("[s]", "baseline");
  }
}

PyObject* cores(PyObject*, PyObject*) try {
  const platform::Cores counts = platform::count_cores();
  return Py_BuildValue("ii", counts.present, counts.usable);
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

PyObject* threads(PyObject*, PyObject*) { return PyLong_FromLong(thread_count()); }

PyObject* set_threads(PyObject*, PyObject* arguments) {
  int count;
  if (!PyArg_ParseTuple(arguments, "i", &count)) return nullptr;
  set_thread_count(count);
  return Py_NewRef(Py_None);
}

PyObject* rehearse(PyObject*, PyObject* is_on) {
  return PyFloat_FromDouble(rehearse_threads(is_on == Py_True));
}

// While Python exits, it ends a daemon thread that asks for the GIL by unwinding its stack. That
// would abort the process at the first destructor, so the thread stops here, as in Python 3.14.
[[gnu::noinline]] void take_gil(PyThreadState* state) {
  struct Stop {
    bool unwinding = true;
    ~Stop() {
      while (unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } stop;
  PyEval_RestoreThread(state);
  stop.unwinding = false;
}

// Each kernel's Python function is bound to the kernel's number.
PyObject* run_kernel(PyObject* number, PyObject* arguments) {
  const Kernel& kernel = kernels()[PyLong_AsSize_t(number)];
  prepare_to_throw();
  age_cached_buffers();
  try {
    return kernel.entry(arguments).release();
  } catch (const Raised&) {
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
                 amount, kernel.method.ml_name);
  } catch (const std::out_of_range& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const std::logic_error& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

int fill_module(PyObject* module) try {
  if (_import_array() < 0) return -1;
  for (size_t i = 0; i < kernels().size(); ++i) {
    PyMethodDef& method = kernels()[i].method;
    const Object function =
        own(PyCFunction_NewEx(&method, own(PyLong_FromSize_t(i)).get(), nullptr));
    if (PyModule_AddObjectRef(module, method.ml_name, function.get()) < 0) return -1;
  }
  return 0;
} catch (const Raised&) {
  return -1;
}

PyMethodDef functions[] = {{"instruction_sets", instruction_sets, METH_NOARGS, nullptr},
                           {"cores", cores, METH_NOARGS, nullptr},
                           {"threads", threads, METH_NOARGS, nullptr},
                           {"set_threads", set_threads, METH_VARARGS, nullptr},
                           {"rehearse_threads", rehearse, METH_O, nullptr},
                           {}};

PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void*>(fill_module)},
#if defined(Py_GIL_DISABLED)
                            {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
                            {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kernels", nullptr, 0, functions, slots};

}  // namespace

WithoutGil::~WithoutGil() { take_gil(state_); }

bool add_kernel(const char* name, Entry entry) {
  kernels().push_back({{name, run_kernel, METH_VARARGS, nullptr}, entry});
  return true;
}

bool read(PyObject* object, Tensor& value) { return read_array(object, NPY_FLOAT32, value); }
bool read(PyObject* object, Integers& value) { return read_array(object, NPY_INT32, value); }
bool read(PyObject* object, Halves& value) { return read_array(object, NPY_FLOAT16, value); }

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
  if (!PyTuple_Check(object) || PyTuple_Size(object) > kMostAxes) return false;
  value.rank = PyTuple_Size(object);
  for (int i = 0; i < value.rank; ++i) {
    if (!read(PyTuple_GetItem(object, i), value[i])) return false;
  }
  return true;
}

bool read(PyObject* object, Windows& value) {
  constexpr Index WindowAxis::* kFields[] = {&WindowAxis::ksize,   &WindowAxis::stride,
                                             &WindowAxis::pad,     &WindowAxis::dilate,
                                             &WindowAxis::in_size, &WindowAxis::out_size};
  if (!PyTuple_Check(object) || PyTuple_Size(object) != 6) return false;
  for (int i = 0; i < 6; ++i) {
    Axes field;
    if (!read(PyTuple_GetItem(object, i), field) || field.rank < 1 || field.rank > 3) return false;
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

Object write(Tensor value) { return write_array(value, NPY_FLOAT32); }
Object write(Integers value) { return write_array(value, NPY_INT32); }
Object write(Halves value) { return write_array(value, NPY_FLOAT16); }

}  // namespace kusari::python

PyMODINIT_FUNC KUSARI_INIT() { return PyModuleDef_Init(&kusari::python::definition); }
