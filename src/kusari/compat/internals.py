"""Undocumented helpers of Chainer's that programs import, and that Kusari itself has no use for."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from kusari import functions
from kusari.autograd import FunctionNode, Variable, as_variable
from kusari.autograd.hook_table import thread_hooks
from kusari.backend import get_array_module
from kusari.configuration import config, using_config
from kusari.links import link_hook
from kusari.utils import conv, force_array, type_check
from kusari.utils.array import Array, Shape

# chainer


def get_function_hooks() -> dict[str, Any]:
    return thread_hooks.functions


def _get_link_hooks() -> dict[str, Any]:
    return thread_hooks.links


def get_cpu_array_types() -> tuple[type, ...]:
    return (np.ndarray,)


def is_arrays_compatible(arrays: Iterable[Array]) -> bool:
    return type_check.same_types(*(x for x in arrays if x is not None))


def get_compute_mode() -> Any:
    return config.compute_mode


def DebugMode(debug: bool) -> AbstractContextManager[None]:
    return using_config("debug", debug)


# chainer.link_hook, chainer.memory_layouts, chainer.types and chainer.warnings

_ForwardPreprocessCallbackArgs = link_hook.ForwardCall
_ForwardPostprocessCallbackArgs = link_hook.ForwardResult

CUDNN_CHANNEL_FIRST_X = CUDNN_CHANNEL_FIRST_W = None
CUDNN_CHANNEL_LAST_X, CUDNN_CHANNEL_LAST_W = "CUDNN_CHANNEL_LAST_X", "CUDNN_CHANNEL_LAST_W"

AbstractInitializer = CudaDeviceSpec = DTypeSpec = DeviceSpec = InitializerSpec = Any
NdArray = ScalarValue = ShapeSpec = Xp = Any


class PerformanceWarning(RuntimeWarning):
    pass


# chainer.utils

cached_property = functools.cached_property


def force_type(dtype: np.dtype[Any], value: Any) -> Any:
    return dtype.type(value) if np.isscalar(value) else value.astype(dtype, copy=False)


def as_vec(x: Array) -> Array:
    return x.ravel()


def as_mat(x: Array) -> Array:
    return x.reshape(len(x), -1)


def empty_like(x: Array) -> Array:
    return get_array_module(x).empty_like(x)


def sum_to(x: Any, shape: Shape) -> Any:
    total = functions.sum_to(x, shape)
    return total if isinstance(x, Variable) else total.array


def nondeterministic(f_name: str) -> None:
    if config.warn_nondeterministic:
        warnings.warn(f"{f_name} may not be deterministic.", stacklevel=2)


# chainer.links


def argsort_list_descent(lst: Sequence[Any]) -> Array:
    """Return the order that puts the longest sequence first."""
    return np.argsort([-len(x) for x in lst], kind="stable").astype(np.int32)


def permutate_list(lst: Sequence[Any], indices: Sequence[int], inv: bool) -> list[Any]:
    return [lst[i] for i in (np.argsort(indices) if inv else indices)]


# chainer.functions

neg, sub = Variable.__neg__, Variable.__sub__
div, pow = Variable.__truediv__, Variable.__pow__


def mul(self: Variable, rhs: Any) -> Variable:
    return self * rhs


def _pair(x: Any) -> Any:
    return x if hasattr(x, "__len__") else (x, x)


def _log_softmax(x: Array, axis: int = 1) -> Array:
    return functions.log_softmax(x, axis).array


def _matmul(
    a: Array, b: Array, transa: bool = False, transb: bool = False, transout: bool = False
) -> Array:
    def flipped(x: Array, wanted: bool) -> Array:
        return x.swapaxes(-1, -2) if wanted and x.ndim > 1 else x

    return flipped(force_array(flipped(a, transa) @ flipped(b, transb)), transout)


def _check_ndim(in_type: Any, lower: int = 1, upper: int = 2) -> None:
    type_check.expect(in_type.ndim >= lower, in_type.ndim <= upper)


def _get_check_index(trans: bool, right: bool, row_idx: int = 0, col_idx: int = 1) -> int:
    """Return the axis that a matrix product sums over, for its left or right operand."""
    return row_idx if bool(trans) != bool(right) else col_idx


def _lstm(x: Any, h: Any, c: Any, w: Sequence[Any], b: Sequence[Any]) -> tuple[Variable, Variable]:
    """Take one step of `n_step_lstm` with one layer's eight weights and biases."""
    F = functions
    i, f, a, o = (F.linear(x, w[k], b[k]) + F.linear(h, w[k + 4], b[k + 4]) for k in range(4))
    cell = F.sigmoid(f) * as_variable(c) + F.sigmoid(i) * F.tanh(a)
    return F.sigmoid(o) * F.tanh(cell), cell


class Pooling2D(FunctionNode):
    """A base for users' own pooling nodes, which holds the window's geometry."""

    def __init__(
        self,
        ksize: Any,
        stride: Any = None,
        pad: Any = 0,
        cover_all: bool = True,
        return_indices: bool = False,
    ) -> None:
        self.kh, self.kw = conv.as_tuple(ksize, 2)
        self.sy, self.sx = conv.as_tuple(ksize if stride is None else stride, 2)
        self.ph, self.pw = conv.as_tuple(pad, 2)
        self.cover_all, self.return_indices = cover_all, return_indices

    def check_type_forward(self, in_types: type_check.TypeInfoTuple) -> None:
        type_check.expect(in_types.size() == 1)
        type_check.expect(in_types[0].dtype.kind == "f", in_types[0].ndim == 4)
