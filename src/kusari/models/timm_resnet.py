"""Residual networks as timm and torchvision lay them out."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from kusari import functions as F
from kusari.autograd import Operand, Variable
from kusari.configuration import get_dtype
from kusari.dataset.pictures import pillow
from kusari.initializers import HeNormal
from kusari.links import BatchNormalization, Convolution2D, Linear, PickableSequentialChain
from kusari.links.chain import Chain
from kusari.links.sequential import Sequential
from kusari.models.images import in_rgb
from kusari.models.settings import chosen
from kusari.utils.array import Array

_50, _101, _152 = (3, 4, 6, 3), (3, 4, 23, 3), (3, 8, 36, 3)
# The blocks of each stage, and the first bottleneck's groups and width; 0 for plain blocks.
ARCHITECTURES = {
    "resnet18": ((2, 2, 2, 2), 1, 0),
    "resnet34": (_50, 1, 0),
    "resnet26": ((2, 2, 2, 2), 1, 64),
    "resnet50": (_50, 1, 64),
    "resnet101": (_101, 1, 64),
    "resnet152": (_152, 1, 64),
    "wide_resnet50_2": (_50, 1, 128),
    "wide_resnet101_2": (_101, 1, 128),
    "resnext50_32x4d": (_50, 32, 128),
    "resnext101_32x4d": (_101, 32, 128),
    "resnext101_32x8d": (_101, 32, 256),
    "resnext101_64x4d": (_101, 64, 256),
}
_PICTURES = {
    "input_size": (3, 224, 224),
    "crop_pct": 0.875,
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


def _pair(
    initialW: Any, before: int, after: int, ksize: int, stride: int = 1, groups: int = 1
) -> tuple[Convolution2D, BatchNormalization]:
    conv = Convolution2D(before, after, ksize, stride, ksize // 2, True, initialW, groups=groups)
    return conv, BatchNormalization(after, eps=1e-5)


class _Block(Chain):
    """A residual unit: two 3x3 convolutions, or with a `width`, one between two 1x1."""

    def __init__(
        self, initialW: Any, before: int, after: int, stride: int, groups: int, width: int
    ) -> None:
        super().__init__()
        plain = (before, after, 3, stride), (after, after, 3)
        narrow = (before, width, 1), (width, width, 3, stride, groups), (width, after, 1)
        self._depth = 3 if width else 2
        for i, shape in enumerate(narrow if width else plain, 1):
            conv, norm = _pair(initialW, *shape)
            self.add_link(f"conv{i}", conv)
            self.add_link(f"bn{i}", norm)
        if stride != 1 or before != after:
            self.add_link("downsample", Sequential(*_pair(initialW, before, after, 1, stride)))

    def forward(self, x: Operand) -> Variable:
        h = self["bn1"](self["conv1"](x))
        for i in range(2, self._depth + 1):
            h = self[f"bn{i}"](self[f"conv{i}"](F.relu(h)))
        return F.relu(h + (self["downsample"](x) if "downsample" in self._children else x))


class TimmResNet(PickableSequentialChain):
    """A classifier from ``(batch, 3, height, width)`` to logits. `from_pretrained` makes one.

    Its layers, for `pick`, are "conv1", "bn1", "act1", "maxpool", "layer1" to "layer4",
    "global_pool" and "fc". Assign another `Linear` to ``fc`` for classes of your own.

    Args:
        config: The contents of timm's ``config.json``. Only "architecture" is required.
        initialW: The initializer of the weights; by default He's for the convolutions.

    Call:
        ``model(x)`` takes ``(batch, 3, height, width)``, and returns logits ``(batch, classes)``.

    >>> model = TimmResNet({"architecture": "resnet18", "num_classes": 5})
    >>> model.pick = "layer4", "fc"
    >>> [y.shape for y in model(np.zeros((2, 3, 64, 64), np.float32))]
    [(2, 512, 2, 2), (2, 5)]
    """

    def __init__(self, config: Mapping[str, Any], initialW: Any = None) -> None:
        super().__init__()
        depths, groups, width = ARCHITECTURES[chosen(config, "architecture", *ARCHITECTURES)]
        chosen(config, "global_pool", "avg")
        chosen(config, "model_args", {}, None)
        pictures = {**_PICTURES, **config.get("pretrained_cfg", {})}
        chosen(pictures, "crop_mode", "center")
        self._interpolation = chosen(pictures, "interpolation", "bicubic", "bilinear", "lanczos")
        channels, self._size = pictures["input_size"][0], tuple(pictures["input_size"][1:])
        self._crop_ratio, self._mean, self._std = (pictures[k] for k in ("crop_pct", "mean", "std"))
        filters = HeNormal(fan_option="fan_out") if initialW is None else initialW
        with self.init_scope():
            self.conv1, self.bn1 = _pair(filters, channels, 64, 7, 2)
            self.act1 = F.relu
            self.maxpool = functools.partial(
                F.max_pooling_2d, ksize=3, stride=2, pad=1, cover_all=False
            )
            channels = 64
            for i, depth in enumerate(depths):
                stage, after = Sequential(), (256 if width else 64) << i
                for stride in 2 if i else 1, *(1,) * (depth - 1):
                    stage.append(_Block(filters, channels, after, stride, groups, width << i))
                    channels = after
                setattr(self, f"layer{i + 1}", stage)
            self.global_pool = functools.partial(F.mean, axis=(2, 3))
            if classes := config.get("num_classes", 1000):
                self.fc = Linear(channels, classes, initialW=initialW)

    def prepare(
        self, image: Any, size: int | None = None, crop_ratio: float | None = None
    ) -> Array:
        """Return a picture as the model was tested on: scaled, cut to its centre and normalized.

        Args:
            image: A file's path, a Pillow image, or an array from 0 to 255 with its channels first
                or last, as the image data sets give.
            size: The side of the result; by default the one that the model was trained at.
            crop_ratio: The share of the picture's shorter side that is kept; by default the
                model's own. Pass 1 for a picture that has been cropped already.

        Returns:
            ``(3, size, size)``, in red, green, blue order.
        """
        if isinstance(image, str | os.PathLike):
            with pillow().open(image) as opened:
                return self.prepare(opened, size, crop_ratio)
        height, width = self._size if size is None else (size, size)
        ratio = self._crop_ratio if crop_ratio is None else crop_ratio
        if not 0 < ratio <= 1 or height < 1:
            raise ValueError(f"Need size >= 1 and 0 < crop_ratio <= 1, not {height} and {ratio}.")
        image = in_rgb(image)
        # Scale until both sides cover the crop. Whole numbers keep the nearer side exact.
        down, across = math.floor(height / ratio), math.floor(width / ratio)
        scaled = (
            max(across, image.width * down // image.height),
            max(down, image.height * across // image.width),
        )
        image = image.resize(scaled, pillow().Resampling[self._interpolation.upper()])
        left, top = round((image.width - width) / 2), round((image.height - height) / 2)
        pixels = np.asarray(image.crop((left, top, left + width, top + height)), np.float32) / 255
        pixels = (pixels - np.float32(self._mean)) / np.float32(self._std)
        return np.ascontiguousarray(pixels.transpose(2, 0, 1), get_dtype())
