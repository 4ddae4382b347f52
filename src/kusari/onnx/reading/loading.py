"""From a file to a link."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import kusari.onnx.reading.operators  # noqa: F401
from kusari.graph import Graph, GraphLink
from kusari.graph.recognizing import recognized
from kusari.graph.state import collector_paused
from kusari.onnx.onnx_helper import load_onnx
from kusari.onnx.reading import standard
from kusari.onnx.reading.registry import CONVERTERS, RUNNERS, Refused
from kusari.onnx.reading.standard import Opsets
from kusari.onnx.reading.tensors import Tensors, dtype_of
from kusari.onnx.reading.translation import MOST_NODES, Scope, Source, Translator, function_key
from kusari.onnx.reading.weights import Weights

OLDEST_OPSET = 7
DEFAULT_MAX_BYTES = 2**34
_LARGEST_FILE = 2**31 - 1
_POINTER = b"version https://git-lfs"


def _parsed(source: Any) -> Any:
    onnx = load_onnx()
    if isinstance(source, onnx.ModelProto):
        return source
    size = source.stat().st_size if isinstance(source, Path) else len(source)
    if size > _LARGEST_FILE:
        raise Refused(f"it has {size:,} bytes, and an ONNX file has at most {_LARGEST_FILE:,}")
    if isinstance(source, Path):
        with source.open("rb") as file:
            source = file.read(size or _LARGEST_FILE // 16)  # a pipe or a device has no size
    if source[: len(_POINTER)] == _POINTER:
        raise Refused("it is a Git LFS pointer, not the model. Fetch that with `git lfs pull`")
    from google.protobuf.message import DecodeError

    try:
        return onnx.ModelProto.FromString(source)
    except DecodeError as error:
        raise Refused(f"it is cut short, damaged or no ONNX model ({error})") from error


def _in_known_opset(model: Any) -> Any:
    onnx = load_onnx()
    if not model.graph.output or not model.opset_import:
        raise Refused("it is cut short or no ONNX model: it lacks outputs or an opset")
    opset, newest = standard.opsets_of(model).get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise Refused(f"it has opset {opset}, and onnx knows only {newest}. Upgrade that package")
    if opset >= OLDEST_OPSET:
        return model
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except Exception as error:
        raise Refused(
            f"onnx cannot convert its opset {opset} to {OLDEST_OPSET}: {error}"
        ) from error


def _survey(model: Any, source: Source) -> None:
    """Refuse, before anything is read, a model that lacks operators or expands without end."""
    implemented, missing = CONVERTERS.keys() | RUNNERS.keys(), set[str]()
    counts: dict[Any, int | None] = {}

    def count(nodes: Iterable[Any], opsets: Opsets) -> int:
        total = 0
        for node in standard.all_nodes(nodes):
            key, kind = function_key(node, node.op_type), standard.kind_of(node)
            if function := source.functions.get(key):
                if key not in counts:
                    counts[key] = None
                    counts[key] = count(function.node, {**opsets, **standard.opsets_of(function)})
                if (size := counts[key]) is None:
                    raise Refused(f"its function {kind} calls itself")
                total += size
            elif kind not in implemented and not standard.has_body(node, opsets):
                missing.add(kind)
            total += 1
        return total

    total = count(model.graph.node, source.opsets)
    if missing:
        raise Refused(f"these operators are not implemented: {', '.join(sorted(missing))}")
    if total > MOST_NODES:
        raise Refused(f"it has {total:,} nodes, over the limit of {MOST_NODES:,}")


def _translated(model: Any, tensors: Tensors) -> Graph:
    functions = {function_key(each, each.name): each for each in model.functions}
    source = Source(standard.opsets_of(model), tensors, None, functions)
    _survey(model, source)
    source.weights = Weights(model, tensors)
    g, scope, inputs = Translator(source), Scope(), []
    stored = {tensor.name for tensor in model.graph.initializer}
    stored.update(sparse.values.name for sparse in model.graph.sparse_initializer)
    for entry in (entry for entry in model.graph.input if entry.name not in stored):
        if not entry.type.HasField("tensor_type"):
            raise Refused(f"its input {entry.name!r} is no tensor")
        tensor = entry.type.tensor_type
        # Each free axis gets a symbol of its own: files give one name to lengths that differ.
        x = g.value_like(standard.shape_in(tensor), dtype_of(tensor.elem_type), "input")
        x.name, scope[entry.name] = entry.name, x
        inputs.append(x)
    outputs = g.read(model.graph, scope, source.opsets, naming=True)
    for entry, y in zip(model.graph.output, outputs, strict=True):
        if not hasattr(y, "dtype"):
            raise Refused(f"its output {entry.name!r} is no tensor")
        dtype_of(load_onnx().helper.np_dtype_to_tensor_dtype(y.dtype))
    graph = g.graph(inputs, outputs)
    for entry, y in zip(model.graph.output, graph.outputs, strict=True):
        y.name = y.name or entry.name
    return graph


def load(source: Any, *, max_bytes: int = DEFAULT_MAX_BYTES) -> GraphLink:
    """Return an ONNX model as a link that runs Kusari's functions, so that it trains.

    The link takes the model's inputs by position or by name, and returns a Variable, or a tuple
    of them. Its float weights are Parameters. `kusari.pick` takes the file's value names.

    Args:
        source: A path, the file's bytes or an ``onnx.ModelProto``. External data needs a path,
            and must lie in that folder.
        max_bytes: The most that the stored arrays together, or any one result, may take.

    Raises:
        ValueError: The model is damaged or too large, or needs operators that are not
            implemented; the message lists all of those.

    >>> file = kusari.onnx.export(L.Linear(3, 2), np.ones((1, 3), "f"), input_names="x")
    >>> link = load(file)
    >>> link(x=np.ones((5, 3), "f")).shape, link.count_params()
    ((5, 2), 8)
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path is None and not isinstance(source, load_onnx().ModelProto):
        if not isinstance(source, bytes | bytearray | memoryview):
            raise TypeError(f"source must be a path, bytes or a ModelProto, not {type(source)}.")
        source = bytes(source)
    refusal = functools.partial("Cannot load {}: {}.".format, path or "the model")
    try:
        with collector_paused():
            graph = _translated(_in_known_opset(_parsed(path or source)), Tensors(path, max_bytes))
            return GraphLink(recognized(graph), spelled_out=graph)
    except Refused as error:
        raise ValueError(refusal(error)) from error
    except (TypeError, LookupError, UnicodeError) as error:  # such as from a name that is no text
        raise ValueError(refusal(f"it is damaged ({type(error).__name__}: {error})")) from error
    except RecursionError:
        raise ValueError(refusal("its functions or bodies nest too deeply")) from None
