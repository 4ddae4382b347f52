"""Changes to the gradients before each update. Give one to an optimizer's `add_hook`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kusari.autograd import Parameter
from kusari.backend import get_array_module
from kusari.kernels import updates
from kusari.kernels.staging import wide_sum
from kusari.optimizers.precision import unscale
from kusari.utils.array import Array, Shape
from kusari.utils.docstrings import shares

__all__ = [
    "GradientClipping",
    "GradientHardClipping",
    "GradientLARS",
    "GradientNoise",
    "Lasso",
    "WeightDecay",
]


def _squared_norm(x: Array) -> Array:
    """Return the sum of squares on the device of `x`. In float64, it cannot overflow."""
    if isinstance(x, np.ndarray):
        flat = x.ravel()
        return np.einsum("i,i", flat, flat, dtype=np.float64)  # without a float64 copy
    squares = get_array_module(x).square(x, dtype=np.float64).ravel()
    return wide_sum(squares, (0,))[0]


class _ForEachParam:
    call_for_each_param = True
    timing = "pre"
    _spares_fixed = True  # or their decay and noise would count towards a clipped norm

    def _change(self, grad: Array, w: Array, rule: Any) -> None:
        raise NotImplementedError

    def __call__(self, rule: Any, param: Parameter) -> None:
        w, grad = param.array, param.grad
        if w is None or grad is None:
            return
        if param._loss_scale is not None:  # called by hand, outside an update
            unscale(param)
        if type(w) is np.ndarray:
            self._change(grad, w, rule)
        else:
            with param.device.create_context():
                self._change(grad, w, rule)


class WeightDecay(_ForEachParam):
    """Adds ``rate * w`` to each gradient, as a penalty of ``rate / 2 * w**2`` would.

    Args:
        rate: The strength of the penalty.

    >>> model = L.Linear(1, 1, nobias=True, initialW=8)
    >>> optimizer = kusari.optimizers.SGD(lr=0.5).setup(model)
    >>> optimizer.add_hook(WeightDecay(0.25))
    >>> optimizer.update(lambda x: F.sum(model(x)), np.zeros((1, 1), np.float32))
    >>> model.W.item()
    7.0
    """

    name = "WeightDecay"
    _may_wait = True  # for a gradient that nobody has read yet
    _is_one_kernel = True

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def _change(self, grad: Array, w: Array, rule: Any) -> None:
        updates.add_scaled(grad, w, float(self.rate))


@shares(WeightDecay)
class Lasso(_ForEachParam):
    """Adds ``rate * sign(w)`` to each gradient, as a penalty of ``rate * abs(w)`` would."""

    name = "Lasso"
    _may_wait = True

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def _change(self, grad: Array, w: Array, rule: Any) -> None:
        grad += float(self.rate) * get_array_module(w).sign(w)


class GradientHardClipping(_ForEachParam):
    """Clips each element of each gradient to the bounds.

    Args:
        lower_bound: The least value of an element.
        upper_bound: The greatest.
    """

    name = "GradientHardClipping"
    _may_wait = True

    def __init__(self, lower_bound: float, upper_bound: float) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def _change(self, grad: Array, w: Array, rule: Any) -> None:
        grad.clip(self.lower_bound, self.upper_bound, out=grad)


def exponential_decay_noise(xp: Any, shape: Shape, dtype: Any, hook: Any, opt: Any) -> Array:
    """Draw Gaussian noise of variance ``hook.eta / (1 + opt.t) ** 0.55``."""
    return xp.random.normal(0, math.sqrt(hook.eta / (1 + opt.t) ** 0.55), shape).astype(dtype)


class GradientNoise(_ForEachParam):
    """Adds ``noise_func(xp, shape, dtype, hook, rule)`` to each gradient.

    By default the noise is Gaussian, with variance ``eta / (1 + t) ** 0.55`` after `t` updates.

    Args:
        eta: The variance before any update.
        noise_func: Returns an array of that shape and dtype, made with the module ``xp``.
    """

    name = "GradientNoise"

    def __init__(
        self, eta: float, noise_func: Callable[..., Array] = exponential_decay_noise
    ) -> None:
        self.eta, self.noise_func = eta, noise_func

    def _change(self, grad: Array, w: Array, rule: Any) -> None:
        grad += self.noise_func(get_array_module(grad), grad.shape, grad.dtype, self, rule)


class GradientLARS(_ForEachParam):
    """Adds weight decay, and scales each gradient to the size of its weights (You et al., 2017).

    The factor is ``|w| / (|grad| + weight_decay * |w| + eps)``, or 1 while ``|w| <= threshold``.

    Args:
        threshold: The norm of the weights up to which a gradient is not scaled.
        weight_decay: As the rate of `WeightDecay`.
        eps: Added to the divisor.
    """

    name = "GradientLARS"
    _may_wait = True

    def __init__(
        self, threshold: float = 1e-2, weight_decay: float = 0.0, eps: float = 1e-9
    ) -> None:
        self.threshold, self.weight_decay, self.eps = threshold, weight_decay, eps

    def _change(self, grad: Array, w: Array, rule: Any) -> None:
        size, grad_size = _squared_norm(w) ** 0.5, _squared_norm(grad) ** 0.5
        factor = size / (grad_size + self.weight_decay * size + self.eps)
        updates.add_scaled(grad, w, float(self.weight_decay))
        grad *= get_array_module(w).where(size > self.threshold, factor, 1).astype(grad.dtype)


class GradientClipping:
    """Scales all gradients together, so that their joint L2 norm is at most `threshold`.

    Args:
        threshold: The largest norm. Smaller gradients stay as they are.

    >>> model = L.Linear(2, 1, nobias=True, initialW=0)
    >>> optimizer = kusari.optimizers.SGD(lr=1).setup(model)
    >>> optimizer.add_hook(GradientClipping(5))
    >>> optimizer.update(lambda x: F.sum(model(x)), np.array([[6, 8]], np.float32))
    >>> model.W.array.tolist()
    [[-3.0, -4.0]]
    """

    name = "GradientClipping"
    timing = "pre"

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def __call__(self, opt: Any) -> None:
        params = [param for param in opt.target.params(False) if param.grad is not None]
        totals: dict[Any, Array] = {}  # by device, so that each GPU is waited for once
        for param in params:
            unscale(param)
            with (device := param.device).create_context():
                totals[device] = totals.get(device, 0) + _squared_norm(param.grad)
        if len(totals) == 1 and device.xp is not np:  # nothing waits for the norm
            with device.create_context():
                length = totals[device] ** 0.5
                factor = device.xp.where(length > self.threshold, self.threshold / length, 1)
                for param in params:
                    grad = param.grad
                    grad *= factor
            return
        norm = math.sqrt(sum(map(float, totals.values())))
        if norm > self.threshold:
            for param in params:
                with param.device.create_context():
                    grad = param.grad
                    grad *= float(self.threshold) / norm
