"""Convert a model file to another format, and check the result against the original."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

from kusari import caffe, onnx
from kusari.cli import from_link, from_nnp
from kusari.cli.contents import is_caffe_text, refuse_weights_alone
from kusari.cli.reading import add_limits, printable, reporting_errors
from kusari.graph import GraphLink


def _read_caffe(args: argparse.Namespace) -> GraphLink:
    shapes = dict(args.shape)
    for name, shape in shapes.items():
        if any(isinstance(n, str) for n in shape[1:]):
            raise ValueError(f"From Caffe only the batch stays free, but {name} is {shape}.")
        shapes[name] = [1 if isinstance(n, str) else n for n in shape]
    return caffe.load(args.source, args.prototxt, shapes=shapes, outputs=args.up_to)


_READERS: dict[str, Callable[[argparse.Namespace], GraphLink]] = {
    ".onnx": lambda args: onnx.load(args.source, max_bytes=args.max_bytes),
    ".caffemodel": _read_caffe,
}
"""By suffix. Any other source is taken for NNP."""
_OF_NNP = "network", "parameters", "remove"


def _convert(args: argparse.Namespace) -> None:
    refuse_weights_alone(args.source)
    read = _READERS.get(Path(args.source).suffix.lower())
    if Path(args.source).suffix.lower() == ".prototxt" and is_caffe_text(args.source):
        raise ValueError("That has no weights. Give the .caffemodel, and this as --prototxt.")
    foreign = _OF_NNP if read else ("shape",)
    for option in foreign if read is _read_caffe else (*foreign, "prototxt"):
        if getattr(args, option):
            raise ValueError(f"--{option} does not apply to {args.source}.")
    graph, optional = from_link.convert(read(args), args) if read else from_nnp.convert(args)
    if args.quiet:
        return
    where = " in onnxruntime" * (Path(args.target).suffix.lower() == ".onnx")
    print(f"Wrote {args.target}, and checked it{where}.")
    for kind, values in ("input", graph.inputs), ("output", graph.outputs):
        for value in values:
            is_as_written = not read or not (args.shape or args.batch_size)
            shape = f" ({', '.join(map(str, value.shape))})" * is_as_written
            note = " optional" * (value.name in optional)
            print(printable(f"  {kind:6} {value.name} {value.dtype}{shape}{note}"))


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="kusari convert", description=__doc__)
    parser.add_argument("source", metavar="IN", help=f".nnp, {', '.join(_READERS)}")
    targets = f"{', '.join(from_link.WRITERS)}; from NNP only .onnx"
    parser.add_argument("target", metavar="OUT", help=targets)
    parser.add_argument(
        "--up-to", action="append", default=[], metavar="VALUE", help="end the model there"
    )
    parser.add_argument("--batch-size", type=int, metavar="N", help="fix the batch size")
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        type=from_link.shape_option,
        metavar="INPUT=batch,3,224,224",
        help="fix an input's lengths; those with a name stay free",
    )
    parser.add_argument("--opset", type=int, metavar="N")
    parser.add_argument("--quiet", action="store_true")
    parser.add_argument("--prototxt", metavar="FILE", help="the layers for a .caffemodel")
    of_nnp = parser.add_argument_group("from NNP")
    of_nnp.add_argument("--network", metavar="NAME", help="by default the executor's")
    of_nnp.add_argument("--parameters", metavar="FILE", help="weights that are stored apart")
    of_nnp.add_argument(
        "--remove", action="append", default=[], metavar="FUNCTION", help="pass its input on"
    )
    add_limits(parser)
    args = parser.parse_args(argv)
    return reporting_errors("convert", lambda: _convert(args))
