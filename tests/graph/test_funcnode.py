import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.graph import as_funcnode, capture, fake_as_funcnode


def variable(*values):
    return kusari.Variable(np.array(values, np.float64))


def test_arguments_become_inputs_and_attributes():
    @as_funcnode("Mix", rename_attributes=[(1, "first"), ("b", "second")])
    def mix(xs, a, c, b=2, d=4, *, e=5):
        return xs[0] + xs[1][0]

    node = mix([variable(1), [variable(2)]], 1, 3, e=6).creator
    assert (type(node).__name__, len(node.inputs)) == ("Mix", 2)
    assert (node.first, node.arg2, node.second, node.d, node.e) == (1, 3, 2, 4, 6)


@pytest.mark.parametrize("kind", [list, tuple, lambda ys: dict(zip("ab", ys, strict=True))])
def test_results_keep_their_arrangement(kind):
    out = fake_as_funcnode(lambda *xs: kind([xs[0] * 2, xs[1].array]), "Two")(
        variable(1), variable(3)
    )
    assert type(out) is type(kind([0, 0]))
    ys = out.values() if isinstance(out, dict) else out
    assert [y.item() for y in ys] == [2, 3]


def test_derivatives_of_a_variable_passed_twice():
    x = variable(3)
    y = fake_as_funcnode(lambda a, b: a * b * b, "Cube")(x, x)
    (slope,) = kusari.grad([y], [x], enable_double_backprop=True)
    assert (slope.item(), kusari.grad([slope], [x])[0].item()) == (27, 18)


def test_gradients_reach_weights_used_inside_and_before():
    link, x = L.Linear(2, 2), np.ones((1, 2), "f")
    wanted = kusari.grad([F.sum(link(link(x)))], [link.W])[0]
    found = kusari.grad([F.sum(fake_as_funcnode(link, "Inner")(link(x)))], [link.W])[0]
    np.testing.assert_allclose(found.array, wanted.array, 1e-6)


def test_an_argument_may_be_returned_as_it_is():
    x = variable(3)
    (fake_as_funcnode(lambda a: a, "Same")(x) * 2).backward()
    assert x.grad == 2


def test_numpy_results_have_no_gradient():
    with pytest.raises(RuntimeError, match="Sine"):
        fake_as_funcnode(lambda x: np.sin(x.array), "Sine")(variable(1)).backward()


@pytest.mark.parametrize(
    "func, args, message",
    [
        (lambda x: x, [np.ones(1)], "no Variable"),
        (lambda x: 3, [variable(1)], "gave int"),
        (lambda x: [x, None], [variable(1)], "gave NoneType"),
        (lambda xs: xs[0], [[variable(1), 2]], "mixes"),
        (lambda x, rank=1: x, [variable(1)], "rename_attributes"),
    ],
)
def test_misuse(func, args, message):
    with pytest.raises(ValueError, match=message):
        fake_as_funcnode(func, "Bad")(*args)


def test_captured_as_one_node():
    centred = fake_as_funcnode(lambda x, k: F.exp(x) - k * x.array.mean(1, keepdims=True), "Centre")
    graph = capture(lambda x: centred(x, 2), np.ones((2, 3)))
    assert [(node.foreign.name, node.attrs) for node in graph.nodes] == [("Centre", {"arg1": 2})]
    np.testing.assert_allclose(graph(np.ones((4, 3))).array, np.full((4, 3), np.e - 2))
