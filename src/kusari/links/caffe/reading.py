"""From Caffe's files to a list of layers and their arrays."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from kusari.links.caffe.schema import OLD_TYPES, OPTION_MESSAGES, message, protobuf
from kusari.utils.array import Array
from kusari.utils.files import DamagedFileError, PathLike, blaming_the_file
from kusari.utils.notices import warn

SOURCES = ("Input", "Data", "DummyData", "HDF5Data", "ImageData", "MemoryData", "WindowData")
"""The types of the layers that stand for inputs."""

_MOST_BYTES = 2**31 - 1  # protobuf's own limit
_OPTIONS = re.compile(
    rf"\b({'|'.join(OPTION_MESSAGES)})\s*:?\s*\{{((?:[^{{}}]|\{{[^{{}}]*\}})*)\}}"
)


def _parsed(path: PathLike, is_text: bool) -> Any:
    name, net = os.fspath(path), message("NetParameter")
    form = "text (.prototxt)" if is_text else "binary (.caffemodel)"
    if (size := os.path.getsize(path)) > _MOST_BYTES:
        raise DamagedFileError(f"{name} has {size:,} bytes, but Caffe's files end at 2 GiB.")
    why = f"Cannot read {name}: the file is damaged, cut short or not in Caffe's {form} format"
    with blaming_the_file(name, lambda error: f"{why} ({error!s:.200})."):
        if is_text:
            _parse_text(Path(path).read_text("utf-8-sig"), net)
        else:
            net.ParseFromString(Path(path).read_bytes())
        if not (net.layer or net.layers):
            raise ValueError("it has no layers")
    if any(layer.HasField("layer") for layer in net.layers):
        raise ValueError(
            f"{name} is in Caffe's first format, of 2013. Caffe's upgrade_net_proto_binary and "
            "upgrade_net_proto_text convert it."
        )
    return net


def _parse_text(text: str, net: Any) -> None:
    parse = protobuf("text_format").Merge
    parse(text, net, allow_unknown_field=True)
    # An unknown option of a known layer may change its result, so those must not be skipped.
    for field, options in _OPTIONS.findall(re.sub(r"#.*", "", text)):
        parse(options, message(OPTION_MESSAGES[field]))


def read_net(model_path: PathLike | None, prototxt: PathLike | None = None) -> Any:
    """Return a ``NetParameter``. `prototxt` gives the layers, which get their weights by name."""
    if prototxt is None:
        assert model_path is not None
        _warn_of_forks(net := _parsed(model_path, False))
        return net
    net = _parsed(prototxt, True)
    for layers in net.layer, net.layers:
        for i in reversed(range(len(layers))):
            if not _is_in_test_phase(layers[i]):
                del layers[i]
    if model_path is not None:
        stored = {layer.name: layer for layer in layers_of(_parsed(model_path, False))}
        for layer in layers_of(net):
            if layer.name in stored:
                layer.ClearField("blobs")
                layer.blobs.extend(stored[layer.name].blobs)
    return net


def _warn_of_forks(net: Any) -> None:
    """Warn of the options in a binary file that only a fork of Caffe can have meant."""
    unknown = protobuf("unknown_fields").UnknownFieldSet
    doubtful = [
        layer.name
        for layer in layers_of(net)
        for field, options in layer.ListFields()
        if field.name in OPTION_MESSAGES
        # Rounding up is the default, so a stated 0 is rather a fork's ``ceil_mode: false``.
        if len(unknown(options)) or (_has(options, "round_mode") and not options.round_mode)
    ]
    if doubtful:
        warn(
            f"The layers {doubtful[:10]} have options from a fork of Caffe. Kusari ignores those, "
            "so the results may differ. The model's prototxt, passed with it, names them."
        )


def _has(options: Any, field: str) -> bool:
    return hasattr(options, field) and options.HasField(field)


def _is_in_test_phase(layer: Any) -> bool:
    def holds(rule: Any) -> bool:
        is_test = rule.phase == rule.TEST or not rule.HasField("phase")
        return is_test and not rule.stage and rule.min_level <= 0 <= rule.max_level

    return any(map(holds, layer.include)) if layer.include else not any(map(holds, layer.exclude))


def layers_of(net: Any) -> list[Any]:
    return list(net.layer or net.layers)


def type_of(layer: Any) -> str:
    """Return the type as a ``layer`` spells it, also for one of the old ``layers``."""
    return OLD_TYPES[layer.type][1] if isinstance(layer.type, int) else str(layer.type)


def inputs_of(net: Any) -> dict[str, tuple[int, ...] | None]:
    """Return the blobs that come from outside, each with its shape if the file has that."""
    shapes = [tuple(shape.dim) for shape in net.input_shape]
    shapes += [tuple(net.input_dim[i : i + 4]) for i in range(0, len(net.input_dim), 4)]
    inputs = {name: shapes[i] if i < len(shapes) else None for i, name in enumerate(net.input)}
    made = set(inputs)
    for layer in layers_of(net):
        inputs.update((name, None) for name in layer.bottom if name not in made)
        made.update(layer.bottom, layer.top)
        if type_of(layer) in SOURCES:
            given = layer.input_param.shape if type_of(layer) == "Input" else []
            for i, name in enumerate(layer.top):
                inputs[name] = tuple(given[min(i, len(given) - 1)].dim) if given else None
    return inputs


def outputs_of(net: Any) -> list[str]:
    """Return the computed blobs that no layer reads."""
    unread: dict[str, None] = {}
    for layer in layers_of(net):
        for name in layer.bottom:
            unread.pop(name, None)
        if type_of(layer) not in SOURCES:
            unread.update(dict.fromkeys(layer.top))
    return list(unread)


def shape_of(blob: Any) -> tuple[int, ...]:
    if any(blob.HasField(field) for field in ("num", "channels", "height", "width")):
        return blob.num, blob.channels, blob.height, blob.width
    return tuple(blob.shape.dim)


def array_of(blob: Any) -> Array:
    """Return a blob's numbers in its shape. The array is read-only."""
    packed, shape = message("PackedBlob").FromString(blob.SerializeToString()), shape_of(blob)
    is_double = packed.HasField("double_data")
    array = np.frombuffer(*((packed.double_data, "<f8") if is_double else (packed.data, "<f4")))
    if len(shape) < 2 and array.size > 1:
        return array  # Chainer's exporter states a wrong length for a deconvolution's bias
    if array.size != math.prod(shape) or not array.size:
        raise ValueError(f"a blob of the shape {shape} holds {array.size} numbers")
    return array.reshape(shape)


def blob_of(array: Array) -> Any:
    packed = message("PackedBlob", data=np.asarray(array, "<f4").tobytes())
    blob = message("BlobProto", shape={"dim": array.shape})
    blob.MergeFromString(packed.SerializeToString())
    return blob
