"""What a row of the table holds, and makers of its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Row:
    """One use of an operation.

    Attributes:
        name: The function's name, then "-" and whatever sets this row apart.
        call: ``call(F, *inputs)`` gives a Variable or a sequence of them. Float inputs arrive as
            Variables, all others as arrays.
        reference: ``reference(*inputs)`` gives the same from float64 arrays, independently.
        inputs: For each input, a function from a RandomState to an array.
        order: The highest derivative that it has: 0, 1 or 2.
        wrong: Lists of inputs, in the same form, that must raise `error`.
        error: The name of that exception's class.
        slack: Multiplies the tolerances, for ill-conditioned operations.
        dtypes: The float dtypes that it takes.
        unlike_chainer: Why Chainer 7.8.1 differs or fails here, if it does.
    """

    name: str
    call: Callable
    reference: Callable
    inputs: Sequence[Callable]
    order: int = 2
    wrong: Sequence[Sequence[Callable]] = ()
    error: str = "InvalidType"
    slack: float = 1
    dtypes: Sequence[str] = ("float16", "float32", "float64")
    unlike_chainer: str = ""


def make(inputs, dtype="float64"):
    """Draw a row's inputs. Floats take values that every dtype holds exactly."""
    rng = np.random.RandomState(0)
    arrays = [np.asarray(maker(rng)) for maker in inputs]
    return [x.astype("float16").astype(dtype) if x.dtype.kind == "f" else x for x in arrays]


def floats(*shape, low=-2.0, high=2.0):
    return lambda rng: rng.uniform(low, high, shape)


def positive(*shape):
    return floats(*shape, low=0.3, high=2.5)


def spread(*shape, step=0.0625):
    """Distinct values, away from 0 and from each other, for functions with kinks or ties."""
    size = int(np.prod(shape))
    return lambda rng: (rng.permutation(size).reshape(shape) - size // 2 + 0.5) * step


def ints(high, *shape, low=0):
    return lambda rng: rng.randint(low, high, shape).astype(np.int32)


def fixed(values, dtype=None):
    return lambda rng: np.array(values, dtype)


def elementwise(name, reference, maker=spread, call=None, **options):
    """Rows for a function of one float array: 0-d, empty, and a whole vector with a tail."""
    call = call or (lambda F, x: getattr(F, name.partition("-")[0])(x))
    options.setdefault("wrong", [[ints(3, 2)]])
    return [
        Row(f"{name}-{label}", call, reference, [maker(*shape)], **options)
        for label, shape in (("0d", ()), ("empty", (0, 3)), ("2x17", (2, 17)))
    ]
