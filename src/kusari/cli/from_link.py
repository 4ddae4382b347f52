"""Converts a file that loads as a `GraphLink`."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from kusari import nnp, onnx
from kusari.configuration import no_backprop_mode
from kusari.graph import Graph, GraphLink, Value
from kusari.graph.lengths import ANY_RANK

Shapes = dict[str, tuple[int | str, ...]]
"""By input, its lengths. A free one is a name, and "batch" is that of a free first axis."""
_TRIED_LENGTHS = 16, 64, 224


def shape_option(text: str) -> tuple[str, tuple[int | str, ...]]:
    name, _, lengths = text.rpartition("=")
    shape = [part.strip() for part in lengths.split(",") if lengths]
    if not name or not all(n.isidentifier() or (n.isdecimal() and int(n)) for n in shape):
        raise argparse.ArgumentTypeError(f"{text!r} is not like image=batch,3,224,224")
    return name, tuple(int(n) if n.isdecimal() else n for n in shape)


def _shapes(inputs: list[Value], args: argparse.Namespace) -> Shapes:
    shapes = dict(args.shape)
    if unknown := shapes.keys() - {x.name for x in inputs}:
        raise ValueError(f"There is no input {min(unknown)!r}, only {[x.name for x in inputs]}.")
    for x in (x for x in inputs if x.name not in shapes):
        if x.shape == ANY_RANK:
            raise ValueError(f"The input {x.name} has no shape. Give it with --shape {x.name}=...")
        free = (f"length_{axis}" if axis else "batch" for axis in range(x.ndim))
        shapes[x.name] = tuple(
            n if isinstance(n, int) else s for n, s in zip(x.shape, free, strict=True)
        )
    fixed = {"batch": args.batch_size} if args.batch_size else {}
    return {x.name: tuple(fixed.get(n, n) for n in shapes[x.name]) for x in inputs}


def _examples(link: GraphLink, inputs: list[Value], shapes: Shapes) -> dict[str, Any]:
    """Return inputs that the model runs on, with values that logarithms and tables accept."""
    rng, errors = np.random.default_rng(0), []
    for batch, length in itertools.product((2, 1), _TRIED_LENGTHS):
        examples = {}
        for x in inputs:
            shape = [
                n if isinstance(n, int) else batch if n == "batch" else length
                for n in shapes[x.name]
            ]
            numbers = rng.uniform(0.05, 0.95, shape) if x.dtype.kind == "f" else np.ones(shape)
            examples[x.name] = np.asarray(numbers, x.dtype)
        try:
            with no_backprop_mode(), np.errstate(all="ignore"):
                link(**examples)
            return examples
        except Exception as error:  # InvalidType is no ValueError
            errors.append(error)
    raise ValueError(
        f"The model does not run on made-up inputs. Say their lengths with --shape. {errors[0]}"
    )


def _to_onnx(link: GraphLink, examples: Any, shapes: Shapes, args: argparse.Namespace) -> None:
    given = shapes if args.shape or args.batch_size else None
    names = [y.name for y in link.graph.outputs]
    onnx.export(
        link,
        examples,
        args.target,
        opset_version=args.opset,
        output_names=names,
        input_shapes=given,
    )


def _to_nnp(link: GraphLink, examples: Any, shapes: Shapes, args: argparse.Namespace) -> None:
    for name, shape in shapes.items():
        if any(isinstance(n, str) and n != "batch" for n in shape):
            example = ",".join(str(16 if isinstance(n, str) and n != "batch" else n) for n in shape)
            raise ValueError(
                f"In NNP only the batch is free. Fix the rest, as in --shape {name}={example}."
            )
    names = [y.name for y in link.graph.outputs]

    def model(**inputs: Any) -> dict[str, Any]:
        ys = link(**inputs)
        return dict(zip(names, ys if isinstance(ys, tuple) else [ys], strict=True))

    is_free = any("batch" in shape for shape in shapes.values())
    nnp.export(model, examples, args.target, is_free, input_shapes=list(shapes.values()))


WRITERS: dict[str, Callable[..., None]] = {".onnx": _to_onnx, ".nnp": _to_nnp}


def convert(link: GraphLink, args: argparse.Namespace) -> tuple[Graph, Collection[str]]:
    """Write the file, and return the graph that was read."""
    write = WRITERS.get(Path(args.target).suffix.lower())
    if write is None:
        raise ValueError(f"The file to write must end in one of {list(WRITERS)}: {args.target}.")
    link = link.up_to(*args.up_to) if args.up_to else link
    graph = link.graph
    shapes = _shapes(graph.inputs, args)
    write(link, _examples(link, graph.inputs, shapes), shapes, args)
    return graph, ()
