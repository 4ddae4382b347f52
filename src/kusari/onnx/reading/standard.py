"""What the onnx package knows of a node: its schema, its function body and its results' types."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kusari.graph import Value
from kusari.graph.lengths import ANY_RANK, Lengths
from kusari.onnx.onnx_helper import load_onnx
from kusari.onnx.reading.registry import Refused
from kusari.onnx.reading.tensors import dtype_of, is_plain

Opsets = Mapping[str, int]
_UNMARKED = {"scales", "iou_threshold", "score_threshold"}


class Signature(NamedTuple):
    """An operator in one opset.

    Attributes:
        settings: The inputs that take no gradient, such as the bounds of a clip.
    """

    schema: Any
    version: int
    defaults: dict[str, Any]
    settings: frozenset[int]


def domain_of(item: Any) -> str:
    return "" if item.domain == "ai.onnx" else str(item.domain)


def kind_of(node: Any) -> str:
    return f"{domain}.{node.op_type}" if (domain := domain_of(node)) else str(node.op_type)


def opsets_of(model: Any) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in model.opset_import}


def subgraphs(node: Any) -> Iterator[Any]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def decoded(attribute: Any, read_tensor: Callable[[Any], Any] | None = None) -> Any:
    value = load_onnx().helper.get_attribute_value(attribute)
    if attribute.type in (attribute.TENSOR, attribute.SPARSE_TENSOR) and read_tensor:
        return read_tensor(value)
    if isinstance(value, list):
        return tuple(part.decode() if isinstance(part, bytes) else part for part in value)
    return value.decode() if isinstance(value, bytes) else value


@functools.cache
def signature(op_type: str, domain: str, opset: int) -> Signature | None:
    defs = load_onnx().defs
    try:
        schema = defs.get_schema(op_type, opset, domain)
    except defs.SchemaError:
        return None
    values = ((name, each.default_value) for name, each in schema.attributes.items())
    defaults = {name: decoded(value) for name, value in values if value.type}
    constant = defs.OpSchema.DifferentiationCategory.NonDifferentiable
    # Only the later versions of an operator mark them, and some operators were never marked.
    inputs = *schema.inputs, *defs.get_schema(op_type, domain).inputs
    names = _UNMARKED | {x.name for x in inputs if x.differentiation_category == constant}
    settings = (i for i, x in enumerate(schema.inputs) if x.name in names)
    return Signature(schema, schema.since_version, defaults, frozenset(settings))


def signature_of(node: Any, opsets: Opsets) -> Signature | None:
    return signature(node.op_type, domain_of(node), opsets.get(domain_of(node), 1))


def has_body(node: Any, opsets: Opsets) -> bool:
    found = signature_of(node, opsets)
    return bool(
        found and (found.schema.has_function or found.schema.has_context_dependent_function)
    )


def type_of(x: Value | None) -> Any:
    onnx = load_onnx()
    if x is None:
        return onnx.TypeProto()
    shape = None if x.shape == ANY_RANK else [n if isinstance(n, int) else str(n) for n in x.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def shape_in(tensor_type: Any) -> Lengths:
    """Return the lengths: each a number, a name or None."""
    if not tensor_type.HasField("shape"):
        return ANY_RANK
    return tuple(
        n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else n.dim_param or None
        for n in tensor_type.shape.dim
    )


def body_of(node: Any, schema: Any, opset: int, inputs: Sequence[Value | None]) -> Any:
    """Return the FunctionProto that defines a node."""
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    if not versions:
        raise Refused("this form of it is not implemented")
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in schema.function_opset_versions:
        data = schema.get_function_with_opset_version(version)
    else:
        types = [type_of(x).SerializeToString() for x in inputs]
        build = schema.get_context_dependent_function_with_opset_version
        data = build(version, node.SerializeToString(), types)
    function = load_onnx().FunctionProto.FromString(data)
    if not function.node:
        raise Refused("the standard does not define it for these inputs")
    function.attribute_proto.extend(
        each.default_value for each in schema.attributes.values() if each.default_value.type
    )
    return function


def bound(function: Any, call: Any) -> Sequence[Any]:
    """Return a function's nodes, with the caller's attributes in the places that refer to them."""
    given = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
    copy = type(function)(node=function.node)
    for node in list(all_nodes(copy.node)):
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            name, source = attribute.name, given.get(attribute.ref_attr_name)
            if source is None:
                node.attribute.remove(attribute)
            else:
                attribute.CopyFrom(source)
                attribute.name = name
    return list(copy.node)


def result_types(
    node: Any, schema: Any, opsets: Opsets, inputs: Sequence[Value | None]
) -> list[tuple[Lengths, Any]]:
    """Infer the shape and dtype of each named output. A length is an int, a `Dim` or None."""
    onnx = load_onnx()
    named = {name: x for name, x in zip(node.input, inputs, strict=True) if x is not None}
    data = {
        name: onnx.numpy_helper.from_array(x.array)
        for name, x in named.items()
        if x.kind == "constant" and x.array.size <= 64 and is_plain(x.dtype)
    }
    types = onnx.shape_inference.infer_node_outputs(
        schema,
        node,
        {name: type_of(x) for name, x in named.items()},
        data,
        opset_imports=[onnx.helper.make_opsetid(*pair) for pair in opsets.items()],
    )
    dims = {str(n): n for x in named.values() for n in x.shape}
    results = []
    for name in filter(None, node.output):
        if name in types and types[name].tensor_type.elem_type:
            tensor = types[name].tensor_type
            shape = tuple(dims.get(n) if isinstance(n, str) else n for n in shape_in(tensor))
            results.append((shape, dtype_of(tensor.elem_type)))
        else:
            raise Refused("the type of its result cannot be inferred")
    return results
