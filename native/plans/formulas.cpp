#include "plans/formulas.h"

#include "kernels/gates.h"

namespace kusari::plans {
namespace {

template <class F>
KUSARI_INLINE void each_pair(const Block& given, F f) {
  const Block block = given;
  for (Index i = 0; i < block.rows; ++i) {
    const float *a = block.a + i * block.a_step, *b = block.b + i * block.b_step;
    float* to = block.to + i * block.to_step;
    Index j = 0;
    // Loading first lets long chains of latencies overlap, although `to` may be an operand.
    for (; j + 4 * kLanes <= block.columns; j += 4 * kLanes) {
      Vec results[4];
#pragma GCC unroll 4
      for (int v = 0; v < 4; ++v)
        results[v] = f(load(a + j + v * kLanes), load(b + j + v * kLanes));
#pragma GCC unroll 4
      for (int v = 0; v < 4; ++v) store(to + j + v * kLanes, results[v]);
    }
    for (; j + kLanes <= block.columns; j += kLanes) store(to + j, f(load(a + j), load(b + j)));
    if (const Part rest{int(block.columns - j)}; rest.count) {
      put(to + j, f(load(a + j, rest), load(b + j, rest)), rest);
    }
  }
}

#define FORMULA(name, cycles, result)                                            \
  Formula {                                                                      \
    [](const Block& block, [[maybe_unused]] float p, [[maybe_unused]] float q) { \
      each_pair(block, [=](Vec a, [[maybe_unused]] Vec b)                        \
                           __attribute__((always_inline)) { return result; });   \
    },                                                                           \
        name, cycles                                                             \
  }

// A gradient takes what the forward pass kept as `a`, and the result's gradient as `b`.
const Formula kFormulas[] = {
    FORMULA("add", 1, a + b),
    FORMULA("sub", 1, a - b),
    FORMULA("mul", 1, a* b),
    FORMULA("div", 4, a / b),
    FORMULA("affine", 1, a* p + q),
    FORMULA("over", 4, a / p),
    FORMULA("under", 4, p / a),
    FORMULA("sqrt", 5, sqrt(a)),
    FORMULA("absolute", 1, abs(a)),
    FORMULA("exp", 10, exp(a)),
    FORMULA("erf", 25, erf(a)),
    FORMULA("prelu", 1, a < 0 ? a * b : a),
    FORMULA("elu", 12, a > 0 ? a : p * expm1_of_negative(at_most(a, 0.0f))),
    FORMULA("clip", 1, (Clipped{p, q}.value(a))),
    FORMULA("clip_grad", 1, (Clipped{p, q}.grad(a, b))),
    FORMULA("leaky_relu", 1, (Leaky{p, q}.value(a))),
    FORMULA("leaky_relu_grad", 1, (Leaky{p, q}.grad(a, b))),
    FORMULA("hard_swish", 2, HardSwish().value(a)),
    FORMULA("hard_swish_grad", 3, HardSwish().grad(a, b)),
    FORMULA("silu", 7, Silu().value(a)),
    FORMULA("silu_grad", 9, Silu().grad(a, b)),
    FORMULA("sigmoid", 12, sigmoid(a)),
    FORMULA("sigmoid_grad", 1, b * a * (1.0f - a)),
    FORMULA("tanh", 14, tanh(a)),
    FORMULA("tanh_grad", 1, b * (1.0f - a * a)),
    FORMULA("gelu", 11, quick_gelu(a)),
    FORMULA("gelu_grad", 22, gated_grad<NormalGate>(a, b)),
    FORMULA("gelu_tanh", 14, gated<CubicGate>(a)),
    FORMULA("gelu_tanh_grad", 16, gated_grad<CubicGate>(a, b)),
};

}  // namespace

bool read(PyObject* object, Formula& value) {
  if (!PyTuple_Check(object) || PyTuple_Size(object) != 3) return false;
  PyObject* name = PyTuple_GetItem(object, 0);
  double p, q;
  if (!PyUnicode_Check(name) || !python::read(PyTuple_GetItem(object, 1), p) ||
      !python::read(PyTuple_GetItem(object, 2), q)) {
    return false;
  }
  for (const Formula& formula : kFormulas) {
    if (PyUnicode_CompareWithASCIIString(name, formula.name)) continue;
    value = formula;
    value.p = p;
    value.q = q;
    return true;
  }
  return false;
}

}  // namespace kusari::plans
