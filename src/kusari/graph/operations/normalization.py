"""Normalizations."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import kusari.functions as F
from kusari.autograd import Variable, peek
from kusari.graph.builder import Builder
from kusari.graph.lengths import same, spliced
from kusari.graph.schema import define
from kusari.graph.structure import Value


def _standardized(
    g: Builder, x: Value, gamma: Value, beta: Value, axes: Iterable[int], eps: float
) -> Value:
    x = g.widened(x)
    centred = g("sub", x, g.reduce("mean", x, axes))
    deviation = g("sqrt", g("add", g.reduce("mean", g("mul", centred, centred), axes), eps))
    return g("add", g("mul", g("div", centred, deviation), gamma), beta)


def _layer_norm(g: Builder, x: Value, gamma: Value, beta: Value, eps: float) -> Value:
    return _standardized(g, x, gamma, beta, (-1,), eps)


def _batch_standardize(g: Builder, x: Value, *vectors: Value, axes: Any, eps: float) -> Value:
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    gamma, beta = (g.reshape(vector, shape) for vector in vectors)
    return _standardized(g, x, gamma, beta, axes, eps)


def _group_norm(g: Builder, x: Value, *vectors: Value, groups: int, eps: float) -> Value:
    split = groups, vectors[0].shape[0] // groups
    grouped = g.reshape(x, spliced(x.shape, 1, *split))
    gamma, beta = (g.reshape(vector, split + (1,) * (x.ndim - 2)) for vector in vectors)
    return g.reshape(_standardized(g, grouped, gamma, beta, range(2, grouped.ndim), eps), x.shape)


def _normalize(g: Builder, x: Value, axes: Any, eps: float) -> Value:
    x = g.widened(x)
    return g("div", x, g("add", g("sqrt", g.reduce("sum", g("mul", x, x), axes)), eps))


def _with_batch_statistics(
    x: Variable, gamma: Any, beta: Any, mean: Any = None, var: Any = None, *, axes: Any, **rest: Any
) -> Variable:
    return F.batch_normalization(
        x, gamma, beta, running_mean=peek(mean), running_var=peek(var), axis=axes, **rest
    )


# With vectors for axis 1.
define("batch_norm", "x gamma beta mean var", "eps", same, F.fixed_batch_normalization)
# With the batch's own statistics, over `axes`.
define(
    "batch_standardize",
    "x gamma beta",
    "axes eps",
    shape=same,
    compute=_with_batch_statistics,
    parts=_batch_standardize,
    operands="mixed",
)
define(
    "batch_norm_training",
    "x gamma beta mean var",
    "axes eps decay",
    shape=same,
    compute=_with_batch_statistics,
    operands="mixed",
    effect="statistics",
    pure="batch_standardize",
)
define("layer_norm", "x gamma beta", "eps", same, F.layer_normalization, _layer_norm)
define(
    "group_norm",
    "x gamma beta",
    "groups eps",
    shape=same,
    compute=lambda x, gamma, beta, groups, eps: F.group_normalization(x, groups, gamma, beta, eps),
    parts=_group_norm,
)
define(
    "normalize", "x", "axes eps", same, lambda x, axes, eps: F.normalize(x, eps, axes), _normalize
)
define("lrn", "x", "n k alpha beta", same, F.local_response_normalization)
