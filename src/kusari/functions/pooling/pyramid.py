"""Spatial pyramid pooling (He et al., 2014)."""

from __future__ import annotations

import numpy as np

from kusari.autograd import Operand, Variable
from kusari.backend import get_array_module
from kusari.functions.array.joining import concat
from kusari.functions.checks import check_choice
from kusari.functions.image.regions import roi_max_pooling_2d
from kusari.functions.pooling.windowed import max_pooling_2d
from kusari.functions.shared_docs import WINDOWS
from kusari.functions.sliding import check_images
from kusari.utils.docstrings import shares

__all__ = ["spatial_pyramid_pooling_2d"]


def _level(x: Operand, bins: int) -> Variable:
    size = np.array(x.shape[2:])
    ksize = -(-size // bins)
    excess = ksize * bins - size
    if (excess - excess // 2 < ksize).all():
        return max_pooling_2d(x, ksize, pad=excess // 2)
    # The last of equal windows would hold only padding, so the bins overlap instead.
    xp = get_array_module(x)
    whole = xp.tile(xp.array([0.0, 0.0, *size.tolist()]), (len(x), 1))
    return roi_max_pooling_2d(x, whole, xp.arange(len(x)), bins, 1.0)


@shares(WINDOWS)
def spatial_pyramid_pooling_2d(
    x: Operand, pyramid_height: int, pooling: str | None = None
) -> Variable:
    """Pool images of any size into 1, 4, 16, ... bins, and join those.

    Args:
        pyramid_height: The number of levels.
        pooling: Must be "max".

    Returns:
        ``(batch, channels * bins, 1, 1)``, where bins counts those of all levels.

    >>> spatial_pyramid_pooling_2d(np.ones((8, 3, 9, 7)), 2, "max").shape
    (8, 15, 1, 1)
    """
    check_choice("pooling", pooling, "max")
    check_images(x, 2)
    return concat(
        [
            _level(x, 2**level).reshape(len(x), x.shape[1] * 4**level, 1, 1)
            for level in range(pyramid_height)
        ]
    )
