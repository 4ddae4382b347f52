"""What ``onnx_chainer`` has beyond `kusari.onnx`, or does otherwise."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from kusari import onnx

__all__ = ["export", "export_testcase", "increasing", "nonzero_increasing", "positive_increasing"]

# Programs count on the example's shapes unless they pass `input_shapes`.
export = functools.partial(onnx.export, variable_batch_size=False)
export_testcase = functools.partial(onnx.export_testcase, variable_batch_size=False)


def positive_increasing(*shape: int, dtype: Any = np.float32, bias: float = 1e-7) -> Any:
    """Return values that rise from `bias` in steps of 0.5."""
    return (np.arange(math.prod(shape)) * 0.5 + bias).reshape(shape).astype(dtype)


def nonzero_increasing(*shape: int, dtype: Any = np.float32, bias: float = 1e-7) -> Any:
    """Return `increasing` plus `bias`."""
    return positive_increasing(*shape, dtype=dtype, bias=bias - math.prod(shape) // 2 * 0.5)


def increasing(*shape: int, dtype: Any = np.float32) -> Any:
    """Return values that rise in steps of 0.5, with 0 in the middle.

    >>> increasing(2, 2).tolist()
    [[-1.0, -0.5], [0.0, 0.5]]
    """
    return nonzero_increasing(*shape, dtype=dtype, bias=0)
