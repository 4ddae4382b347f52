"""Checks derivatives against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kusari.autograd import Variable, as_array, backward
from kusari.backend import get_array_module, get_device_from_array, is_array
from kusari.backend.devices import CPU
from kusari.configuration import force_backprop_mode, using_config
from kusari.utils.array import Array

__all__ = [
    "NondifferentiableError",
    "assert_allclose",
    "check_backward",
    "check_double_backward",
    "numerical_grad",
]

_STEPS = np.array([-1, -0.5, 0, 0.5, 1])
# Takes five samples to what is left of them after the best parabola.
_OFF_PARABOLA = np.eye(5) - np.vander(_STEPS, 3) @ np.linalg.pinv(np.vander(_STEPS, 3))


class NondifferentiableError(Exception):
    """The function has a kink or a jump within the step of a finite difference."""


def _as_tuple(x: Any) -> tuple[Any, ...]:
    return tuple(x) if isinstance(x, tuple | list) else (x,)


def _on_host(x: Any) -> Any:
    x = as_array(x)
    return CPU.send(x) if is_array(x) else np.asarray(x)


def _dot(a: Any, b: Any) -> float:
    return float(np.sum(_on_host(a).astype(np.float64) * _on_host(b)))


def assert_allclose(
    x: Any, y: Any, atol: float = 1e-5, rtol: float = 1e-4, verbose: bool = True
) -> None:
    """Raise AssertionError unless ``abs(x - y) <= atol + rtol * abs(y)``, on any devices."""
    np.testing.assert_allclose(_on_host(x), _on_host(y), atol=atol, rtol=rtol, verbose=verbose)


def _snapshot(outputs: Any) -> list[Any]:
    """Copy outputs to the host, since one may be a view of an input that is about to change."""
    return [None if as_array(y) is None else _on_host(y).copy() for y in _as_tuple(outputs)]


def _check_smooth(samples: list[list[Any]], atol: float, rtol: float) -> None:
    for position, values in enumerate(zip(*samples, strict=True)):
        if values[0] is None or values[0].dtype.kind != "f":
            continue
        if len({value.shape for value in values}) > 1:
            raise NondifferentiableError(f"The shape of output {position} changes with the input.")
        ys = np.stack(values).reshape(len(values), -1).astype(np.float64)
        finite = np.isfinite(ys).all(axis=0)
        smooth = ys[:, finite]
        rounding = 4 * float(np.finfo(values[0].dtype).eps) * abs(smooth).max(axis=0)
        allowed = atol + rtol * np.ptp(smooth, axis=0) + rounding
        kinked = np.linalg.norm(_OFF_PARABOLA @ smooth, axis=0) > allowed
        if kinked.any() or np.isfinite(ys[:, ~finite]).any():
            raise NondifferentiableError(
                f"Output {position} is not smooth at these inputs. Move them, or lessen eps."
            )


def _rise(
    outputs_at: Callable[[float], list[Any]],
    grad_outputs: Sequence[Any],
    smoothness: tuple[float, float] | None,
) -> float:
    """Return how much the weighted sum of the outputs grows from step -1 to step 1."""
    with using_config("type_check", False):  # widened inputs may meet weights that are not
        samples = [outputs_at(step) for step in (_STEPS.tolist() if smoothness else (-1, 1))]
    if len(samples[0]) != len(grad_outputs):
        raise ValueError(f"There are {len(samples[0])} outputs but {len(grad_outputs)} gradients.")
    if smoothness:
        _check_smooth(samples, *smoothness)
    return sum(
        _dot(high.astype(np.float64) - low, gy)
        for low, high, gy in zip(samples[0], samples[-1], grad_outputs, strict=True)
        if gy is not None and low is not None
    )


def numerical_grad(
    f: Callable[[], Any],
    inputs: Sequence[Array],
    grad_outputs: Sequence[Array],
    eps: float = 1e-3,
    detect_nondifferentiable: bool = False,
    diff_atol: float = 0,
    diff_rtol: float = 1e-2,
    center_outputs: Sequence[Array] | None = None,
) -> list[Array]:
    """Return the gradient of each input by central differences, one element at a time.

    Args:
        f: Takes no argument, reads `inputs`, and returns a tuple of arrays.
        inputs: Float arrays. They are changed in place, and then restored.
        grad_outputs: The weight of each output; None leaves one out.
        detect_nondifferentiable: Raise `NondifferentiableError` where an output strays from a
            parabola by more than `diff_atol` plus `diff_rtol` times its range.
        center_outputs: ``f()`` at the unchanged inputs, if it is known already.

    >>> x = np.array([1.0, 2.0])
    >>> numerical_grad(lambda: (x * x,), (x,), (np.ones(2),))
    [array([2., 4.])]
    """
    if eps <= 0:
        raise ValueError(f"eps must be positive, but is {eps}.")
    inputs, grad_outputs = tuple(inputs), tuple(grad_outputs)
    if any(x.dtype.kind != "f" for x in inputs):
        raise RuntimeError(f"The inputs must be floats, not {[str(x.dtype) for x in inputs]}.")
    if len({isinstance(x, np.ndarray) for x in inputs + grad_outputs if is_array(x)}) > 1:
        raise RuntimeError("The inputs and gradients must be all NumPy's or all CuPy's.")
    smoothness = (diff_atol, diff_rtol) if detect_nondifferentiable else None

    def slope(x: Array, index: tuple[int, ...]) -> float:
        center, reached = float(x[index]), {}

        def outputs_at(step: float) -> list[Any]:
            x[index] = center + step * eps
            reached[step] = float(x[index])  # after rounding to x's dtype
            return _snapshot(f() if step or center_outputs is None else center_outputs)

        try:
            rise = _rise(outputs_at, grad_outputs, smoothness)
        finally:
            x[index] = center
        if reached[1] == reached[-1]:
            raise ValueError(f"eps={eps} is too small to change the {x.dtype} value {center}.")
        return rise / (reached[1] - reached[-1])

    return [
        get_array_module(x)
        .array([slope(x, i) for i in np.ndindex(x.shape)], x.dtype)
        .reshape(x.shape)
        for x in inputs
    ]


def _skipped(x_data: Sequence[Array], no_grads: Sequence[bool] | None) -> list[bool]:
    if no_grads is not None and len(no_grads) != len(x_data):
        raise ValueError(f"no_grads has {len(no_grads)} entries for {len(x_data)} inputs.")
    return [
        x is None or x.dtype.kind != "f" or (no_grads is not None and no_grads[i])
        for i, x in enumerate(x_data)
    ]


def _seeds(ys: Sequence[Any], y_grad: Any) -> tuple[Any, ...]:
    """Return the gradient of each output, after checking that it fits."""
    if y_grad is None:
        if len(ys) != 1 or ys[0].size != 1:
            raise ValueError("y_grad may be None only if the function returns a single number.")
        return (ys[0].xp.ones_like(ys[0].array),)
    gys = _as_tuple(y_grad)
    if len(gys) != len(ys):
        raise ValueError(f"The function has {len(ys)} outputs, but y_grad has {len(gys)} entries.")
    for i, (y, gy) in enumerate(zip(ys, gys, strict=True)):
        if (
            as_array(y) is not None
            and gy is not None
            and (y.shape, y.dtype) != (gy.shape, gy.dtype)
        ):
            raise ValueError(
                f"Output {i} is {y.dtype} {y.shape}, but its gradient is {gy.dtype} {gy.shape}."
            )
    return gys


def _propagate(ys: Sequence[Any], gys: Sequence[Any], leaves: Sequence[Any], record: bool) -> None:
    for leaf in leaves:
        leaf.cleargrad()
    pairs = [
        (y, gy) for y, gy in zip(ys, gys, strict=True) if as_array(y) is not None and gy is not None
    ]
    backward([y for y, _ in pairs], [gy for _, gy in pairs], enable_double_backprop=record)


def _random_direction(arrays: Sequence[Array]) -> list[Array]:
    """Draw a unit vector with no component near zero, so that every element counts."""
    parts = [np.asarray(np.random.standard_normal(x.shape)) for x in arrays]
    parts = [part + np.copysign(0.1, part) for part in parts]
    norm = np.sqrt(sum(_dot(part, part) for part in parts)) or 1
    return [
        get_device_from_array(x).send(part / norm) for x, part in zip(arrays, parts, strict=True)
    ]


def _step_between(low: Array, high: Array) -> Array:
    """A NaN or an infinity, such as a missing label, has not moved."""
    low, high = (np.nan_to_num(_on_host(x), posinf=0, neginf=0) for x in (low, high))
    return high.astype(np.float64) - low


def check_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    params: Any = (),
    eps: float = 1e-3,
    atol: float = 1e-5,
    rtol: float = 1e-4,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Raise AssertionError unless backward agrees with a finite difference in a random direction.

    Args:
        func: Takes a Variable for each of `x_data`, and returns one Variable or a tuple of them.
        x_data: An array, or a tuple of them.
        y_grad: The gradient of each output; None for a single number.
        params: Parameters that `func` uses, whose gradients are checked too.
        no_grads: For each input, whether to leave it out. Integer inputs always are.
        dtype: Take the finite difference in this dtype; float64 allows tight tolerances.
        detect_nondifferentiable: Raise `NondifferentiableError` at a kink, for a test to retry.

    >>> check_backward(F.tanh, np.array([0.5, -1.0]), np.ones(2))
    """
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise ValueError(f"dtype must be a float type, not {np.dtype(dtype)}.")
    x_data, params = _as_tuple(x_data), _as_tuple(params)
    checked = [i for i, skip in enumerate(_skipped(x_data, no_grads)) if not skip]

    def call(arrays: Sequence[Array]) -> tuple[list[Any], tuple[Any, ...]]:
        xs = [None if x is None else Variable(x, requires_grad=x.dtype.kind == "f") for x in arrays]
        with force_backprop_mode():
            return xs, _as_tuple(func(*xs))

    xs, ys = call(x_data)
    gys = _seeds(ys, y_grad)
    leaves = [*(xs[i] for i in checked), *params]
    _propagate(ys, gys, leaves, record=False)
    if not leaves:
        warnings.warn("There is no gradient to check.", stacklevel=2)
    grads, centers = [leaf.grad for leaf in leaves], [leaf.array for leaf in leaves]
    direction = _random_direction(centers)
    reached = {}

    def outputs_at(step: float) -> list[Any]:
        moved = reached[step] = [
            get_array_module(x).asarray(x + step * eps * d, dtype or x.dtype)
            for x, d in zip(centers, direction, strict=True)
        ]
        arrays = [
            x.astype(dtype) if dtype and x is not None and x.dtype.kind == "f" else x
            for x in x_data
        ]
        for i, array in zip(checked, moved, strict=False):
            arrays[i] = array
        for param, array in zip(params, moved[len(checked) :], strict=True):
            param.cleargrad()
            param.array = array
        return _snapshot(call(arrays)[1])

    try:
        rise = _rise(outputs_at, gys, (0, 1e-2) if detect_nondifferentiable else None)
    finally:
        for leaf, center, grad in zip(leaves, centers, grads, strict=True):
            leaf.array, leaf.grad = center, grad
    # Along the step that was really taken, after rounding.
    steps = list(map(_step_between, reached[-1], reached[1]))
    if any(step.size for step in steps) and not any(step.any() for step in steps):
        raise ValueError(f"eps={eps} is too small to change the inputs. Pass dtype=numpy.float64.")
    predicted = sum(_dot(g, step) for g, step in zip(grads, steps, strict=True) if g is not None)
    numeric, analytic = rise / (2 * eps), predicted / (2 * eps)
    if not np.isclose(numeric, analytic, rtol, atol, equal_nan=False):
        raise AssertionError(
            f"check_backward failed (eps={eps}, atol={atol}, rtol={rtol}): in a random direction, "
            f"the slope is {numeric} by finite differences, but {analytic} by backward. "
            f"Checked: {', '.join(f'{x.dtype} {x.shape}' for x in centers)}."
        )


