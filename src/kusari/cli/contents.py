"""Reads the outline of a model file of any format, without running it or unpickling anything."""

from __future__ import annotations

import math
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kusari.links.caffe import reading as caffe
from kusari.links.caffe.function import IDLE
from kusari.links.caffe.layers import READERS
from kusari.nnp.archive import Archive
from kusari.nnp.functions.table import unsupported
from kusari.nnp.limits import Limits, NnpError, listed, unknown
from kusari.nnp.planning import plan_of
from kusari.onnx.onnx_helper import load_onnx
from kusari.serializers.entries import reading
from kusari.serializers.torch_files import refuse_torch_file
from kusari.utils.extras import require
from kusari.utils.files import DamagedFileError


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[Any, ...]

    @property
    def size(self) -> int:
        return 0 if self.dtype == "object" else int(math.prod(self.shape))


class Layer(NamedTuple):
    name: str
    type: str
    inputs: Sequence[str]
    outputs: Sequence[str]


@dataclass
class Outline:
    """One graph. `tensors` describes those of its variables whose shapes the file gives."""

    name: str
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    weights: dict[str, Tensor] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass
class Contents:
    """A file. The first of `graphs` is the one that it is meant to be run by."""

    format: str
    arrays: dict[str, Tensor]
    graphs: list[Outline] = field(default_factory=list)


def _network(network: Any, archive: Archive) -> Outline:
    try:
        plan = plan_of(network, archive.proto, archive.limits)
    except NnpError as error:
        raise NnpError(f"Network {network.name!r}: {error}") from None
    outline = Outline(plan.name, [each.name for each in plan.inputs()], plan.outputs)
    outline.layers = [Layer(s.name, s.type, s.inputs, s.outputs) for s in plan.steps]
    for name, variable in plan.variables.items():
        table = outline.weights if variable.is_parameter else outline.tensors
        table[name] = Tensor("float32", tuple("batch" if n < 0 else n for n in variable.shape))
        if variable.is_parameter and "batch" in table[name].shape:
            raise NnpError(f"The weight {name!r} has the shape {variable.shape}.")
    executors = [each.name for each in archive.proto.executor if each.network_name == plan.name]
    remarks = {
        "executors": executors,
        "generated inputs": plan.generators,
        "unsupported functions": unsupported(plan.steps),
        "missing weights": [name for name in outline.weights if name not in archive.weights],
    }
    outline.notes = [f"batch size: {plan.batch_size}"]
    outline.notes += [f"{what}: {listed(names, 50)}" for what, names in remarks.items() if names]
    return outline


def _nnp(path: str, limits: Limits, only: str | None) -> Contents:
    archive = Archive(limits)
    archive.read(path)
    networks = {network.name: network for network in archive.proto.network}
    if not networks and not archive.weights:
        raise NnpError(f"{path} holds neither a network nor weights.")
    if only is not None and only not in networks:
        raise unknown("network", only, networks)
    first = [each.network_name for each in archive.proto.executor if each.network_name in networks]
    names = dict.fromkeys([*first, *networks] if only is None else [only])
    arrays = {name: Tensor("float32", each.array.shape) for name, each in archive.weights.items()}
    return Contents("NNP", arrays, [_network(networks[name], archive) for name in names])


def _onnx(path: str) -> Contents:
    onnx = load_onnx()
    with reading(path, "ONNX"):
        model = onnx.load(path, format="protobuf", load_external_data=False)
        graph = model.graph
        if not graph.output:
            raise ValueError("it has no graph")

        def tensor(kind: int, shape: Any) -> Tensor:
            return Tensor(str(onnx.helper.tensor_dtype_to_np_dtype(kind)), tuple(shape))

        outline = Outline(str(graph.name), outputs=[str(each.name) for each in graph.output])
        stored = {str(t.name): tensor(t.data_type, t.dims) for t in graph.initializer}
        # Shapes, axes and bounds are stored as int64.
        outline.weights = {name: each for name, each in stored.items() if each.dtype != "int64"}
        for value in *graph.input, *graph.value_info, *graph.output:
            if (held := value.type.tensor_type).elem_type:
                lengths = [n.dim_param or n.dim_value or "?" for n in held.shape.dim]
                outline.tensors[str(value.name)] = tensor(held.elem_type, lengths)
        outline.inputs = [str(x.name) for x in graph.input if x.name not in stored]
        for node in graph.node:
            operands = (
                [str(name) for name in names if name] for names in (node.input, node.output)
            )
            outline.layers.append(Layer(str(node.name), str(node.op_type), *operands))
        opsets = (f"{each.domain} {each.version}".strip() for each in model.opset_import)
        outline.notes = [f"opset: {', '.join(opsets)}"]
    return Contents("ONNX", outline.weights, [outline])


