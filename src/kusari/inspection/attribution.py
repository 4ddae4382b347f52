"""Methods that say how much each element of an input, or of a layer's output, matters."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from kusari.autograd import as_array
from kusari.inspection.probe import Probe
from kusari.utils.array import Array
from kusari.utils.conv import as_tuple
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import working_dtype


def _check_count(name: str, count: int) -> None:
    if count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}.")


def _wide_zeros(probe: Probe) -> Array:
    return probe.xp.zeros(probe.values.shape, working_dtype(probe.values.dtype))


def _per_row(probe: Probe, numbers: Any) -> Array:
    return probe.xp.asarray(numbers).reshape(-1, *[1] * (probe.values.ndim - 1))


def _add_rows(total: Array, rows: Any, terms: Array) -> None:
    for row, term in zip(rows.tolist(), terms, strict=True):
        total[row] += term


def gradient(
    model: Any, x: Any, target: Any = None, *, layer: str | None = None, batch_size: int = 32
) -> Array:
    """Return the gradient of each example's score.

    Args:
        model: A link, or without `layer` any function of Variables. It runs in test mode, and its
            parameters' gradients stay as they are.
        x: A batch of examples. Or a tuple of batches for several arguments, the first of which is
            explained.
        target: The class whose score is explained, one class for each example, or a function from
            the model's output to one score for each row. None means each example's best class.
        layer: A path, as for `kusari.pick`, to explain that layer's output in place of the input.
        batch_size: The most rows that the model gets at once.

    Returns:
        An array in the shape of `x`, or of the layer's output.

    >>> gradient(lambda x: F.sum(x * x, axis=1), np.array([[1.0, 2.0]]))
    array([[2., 4.]])
    """
    return Probe(model, x, target, layer, batch_size).gradients()


@shares(gradient)
def smoothgrad(
    model: Any,
    x: Any,
    target: Any = None,
    *,
    layer: str | None = None,
    samples: int = 25,
    noise: float = 0.15,
    seed: int | None = None,
    batch_size: int = 32,
) -> Array:
    """Return the mean gradient at noisy copies of each example (Smilkov et al., 2017).

    Args:
        samples: The number of copies.
        noise: Their standard deviation, as a fraction of the example's range of values.
        seed: For the noise. Without one, it comes from NumPy's global stream.
    """
    _check_count("samples", samples)
    probe = Probe(model, x, target, layer, batch_size)
    random: Any = np.random if seed is None else np.random.RandomState(seed)
    flat = probe.values.reshape(len(probe.values), -1)
    spread = _per_row(probe, noise * (flat.max(axis=1) - flat.min(axis=1)))
    total = _wide_zeros(probe)
    for rows, _ in probe.trials(samples):
        draws = probe.device.send(random.standard_normal((len(rows), *total.shape[1:])))
        _add_rows(total, rows, probe.gradients_at(rows, probe.values[rows] + spread[rows] * draws))
    return (total / samples).astype(probe.values.dtype)


@shares(gradient)
def integrated_gradients(
    model: Any,
    x: Any,
    target: Any = None,
    *,
    layer: str | None = None,
    baseline: Any = 0,
    steps: int = 50,
    batch_size: int = 32,
) -> Array:
    """Share out the change in score from `baseline` to `x` (Sundararajan et al., 2017).

    With `layer`, the path runs between the layer's outputs for the two, and what bypasses the layer
    stays as it is for `x`.

    Args:
        baseline: An input that broadcasts to `x`.
        steps: The points of the quadrature. The more there are, the more exactly an example's
            shares add up to the change.
    """
    _check_count("steps", steps)
    probe = Probe(model, x, target, layer, batch_size)
    start = probe.xp.empty_like(probe.inputs[0])
    try:
        start[...] = probe.xp.asarray(as_array(baseline))
    except ValueError:
        shape = np.shape(as_array(baseline))
        raise ValueError(f"baseline {shape} does not broadcast to x {start.shape}.") from None
    if layer is not None:
        start = probe.values_for(start)
    total = _wide_zeros(probe)
    change = probe.values.astype(total.dtype) - start
    nodes, weights = np.polynomial.legendre.leggauss(steps)  # for the interval from -1 to 1
    for rows, step in probe.trials(steps):
        points = start[rows] + _per_row(probe, (nodes[step] + 1) / 2) * change[rows]
        _add_rows(
            total, rows, probe.gradients_at(rows, points) * _per_row(probe, weights[step] / 2)
        )
    return (total * change).astype(probe.values.dtype)


@shares(gradient)
def occlusion(
    model: Any,
    x: Any,
    target: Any = None,
    *,
    layer: str | None = None,
    size: Any = None,
    stride: Any = None,
    fill: float = 0.0,
    batch_size: int = 32,
) -> Array:
    """Return how far the score falls when an element is covered (Zeiler and Fergus, 2014).

    A window moves over the axes after the channels, or over the features of a matrix. Each element
    gets the mean fall of its windows.

    Args:
        size: The window; by default an eighth of each axis, or one feature.
        stride: Its step; by default half of `size`.
        fill: The value that it gives all channels.
    """
    probe = Probe(model, x, target, layer, batch_size)
    shape = probe.values.shape
    extent = shape[2:] or shape[1:]
    if size is None:
        size = [max(n // 8, 1) if len(shape) > 2 else 1 for n in extent]
    size = as_tuple(size, len(extent))
    stride = as_tuple([max(k // 2, 1) for k in size] if stride is None else stride, len(extent))
    axes = list(zip(extent, size, stride, strict=True))
    if not all(1 <= s <= k <= n for n, k, s in axes):
        raise ValueError(f"Need 1 <= stride <= size <= {extent}, not {stride} and {size}.")
    # The last window of each axis ends at the edge, so that every element is covered.
    spans = [[slice(i, i + k) for i in (*range(0, n - k, s), n - k)] for n, k, s in axes]
    windows = list(itertools.product(*spans))
    total = _wide_zeros(probe)
    coverage = probe.xp.zeros(extent, total.dtype)
    for window in windows:
        coverage[window] += 1
    for rows, numbers in probe.trials(len(windows)):
        covered = probe.values[rows]
        for i, number in enumerate(numbers):
            covered[(i, ..., *windows[number])] = fill
        falls = probe.scores[rows] - probe.scores_at(rows, covered)
        for row, number, fall in zip(rows.tolist(), numbers, falls, strict=True):
            total[(row, ..., *windows[number])] += fall
    return (total / coverage).astype(probe.values.dtype)


@shares(gradient)
def grad_cam(
    model: Any, x: Any, target: Any = None, *, layer: str | None = None, batch_size: int = 32
) -> Array:
    """Return where a layer's feature maps speak for the class (Selvaraju et al., 2017).

    Args:
        layer: The path of a layer that gives ``(examples, channels, height, width)``, usually the
            last convolutional one.

    Returns:
        ``(examples, height, width)``.
    """
    probe = Probe(model, x, target, layer, batch_size)
    if probe.values.ndim < 3:
        raise ValueError(
            f"Grad-CAM needs feature maps, but {layer or 'x'} has shape {probe.values.shape}. "
            "Pass a convolutional layer as layer=."
        )
    weights = probe.gradients().mean(axis=tuple(range(2, probe.values.ndim)), keepdims=True)
    return probe.xp.maximum((weights * probe.values).sum(axis=1), 0)
