"""What the image classifiers share: named stages, and loading their weights."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kusari import configuration, initializers
from kusari.autograd import Operand, Variable
from kusari.dataset import cached_download, get_dataset_directory
from kusari.links.chain import Chain
from kusari.links.link import Link
from kusari.models import caffe_weights
from kusari.models import images as pictures
from kusari.serializers import load_npz, save_npz
from kusari.utils.argument import parse_kwargs
from kusari.utils.array import Array
from kusari.utils.files import PathLike

Stages = dict[str, list[Callable[[Any], Variable]]]

_RETIRED = {
    "test": "There is no test argument. Use using_config('train', False).",
    "train": "There is no train argument. Use using_config('train', False).",
    "volatile": "There is no volatile argument. Use no_backprop_mode().",
}


class ImageClassifier(Chain):
    """A network whose stages have names, by which `forward` and `extract` return their outputs.

    Args:
        pretrained_model: An npz file, None for random weights, or "auto" for the published ImageNet
            weights, which are converted from Caffe once and kept under the data set root.

    Call:
        ``model(x, layers)`` takes prepared pictures ``(batch, 3, 224, 224)``, and returns a dict
        with the output of each named stage. By default that is "prob", ``(batch, 1000)``.
    """

    _prepare: Callable[..., Array]
    _features = "pool5"
    _published_at: str
    _branches_from: dict[str, str] = {}

    def __init__(self, pretrained_model: Any, file_name: str, initializer: Any) -> None:
        super().__init__()
        caffemodel = None
        if pretrained_model == "auto":
            folder = get_dataset_directory("pfnet/chainer/models")
            pretrained_model = os.path.join(folder, file_name)
            if not os.path.exists(pretrained_model):
                caffemodel = self._published(pretrained_model.removesuffix("npz") + "caffemodel")
        with self.init_scope():
            self._build(initializers.Zero() if pretrained_model else initializer)
        if caffemodel:
            self._convert(caffemodel, pretrained_model)
        elif pretrained_model:
            load_npz(pretrained_model, self)

    def _published(self, path: str) -> str:
        """Return the Caffe model: the one at `path`, or a download if its place is a folder."""
        if os.path.exists(path):
            return path
        name, failure = os.path.basename(path), None
        if self._published_at.endswith("/"):
            try:
                return cached_download(self._published_at + name)
            except OSError as error:
                failure = error
        raise FileNotFoundError(
            f"There are no weights at {path}. Put the Caffe model {name} from {self._published_at} "
            "there, pass the path of an npz file, or pass pretrained_model=None for random weights."
        ) from failure

    def _caffe_names(self) -> Iterator[tuple[Link, str]]:
        """Yield each layer with weights, and its name in the Caffe model."""
        return ((link, name) for name, link in self._named_children())

    def _convert(self, path_caffemodel: PathLike, path_npz: PathLike) -> None:
        caffe_weights.fill(self._caffe_names(), path_caffemodel)
        save_npz(path_npz, self, compression=False)

    def _build(self, initialW: Any) -> None:
        raise NotImplementedError

    @property
    def functions(self) -> Stages:
        """For each stage in order, the functions that it applies."""
        raise NotImplementedError

    @property
    def available_layers(self) -> list[str]:
        return list(self.functions)

    @classmethod
    def convert_caffemodel_to_npz(cls, path_caffemodel: PathLike, path_npz: PathLike) -> None:
        """Write the weights of this network's published Caffe model as an npz file."""
        cls(None)._convert(path_caffemodel, path_npz)  # type: ignore[call-arg]

    def forward(
        self, x: Operand, layers: Iterable[str] | None = None, **kwargs: Any
    ) -> dict[str, Variable]:
        """Return the outputs of the stages named in `layers`; by default "prob" alone."""
        parse_kwargs(kwargs, **_RETIRED)
        stages = self.functions
        wanted = {"prob"} if layers is None else {layers} if type(layers) is str else set(layers)
        if unknown := wanted - stages.keys():
            raise ValueError(f"There are no layers {sorted(unknown)}, only {list(stages)}.")
        outputs: dict[str, Any] = {}
        for name, steps in stages.items():
            if wanted <= outputs.keys():
                break
            if name in self._branches_from:
                if name not in wanted:
                    continue
                x = outputs[self._branches_from[name]]
            for step in steps:
                x = step(x)
            if name in wanted or name in self._branches_from.values():
                outputs[name] = x
        return {name: y for name, y in outputs.items() if name in wanted}

    def extract(
        self,
        images: Iterable[Any],
        layers: Iterable[str] | None = None,
        size: Sequence[int] | None = (224, 224),
        **kwargs: Any,
    ) -> dict[str, Variable]:
        """Like `forward`, on pictures that it prepares first. It follows ``config.train``."""
        parse_kwargs(kwargs, **_RETIRED)
        x = self.device.send(np.stack([self._prepare(image, size) for image in images]))
        return self(Variable(x), layers=[self._features] if layers is None else layers)

    def predict(self, images: Iterable[Any], oversample: bool = True) -> Variable:
        """Return each picture's class probabilities: the mean of ten crops, or of the centre."""
        x = np.stack([self._prepare(image, (256, 256)) for image in images])
        crops = pictures.oversample(x, (224, 224)) if oversample else x[..., 16:240, 16:240]
        with configuration.no_backprop_mode(), configuration.using_config("train", False):
            y = self(Variable(self.device.send(crops)), layers=["prob"])["prob"]
            return y.reshape(len(x), 10, -1).mean(1) if oversample else y
