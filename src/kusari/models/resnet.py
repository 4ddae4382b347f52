"""The residual networks of He et al. (2015)."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from kusari import functions as F
from kusari import initializers
from kusari.autograd import Operand, Variable
from kusari.links import BatchNormalization, Convolution2D, Linear
from kusari.links.chain import Chain
from kusari.links.link import Link
from kusari.models.base import ImageClassifier, Stages
from kusari.models.images import to_bgr
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.files import PathLike

__all__ = [
    "BottleneckA",
    "BottleneckB",
    "BuildingBlock",
    "ResNet50Layers",
    "ResNet101Layers",
    "ResNet152Layers",
    "ResNetLayers",
    "prepare",
]

_DEPTHS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def prepare(image: Any, size: Sequence[int] | None = (224, 224)) -> Array:
    """Like `vgg.prepare`, with the mean colour of ResNet."""
    return to_bgr(image, size, (103.063, 115.903, 123.152))


class _Bottleneck(Chain):
    """Numbered pairs of a convolution and a batch norm, of which 1 to 3 are the residual."""

    def __init__(self, initialW: Any, *shapes: tuple[Any, ...]) -> None:
        super().__init__()
        conv = functools.partial(Convolution2D, nobias=True, initialW=initialW)
        for i, shape in enumerate(shapes, 1):
            self.add_link(f"conv{i}", conv(*shape))
            self.add_link(f"bn{i}", BatchNormalization(shape[1]))

    def _pair(self, i: int, x: Operand) -> Variable:
        return self[f"bn{i}"](self[f"conv{i}"](x))

    def _residual(self, x: Operand) -> Variable:
        return self._pair(3, F.relu(self._pair(2, F.relu(self._pair(1, x)))))


class BottleneckA(_Bottleneck):
    """A unit whose shortcut is a projection. `downsample_fb` puts the stride on the 3x3."""

    def __init__(
        self,
        in_channels: int | None,
        mid_channels: int,
        out_channels: int,
        stride: int = 2,
        initialW: Any = None,
        downsample_fb: bool | None = False,
    ) -> None:
        super().__init__(
            initialW,
            (in_channels, mid_channels, 1, 1 if downsample_fb else stride),
            (mid_channels, mid_channels, 3, stride if downsample_fb else 1, 1),
            (mid_channels, out_channels, 1),
            (in_channels, out_channels, 1, stride),
        )

    def forward(self, x: Operand) -> Variable:
        return F.relu(self._residual(x) + self._pair(4, x))


class BottleneckB(_Bottleneck):
    """A unit whose shortcut is the identity."""

    def __init__(self, in_channels: int, mid_channels: int, initialW: Any = None) -> None:
        super().__init__(
            initialW,
            (in_channels, mid_channels, 1),
            (mid_channels, mid_channels, 3, 1, 1),
            (mid_channels, in_channels, 1),
        )

    def forward(self, x: Operand) -> Variable:
        return F.relu(self._residual(x) + x)


class BuildingBlock(Chain):
    """A `BottleneckA` named "a", then `BottleneckB`s "b1", "b2" and so on: `n_layers` in all."""

    def __init__(
        self,
        n_layers: Any = None,
        in_channels: int | None = None,
        mid_channels: Any = None,
        out_channels: Any = None,
        stride: Any = None,
        initialW: Any = None,
        downsample_fb: bool | None = None,
        *,
        n_layer: int | None = None,
    ) -> None:
        super().__init__()
        self._forward = ["a", *(f"b{i}" for i in range(1, n_layer or n_layers))]
        widths = in_channels, mid_channels, out_channels
        self.add_link("a", BottleneckA(*widths, stride, initialW, downsample_fb))
        for name in self._forward[1:]:
            self.add_link(name, BottleneckB(out_channels, mid_channels, initialW))

    def forward(self, x: Operand) -> Variable:
        h: Any = x
        for name in self._forward:
            h = self[name](h)
        return h


def _global_average_pooling_2d(x: Operand) -> Variable:
    return F.mean(x, (2, 3))


@shares(ImageClassifier)
class ResNetLayers(ImageClassifier):
    """Stages: "conv1", "pool1", "res2" to "res5", "pool5", "fc6" and "prob".

    Args:
        n_layers: 50, 101 or 152.
        downsample_fb: Put a unit's stride on its 3x3 convolution, and not on its first 1x1.
    """

    _prepare = staticmethod(prepare)
    _published_at = "https://github.com/KaimingHe/deep-residual-networks"
    _n_layers = 50

    def __init__(self, pretrained_model: Any, n_layers: int, downsample_fb: bool = False) -> None:
        if n_layers not in _DEPTHS:
            raise ValueError(f"n_layers is {n_layers}; use 50, 101 or 152.")
        self._depths, self._downsample_fb = _DEPTHS[n_layers], downsample_fb
        super().__init__(pretrained_model, f"ResNet-{n_layers}-model.npz", initializers.HeNormal())

    def _build(self, initialW: Any) -> None:
        self.conv1 = Convolution2D(3, 64, 7, 2, 3, initialW=initialW)
        self.bn1 = BatchNormalization(64)
        channels = 64
        for i, depth in enumerate(self._depths):
            width, stride = 64 << i, 2 if i else 1
            shape = depth, channels, width, 4 * width, stride
            setattr(self, f"res{i + 2}", BuildingBlock(*shape, initialW, self._downsample_fb))
            channels = 4 * width
        self.fc6 = Linear(channels, 1000)

    def _caffe_names(self) -> Iterator[tuple[Link, str]]:
        yield from ((self.conv1, "conv1"), (self.bn1, "{}_conv1"), (self.fc6, "fc1000"))
        for stage in range(2, 6):
            block = self[f"res{stage}"]
            for i, own in enumerate(block._forward):
                # Only the long stages of the deeper networks number their units.
                is_numbered = stage in (3, 4) and self._depths != _DEPTHS[50]
                unit = f"{stage}{own if is_numbered else 'abcdef'[i]}"
                for n, branch in enumerate(("2a", "2b", "2c", "1")[: 3 if i else 4], 1):
                    yield block[own][f"conv{n}"], f"res{unit}_branch{branch}"
                    yield block[own][f"bn{n}"], f"{{}}{unit}_branch{branch}"

    @classmethod
    def convert_caffemodel_to_npz(
        cls, path_caffemodel: PathLike, path_npz: PathLike, n_layers: int | None = None
    ) -> None:
        """Write the published Caffe model of `n_layers`, by default this class's, as npz."""
        ResNetLayers(None, n_layers or cls._n_layers)._convert(path_caffemodel, path_npz)

    @property
    def functions(self) -> Stages:
        return {
            "conv1": [self.conv1, self.bn1, F.relu],
            "pool1": [functools.partial(F.max_pooling_2d, ksize=3, stride=2)],
            **{f"res{i}": [getattr(self, f"res{i}")] for i in range(2, 6)},
            "pool5": [_global_average_pooling_2d],
            "fc6": [self.fc6],
            "prob": [F.softmax],
        }


@shares(ResNetLayers)
class ResNet50Layers(ResNetLayers):
    """The ImageNet classifier of He et al. (2015), with 16 residual units.

    Its stages are "conv1", "pool1", "res2" to "res5", "pool5", "fc6" and "prob".
    """

    def __init__(self, pretrained_model: Any = "auto", downsample_fb: bool = False) -> None:
        super().__init__(pretrained_model, 50, downsample_fb)


@shares(ResNetLayers)
class ResNet101Layers(ResNetLayers):
    """Like `ResNet50Layers`, with 33 units."""

    _n_layers = 101

    def __init__(self, pretrained_model: Any = "auto", downsample_fb: bool = False) -> None:
        super().__init__(pretrained_model, 101, downsample_fb)


@shares(ResNetLayers)
class ResNet152Layers(ResNetLayers):
    """Like `ResNet50Layers`, with 50 units."""

    _n_layers = 152

    def __init__(self, pretrained_model: Any = "auto", downsample_fb: bool = False) -> None:
        super().__init__(pretrained_model, 152, downsample_fb)
