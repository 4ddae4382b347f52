"""Caffe's models: load, run, fine-tune and write them, without Caffe."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kusari.configuration import get_dtype
from kusari.exporters.caffe import ExportError, export
from kusari.graph import GraphLink, capture, name_value
from kusari.graph.structure import one_or_tuple
from kusari.links.caffe.function import CaffeFunction, from_net
from kusari.links.caffe.reading import inputs_of, layers_of, outputs_of, read_net, type_of
from kusari.utils.files import PathLike

__all__ = ["CaffeFunction", "ExportError", "export", "load"]

_MOST_ELEMENTS = 2**28


class _Naming(CaffeFunction):
    wanted: list[str]
    unneeded: set[str]

    def run(self, inputs: dict[str, Any]) -> Any:
        ys = self(inputs, self.wanted, self.unneeded)
        # Where dropout passes a blob on as it is, an output's name or else the first one stands.
        for name, blob in (*reversed(self.variables.items()), *zip(self.wanted, ys, strict=True)):
            name_value(blob, name)
        self.variables = {}
        return one_or_tuple(list(ys))


def _results(net: Any) -> list[str]:
    """Return the network's outputs, with the scores in place of each loss or accuracy."""
    scores = {
        top: layer.bottom[0]
        for layer in layers_of(net)
        if layer.bottom and type_of(layer).endswith(("Loss", "Accuracy"))
        for top in layer.top
    }
    return [scores.get(name, name) for name in outputs_of(net)]


def _cut_back(chain: _Naming, given: Iterable[str]) -> set[str]:
    """Note the layers that the outputs do not need, and return the blobs that the rest read."""
    needed, lacking, given = set(chain.wanted), [], set(given)
    chain.unneeded = set()
    for name, bottoms, tops in reversed(chain.layers):
        if (needed - given.difference(bottoms)).isdisjoint(tops):
            chain.unneeded.add(name)
            continue
        needed = needed.difference(tops).union(bottoms)
        if name in chain._lacking:
            lacking.append(f"{name!r} {chain._lacking[name]}")
    if lacking:
        raise ValueError(
            f"These layers cannot run: {'; '.join(lacking[::-1])}. Choose outputs before them."
        )
    return needed


def load(
    path: PathLike,
    prototxt: PathLike | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | Sequence[int] | None = None,
    outputs: Sequence[str] | str | None = None,
) -> GraphLink:
    """Load a Caffe model as a link that is called as any other is, in test mode.

    The link trains, compiles and exports, and `kusari.pick` takes the names of its blobs. Its
    batch size is free, unless a layer fixes it. `CaffeFunction` takes pictures of any size, and
    follows ``config.train``.

    Args:
        path: A ``.caffemodel`` file.
        prototxt: A text file that gives the layers, such as ``deploy.prototxt``.
        shapes: The shape of the input, or a shape for each input by name. By default those in the
            file; a model that was saved with its data layers has none.
        outputs: The blobs to compute. By default those that no layer reads, with the scores in
            place of a loss.

    Returns:
        A link that takes the inputs by position or by name, and returns a Variable, or a tuple if
        there are several outputs.

    Raises:
        ValueError: The file is damaged, a shape is missing, or the outputs need layers that Kusari
            lacks. The message lists them all.
    """
    net = read_net(path, prototxt)
    chain, declared = from_net(net, str(path), _Naming), inputs_of(net)
    names = [outputs] if isinstance(outputs, str) else outputs or _results(net)
    chain.wanted = list(dict.fromkeys(chain.split_map.get(name, name) for name in names))
    given = dict(shapes) if isinstance(shapes, Mapping) else {}
    needed = _cut_back(chain, given)
    if unknown := needed - {*declared, *given}:
        raise ValueError(f"{path} has no blobs {sorted(unknown)}. It ends in {outputs_of(net)}.")
    inputs = {name: shape for name, shape in (declared | given).items() if name in needed}
    if shapes is not None and not isinstance(shapes, Mapping):
        given = {next(iter(inputs), ""): shapes}
    if unused := given.keys() - inputs.keys():
        raise ValueError(f"shapes has {sorted(unused)}, but the inputs are {list(inputs)}.")
    rng, examples = np.random.default_rng(0), {}
    for name, shape in (inputs | given).items():
        if not shape:
            raise ValueError(
                f"{path} does not give the shape of the input {name!r}. Pass its deploy.prototxt, "
                f"or shapes=(1, 3, 224, 224); to kusari convert, --shape {name}=batch,3,224,224."
            )
        if min(shape) < 1 or np.prod(shape, dtype=float) > _MOST_ELEMENTS:
            raise ValueError(f"The shape {shape} of {name!r} must hold 1 to 2**28 elements.")
        examples[name] = rng.uniform(0.05, 0.95, shape).astype(get_dtype())
    return GraphLink(capture(chain.run, (examples,), variable_batch_size=None))
