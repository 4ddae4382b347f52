"""Show what an NNP, ONNX, Caffe, npz, HDF5 or safetensors file holds, or draw its graph."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kusari.cli.contents import Contents, Outline, read_contents
from kusari.cli.drawing import as_dot, as_svg, shape_text
from kusari.cli.reading import add_limits, limits_of, printable, reporting_errors
from kusari.utils.files import replacing

_DRAWINGS = {".dot": as_dot, ".gv": as_dot, ".svg": as_svg}


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Align the columns; the last one, of counts, to the right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(len, column)), 60) for column in zip(*cells, strict=True)]
    for *texts, count in cells:
        yield "  ".join(["", *map(str.ljust, texts, widths), count.rjust(widths[-1])]).rstrip()


def _graph_lines(graph: Outline) -> Iterator[str]:
    yield f"\nnetwork {printable(graph.name)}"
    yield from (f"  {printable(note)}" for note in graph.notes)
    for kind, names in ("input", graph.inputs), ("output", graph.outputs):
        yield from (printable(f"  {kind}: {name} {shape_text(graph, name)}") for name in names)
    rows, unseen = [("layer", "type", "output", "parameters")], dict(graph.weights)
    for layer in graph.layers:
        count = sum(unseen.pop(name).size for name in layer.inputs if name in unseen)
        shapes = " ".join(shape_text(graph, name) for name in layer.outputs[:3])
        rows.append((layer.name, layer.type, shapes, f"{count:,}" if count else ""))
    yield from _table(rows)
    total = sum(weight.size for weight in graph.weights.values())
    yield f"  {len(graph.layers):,} layers, {total:,} parameters"


def _lines(path: str, contents: Contents, with_arrays: bool) -> Iterator[str]:
    arrays = contents.arrays
    total = sum(array.size for array in arrays.values())
    yield f"{printable(path)}: {contents.format}, {total:,} parameters in {len(arrays):,} arrays"
    if with_arrays or not contents.graphs:
        rows = [(name, a.dtype, str(a.shape), f"{a.size:,}") for name, a in arrays.items()]
        yield from _table([("array", "dtype", "shape", "elements"), *rows])
    for graph in contents.graphs:
        yield from _graph_lines(graph)


def _inspect(args: argparse.Namespace) -> None:
    draw = args.draw and _DRAWINGS.get(Path(args.draw).suffix.lower())
    if args.draw and not draw:
        raise ValueError(f"A drawing's name must end in .dot or .svg, but is {args.draw}.")
    contents = read_contents(args.file, limits_of(args), args.network)
    if draw:
        if not contents.graphs:
            raise ValueError(f"{args.file} holds only arrays, so there is no graph to draw.")
        with replacing(args.draw) as scratch:
            Path(scratch).write_text(draw(contents.graphs[0]), "utf-8")
    text, encoding = "\n".join(_lines(args.file, contents, args.arrays)), sys.stdout.encoding
    print(text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8"))


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="kusari inspect", description=__doc__)
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--network", metavar="NAME", help="only this network of an NNP file")
    parser.add_argument("--arrays", action="store_true", help="also list a graph's weights")
    parser.add_argument("--draw", metavar="OUT.svg", help="write the graph as .svg or .dot")
    add_limits(parser)
    args = parser.parse_args(argv)
    return reporting_errors("inspect", lambda: _inspect(args))