def check_double_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    x_grad_grad: Any,
    params: Any = (),
    params_grad_grad: Any = (),
    eps: float = 1e-3,
    atol: float = 1e-4,
    rtol: float = 1e-3,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Apply `check_backward` to the backward pass of `func`, as a function of x and `y_grad`.

    `x_grad_grad` has an array for each input that has a gradient, and `params_grad_grad` one for
    each parameter.

    >>> check_double_backward(F.tanh, np.array([0.5, -1.0]), np.ones(2), np.ones(2))
    """
    x_data, params = _as_tuple(x_data), _as_tuple(params)
    gys = () if y_grad is None else _as_tuple(y_grad)
    skipped = _skipped(x_data, no_grads)

    def gradients(*inputs: Any) -> tuple[Variable, ...]:
        xs = inputs[: len(x_data)]
        ys = _as_tuple(func(*xs))
        leaves = [*(x for x, skip in zip(xs, skipped, strict=True) if not skip), *params]
        seeds = _seeds(ys, inputs[len(xs) :] or None)
        _propagate(ys, seeds, leaves, record=True)
        return tuple(
            Variable(leaf.xp.zeros_like(leaf.array)) if leaf.grad is None else leaf.grad_var
            for leaf in leaves
        )

    check_backward(
        gradients,
        (*x_data, *gys),
        (*_as_tuple(x_grad_grad), *_as_tuple(params_grad_grad)),
        params,
        eps,
        atol,
        rtol,
        [*skipped, *(False for _ in gys)],
        dtype,
        detect_nondifferentiable,
    )
