"""The operations' definitions, and how Ops name them."""

import numpy as np
import onnxruntime
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.autograd import Op
from kusari.graph import Dim, GraphLink, Value, capture, define, lengths, passes, trace
from kusari.graph.builder import Builder
from tests.graph.models import floats, ids

N, T = Dim(("n",)), Dim(("t",))


def given(*shape, name="", dtype="f"):
    return Value(name, shape, np.dtype(dtype), "input")


def ops(graph):
    return [node.op for node in graph.nodes]


WHOLE = {
    "cross_entropy": lambda: (F.softmax_cross_entropy, (floats(4, 9, 2), ids(4, 2) - 1)),
    "attention": lambda: (
        lambda x, mask: F.scaled_dot_product_attention(x, x, x, mask, causal=True),
        (floats(4, 3, 2), floats(4, 1, 3) > 0),
    ),
    "batch_norm_training": lambda: (L.BatchNormalization(3), (floats(4, 3, 2),)),
    "layer_norm": lambda: (L.LayerNormalization(3), (floats(4, 3),)),
    "group_norm": lambda: (L.GroupNormalization(2, 6), (floats(4, 6, 3),)),
    "lstm_cell": lambda: (F.lstm, (floats(4, 3), floats(4, 12))),
    "embed": lambda: (L.EmbedID(9, 3, ignore_label=-1), (ids(4, 5) - 1,)),
    "gelu": lambda: (F.gelu, (floats(4, 3),)),
    "silu": lambda: (F.silu, (floats(4, 3),)),
}


@pytest.mark.parametrize("op", WHOLE)
def test_a_hot_operation_is_one_node_whose_parts_agree_at_other_sizes(op):
    model, args = WHOLE[op]()
    graph = capture(model, args, train=True, shapes=[("n", *x.shape[1:]) for x in args])
    assert ops(graph) == [op]
    parts = passes.decomposed(passes.without_statistics(graph))
    assert len(parts.nodes) > 1 and ops(graph) == [op]
    args = [np.concatenate([x, x[:3]]) for x in args]
    wanted = model(*args)
    for y, want in zip(parts.run(args), wanted if op == "lstm_cell" else [wanted], strict=True):
        np.testing.assert_allclose(y.array, want.array, 1e-4, 1e-5, strict=True)


def test_a_replayed_training_graph_moves_the_statistics():
    model, x = L.BatchNormalization(3), floats(6, 3)
    graph = capture(model, floats(4, 3), train=True)
    assert not model.avg_mean.any()
    model.avg_mean = np.ones(3, "f")
    graph(x)
    np.testing.assert_allclose(model.avg_mean, 0.9 + 0.1 * x.mean(0), 1e-5)
    np.testing.assert_allclose(model.avg_var, 0.9 + 0.1 * x.var(0, ddof=1), 1e-5)


def test_a_replayed_loss_checks_its_labels():
    graph = capture(F.softmax_cross_entropy, (floats(4, 9), ids(4)))
    with pytest.raises(ValueError, match="9"):
        graph(floats(1, 9), np.int32([9]))


def test_shape_rules_keep_free_lengths_and_name_new_ones():
    g, x = Builder(), given(N, 2, T)
    W = g.constant(np.ones((5, 2, 3), "f"))
    h = g("conv", x, W, stride=(2,), pad=(0,), dilate=(1,), groups=1)
    assert h.shape[:2] == (N, 5) and g.symbols == {h.shape[2].symbols[0]: (h, 2)}
    mean = g("div", g.reduce("sum", h, [2], False), g.size(h.shape[2], "f"))
    assert g.graph([x], [mean])(np.ones((3, 2, 9), "f")).array.tolist() == [[6] * 5] * 3


def test_a_node_that_does_not_fit_the_schema_is_refused():
    g, x = Builder(), given(2, 3)
    with pytest.raises(TypeError, match=r"linear takes the inputs \('x', 'W', 'b\?'\)"):
        g("linear", x)
    with pytest.raises(TypeError, match="alpha"):
        g("elu", x, slope=1)
    with pytest.raises(ValueError, match="no operation 'rleu'"):
        g("rleu", x)
    with pytest.raises(ValueError, match="already"):
        define("relu", "x", "", lengths.same, F.relu)


class Shrink(Op):
    graph_op = "test_shrink"

    def __init__(self, margin):
        self.margin = margin

    def forward(self, inputs):
        return (inputs[0] - inputs[0].clip(-self.margin, self.margin),)


define(
    "test_shrink",
    "x",
    "margin",
    shape=lengths.same,
    compute=lambda x, margin: Shrink(margin).apply((x,)),
    parts=lambda g, x, margin: g("sub", x, g("clip", x, low=-margin, high=margin)),
)


class Cube(Op):
    def forward(self, inputs):
        return (inputs[0] ** 3,)

    def to_graph(self, g, x):
        return g("mul", x, g("square", x))


def test_a_users_op_names_its_operation_and_exports():
    def model(x):
        return Cube().on(Shrink(1.0).on(x))

    assert ops(capture(model, floats(2))) == ["test_shrink", "square", "mul"]
    proto = kusari.onnx.export(model, floats(2), input_names="x")
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    assert session.run(None, {"x": np.float32([-3, 0.5, 4])})[0].tolist() == [-8, 0, 27]


def test_a_subclass_with_its_own_gradient_exports_but_is_not_traced_as_its_base():
    class Guided(type(F.relu(floats(1)).creator)):
        def backward(self, indexes, gys):
            return (F.relu(gys[0]),)

    def model(x):
        return Guided().apply((x,))[0]

    assert ops(capture(model, floats(2))) == ["relu"]
    assert ops(trace(model, floats(2))[0]) == ["custom"]


def test_an_attribute_may_be_a_graph():
    def repeat(x, body, count):
        for _ in range(count):
            x = body(x)
        return x

    define("test_repeat", "x", "body count", lengths.same, repeat)
    inner, outer, h, x = Builder(), Builder(), given(N), given(N)
    body = inner.graph([h], [inner("mul", h, 2)])
    link = GraphLink(outer.graph([x], [outer("test_repeat", x, body=body, count=N)]))
    assert link(np.ones(3, "f")).array.tolist() == [8, 8, 8]
