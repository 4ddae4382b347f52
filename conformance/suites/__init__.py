"""Chainer programs whose results are compared. Each module has ``cases(scratch_folder)``."""

from collections.abc import Callable
from dataclasses import dataclass

import chainer
import chainer.functions as F
import numpy as np


@dataclass
class Case:
    """`run` yields pairs of a name and a value. It may end in an exception only if `raises`."""

    name: str
    run: Callable
    tolerance: float = 1e-5
    unlike_chainer: str = ""
    raises: bool = False


def flattened(result):
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in flattened(part)]
    return [] if result is None else [result]


def projection(outputs):
    """Reduce Variables to one number, with weights that depend on shapes and positions alone."""
    total = 0
    for seed, y in enumerate(outputs):
        if isinstance(y, chainer.Variable) and y.dtype.kind == "f":
            weights = np.random.RandomState(seed).randint(-8, 9, y.shape) / 8 + 1 / 16
            total += F.cast(F.sum(y * np.asarray(weights, y.dtype)), np.float64)
    return total


def numbered(title, values):
    return ((f"{title} {i}", value) for i, value in enumerate(values))


def gradients(variables):
    """No gradient and a gradient of zeros mean the same."""
    return [np.zeros_like(x.array) if x.grad is None else x.grad_var for x in variables]
