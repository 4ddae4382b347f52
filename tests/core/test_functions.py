"""Users' own operations, and hooks around them."""

import gc
import weakref

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari import Variable
from kusari.functions.activation.rectifiers import ReLU


def scalar(value):
    return Variable(np.array(float(value)))


class Powers(kusari.FunctionNode):
    def __init__(self):  # as in most real code, without super().__init__()
        self.missing = None

    def forward_cpu(self, inputs):
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        return inputs[0] ** 2, inputs[0] ** 3

    def backward(self, indexes, grads):
        (x,), (square,) = self.get_retained_inputs(), self.get_retained_outputs()
        self.missing = [g is None for g in grads]
        slopes = 2 * x, 3 * square
        return (sum(g * s for g, s in zip(grads, slopes, strict=True) if g is not None),)


class Product(kusari.Function):
    def forward_cpu(self, inputs):
        return (inputs[0] * inputs[1],)

    def backward_cpu(self, inputs, grads):
        return grads[0] * inputs[1], grads[0] * inputs[0]


def node(forward=lambda self, xs: xs, backward=lambda self, indexes, gys: gys):
    return type("Mine", (kusari.FunctionNode,), {"forward": forward, "backward": backward})()


def test_second_derivative_through_a_retained_output_that_was_dropped():
    x, powers = scalar(2), Powers()
    cube = powers.apply((x,))[1]
    (slope,) = kusari.grad([cube], [x], enable_double_backprop=True)
    assert powers.missing == [True, False]
    assert (slope.item(), kusari.grad([slope], [x])[0].item()) == (12, 12)


def test_the_graph_can_be_walked():
    x = scalar(2)
    y = F.relu(x * 2)
    assert y.creator.label == "ReLU" and y.rank == 2
    assert y.creator.outputs[0]() is y.node
    assert y.creator.inputs[0].creator.inputs[0].get_variable() is x


@pytest.mark.parametrize(
    "mine, error, message",
    [
        (lambda: node(forward=lambda self, xs: xs[0]), TypeError, "must return a tuple"),
        (lambda: node(forward=lambda self, xs: ([1],)), TypeError, "must return arrays"),
        (lambda: node(backward=lambda self, i, gys: gys[0]), TypeError, "must return a tuple"),
        (lambda: node(backward=lambda self, i, gys: gys * 2), ValueError, "returned 2 gradients"),
        (lambda: node(backward=lambda self, i, gys: (gys[0][:1],)), ValueError, r"shape \(1,\)"),
    ],
)
def test_a_faulty_node_is_named(mine, error, message):
    with pytest.raises(error, match=f"Mine.*{message}"):
        F.sum(mine().apply((Variable(np.ones(3)),))[0]).backward()


def test_a_subclass_of_a_built_in_is_obeyed():
    class Guided(ReLU):
        def backward(self, indexes, grads):
            return (F.relu(super().backward(indexes, grads)[0]),)

    x = Variable(np.array([1.0, 1, -1]))
    F.sum(Guided().apply((x,))[0] * np.array([2.0, -2, 2])).backward()
    assert x.grad.tolist() == [2, 0, 0]


def test_an_old_style_function_may_be_called_twice():
    product, x = Product(), scalar(2)
    y = product(product(x, np.array(3.0)), x)
    y.backward()
    assert x.grad == 12 and y.creator is product


def test_an_old_style_function_refuses_a_second_derivative():
    x = scalar(2)
    Product()(x, x).backward(enable_double_backprop=True)
    with pytest.raises(RuntimeError, match="twice-differentiate"):
        x.grad_var.backward()


def test_an_old_style_function_forms_no_cycle():
    gc.disable()
    try:
        y = Product()(scalar(1), scalar(2))
        function = weakref.ref(y.creator)
        del y
        assert function() is None
    finally:
        gc.enable()


class Log(kusari.FunctionHook):
    def __init__(self):
        self.events = []

    def forward_preprocess(self, function, in_data):
        self.events.append(f"{function.label} gets {[x.item() for x in in_data]}")

    def backward_postprocess(self, function, in_data, out_grad):
        self.events.append(f"{function.label} passed back {out_grad[0].item()}")


def test_a_hook_sees_both_passes_inside_its_block_only():
    x = scalar(2)
    with Log() as log:
        y = Product()(x + 1, x)
        y.backward()
    x * 2
    assert log.events == [
        "_ + 1 gets [2.0]",
        "Product gets [3.0, 2.0]",
        "Product passed back 1.0",
        "_ + 1 passed back 2.0",
    ]


def test_a_hook_on_one_node():
    relu, log = ReLU(), Log()
    relu.add_hook(log)
    with pytest.raises(KeyError, match="already"):
        relu.add_hook(Log())
    (relu.apply((scalar(2),))[0] * 3).backward()
    assert log.events == ["ReLU gets [2.0]", "ReLU passed back 3.0"]