def _caffe(path: str, is_text: bool) -> Contents:
    net = caffe.read_net(None, path) if is_text else caffe.read_net(path)
    inputs = caffe.inputs_of(net)
    outline = Outline(str(net.name), list(inputs), caffe.outputs_of(net))
    outline.tensors = {name: Tensor("float32", shape) for name, shape in inputs.items() if shape}
    for layer in caffe.layers_of(net):
        if (kind := caffe.type_of(layer)) not in caffe.SOURCES:
            shapes = {f"{layer.name}/{i}": caffe.shape_of(x) for i, x in enumerate(layer.blobs)}
            outline.weights |= {name: Tensor("float32", shape) for name, shape in shapes.items()}
            outline.layers.append(Layer(str(layer.name), kind, [*layer.bottom, *shapes], layer.top))
    if lacking := {layer.type for layer in outline.layers} - {*READERS, *IDLE, "Split"}:
        outline.notes.append(f"unsupported layers: {listed(sorted(lacking), 50)}")
    return Contents("Caffe", outline.weights, [outline])


def is_caffe_text(path: str) -> bool:
    """NNabla has used the same suffix."""
    with open(path, "rb") as file:
        return re.search(rb"(?m)^[^#\n]*\blayers?\s*:?\s*\{", file.read(2**16)) is not None


def _npz(path: str) -> Contents:
    arrays, npy = {}, np.lib.format
    with reading(path, "npz"), zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as member:
                is_first = npy.read_magic(member) == (1, 0)
                read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
                shape, _, dtype = read(member)
            arrays[name.removesuffix(".npy")] = Tensor(str(dtype), shape)
    return Contents("npz", arrays)


def _hdf5(path: str) -> Contents:
    h5py, arrays = require("h5py", "hdf5", "Reading HDF5"), {}

    def note(name: str, entry: Any) -> None:
        if isinstance(entry, h5py.Dataset):
            is_none = entry.shape is None
            arrays[str(name)] = Tensor("object" if is_none else str(entry.dtype), entry.shape or ())

    with reading(path, "HDF5"), h5py.File(path, "r") as file:
        file.visititems(note)
    return Contents("HDF5", arrays)


def _safetensors(path: str) -> Contents:
    library = require("safetensors", "safetensors", "Reading safetensors")
    with reading(path, "safetensors"), library.safe_open(path, "numpy") as file:
        entries = {name: file.get_slice(name) for name in sorted(file.keys())}
        arrays = {
            n: Tensor(each.get_dtype(), tuple(each.get_shape())) for n, each in entries.items()
        }
    return Contents("safetensors", arrays)


def _is_safetensors(head: bytes, suffix: str) -> bool:
    return head[5:] == b"\0\0\0{" or suffix == ".safetensors"


def refuse_weights_alone(path: str) -> None:
    """Say what a file is, if it has the weights of a model but not its network."""
    refuse_torch_file(path)
    with open(path, "rb") as file:
        head, suffix = file.read(9), Path(path).suffix.lower()
    if _is_safetensors(head, suffix) or suffix == ".npz":
        found = _npz(path) if suffix == ".npz" else _safetensors(path)
        loaders = "load_npz" if suffix == ".npz" else "load_pytorch or load_safetensors"
        raise ValueError(
            f"{path} is a sound {found.format} file, but holds only weights, and no network to "
            f"convert. Build the model in Python, fill it with kusari.serializers.{loaders}, and "
            "call kusari.onnx.export. kusari.models.from_pretrained builds some published models."
        )


def read_contents(path: str, limits: Limits, network: str | None = None) -> Contents:
    """Tell the format by the file's first bytes, and failing that by its name."""
    refuse_torch_file(path)
    with open(path, "rb") as file:
        head, suffix = file.read(9), Path(path).suffix.lower()
    if head.startswith(b"PK"):
        with reading(path, "ZIP"), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        is_npz = suffix == ".npz" or any(name.endswith(".npy") for name in names)
        return _npz(path) if is_npz and suffix != ".nnp" else _nnp(path, limits, network)
    if head.startswith(b"\x89HDF") or suffix in (".h5", ".hdf5"):
        return _hdf5(path)
    if _is_safetensors(head, suffix):
        return _safetensors(path)
    if suffix == ".caffemodel" or (suffix == ".prototxt" and is_caffe_text(path)):
        return _caffe(path, suffix == ".prototxt")
    if suffix in (".nnp", ".nntxt", ".prototxt", ".protobuf"):
        return _nnp(path, limits, network)
    if suffix == ".onnx" or head.startswith(b"\x08"):
        return _onnx(path)
    raise DamagedFileError(
        f"{path} is damaged, or is no NNP, ONNX, Caffe, npz, HDF5 or safetensors file."
    )
