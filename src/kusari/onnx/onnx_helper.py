"""Helpers for writing external converters."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from kusari.graph.replay import to_host
from kusari.utils.extras import require
from kusari.utils.files import PathLike, replacing

__all__ = [
    "GraphBuilder",
    "cleanse_param_name",
    "get_func_name",
    "make_node",
    "set_func_name",
    "write_tensor_pb",
]

_func_name: ContextVar[str | None] = ContextVar("func_name", default=None)


def load_onnx() -> Any:
    return require("onnx", "onnx", "Reading and writing ONNX")


def set_func_name(func_name: str) -> None:
    """Name the node that is being converted."""
    _func_name.set(func_name)


def get_func_name() -> str:
    """Return the name of the node that is being converted, such as ``HardGate_0``."""
    name = _func_name.get()
    if name is None:
        raise RuntimeError("No node is being converted. Call set_func_name first.")
    return name


def make_node(*args: Any, **kwargs: Any) -> Any:
    """Call ``onnx.helper.make_node``, and name the result after the node being converted."""
    return load_onnx().helper.make_node(*args, **{"name": get_func_name(), **kwargs})


def cleanse_param_name(name: str) -> str:
    """Return a parameter's name in the file.

    >>> cleanse_param_name("/block/conv/W")
    'param_block_conv_W'
    """
    return "param" + name.replace("/", "_")


def write_tensor_pb(filename: PathLike, name: str, value: Any) -> None:
    """Write one array as a ``TensorProto``."""
    tensor = load_onnx().numpy_helper.from_array(to_host(value), name)
    with replacing(filename) as scratch:
        Path(scratch).write_bytes(tensor.SerializeToString())


class GraphBuilder:
    """Collects the ONNX nodes of one converter, and names what flows between them."""

    def __init__(self) -> None:
        self._prefix = get_func_name()
        self._nodes: list[Any] = []

    def node_name(self) -> str:
        """Return the name that the next node will get."""
        return f"{self._prefix}_tmp_{len(self._nodes)}"

    def op(
        self, op_name: str, input_names: Sequence[str], num_outputs: int = 1, **kwargs: Any
    ) -> Any:
        """Add a node, and return its output's name, or a tuple of several."""
        name = self.node_name()
        outputs = [name] if num_outputs == 1 else [f"{name}_{i}" for i in range(num_outputs)]
        return self.op_output_named(op_name, input_names, outputs, **kwargs)

    def op_output_named(
        self, op_name: str, input_names: Sequence[str], output_names: Sequence[str], **kwargs: Any
    ) -> Any:
        """Like `op`, with outputs of the given names."""
        node = make_node(op_name, input_names, output_names, **{"name": self.node_name(), **kwargs})
        self._nodes.append(node)
        return output_names[0] if len(output_names) == 1 else tuple(output_names)

    def nodes(self, output_names: Sequence[str] | None = None) -> tuple[Any, ...]:
        """Return the nodes, with `output_names` for the last one's outputs."""
        if output_names is not None:
            last = self._nodes[-1]
            if len(last.output) != len(output_names):
                raise ValueError(
                    f"The last node has {len(last.output)} outputs, not {output_names}."
                )
            last.output[:] = output_names
        return tuple(self._nodes)
