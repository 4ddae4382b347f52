"""Writes a model, or a test case for it, as ONNX."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kusari.autograd import Variable, grad, peek
from kusari.configuration import force_backprop_mode, no_backprop_mode, using_config
from kusari.graph import Graph, GraphLink, Value, capture, passes
from kusari.graph.state import seeded
from kusari.graph.structure import Sample
from kusari.graph.trees import Tree
from kusari.onnx import verification
from kusari.onnx.assembly import Assembled, Options, assemble
from kusari.onnx.onnx_helper import load_onnx, write_tensor_pb
from kusari.onnx.reading.kept import Operator
from kusari.onnx.writer import (
    MAXIMUM_OPSET_VERSION,
    MINIMUM_OPSET_VERSION,
    Converter,
    ExportError,
    in_operators,
)
from kusari.utils.files import PathLike, replacing

DEFAULT_OPSET_VERSION = 17
Names = str | Sequence[str] | Mapping[str, str] | None


def _needed_opsets(graph: Graph) -> Iterator[int]:
    for node in graph.nodes:
        if node.foreign and isinstance(node.foreign.function, Operator):
            yield node.foreign.function.opset
        for body in (each for each in node.attrs.values() if isinstance(each, Graph)):
            yield from _needed_opsets(body)


def _opset(version: int | None, graph: Graph | None = None) -> int:
    highest = min(MAXIMUM_OPSET_VERSION, load_onnx().defs.onnx_opset_version())
    if version is None:
        version = min(
            max([DEFAULT_OPSET_VERSION, *(_needed_opsets(graph) if graph else ())]), highest
        )
    if version not in range(MINIMUM_OPSET_VERSION, highest + 1):
        raise ValueError(
            f"opset_version must be from {MINIMUM_OPSET_VERSION} to {highest}, not {version!r}."
        )
    return int(version)


def _check_target(filename: Any) -> None:
    if isinstance(filename, str | os.PathLike):
        folder = os.path.dirname(os.path.abspath(filename))
        if not os.path.isdir(folder):
            raise FileNotFoundError(f"Cannot write {filename}: there is no folder {folder}.")
    elif filename is not None and not hasattr(filename, "write"):
        raise TypeError(f"filename must be a path or a binary file, not {filename!r}.")


def _in_order(what: str, given: Any, keys: Sequence[str | None]) -> list[Any]:
    """Return one item for each of `keys`, from a sequence or a dict."""
    if isinstance(given, Mapping):
        if set(given) != set(keys):
            raise ValueError(f"{what} has the keys {list(given)}, but needs {list(keys)}.")
        return [given[key] for key in keys]
    if len(given) != len(keys):
        raise ValueError(f"{what} needs {len(keys)} items, but is {given!r}.")
    return list(given)


def _rename(what: str, names: Names, values: list[Value], keys: Sequence[str | None]) -> None:
    if names:
        listed = _in_order(what, [names] if isinstance(names, str) else names, keys)
        for value, name in zip(values, listed, strict=True):
            if not isinstance(name, str) or not name:
                raise ValueError(f"{what} must hold strings, but is {names!r}.")
            value.name = name


def _name_after_functions(graph: Graph) -> None:
    """Give unnamed outputs names such as ``Softmax_0``."""
    origins = {value: node.origin for node in graph.nodes for value in node.outputs}
    steps = list(dict.fromkeys(origins.values()))
    taken = {value.name for value in graph.inputs + graph.outputs}
    for i, value in enumerate(graph.outputs):
        if value.name == f"Output_{i}":
            kind, serial = origins[value]
            name = f"{kind}_{sum(other == kind and at < serial for other, at in steps)}"
            value.name = f"{name}_{i}" if name in taken else name
            taken.add(value.name)


def _own_graph(link: Any, args: Any) -> Graph | None:
    """Return the graph of a link that only runs one, with `args` as its sample."""
    if type(link) is not GraphLink or any(each.local_link_hooks for each in link.links()):
        return None
    graph = link.graph
    if any(node.effect == "statistics" for node in graph.nodes):  # frozen, it does otherwise
        return None
    if isinstance(args, Mapping):
        args = _in_order("args", args, [x.name for x in graph.inputs])
    given = list(map(peek, args if isinstance(args, tuple | list) else [args]))
    with no_backprop_mode(), seeded(0):
        Tree(link(*given), outputs := list[Any]())
    inputs = [x.astype(value.dtype) for x, value in zip(given, graph.inputs, strict=True)]
    graph.samples = [Sample(inputs, list(map(peek, outputs)))]
    return passes.substituted(graph, {x: replace(x) for x in graph.inputs + graph.outputs})


def _verify(graph: Graph, options: Options, made: Assembled, folder: str | None, data: str) -> None:
    verification.check(made, folder)
    if graph.is_random:
        verification.compare(graph, made, folder)
        graph = graph.without_noise()
        with no_backprop_mode():
            graph.samples = [Sample(inputs, graph.run(inputs)) for inputs, _ in graph.samples]
        made = assemble(graph, options, data)
    verification.compare(graph, made, folder)


def _write(
    graph: Graph, options: Options, filename: Any, save_text: bool, verify: bool
) -> Assembled:
    is_path = isinstance(filename, str | os.PathLike)
    folder, name = os.path.split(os.path.realpath(filename)) if is_path else ("", "")
    data = f"{name}.data"
    made = assemble(graph, options, data)
    if made.external and not is_path:
        raise ExportError(
            "The weights take over 2 GB, so they need a file: give a path as filename."
        )
    with contextlib.ExitStack() as stack:
        scratch = None
        if made.external:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix=".tmp-", dir=folder))
            with open(os.path.join(scratch, data), "wb") as file:
                for offset, array in made.external.items():
                    file.seek(offset)
                    array.tofile(file)
        if verify:
            _verify(graph, options, made, scratch, data)
        if is_path:
            Path(stack.enter_context(replacing(filename))).write_bytes(
                made.proto.SerializeToString()
            )
            if save_text:
                Path(stack.enter_context(replacing(f"{filename}.txt"))).write_text(
                    str(made.proto), "utf-8"
                )
            if scratch:
                os.replace(
                    os.path.join(scratch, data), stack.enter_context(replacing(Path(folder, data)))
                )
        elif filename is not None:
            filename.write(made.proto.SerializeToString())
    return made


def export_graph(
    graph: Graph,
    filename: Any = None,
    *,
    opset_version: int | None = None,
    graph_name: str = "Graph",
    external_converters: Mapping[str, Converter] | None = None,
    verify: bool = True,
) -> Any:
    """Like `export`, for a graph that has been captured already. Its names are kept."""
    _check_target(filename)
    options = Options(
        None, _opset(opset_version, graph), graph_name, True, external_converters or {}, {}
    )
    with using_config("train", False):
        return _write(in_operators(graph, options.opset), options, filename, False, verify).proto


def _export(
    model: Any,
    args: Any,
    filename: Any = None,
    export_params: bool = True,
    graph_name: str = "Graph",
    save_text: bool = False,
    opset_version: int | None = None,
    input_names: Names = None,
    output_names: Names = None,
    train: bool = False,
    external_converters: Mapping[str, Converter] | None = None,
    external_opset_imports: Mapping[str, int] | None = None,
    input_shapes: Any = None,
    variable_batch_size: bool | None = None,
    verify: bool = True,
) -> tuple[Graph, Assembled]:
    _check_target(filename)
    converters, imports = external_converters or {}, external_opset_imports or {}
    options = Options(model, _opset(opset_version), graph_name, export_params, converters, imports)
    keys, shapes = Tree(args, []).keys, None
    if input_shapes is not None:
        several = isinstance(input_shapes, Mapping) or any(
            isinstance(part, tuple | list) for part in input_shapes
        )
        shapes = _in_order("input_shapes", input_shapes if several else [input_shapes], keys)
    is_plain = shapes is None and variable_batch_size is None and not converters
    own = _own_graph(model, args) if is_plain else None
    if own and isinstance(args, Mapping):
        keys = [x.name for x in own.inputs]
    graph = own or capture(
        model,
        args,
        variable_batch_size=variable_batch_size,
        shapes=shapes,
        train=train,
        opaque=converters,
    )
    _rename("input_names", input_names, graph.inputs, keys)
    _name_after_functions(graph)
    _rename(
        "output_names",
        output_names,
        graph.outputs,
        getattr(graph.pack, "keys", [None] * len(graph.outputs)),
    )
    names = [value.name for value in graph.inputs + graph.outputs]
    if len(set(names)) < len(names):
        raise ValueError(f"Each input and output needs a name of its own, but they are {names}.")
    options = replace(options, opset=_opset(opset_version, graph))
    graph = in_operators(graph, options.opset)
    with using_config("train", train):
        return graph, _write(graph, options, filename, save_text, verify)


def export(
    model: Any,
    args: Any,
    filename: Any = None,
    export_params: bool = True,
    graph_name: str = "Graph",
    save_text: bool = False,
    opset_version: int | None = None,
    input_names: Names = None,
    output_names: Names = None,
    train: bool = False,
    return_named_inout: bool = False,
    external_converters: Mapping[str, Converter] | None = None,
    external_opset_imports: Mapping[str, int] | None = None,
    input_shapes: Any = None,
    no_testcase: bool = False,
    *,
    variable_batch_size: bool | None = None,
    verify: bool = True,
) -> Any:
    """Return a model as an ``onnx.ModelProto``, once onnxruntime has given the model's results.

    Args:
        model: A link, a link's method or a function.
        args: An example: an array, a tuple or list of arguments, or a dict of keyword arguments.
        filename: A path or a binary file to write. Weights of over 2 GB go to ``FILENAME.data``.
        export_params: If false, the weights are inputs.
        graph_name: The name of the ONNX graph.
        save_text: Also write ``FILENAME.txt``, in protobuf's text form.
        opset_version: From 11 to 23; by default 17, or what a loaded model needs.
        input_names, output_names: A name, one for each, or a dict from dict keys to names.
        train: Export training mode, with live dropout and batch statistics.
        return_named_inout: Also return the example's inputs and outputs, as two dicts by name.
        external_converters: By node class name, functions from `FunctionConverterParams` to ONNX
            nodes. They come before the built-in ones.
        external_opset_imports: The version of each domain that those use; by default 1.
        input_shapes: The shape of each input, with a name for each free length: ``("n", "t", 80)``.
        no_testcase: Has no effect.
        variable_batch_size: Without `input_shapes`, None frees the batch axis if one is found and
            warns if not, True raises instead, and False keeps the example's shapes.
        verify: Run ``onnx.checker``, then onnxruntime on the example and on other data.

    Raises:
        CaptureError: The model reads ``.array`` or branches on its data.
        ExportError: A function has no converter, or onnxruntime's results differ.
    """
    graph, made = _export(
        *(model, args, filename, export_params, graph_name, save_text, opset_version),
        *(input_names, output_names, train, external_converters, external_opset_imports),
        *(input_shapes, variable_batch_size, verify),
    )
    if not return_named_inout:
        return made.proto
    named = (
        {value.name: Variable(x) for value, x in zip(values, arrays, strict=True)}
        for values, arrays in zip((graph.inputs, graph.outputs), graph.samples[0], strict=True)
    )
    return made.proto, *named


def export_testcase(
    model: Any, args: Any, out_dir: PathLike, output_grad: bool = False, **kwargs: Any
) -> None:
    """Write ``model.onnx``, and the example's inputs and outputs in ``test_data_set_0``.

    With `output_grad`, also write each parameter's gradient of the sum of all outputs. Other
    arguments are those of `export`.
    """
    for ignored in "no_testcase", "return_named_inout":
        kwargs.pop(ignored, None)
    folder = Path(out_dir)
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        graph, made = _export(model, args, folder / "model.onnx", **kwargs)
    except BaseException:
        if created:
            folder.rmdir()
        raise
    inputs, outputs = graph.samples[0]
    tensors = {
        "input": {**dict(zip((x.name for x in graph.inputs), inputs, strict=True)), **made.feeds},
        "output": dict(zip((y.name for y in graph.outputs), outputs, strict=True)),
        "gradient": {},
    }
    if output_grad:
        values: list[Any] = [value for _, value in sorted(graph.parameters.items())]
        with force_backprop_mode(), seeded(0), using_config("train", kwargs.get("train", False)):
            ys = [y for y in graph.run(inputs) if y.dtype.kind == "f"]
            seeds = [Variable(y.xp.ones(y.shape, y.dtype)) for y in ys]
            grads = grad(ys, [value.parameter for value in values], seeds)
        pairs = zip(values, grads, strict=True)
        tensors["gradient"] = {made.names[x]: gx for x, gx in pairs if gx is not None}
    (folder := folder / "test_data_set_0").mkdir(exist_ok=True)
    for kind, named in tensors.items():
        for stale in folder.glob(f"{kind}_*.pb"):
            stale.unlink()
        for i, (name, array) in enumerate(named.items()):
            write_tensor_pb(folder / f"{kind}_{i}.pb", name, array)
