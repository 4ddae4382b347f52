// Quick ways to tell that what a plan relies on has not changed.
#include <cstring>

#include "plans/step.h"

namespace kusari::plans {
namespace {

using Words = uint32_t __attribute__((vector_size(kLanes * 4)));

// Every step is one-to-one in the state and in the word, so a change of one word always shows.
uint64_t digest(const char* bytes, Index size, uint64_t seed) {
  constexpr Index kChains = 8, kStride = kChains * sizeof(Words);
  Words states[kChains] = {};
  const auto absorb = [&](const char* from) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (Index i = 0; i < kChains; ++i) {
      const Words mixed =
          (states[i] ^ Words(load(reinterpret_cast<const float*>(from) + i * kLanes))) *
          0x9E3779B1u;
      states[i] = (mixed ^ mixed >> 15) + 0x7F4A7C15u;
    }
  };
  const auto mix = [&](uint64_t word) {
    seed = (seed ^ word) * 0x9E3779B97F4A7C15ull;
    seed ^= seed >> 29;
  };
  Index at = 0;
  if (size >= 2 * kStride && uintptr_t(bytes) % alignof(float) == 0) {
    for (; at + kStride <= size; at += kStride) absorb(bytes + at);
    uint64_t words[kStride / 8];
    std::memcpy(words, states, kStride);
    for (uint64_t word : words) mix(word);
  }
  uint64_t word;
  for (; at + 8 <= size; at += 8) std::memcpy(&word, bytes + at, 8), mix(word);
  word = 0;
  if (at < size) std::memcpy(&word, bytes + at, size - at);
  mix(word + size);
  return seed;
}

// Returns a number that changes with the contents of a tuple of contiguous arrays of any dtype.
double fingerprint(const Given& arrays) {
  require(PyTuple_Check(arrays.object));
  uint64_t total = 0;
  for (Index i = 0; i < PyTuple_Size(arrays.object); ++i) {
    Py_buffer view;
    if (Tensor x; python::read(PyTuple_GetItem(arrays.object, i), x) && x.contiguous()) {
      total = digest(reinterpret_cast<const char*>(x.data), x.size() * sizeof(float), total);
      continue;
    }
    if (PyObject_GetBuffer(PyTuple_GetItem(arrays.object, i), &view, PyBUF_ANY_CONTIGUOUS) < 0) {
      PyErr_Clear();
      throw Unsupported();
    }
    total = digest(static_cast<const char*>(view.buf), view.len, total);
    PyBuffer_Release(&view);
  }
  return double(total >> 11);
}
KERNEL(fingerprint);

// Counts the items of some dicts and lists, taken in a row, that are not those of the list
// `before`. It only compares addresses, and so touches none of the items. Returns -1 if there are
// more or fewer.
double count_differences(const Given& holders, const Given& before) {
  require(PyTuple_Check(holders.object) && PyList_Check(before.object));
  const Index count = PyList_Size(before.object);
  Index position = 0, different = 0;
  const auto meet = [&](PyObject* item) {
    different += position >= count || item != PyList_GetItem(before.object, position);
    ++position;
  };
  for (Index i = 0, n = PyTuple_Size(holders.object); i < n; ++i) {
    PyObject *holder = PyTuple_GetItem(holders.object, i), *item;
    if (PyDict_Check(holder)) {
      for (Py_ssize_t at = 0; PyDict_Next(holder, &at, nullptr, &item);) meet(item);
    } else {
      require(PyList_Check(holder));
      for (Index j = 0; j < PyList_Size(holder); ++j) meet(PyList_GetItem(holder, j));
    }
  }
  return position == count ? different : -1;
}
KERNEL(count_differences);

}  // namespace
}  // namespace kusari::plans
