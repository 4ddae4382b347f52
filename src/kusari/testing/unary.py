"""A whole test class for an elementwise function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kusari.autograd import FunctionNode, Variable
from kusari.gradient_check import assert_allclose, check_backward, check_double_backward
from kusari.testing import attr
from kusari.testing.backend import BackendConfig
from kusari.testing.parameterized import parameterize, product


def _uniform(shape: tuple[int, ...], dtype: Any) -> tuple[Any, ...]:
    return tuple(np.array(np.random.uniform(-1, 1, shape), dtype) for _ in range(3))


def unary_math_function_unittest(
    func: Any,
    func_expected: Callable[..., Any] | None = None,
    label_expected: str | None = None,
    make_data: Callable[..., Any] | None = None,
    is_linear: bool | None = None,
    forward_options: dict[str, Any] | None = None,
    backward_options: dict[str, Any] | None = None,
    double_backward_options: dict[str, Any] | None = None,
) -> Callable[[Any], Any]:
    """Fill a ``unittest.TestCase`` with tests of `func`'s values and derivatives, in each dtype.

    Args:
        func: A function of one Variable, or a `Function` instance.
        func_expected: Takes ``x`` and ``dtype=``; by default NumPy's function of the same name.
        label_expected: If given, the label that the result's creator must have.
        make_data: Takes a shape and a dtype, and returns x, gy and, for double backward, ggx.
        is_linear: Ignored; linear functions need no special treatment.
    """
    name = getattr(func, "__name__", None) or type(func).__name__.lower()
    reference = func_expected or getattr(np, name, None)
    if reference is None:
        raise ValueError(f"NumPy has no function {name!r}, so give func_expected.")

    def options(case: Any, given: dict[str, Any] | None, half: float, other: float) -> Any:
        tolerance = half if case.dtype == np.float16 else other
        return {"atol": tolerance, "rtol": tolerance, **(given or {})}

    def forward(case: Any, x: Any, *grads: Any) -> None:
        y = func(Variable(x))
        case.assertEqual(y.dtype, x.dtype)
        expected = reference(BackendConfig({}).get_array(x), dtype=x.dtype)
        assert_allclose(y, expected, **options(case, forward_options, 2e-3, 1e-4))
        if label_expected is not None:
            case.assertEqual(y.creator.label, label_expected)

    def backward(case: Any, x: Any, gy: Any, *ggx: Any) -> None:
        check_backward(
            func, x, gy, **{"dtype": "d", **options(case, backward_options, 2**-4, 1e-4)}
        )

    def double_backward(case: Any, x: Any, gy: Any, *ggx: Any) -> None:
        if not ggx or not isinstance(func(Variable(x)).creator, FunctionNode):
            case.skipTest("needs a FunctionNode, and ggx from make_data")
        given = {"dtype": "d", **options(case, double_backward_options, 2**-4, 1e-4)}
        check_double_backward(func, x, gy, ggx, **given)

    def on(backend: dict[str, Any], check: Callable[..., None]) -> Callable[[Any], None]:
        def test(case: Any) -> None:
            arrays = (make_data or _uniform)(case.shape, case.dtype)
            check(case, *BackendConfig(backend).get_array(arrays))

        return attr.gpu(test) if backend else test

    def decorate(cls: type) -> Any:
        for check in forward, backward, double_backward:
            setattr(cls, f"test_{check.__name__}_cpu", on({}, check))
            setattr(cls, f"test_{check.__name__}_gpu", on({"use_cuda": True}, check))
        dtypes = [np.float16, np.float32, np.float64]
        return parameterize(*product({"shape": [(3, 2), ()], "dtype": dtypes}))(cls)

    return decorate
