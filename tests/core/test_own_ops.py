"""An Op from outside the project gets what the built-ins get, if it asks."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari.autograd import Op, widened


class Gram(Op):
    def forward(self, inputs):
        self.retain_inputs((0,))
        self.orders = [inputs[0].flags.c_contiguous]
        return (inputs[0] * inputs[0],)

    def vjp(self, needs, gy, x):
        self.orders += [gy.flags.c_contiguous, x.flags.c_contiguous]
        return (gy * x * 2,)

    def multiply_adds(self, inputs, y):
        return y.size


class AnyLayout(Gram):
    any_layout = True


class Derived(AnyLayout):
    pass


@pytest.mark.parametrize("kind, c_order", [(Gram, True), (AnyLayout, False), (Derived, True)])
def test_operands_are_in_c_order_unless_the_class_itself_takes_any(kind, c_order, rng):
    x, node = kusari.Variable(rng.rand(3, 4)), kind()
    (y,) = node.apply((x.T,))
    F.sum(y.T * rng.rand(3, 4).round()).backward()
    assert node.orders == [c_order] * 3
    assert y.array.flags.c_contiguous and (y.array == x.array.T**2).all()


def test_float16_is_widened_and_products_are_counted():
    class Length(Op):
        @widened
        def forward(self, inputs):
            return (np.sqrt(Gram().on(*inputs).sum(keepdims=True)),)

    (y,) = Length().apply((np.float16([300, 400]),))
    np.testing.assert_array_equal(y.array, np.float16([500]), strict=True)
    model = kusari.Sequential(lambda x: Gram().apply((x,))[0])
    assert kusari.summary(model, np.ones((2, 3))).total.multiply_adds == 6
