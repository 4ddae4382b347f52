"""Users' functions written for C order stay right between channels-last layers."""

import numpy as np
import pytest

import kusari
import kusari.functions as F


def doubled_through_a_flat_view(x):
    y = np.zeros_like(x)
    y.reshape(-1)[:] = 2 * x.ravel()
    return y


class Old(kusari.Function):
    def forward(self, inputs):
        return (doubled_through_a_flat_view(inputs[0]),)

    def backward(self, inputs, grads):
        assert inputs[0].flags.c_contiguous
        return (doubled_through_a_flat_view(grads[0]),)


class New(kusari.FunctionNode):
    def forward(self, inputs):
        return (doubled_through_a_flat_view(inputs[0]),)

    def backward(self, indexes, grads):
        return New().apply(grads)


@pytest.mark.parametrize("double", [lambda x: Old()(x), lambda x: New().apply((x,))[0]])
@pytest.mark.parametrize("size", [(9,), (9, 7), (5, 6, 7)])
def test_writes_through_flat_views(rng, double, size):
    x = kusari.Variable(rng.rand(2, 4, *size).astype(np.float32))
    W = rng.rand(4, 4, *[2] * len(size)).astype(np.float32)

    def results(middle):
        y = F.convolution_nd(middle(F.max_pooling_nd(F.convolution_nd(x, W), 2)), W)
        return y.array, kusari.grad([F.sum(y)], [x])[0].array

    for got, expected in zip(results(double), results(lambda h: h * 2), strict=True):
        np.testing.assert_allclose(got, expected, 1e-5)
