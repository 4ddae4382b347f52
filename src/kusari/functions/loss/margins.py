"""Losses that are zero once examples lie a margin apart."""

from __future__ import annotations

import numpy as np

from kusari.autograd import Operand, Variable, as_variable, peek
from kusari.autograd.hook_table import replayed_whole
from kusari.backend import get_array_module
from kusari.functions.activation.rectifiers import relu
from kusari.functions.checks import (
    check_choice,
    check_floats,
    check_integers,
    check_ndim,
    check_shape,
)
from kusari.functions.lengths import root_or_zero
from kusari.functions.linear_map import Masked
from kusari.functions.loss.common import check_alike, check_labels, per_example
from kusari.functions.loss.regression import squared_error
from kusari.functions.math.products import matmul
from kusari.functions.math.sums import sum
from kusari.functions.shared_docs import BATCH_LOSS
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import widened

__all__ = ["contrastive", "discriminative_margin_based_clustering_loss", "hinge", "triplet"]


def _check_margin(margin: float) -> None:
    if margin <= 0:
        raise ValueError(f"margin must be positive, but is {margin}.")


def _check_labelled_rows(x: Operand, name: str, labels: Operand) -> None:
    check_floats(x)
    check_ndim("x", x, 2, "(batch, features)")
    check_integers(name, labels)
    check_shape(name, labels, x.shape[:1])


@replayed_whole
@widened
def hinge(x: Operand, t: Operand, norm: str = "L1", reduce: str = "mean") -> Variable:
    """Return the one-against-all hinge loss: ``max(0, 1 - x)`` for class `t`, else of ``1 + x``.

    Args:
        x: Scores, ``(batch, classes)``.
        t: Integer labels, ``(batch,)``.
        norm: "L1", or "L2" to square each term.
        reduce: "mean" sums over classes and averages over the batch; "no" keeps `x`'s shape.

    Returns:
        A scalar, or ``(batch, classes)`` with ``reduce="no"``.

    >>> hinge(np.array([[0.5, -2.0, 3.0]]), np.array([0]))
    variable(4.5)
    """
    if norm not in ("L1", "L2"):
        raise NotImplementedError(f"norm is {norm!r}; use 'L1' or 'L2'.")
    check_choice("reduce", reduce, "mean", "no")
    _check_labelled_rows(x, "t", t)
    t = peek(t)
    check_labels("hinge", t, x.shape[1])
    right = t[:, None] == get_array_module(t).arange(x.shape[1])
    loss = relu(as_variable(x) * (1 - 2 * right.astype(x.dtype)) + 1)
    return per_example(loss if norm == "L1" else loss * loss, reduce)


@replayed_whole
@widened
@shares(BATCH_LOSS)
def contrastive(
    x0: Operand, x1: Operand, y: Operand, margin: float = 1, reduce: str = "mean"
) -> Variable:
    """Pull the rows of `x0` and `x1` together where `y` is 1, and apart where it is 0.

    At distance d, a pair costs ``d ** 2 / 2`` or ``max(margin - d, 0) ** 2 / 2``.

    Args:
        x0: ``(batch, features)``.
        x1: The partner of each row, in the same shape.
        y: Integers ``(batch,)``: 1 for a similar pair, and 0 for another.
        margin: The distance beyond which a dissimilar pair costs nothing.
    """
    _check_margin(margin)
    check_choice("reduce", reduce, "mean", "no")
    check_alike(x0=x0, x1=x1)
    _check_labelled_rows(x0, "y", y)
    y = peek(y)
    check_labels("contrastive", y, 2)
    squares = sum(squared_error(x0, x1), 1)
    shortfall = relu(margin - root_or_zero(squares))
    loss = Masked(y == 1).on(squares) + Masked(y == 0).on(shortfall * shortfall)
    return per_example(loss / 2, reduce)


@widened
@shares(BATCH_LOSS)
def triplet(
    anchor: Operand, positive: Operand, negative: Operand, margin: float = 0.2, reduce: str = "mean"
) -> Variable:
    """Return ``max(0, |anchor - positive|² - |anchor - negative|² + margin)``, along axis 1.

    Args:
        anchor: ``(batch, features)``.
        positive: For each row, one that should be near it.
        negative: For each row, one that should be far from it.
        margin: By how much the squared distances must differ for a triplet to cost nothing.
    """
    _check_margin(margin)
    check_choice("reduce", reduce, "mean", "no")
    check_alike(anchor=anchor, positive=positive, negative=negative)
    gap = sum(squared_error(anchor, positive) - squared_error(anchor, negative), 1)
    return per_example(relu(gap + margin), reduce)


@widened
def discriminative_margin_based_clustering_loss(
    embeddings: Operand,
    labels: Operand,
    delta_v: float,
    delta_d: float,
    max_embedding_dim: int,
    norm: int = 1,
    alpha: float = 1.0,
    beta: float = 1.0,
    gamma: float = 0.001,
) -> tuple[Variable, Variable, Variable]:
    """Return the three terms of the instance segmentation loss of De Brabandere et al. (2017).

    Each is a mean over the images and over all `max_embedding_dim` instances, of which an absent
    one has its centre at the origin.

    Args:
        embeddings: ``(batch, features, height, width)``.
        labels: ``(batch, height, width)``: 1 to `max_embedding_dim`, or 0 or -1 for background.
        delta_v: Pixels are pulled to within this distance of their instance's centre.
        delta_d: Centres are pushed to twice this distance apart.
        max_embedding_dim: The most instances in an image.
        norm: 1 or 2, the norm that measures distance.
        alpha: The weight of the pull on pixels.
        beta: The weight of the push between centres.
        gamma: The weight of a pull on the centres towards the origin.

    Returns:
        Three scalars, in that order. Their sum is the loss.
    """
    check_choice("norm", norm, 1, 2)
    check_floats(embeddings)
    check_ndim("embeddings", embeddings, 4, "(batch, features, height, width)")
    (batch, features, height, width), slots = embeddings.shape, max_embedding_dim
    check_shape("labels", labels, (batch, height, width))
    labels = peek(labels).reshape(batch, 1, height * width)
    check_labels("discriminative_margin_based_clustering_loss", labels, slots + 1, -1)
    xp = get_array_module(labels)

    def length(vectors: Variable) -> Variable:
        return sum(abs(vectors), 1) if norm == 1 else root_or_zero(sum(vectors * vectors, 1))

    member = (labels == xp.arange(1, slots + 1)[:, None]).astype(embeddings.dtype)
    share = member / xp.maximum(member.sum(2, keepdims=True), 1)
    pixels = Masked(labels > 0).on(as_variable(embeddings).reshape(batch, features, height * width))
    centres = matmul(pixels, share, transb=True)
    pull = relu(length(pixels - matmul(centres, member)) - delta_v) ** 2 * share.sum(1)
    first, second = (xp.asarray(index) for index in np.triu_indices(slots, 1))
    push = relu(2 * delta_d - length(centres[:, :, first] - centres[:, :, second])) ** 2
    return (
        per_example(pull, "mean") * (alpha / slots),
        per_example(push, "mean") * (beta / max(len(first), 1)),
        per_example(length(centres), "mean") * (gamma / slots),
    )
