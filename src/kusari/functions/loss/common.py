"""What the losses and scores share."""

from __future__ import annotations

from kusari.autograd import Operand, Variable
from kusari.backend.arrays import is_gpu_array
from kusari.functions.array.shapes import cast
from kusari.functions.checks import check_floats, refuse_any
from kusari.functions.math.extrema import clip
from kusari.functions.math.sums import mean, sum
from kusari.utils.array import Array
from kusari.utils.type_check import InvalidType


def check_same_shape(**operands: Operand) -> None:
    """Refuse to broadcast: ``(n, 1)`` against ``(n,)`` would compare every pair of examples."""
    shapes = {name: x.shape for name, x in operands.items()}
    if len(set(shapes.values())) > 1:
        found = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise InvalidType(f"{found} must have one shape. Reshape one to match the other.")


def check_alike(**operands: Operand) -> None:
    """Require floats of one dtype and shape."""
    check_floats(*operands.values())
    check_same_shape(**operands)


def check_labels(who: str, t: Array, classes: int, *ignored: int | None) -> None:
    """Require each label to be a class number or one of `ignored`."""
    wrong = (t < 0) | (t >= classes)
    if not is_gpu_array(t) and not wrong.any():
        return
    for label in set(ignored) - {None}:
        wrong &= t != label
    refuse_labels(who, t, wrong, classes, *ignored)


def refuse_labels(who: str, t: Array, wrong: Array, classes: int, *ignored: int | None) -> None:
    """Raise the error of `check_labels` if any label is `wrong`."""

    def error() -> Exception:
        others = "".join(f", or {label}" for label in dict.fromkeys(ignored) if label is not None)
        return ValueError(
            f"{who}: the label {int(t[wrong][0])} is out of range. With {classes} classes, a "
            f"label is 0 to {classes - 1}{others}."
        )

    refuse_any(wrong, error)


def reduced(loss: Variable, reduce: str) -> Variable:
    """Apply "sum", "mean" or "no". The mean of nothing is 0, as the loss of an empty batch."""
    if reduce == "no":
        return loss
    return mean(loss) if reduce == "mean" and loss.size else sum(loss)


def counted_mean(losses: Variable, counted: Variable, normalize: bool) -> Variable:
    """Return the sum over the number of true `counted`, or without `normalize` over the batch."""
    if normalize or not (losses.ndim and losses.size):
        return sum(losses) / clip(sum(cast(counted, losses.dtype)), 1, None)
    return sum(mean(losses, 0))


def per_example(loss: Variable, reduce: str) -> Variable:
    """Apply "no", or "mean" as the sum over all axes divided by the length of the first."""
    return loss if reduce == "no" else sum(loss) / max(len(loss), 1)
