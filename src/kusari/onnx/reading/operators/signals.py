"""Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import kusari.functions as F
from kusari.autograd import Variable, as_variable
from kusari.graph import Value
from kusari.graph.replay import to_host
from kusari.onnx.reading.operators.shapes import axis_of, unsqueeze
from kusari.onnx.reading.registry import reads, runs
from kusari.onnx.reading.translation import Translator


def _parts(x: Variable) -> list[Variable]:
    """Return the real and the imaginary part, from the last axis."""
    real, *imaginary = F.separate(x, -1)
    return [real, *(imaginary or [as_variable(x.xp.zeros(real.shape, x.dtype))])]


def _fitted(x: Variable, length: int) -> Variable:
    more = max(length - x.shape[-1], 0)
    return F.pad(x[..., :length], [(0, 0)] * (x.ndim - 1) + [(0, more)], "constant")


def _transformed(parts: Sequence[Variable], length: int, onesided: int) -> Any:
    real, imaginary = (_fitted(part, length) for part in parts)
    return F.stack(F.fft((real, imaginary)), -1)[..., : length // 2 + 1 if onesided else None, :]


@runs("DFT", shaped_by=(1, 2))
def _dft(x: Variable, length: Any = None, axis: Any = -2, *, inverse: int, onesided: int) -> Any:
    axis = axis_of(int(to_host(axis)), x.ndim)
    parts, n = _parts(F.moveaxis(x, axis, -2)), x.shape[axis]
    length = (
        (2 * n - 2 if inverse and onesided else n) if length is None else to_host(length).item()
    )
    if not inverse:
        return F.moveaxis(_transformed(parts, length, onesided), -2, axis)
    real, imaginary = (_fitted(part, length // 2 + 1 if onesided else length) for part in parts)
    if onesided:  # the other half is the mirror image's conjugate
        mirrored = ..., slice((length - 1) // 2, 0, -1)
        real = F.concat([real, real[mirrored]], -1)
        imaginary = F.concat([imaginary, -imaginary[mirrored]], -1)
    return F.moveaxis(F.stack(F.ifft((real, imaginary))[: 2 - onesided], -1), -2, axis)


@reads("STFT")
def _with_axis_of_parts(g: Translator, x: Value, *others: Any, onesided: int) -> Any:
    """PyTorch leaves out the last axis of a real signal, and runtimes accept that."""
    if x.ndim != 2:
        return NotImplemented
    inputs = [unsqueeze(g, x, [2]), *others, None, None][: len(g.node.input)]
    return tuple(g.converted(g.node, g.opsets, inputs))


@runs("STFT", shaped_by=(1, 3))
def _stft(
    x: Variable, step: Variable, window: Any = None, length: Any = None, *, onesided: int
) -> Any:
    length = (
        (x.shape[1] if window is None else len(window))
        if length is None
        else to_host(length).item()
    )
    starts = x.xp.arange(0, x.shape[1] - length + 1, to_host(step).item())
    frames = _parts(x[:, starts[:, None] + x.xp.arange(length)])
    return _transformed(
        frames if window is None else [each * window for each in frames], length, onesided
    )
