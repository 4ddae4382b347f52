// Makes C++ functions callable from Python. A kernel's file includes this, and says KERNEL(name).
//
// Arguments may be Tensor, Target, Integers, Axes, Windows, double, Index, bool, or an optional or
// vector of those. Results may be void, Tensor, Integers, double, or an optional or a tuple of
// those. If an argument is of another kind, or the kernel throws Unsupported, Python gets
// NotImplemented and runs its own version. A kernel must check every shape that it relies on.
#pragma once

#include <Python.h>

#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "core/loop.h"
#include "core/threads.h"
#include "core/vector_math.h"
#include "core/windows.h"

namespace kusari {
namespace python {

// Thrown when a call into Python has failed, and has left its exception set.
struct Raised {};

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Object = std::unique_ptr<PyObject, Release>;

// Takes over the new reference that a call into Python returned.
inline Object own(PyObject* object) {
  if (!object) throw Raised();
  return Object(object);
}

inline Object borrow(PyObject* object) { return Object(Py_NewRef(object)); }

bool read(PyObject* object, Tensor& value);
bool read(PyObject* object, Target& value);
bool read(PyObject* object, Integers& value);
bool read(PyObject* object, Halves& value);
bool read(PyObject* object, Axes& value);
bool read(PyObject* object, Windows& value);
bool read(PyObject* object, double& value);
bool read(PyObject* object, Index& value);
bool read(PyObject* object, bool& value);

template <class T>
bool read(PyObject* object, std::optional<T>& value) {
  return object == Py_None || read(object, value.emplace());
}

template <class T>
bool read(PyObject* object, std::vector<T>& values) {
  if (!PyTuple_Check(object)) return false;  // a list could change while the GIL is released
  values.resize(PyTuple_Size(object));
  for (size_t i = 0; i < values.size(); ++i) {
    if (!read(PyTuple_GetItem(object, i), values[i])) return false;
  }
  return true;
}

Object write(Tensor value);
Object write(Integers value);
Object write(Halves value);
inline Object write(double value) { return own(PyFloat_FromDouble(value)); }

template <class T>
Object write(std::optional<T> value) {
  return value ? write(std::move(*value)) : borrow(Py_None);
}

template <class... T>
Object write(std::tuple<T...> values) {
  const auto pack = [](T&... value) {
    return own(PyTuple_Pack(sizeof...(T), write(std::move(value)).get()...));
  };
  return std::apply(pack, values);
}

// Lets other Python threads run. If the interpreter exits meanwhile, the destructor never returns.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

template <class T>
Index elements(const T& value) {
  if constexpr (std::is_base_of_v<Tensor, T> || std::is_same_v<Halves, T>) return value.size();
  if constexpr (std::is_same_v<std::vector<Tensor>, T>) {
    return value.empty() ? 0 : value.size() * value[0].size();
  }
  return 0;
}

template <class Result, class... Args, size_t... I>
Object call(Result (*kernel)(Args...), PyObject* arguments, std::index_sequence<I...>) {
  std::tuple<std::decay_t<Args>...> values;
  if (PyTuple_Size(arguments) == sizeof...(Args) &&
      (read(PyTuple_GetItem(arguments, I), std::get<I>(values)) && ...)) {
    const auto run = [&] {
      // Getting the GIL back from a busy thread takes far longer than a small kernel does.
      std::optional<WithoutGil> released;
      if ((elements(std::get<I>(values)) + ...) > 1 << 15) released.emplace();
      return kernel(std::get<I>(values)...);
    };
    try {
      if constexpr (std::is_void_v<Result>) {
        run();
        return borrow(Py_None);
      } else {
        return write(run());
      }
    } catch (const Unsupported&) {
    }
  }
  return borrow(Py_NotImplemented);
}

using Entry = Object (*)(PyObject* arguments);
bool add_kernel(const char* name, Entry entry);

template <class Result, class... Args>
Object call(Result (*kernel)(Args...), PyObject* arguments) {
  return call(kernel, arguments, std::index_sequence_for<Args...>());
}

}  // namespace python
}  // namespace kusari

#define KERNEL(name)                            \
  [[maybe_unused]] const bool name##_is_added = \
      python::add_kernel(#name, [](PyObject* arguments) { return python::call(name, arguments); })
