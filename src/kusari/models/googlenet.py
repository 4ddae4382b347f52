"""The network of Szegedy et al. (2014)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from kusari import functions as F
from kusari import initializers
from kusari.links import Convolution2D, Inception, Linear
from kusari.links.link import Link
from kusari.models.base import ImageClassifier, Stages
from kusari.models.images import to_bgr
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

__all__ = ["GoogLeNet", "prepare"]

_INCEPTIONS = {
    "3a": (192, 64, 96, 128, 16, 32, 32),
    "3b": (256, 128, 128, 192, 32, 96, 64),
    "4a": (480, 192, 96, 208, 16, 48, 64),
    "4b": (512, 160, 112, 224, 24, 64, 64),
    "4c": (512, 128, 128, 256, 24, 64, 64),
    "4d": (512, 112, 144, 288, 32, 64, 64),
    "4e": (528, 256, 160, 320, 32, 128, 128),
    "5a": (832, 256, 160, 320, 32, 128, 128),
    "5b": (832, 384, 192, 384, 48, 128, 128),
}
_CAFFE_BRANCHES = {
    "conv1": "1x1",
    "proj3": "3x3_reduce",
    "conv3": "3x3",
    "proj5": "5x5_reduce",
    "conv5": "5x5",
    "projp": "pool_proj",
}


def prepare(image: Any, size: Sequence[int] | None = (224, 224)) -> Array:
    """Like `vgg.prepare`, with the mean colour of GoogLeNet."""
    return to_bgr(image, size, (104, 117, 123))


@shares(ImageClassifier)
class GoogLeNet(ImageClassifier):
    """The ImageNet classifier of Szegedy et al. (2014).

    Its stages are "conv1" to "pool5", "loss3_fc" and "prob", and the side heads "loss1_fc2" and
    "loss2_fc2".
    """

    _prepare = staticmethod(prepare)
    _published_at = "http://dl.caffe.berkeleyvision.org/"
    _branches_from = {"loss1_fc2": "inception_4a", "loss2_fc2": "inception_4d"}

    def __init__(self, pretrained_model: Any = "auto") -> None:
        super().__init__(pretrained_model, "bvlc_googlenet.npz", initializers.LeCunUniform())

    def _build(self, initialW: Any) -> None:
        conv, linear = partial(Convolution2D, initialW=initialW), partial(Linear, initialW=initialW)
        self.conv1 = conv(3, 64, 7, 2, 3)
        self.conv2_reduce = conv(64, 64, 1)
        self.conv2 = conv(64, 192, 3, 1, 1)
        for name, widths in _INCEPTIONS.items():
            setattr(self, f"inc{name}", Inception(*widths))
        self.loss3_fc = linear(1024, 1000)
        for head, channels in ("loss1", 512), ("loss2", 528):
            setattr(self, f"{head}_conv", conv(channels, 128, 1))
            setattr(self, f"{head}_fc1", linear(2048, 1024))
            setattr(self, f"{head}_fc2", linear(1024, 1000))

    def _caffe_names(self) -> Iterator[tuple[Link, str]]:
        yield self.conv1, "conv1/7x7_s2"
        yield self.conv2_reduce, "conv2/3x3_reduce"
        yield self.conv2, "conv2/3x3"
        for name in _INCEPTIONS:
            for own, theirs in _CAFFE_BRANCHES.items():
                yield self[f"inc{name}"][own], f"inception_{name}/{theirs}"
        yield self.loss3_fc, "loss3/classifier"
        for head in "loss1", "loss2":
            for own, theirs in ("conv", "conv"), ("fc1", "fc"), ("fc2", "classifier"):
                yield self[f"{head}_{own}"], f"{head}/{theirs}"

    @property
    def functions(self) -> Stages:
        pool = partial(F.max_pooling_2d, ksize=3, stride=2)
        normalize = partial(F.local_response_normalization, n=5, k=1, alpha=2e-5)
        stages: Stages = {
            "conv1": [self.conv1, F.relu],
            "pool1": [pool, normalize],
            "conv2_reduce": [self.conv2_reduce, F.relu],
            "conv2": [self.conv2, F.relu, normalize],
        }
        for name in _INCEPTIONS:
            if name.endswith("a"):
                stages[f"pool{int(name[0]) - 1}"] = [pool]
            stages[f"inception_{name}"] = [getattr(self, f"inc{name}")]
        stages["pool5"] = [partial(F.average_pooling_2d, ksize=7, stride=1)]
        stages["loss3_fc"] = [partial(F.dropout, ratio=0.4), self.loss3_fc]
        stages["prob"] = [F.softmax]
        for head in "loss1", "loss2":
            conv, fc1, fc2 = (getattr(self, f"{head}_{part}") for part in ("conv", "fc1", "fc2"))
            shrink = partial(F.average_pooling_2d, ksize=5, stride=3)
            stages[f"{head}_fc2"] = [shrink, conv, F.relu, fc1, F.relu, fc2]
        return stages
