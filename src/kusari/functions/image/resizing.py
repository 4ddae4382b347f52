"""Resizing images."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Operand, Variable
from kusari.functions.checks import check_choice, check_floats
from kusari.functions.linear_map import LinearMap
from kusari.functions.shared_docs import WINDOWS
from kusari.functions.sliding import check_images
from kusari.kernels.resampling import AxisMap, linear_taps, resample
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.type_check import InvalidType

__all__ = ["resize_images"]


@functools.lru_cache(maxsize=128)
def _interpolation(size: int, out: int, mode: str, align_corners: bool) -> AxisMap:
    target = np.arange(out)
    if mode == "nearest":
        return AxisMap(target, (target * (size / out)).astype(np.int64), 1.0, out, size)
    position = np.linspace(0, size - 1, out) if align_corners else (target + 0.5) * size / out - 0.5
    return AxisMap(target[:, None], *linear_taps(position, size), out, size)


class ResizeImages(LinearMap):
    fresh_grads = True

    def __init__(
        self, output_shape: Sequence[int], mode: str = "bilinear", align_corners: bool = True
    ) -> None:
        check_choice("mode", mode, "bilinear", "nearest")
        self.out_H, self.out_W = operator.index(output_shape[0]), operator.index(output_shape[1])
        self.mode, self.align_corners = mode, align_corners

    def check(self, x: Array) -> None:
        check_floats(x)
        check_images(x, 2)
        if min(*x.shape[2:], self.out_H, self.out_W) < 1:
            raise InvalidType(f"Cannot resize {x.shape[2:]} pixels to {self.out_H, self.out_W}.")

    def _axes(self) -> list[AxisMap]:
        return [
            _interpolation(size, out, self.mode, self.align_corners)
            for size, out in zip(self.in_shape[2:], (self.out_H, self.out_W), strict=True)
        ]

    def map(self, x: Array) -> Array:
        return resample(x, *(axis.forward for axis in self._axes()))

    def adjoint(self, gy: Array) -> Array:
        return resample(gy, *(axis.adjoint for axis in self._axes()))

    def to_graph(self, g: Any, x: Any) -> Any:
        size = self.out_H, self.out_W
        return g("resize", x, size=size, mode=self.mode, align_corners=bool(self.align_corners))


@shares(WINDOWS)
def resize_images(
    x: Operand, output_shape: Sequence[int], *, mode: str = "bilinear", align_corners: bool = True
) -> Variable:
    """Enlarge or shrink images by interpolation.

    Args:
        output_shape: The new height and width.
        mode: "bilinear" or "nearest".
        align_corners: For "bilinear": match the centres of the corner pixels, not their edges.

    Returns:
        ``(batch, channels, *output_shape)``.

    >>> resize_images(np.array([[[[0.0, 3.0]]]]), (1, 4))
    variable([[[[0., 1., 2., 3.]]]])
    """
    return ResizeImages(output_shape, mode, align_corners).apply((x,))[0]
