"""The networks of Simonyan and Zisserman (2014)."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from kusari import functions as F
from kusari import initializers
from kusari.links import Convolution2D, Linear
from kusari.models.base import ImageClassifier, Stages
from kusari.models.images import to_bgr
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

__all__ = ["VGG16Layers", "VGG19Layers", "VGGLayers", "prepare"]

_DEPTHS = {16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
_WIDTHS = 64, 128, 256, 512, 512


def prepare(image: Any, size: Sequence[int] | None = (224, 224)) -> Array:
    """Turn a Pillow image, or a grey, RGB or RGBA array from 0 to 255, into one input of VGG.

    Args:
        size: The width and height to resize to; None keeps them.
    """
    return to_bgr(image, size, (103.939, 116.779, 123.68))


@shares(ImageClassifier)
class VGGLayers(ImageClassifier):
    """Stages: "conv1_1", "conv1_2", "pool1" and so on to "pool5"; "fc6" to "fc8"; "prob".

    Args:
        n_layers: 16 or 19.
    """

    _prepare = staticmethod(prepare)
    _features = "fc7"
    _n_layers = 16
    _published_at = "https://www.robots.ox.ac.uk/~vgg/software/very_deep/caffe/"

    def __init__(self, pretrained_model: Any = "auto", n_layers: int = 16) -> None:
        if n_layers not in _DEPTHS:
            raise ValueError(f"n_layers is {n_layers}; use 16 or 19.")
        self._n_layers = n_layers
        file_name = f"VGG_ILSVRC_{n_layers}_layers.npz"
        super().__init__(pretrained_model, file_name, initializers.Normal(0.01))

    def _blocks(self) -> list[list[str]]:
        depths = enumerate(_DEPTHS[self._n_layers], 1)
        return [[f"conv{block}_{i + 1}" for i in range(depth)] for block, depth in depths]

    def _build(self, initialW: Any) -> None:
        conv = functools.partial(Convolution2D, ksize=3, pad=1, initialW=initialW)
        blocks, channels = list(zip(self._blocks(), _WIDTHS, strict=True)), 3
        for names, width in blocks:
            for name in names[:3]:
                setattr(self, name, conv(channels, width))
                channels = width
        self.fc6 = Linear(channels * 7 * 7, 4096, initialW=initialW)
        self.fc7 = Linear(4096, 4096, initialW=initialW)
        self.fc8 = Linear(4096, 1000, initialW=initialW)
        for names, width in blocks:  # last, so that a seed gives VGG19 the weights of VGG16 too
            for name in names[3:]:
                setattr(self, name, conv(width, width))

    @property
    def functions(self) -> Stages:
        stages: Stages = {}
        for block, names in enumerate(self._blocks(), 1):
            stages |= {name: [getattr(self, name), F.relu] for name in names}
            stages[f"pool{block}"] = [functools.partial(F.max_pooling_2d, ksize=2)]
        stages |= {name: [getattr(self, name), F.relu, F.dropout] for name in ("fc6", "fc7")}
        return stages | {"fc8": [self.fc8], "prob": [F.softmax]}


@shares(VGGLayers)
class VGG16Layers(VGGLayers):
    """The ImageNet classifier of Simonyan and Zisserman (2014), with 13 convolutions.

    Its stages are "conv1_1", "conv1_2", "pool1" and so on to "pool5", "fc6" to "fc8", and "prob".
    """

    def __init__(self, pretrained_model: Any = "auto") -> None:
        super().__init__(pretrained_model, 16)


@shares(VGGLayers)
class VGG19Layers(VGGLayers):
    """Like `VGG16Layers`, with 16 convolutions."""

    _n_layers = 19

    def __init__(self, pretrained_model: Any = "auto") -> None:
        super().__init__(pretrained_model, 19)
