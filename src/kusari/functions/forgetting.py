"""Trading time for memory: recomputing in the backward pass what the forward pass dropped."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from kusari.autograd import FunctionNode, Operand, Variable, computed, peek
from kusari.autograd.engine import backward_from
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.configuration import config, global_config, no_backprop_mode, using_config
from kusari.functions.composition import Grads

__all__ = ["forget"]


@contextmanager
def _numpy_stream_at(state: Any) -> Iterator[None]:
    current = np.random.get_state()
    np.random.set_state(state)
    try:
        yield
    finally:
        np.random.set_state(current)


@contextmanager
def _cupy_stream_from(cupy: Any, seed: int) -> Iterator[None]:
    """CuPy cannot save a stream's position, so both runs get a new stream with one seed."""
    current = cupy.random.get_random_state()
    cupy.random.set_random_state(cupy.random.RandomState(seed))
    try:
        yield
    finally:
        cupy.random.set_random_state(current)


def _under(settings: list[tuple[str, Any]], call: Callable[[], Any]) -> Any:
    """Nest plain ``with`` blocks, which an interrupt cannot leave open as it can an ExitStack."""
    if not settings:
        return call()
    with using_config(*settings[0]):
        return _under(settings[1:], call)


def _fingerprint(outputs: Sequence[Variable]) -> list[float]:
    """Sum each result's magnitudes; not on a GPU, where runs differ and reading would stall."""
    arrays = (peek(y) for y in outputs if isinstance(peek(y), np.ndarray))
    return [float(abs(array).sum(dtype=np.float64)) for array in arrays]


class Forget(FunctionNode):
    """Inputs: the arguments of `func`, and then `anchors` more that it does not get."""

    def __init__(self, func: Callable[..., Any], anchors: int = 0) -> None:
        if not callable(func):
            raise TypeError(f"forget takes a function first, not a {type(func).__name__}.")
        self.func, self._anchors = func, anchors
        self._gpu_stream: Callable[[], AbstractContextManager[None]] = nullcontext

    def _run(self, xs: Sequence[Variable]) -> tuple[Variable, ...]:
        with self._gpu_stream():
            result = self.func(*xs[: len(xs) - self._anchors])
        outputs = result if isinstance(result, tuple) else (result,)
        for y in outputs:
            if not isinstance(y, Variable):
                raise RuntimeError(
                    "The function given to forget must return a Variable or a tuple of them, "
                    f"but gave a {type(y).__name__}."
                )
        return outputs

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(range(len(inputs)))
        xp = get_array_module(*inputs)
        if xp is not np:
            seed = int(xp.random.randint(2**31 - 1))
            self._gpu_stream = functools.partial(_cupy_stream_from, xp, seed)
        self._state = np.random.get_state()
        self._settings = {**vars(global_config), **vars(config)}
        with no_backprop_mode():
            outputs = self._run(list(map(computed, inputs)))
        self._fingerprint = _fingerprint(outputs)
        return tuple(peek(y) for y in outputs)

    def backward(self, indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]) -> Grads:
        if config.enable_backprop:
            raise RuntimeError("forget has no double backward. Call the function directly.")
        xs = [computed(x, i in indexes) for i, x in enumerate(self._kept_inputs)]
        settings = {**self._settings, "enable_backprop": True, "in_recomputing": True}
        changed = [(k, v) for k, v in settings.items() if getattr(config, k, self) is not v]
        with _numpy_stream_at(self._state):
            outputs = _under(changed, lambda: self._run(xs))
        if not np.allclose(_fingerprint(outputs), self._fingerprint, 1e-6, 0, equal_nan=True):
            warnings.warn(
                "The function given to forget gave another result when it was run again, so its "
                "gradient is not that of the first result. It depends on something that changed "
                "in between, such as weights or a link's state: call it without forget.",
                RuntimeWarning,
                stacklevel=2,
            )
        seeds = [(y, gy) for y, gy in zip(outputs, grad_outputs, strict=True) if gy is not None]
        backward_from(seeds, False, False, self._loss_scale)
        return [x.grad_var for x in xs]


def forget(func: Callable[..., Any], *xs: Operand) -> Any:
    """Call ``func(*xs)`` without keeping its intermediate results; `backward` calls it again.

    The second call sees the same settings and random numbers, with ``config.in_recomputing``
    set so that running statistics are not updated twice. Links that `func` uses get their
    gradients from `backward`, but `grad` cannot be asked for them. `func` must not depend on
    other state that changes in between, such as that of a stateful recurrent link; on the CPU,
    a second result that differs gives a warning.

    Args:
        func: A function or a link that takes Variables, and returns one or a tuple of them.
        *xs: Its inputs, of any shapes.

    Returns:
        What `func` returns.

    >>> x = Variable(np.array(3.0))
    >>> forget(lambda h: h * h * h, x).backward()
    >>> x.grad
    array(27.)
    """
    anchors = []
    if not any(isinstance(x, Variable) and x.requires_grad for x in xs):
        # The backward pass would skip the node, and with it the parameters inside `func`.
        anchors = [Variable(get_array_module(*xs).empty(0))]
    outputs = Forget(func, len(anchors)).apply((*xs, *anchors))
    return outputs[0] if len(outputs) == 1 else outputs
