"""Saves a captured model as NNP, after checking the file against the model."""

from __future__ import annotations

import io
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from kusari.autograd import Parameter
from kusari.configuration import no_backprop_mode
from kusari.graph import CaptureError, Dim, Graph, Node, Value, capture, passes
from kusari.graph.replay import difference, to_host
from kusari.graph.state import seeded
from kusari.graph.structure import Sample
from kusari.nnp.editing import Draft
from kusari.nnp.fillers import describe
from kusari.nnp.limits import Limits, NnpError
from kusari.nnp.loader import NnpLoader
from kusari.nnp.lowering import RULES, NotInNnp, has_function
from kusari.nnp.network import NnpNetwork
from kusari.nnp.saving import write
from kusari.nnp.structure import Declaration, Plan, Step
from kusari.nnp.writer import DependsOnBatch, Writer

_UNLIMITED = Limits(*(sys.maxsize for _ in astuple(Limits())))
_FIX_IT = "Fix the batch size with variable_batch_size=False."


def _lower(w: Writer, node: Node) -> None:
    w.scope = node.path.strip("/") or "model"
    try:
        if any(0 in value.shape for value in node.inputs + node.outputs):
            raise NotInNnp("it has no empty arrays")
        results = RULES[node.op](w, node.outputs[0], *node.inputs, **node.attrs)
    except DependsOnBatch:
        raise CaptureError(
            f"The node {node.name}, {node}, depends on the batch size in a way that NNP cannot "
            f"describe. {_FIX_IT}"
        ) from None
    except NotInNnp as reason:
        raise CaptureError(f"NNabla cannot run the node {node.name}, {node}: {reason}.") from None
    for y, result in zip(
        node.outputs, results if type(results) is list else [results], strict=True
    ):
        if result in w.views:
            w.views[y] = w.views[result]
        else:
            w.names[y] = w.read(result) if isinstance(result, Value) else result


def _plan(graph: Graph, name: str) -> tuple[Plan, Writer]:
    if foreign := dict.fromkeys(str(node) for node in graph.nodes if node.op not in RULES):
        raise CaptureError(
            f"NNP has no function for {'; '.join(foreign)}. Compose that from other functions of "
            "kusari.functions, or leave it out of the exported part."
        )
    w = Writer()
    w.names.update({x: w.weight_names.unique(x.name) for x in graph.inputs})
    outputs = [w.weight_names.unique(y.name) for y in graph.outputs]
    for node in graph.nodes:
        _lower(w, node)
    results = [w.read(y) for y in graph.outputs]
    uses = Counter([*results, *(each for step in w.steps for each in step.inputs)])
    final = {}
    for result, output in zip(results, outputs, strict=True):
        # NNabla takes only what nothing reads for an output.
        is_spare = result.startswith("\0") and uses[result] == 1
        final[result if is_spare else w("Identity", result)] = output
    # Names that the model did not choose with `name_value` are paths.
    chosen = {held: y.name for y, held in w.names.items() if y.name[:1] not in "/"}
    for each in (each for step in w.steps for each in step.outputs if each not in final):
        final[each] = w.weight_names.unique(chosen.get(each, each[1:]))
    variables = {
        w.names[x]: Declaration(w.names[x], tuple(-1 if isinstance(n, Dim) else n for n in x.shape))
        for x in graph.inputs
    }
    variables.update({each: Declaration(each) for each in final.values()})
    steps = []
    for step in w.steps:
        inputs, made = (tuple(final.get(n, n) for n in ns) for ns in (step.inputs, step.outputs))
        # By way of the message, absent arguments become zeros.
        steps.append(Step.from_proto(replace(step, inputs=inputs, outputs=made).to_proto()))
    batch_size = graph.sizes.get("batch") or next(iter(graph.inputs[0].shape), 1)
    return Plan(name, batch_size, variables, steps, outputs), w


def _network(graph: Graph, name: str) -> NnpNetwork:
    plan, w = _plan(graph, name)
    scope = {}
    for value, stored in w.stored.items():
        weight = scope[stored.name] = Parameter(stored.array(value))
        weight.requires_grad = value.parameter is not None and value.parameter.requires_grad
        filler = describe(getattr(value.parameter, "initializer", None), to_host(value.array))
        plan.variables[stored.name] = Declaration(stored.name, stored.shape, True, filler)
    plan.prune()
    return NnpNetwork(Draft(plan, scope), _UNLIMITED)


def _verify(contents: bytes, graph: Graph) -> None:
    network = NnpLoader(io.BytesIO(contents), **vars(_UNLIMITED)).get_network()
    used, names = network.inputs, [x.name for x in graph.inputs]
    for inputs, outputs in graph.samples:
        with no_backprop_mode(), seeded(0), np.errstate(all="ignore"):
            found = network(
                {n: to_host(x) for n, x in zip(names, inputs, strict=True) if n in used}
            )
            for value, wanted in zip(graph.outputs, map(to_host, outputs), strict=True):
                y = found[value.name].array
                if graph.is_random and y.shape == wanted.shape:
                    continue
                if fault := difference(y.astype(wanted.dtype), wanted):
                    raise CaptureError(
                        f"In float32, the file's output {value.name!r} would differ from the "
                        f"model's on inputs of the shapes {[x.shape for x in inputs]}: {fault}."
                    )


def export(
    model: Callable[..., Any],
    args: Any,
    filename: Any,
    variable_batch_size: bool = True,
    *,
    input_shapes: Sequence[Sequence[int | str]] | None = None,
    name: str = "runtime",
    train: bool = False,
) -> None:
    """Save a model as an NNP file that NNabla runs, whole or not at all.

    Before anything is written, the file is loaded and compared with the model, also on other data
    and at another batch size.

    Args:
        model: A link or a function, as `kusari.graph.capture` takes it.
        args: An array, or a tuple or dict of arguments. Dict keys name the inputs, as those of a
            returned dict name the outputs.
        filename: A path or a binary file object.
        variable_batch_size: If false, the file takes only the shapes of `args`.
        input_shapes: Says where the batch is, if several axes would do: ``[(5, "batch", 3)]``.
        name: Of the network and its executor.
        train: The value of ``config.train`` to capture.

    Raises:
        CaptureError: The file would be wrong. The message names the node and the way out.
    """
    lengths = {n for shape in input_shapes or () for n in shape if n != "batch"}
    if not all(isinstance(n, int | np.integer) and n > 0 for n in lengths):
        raise ValueError(f"The only free length in NNP is 'batch', but got {input_shapes}.")
    is_free = bool(variable_batch_size)
    graph = capture(model, args, variable_batch_size=is_free, shapes=input_shapes, train=train)
    graph = passes.for_export(graph, has_function)
    try:
        contents = _network(graph, name)._archive()
        _verify(contents, graph)
        if graph.is_random:  # that compared only shapes
            quiet = graph.without_noise()
            with no_backprop_mode():
                quiet.samples = [Sample(inputs, quiet.run(inputs)) for inputs, _ in graph.samples]
            _verify(_network(quiet, name)._archive(), quiet)
    except NnpError as error:
        advice = f" {_FIX_IT}" * bool(graph.symbols)
        raise CaptureError(f"The model cannot be written as NNP. {error}{advice}") from error
    write(filename, contents)
