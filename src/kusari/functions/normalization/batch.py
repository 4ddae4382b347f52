"""Batch normalization, with the batch's statistics or with given ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.configuration import config
from kusari.functions.array.shapes import Cast
from kusari.functions.checks import as_axes, check_axis, check_floats
from kusari.functions.math.sums import Mean, Sum
from kusari.functions.normalization.lone_values import warn_of_lone_values
from kusari.functions.shared_docs import NORMALIZING
from kusari.kernels import elementwise
from kusari.kernels import normalization as kernels
from kusari.kernels.layout import as_matrix
from kusari.kernels.normalization import Running
from kusari.utils.array import Array, Axes, Shape
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import as_dtype, cast_like, working_dtype
from kusari.utils.type_check import InvalidType

__all__ = ["batch_normalization", "fixed_batch_normalization"]


def channel_axes(x_ndim: int, gamma_ndim: int, axis: tuple[int, ...] | None) -> tuple[int, ...]:
    """Return the axes that have statistics of their own: all but `axis`."""
    if axis is None:
        return tuple(range(1, 1 + gamma_ndim))
    reduced = {a % x_ndim for a in axis}
    return tuple(a for a in range(x_ndim) if a not in reduced)


class _Normalizing(Op):
    """Inputs: x, gamma, beta and perhaps statistics. float16 is computed in float32."""

    fresh_grads = True
    axis: Any
    key_axis: tuple[int, ...]

    def check(self, x: Array, gamma: Array, *others: Array) -> None:
        check_floats(x)
        check_floats(gamma, *others)
        check_axis(x, *(self.axis or ()))
        channels = channel_axes(x.ndim, gamma.ndim, self.axis)
        found = tuple(x.shape[a] for a in channels if a < x.ndim)
        if any(other.shape != gamma.shape for other in others):
            raise InvalidType("gamma, beta and the statistics must all have one shape.")
        if found != gamma.shape:
            raise InvalidType(
                f"x {x.shape} has channels {found} on the axes {channels}, but gamma has shape "
                f"{gamma.shape}. Give the layer the size of the previous layer's output."
            )

    def _prepare(self, inputs: Arrays) -> list[Array]:
        """Return x as a matrix with a column for each channel, and the rest as vectors."""
        x, gamma = inputs[:2]
        self.key_axis = channel_axes(x.ndim, gamma.ndim, self.axis)
        self._matrix = as_matrix(x.shape, self.key_axis)
        self.axis = self._matrix.order[: x.ndim - gamma.ndim]
        self._wide = working_dtype(x.dtype)
        return [self._columns(x), *map(self._vector, inputs[1:])]

    def _columns(self, x: Array) -> Array:
        return as_dtype(self._matrix(x), self._wide)

    def _vector(self, values: Array) -> Array:
        return values.astype(self._wide, copy=False).ravel()

    def _like(self, matrix: Array, x: Array) -> Array:
        return as_dtype(self._matrix.restore(matrix), x.dtype)

    def _widened(self, x: Any, *per_channel: Any) -> list[Any]:
        """Return Variables in the working dtype, shaped to broadcast against `x`."""
        shape = tuple(n if a in self.key_axis else 1 for a, n in enumerate(x.shape))
        return [Cast(self._wide).on(v) for v in (x, *(v.reshape(shape) for v in per_channel))]


def _as_parameter(vector: Array, like: Any) -> Array:
    return vector.astype(like.dtype, copy=False).reshape(like.shape)


class BatchNormalization(_Normalizing):
    """After `forward`, `mean`, `var` and `inv_std` hold the batch's statistics.

    A subclass whose batch is spread over `_parts` processes overrides `_normalized`,
    `_gradients` and `_joined`.
    """

    _parts = 1

    def __init__(
        self,
        eps: float = 2e-5,
        mean: Array | None = None,
        var: Array | None = None,
        decay: float = 0.9,
        axis: Any = None,
    ) -> None:
        self.eps, self.decay, self.axis = float(eps), float(decay), as_axes(axis)
        self.running_mean, self.running_var = peek(mean), peek(var)

    def check(self, x: Array, gamma: Array, beta: Array) -> None:
        super().check(x, gamma, beta)
        for running in self.running_mean, self.running_var:
            if running is not None and running.shape != gamma.shape:
                raise InvalidType(
                    f"A running statistic has shape {running.shape}, but gamma has {gamma.shape}."
                )

    def _normalized(self, x: Array, gamma: Array, beta: Array, running: Running) -> Sequence[Array]:
        """Do what `kernels.batch_norm` does, and note the number of rows behind the moments."""
        self._count = len(x)
        return kernels.batch_norm(x, gamma, beta, running, self.eps, self.decay)

    def _gradients(self, *operands: Any) -> Sequence[Any]:
        return kernels.batch_norm_grad(*operands)

    def _joined(self, *sums: Any) -> Sequence[Any]:
        """Turn sums over the rows at hand into sums over the whole batch."""
        return sums

    def _own_share(self, grad: Any) -> Any:
        return grad if self._parts == 1 else grad / self._parts

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        running = (None, None) if config.in_recomputing else (self.running_mean, self.running_var)
        x, gamma, beta = self._prepare(inputs)
        y, *statistics = self._normalized(x, gamma, beta, running)
        self.mean, self.var, self.inv_std = (v.reshape(inputs[1].shape) for v in statistics)
        if self._count == 1 and x.size:
            warn_of_lone_values(
                "Batch normalization",
                "channel",
                "To evaluate, use kusari.using_config('train', False). To train, use larger "
                "batches, or drop a last batch of one example.",
            )
        return (self._like(y, inputs[0]),)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any, gamma: Any) -> Sequence[Any]:
        if isinstance(gy, Variable):
            return self._recorded_vjp(gy, x, gamma)
        vectors = self._vector(gamma), self.mean.ravel(), self.inv_std.ravel()
        gx, *grads = self._gradients(self._columns(x), self._columns(gy), *vectors, 0 in needs)
        gx = None if gx is None else self._like(gx, x)
        return gx, *(_as_parameter(self._own_share(grad), gamma) for grad in grads)

    def _recorded_vjp(self, gy: Any, x: Any, gamma: Any) -> Sequence[Any]:
        def joined_mean(value: Variable) -> Any:
            return self._joined(Sum(self.axis, keepdims=True).on(value))[0] / max(self._count, 1)

        (wide_x, scale), g = self._widened(x, gamma), Cast(self._wide).on(gy)
        mean = None if self._parts == 1 else joined_mean
        gx, unit_gy = standardized_vjp(wide_x, g, scale, self.axis, self.eps, mean)
        sums = self._joined(*(Sum(self.axis).on(g) for g in unit_gy))
        return cast_like(gx, x), *(cast_like(self._own_share(grad), gamma) for grad in sums)

    def to_graph(self, g: Any, x: Any, gamma: Any, beta: Any) -> Any:
        attrs, running = {"axes": self.axis, "eps": self.eps}, (self.running_mean, self.running_var)
        if all(array is None for array in running):
            return g("batch_standardize", x, gamma, beta, **attrs)
        unused = np.zeros(gamma.shape, gamma.dtype)
        statistics = (g.value(unused if array is None else array) for array in running)
        return g("batch_norm_training", x, gamma, beta, *statistics, decay=self.decay, **attrs)


def standardized_vjp(
    x: Variable, gy: Variable, gamma: Variable, axes: Shape, eps: float, mean: Any = None
) -> tuple[Variable, tuple[Variable, Variable]]:
    """Differentiate ``gamma * (x - mean) / std + beta`` with recorded operations.

    Returns the gradient of `x`, and those of gamma and beta before they are summed. A function
    `mean` replaces the mean over `axes`.
    """

    def plain_mean(value: Variable) -> Any:
        return Mean(axes, keepdims=True).on(value) if x.size else 0

    mean = mean or plain_mean
    centred = x - mean(x)
    inv_std = (mean(centred * centred) + eps) ** -0.5
    unit, g = centred * inv_std, gy * gamma
    return (g - mean(g) - unit * mean(g * unit)) * inv_std, (gy * unit, gy)


class FixedBatchNormalization(_Normalizing):
    """Inputs: x, gamma, beta, mean, var."""

    def __init__(self, eps: float = 2e-5, axis: Any = None) -> None:
        self.eps, self.axis = float(eps), as_axes(axis)

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1, 3, 4)
        x, gamma, beta, mean, var = self._prepare(inputs)
        scale = gamma / (var + self.eps) ** 0.5
        return (self._like(kernels.column_affine(x, mean, scale, beta), inputs[0]),)

    def vjp(
        self, needs: Sequence[int], gy: Any, x: Any, gamma: Any, mean: Any, var: Any
    ) -> Sequence[Any]:
        if isinstance(gy, Variable):
            wide_x, factor, centre, spread = self._widened(x, gamma, mean, var)
            g = Cast(self._wide).on(gy)
            inv_std = (spread + self.eps) ** -0.5
            scale = factor * inv_std
            gx = cast_like(g * scale, x)
            gbeta = Sum(self.axis, keepdims=True).on(g)
            ggamma = Sum(self.axis, keepdims=True).on(g * (wide_x - centre)) * inv_std
        else:
            g, inv_std = self._columns(gy), (self._vector(var) + self.eps) ** -0.5
            scale = self._vector(gamma) * inv_std
            gx = self._like(elementwise.multiply(g, scale), x) if 0 in needs else None
            gbeta, covariance = kernels.column_grad_sums(self._columns(x), g, self._vector(mean))
            ggamma = covariance * inv_std
        grads = ggamma, gbeta, -scale * gbeta, -0.5 * scale * inv_std * ggamma
        return gx, *(cast_like(grad, gamma).reshape(gamma.shape) for grad in grads)

    def to_graph(self, g: Any, x: Any, *vectors: Any) -> Any:
        if self.key_axis == (1,):
            return g("batch_norm", x, *vectors, eps=self.eps)
        shape = [n if axis in self.key_axis else 1 for axis, n in enumerate(x.shape)]
        gamma, beta, mean, var = (g.reshape(vector, shape) for vector in vectors)
        scale = g("div", gamma, g("sqrt", g("add", var, self.eps)))
        return g("add", g("mul", g("sub", g.widened(x), mean), scale), beta)


@shares(NORMALIZING)
def batch_normalization(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    *,
    eps: float = 2e-5,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    decay: float = 0.9,
    axis: Axes | None = None,
) -> Variable:
    """Give each channel the mean `beta` and the standard deviation `gamma` over the batch.

    Args:
        x: ``(batch, *gamma.shape, ...)``, unless `axis` says otherwise.
        running_mean: An array in that shape that moves, in place, towards the batch's mean.
        running_var: Likewise for the unbiased variance. An empty batch changes neither.
        axis: The axes to average over; by default all but those of `gamma`.

    >>> batch_normalization(np.array([[1.0], [3.0]]), np.ones(1), np.full(1, 10.0), eps=0)[:, 0]
    variable([ 9., 11.])
    """
    node = BatchNormalization(eps, running_mean, running_var, decay, axis)
    return node.apply((x, gamma, beta))[0]


@shares(batch_normalization)
def fixed_batch_normalization(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    mean: Operand,
    var: Operand,
    eps: float = 2e-5,
    axis: Axes | None = None,
) -> Variable:
    """Like `batch_normalization`, with given statistics in place of the batch's.

    Args:
        mean: The means, in the shape of `gamma`.
        var: The variances, likewise.
    """
    return FixedBatchNormalization(eps, axis).apply((x, gamma, beta, mean, var))[0]
