"""A Caffe network as a chain."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from kusari.autograd import Operand, Variable, as_variable
from kusari.configuration import config, using_config
from kusari.links.caffe.layers import UnsupportedLayerError, read_layer
from kusari.links.caffe.reading import SOURCES, layers_of, read_net, type_of
from kusari.links.chain import Chain
from kusari.links.link import Link
from kusari.utils.argument import parse_kwargs
from kusari.utils.files import DamagedFileError, PathLike
from kusari.utils.notices import warn

OWN_SETUPS: dict[str | int, Callable[[Any, Any], None]] = {}
"""Users' methods that add a layer, by its type. They come before the built-in readers."""

IDLE = (*SOURCES, "Accuracy", "Silence", "HDF5Output")


class MissingBlobError(KeyError, ValueError):
    """A blob that was asked for could not be computed."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


class ChildCall:
    """Calls the child of that name, so that replacing the child takes effect."""

    is_frozen = False
    n_batch_axes = 1

    def __init__(self, caffe_func: Chain, name: str) -> None:
        self.caffe_func, self.name = caffe_func, name

    def __call__(self, *xs: Operand, **kwargs: Any) -> Any:
        if self.n_batch_axes != 1:
            kwargs["n_batch_axes"] = self.n_batch_axes
        with using_config("train", config.train and not self.is_frozen):
            return self.caffe_func[self.name](*xs, **kwargs)


class CaffeFunction(Chain):
    """A Caffe model, as a chain that runs and trains.

    Each layer with weights is a child link of its name, such as ``net["conv1"]``. Dropout follows
    ``config.train``, and so does BatchNorm unless it has ``use_global_stats``. A layer that Kusari
    lacks gives a warning here, and an error if a requested output depends on it. A convolution
    in groups becomes one without, whose weights between the groups start at 0.

    Args:
        model_path: A ``.caffemodel`` file, with the new ``layer`` or the old ``layers``.
        prototxt: A text file that gives the layers, such as ``deploy.prototxt``. They take their
            weights from the model by name. By default the model's own layers are used.

    Attributes:
        layers: ``(name, inputs, outputs)`` for each layer, in order.
        forwards: By a layer's name, what computes it from its inputs. You may add or replace one.
        variables: All the blobs of the last call, by name.
    """

    _lacking: dict[str, str] = {}
    # Chainer's programs copy the weights of AlexNet's grouped layers into layers without groups.
    _keeps_groups = False

    def __init__(self, model_path: PathLike, prototxt: PathLike | None = None) -> None:
        self._assemble(read_net(model_path, prototxt), str(model_path))
        if self._lacking:
            listed = "; ".join(f"{name!r} {why}" for name, why in list(self._lacking.items())[:10])
            warn(f"{len(self._lacking)} of the layers of {model_path} cannot run: {listed}.")

    def _assemble(self, net: Any, source: str) -> None:
        super().__init__()
        self.forwards: dict[str, Callable[..., Any]] = {}
        self.split_map: dict[str, str] = {}
        self.layers: list[tuple[str, list[str], list[str]]] = []
        self.variables: dict[str, Variable] = {}
        self._lacking = {}
        for layer in layers_of(net):
            kind = type_of(layer)
            if setup := OWN_SETUPS.get(layer.type):
                setup(self, layer)
            elif kind == "Split" and layer.bottom:
                origin = self.split_map.get(layer.bottom[0], layer.bottom[0])
                self.split_map.update(dict.fromkeys(layer.top, origin))
            elif kind not in IDLE:
                try:
                    self._add_known(layer)
                except ValueError as error:
                    raise DamagedFileError(
                        f"Cannot read the {kind} layer {layer.name!r} of {source}: {error}."
                    ) from error

    def _add_known(self, layer: Any) -> None:
        name = str(layer.name)
        while not name or name in self.forwards or name in self._lacking or hasattr(self, name):
            name += "_"
        self._add_layer(layer, name)
        try:
            step = read_layer(layer, self._keeps_groups)
        except UnsupportedLayerError as why:
            self._lacking[name] = str(why)
            return
        if isinstance(step, Link):
            self.add_link(name, step)
            step = ChildCall(self, name)
            step.is_frozen = layer.type == "BatchNorm" and layer.batch_norm_param.use_global_stats
            step.n_batch_axes = layer.inner_product_param.axis
        self.forwards[name] = step

    def _add_layer(self, layer: Any, name: str | None = None) -> None:
        bottoms = [self.split_map.get(blob, blob) for blob in layer.bottom]
        for blob in layer.top:
            self.split_map.pop(blob, None)
        self.layers.append((name or layer.name, bottoms, list(layer.top)))

    def forward(
        self,
        inputs: Mapping[str, Operand],
        outputs: Iterable[str],
        disable: Collection[str] = (),
        **kwargs: Any,
    ) -> tuple[Variable, ...]:
        """Run each layer whose inputs are at hand.

        Args:
            inputs: Arrays or Variables by the names of blobs, such as ``{"data": x}``.
            outputs: The names of the blobs to return. A layer that works in place, as ReLU often
                does, overwrites the blob.
            disable: The names of layers to leave out.

        Returns:
            A Variable for each of `outputs`.
        """
        parse_kwargs(kwargs, train="There is no train argument. Use using_config('train', False).")
        blobs = {name: as_variable(x) for name, x in inputs.items()}
        excuses: dict[str, str] = {}
        for name, bottoms, tops in self.layers:
            if name in disable:
                excuses.update((top, f"the layer {name!r} is disabled") for top in tops)
            elif why := self._obstacle(name, bottoms, blobs, excuses):
                for top in (top for top in tops if top in bottoms or top not in inputs):
                    excuses[top] = why
                    blobs.pop(top, None)
            else:
                ys = self.forwards[name](*(blobs[bottom] for bottom in bottoms))
                blobs.update(zip(tops, ys if isinstance(ys, tuple | list) else [ys], strict=False))
        self.variables = blobs
        wanted = [outputs] if isinstance(outputs, str) else outputs
        return tuple(self._blob(self.split_map.get(name, name), excuses) for name in wanted)

    def _obstacle(
        self, name: str, bottoms: list[str], blobs: Collection[str], excuses: dict[str, str]
    ) -> str | None:
        for blob in bottoms:
            if blob not in blobs:
                return excuses.get(blob, f"the inputs lack {blob!r}")
        if name in self._lacking and name not in self.forwards:
            return (
                f"the layer {name!r} {self._lacking[name]}. Put a function in forwards[{name!r}], "
                "or name the layer in disable"
            )
        return None if name in self.forwards else f"forwards has no {name!r}"

    def _blob(self, name: str, excuses: dict[str, str]) -> Variable:
        if name in self.variables:
            return self.variables[name]
        if name in excuses:
            raise MissingBlobError(f"Cannot compute {name!r}: {excuses[name]}.")
        last = list(dict.fromkeys(top for *_, tops in self.layers for top in tops))[-10:]
        raise MissingBlobError(f"There is no blob {name!r}. The last ones are {last}.")

    def _detach_from_original(self) -> None:
        super()._detach_from_original()
        self.layers, self.forwards = list(self.layers), dict(self.forwards)
        for name, step in self.forwards.items():
            if isinstance(step, ChildCall):
                twin = self.forwards[name] = copy.copy(step)
                twin.caffe_func = self


def from_net(net: Any, source: str, kind: type[CaffeFunction] = CaffeFunction) -> Any:
    """Return the chain for a ``NetParameter``, with its groups, and without any warning."""
    chain = kind.__new__(kind)
    chain._keeps_groups = True
    chain._assemble(net, source)
    return chain
