"""The less common layers: their parameters, and what they compute from them."""

import pickle

import numpy as np
import pytest
from scipy.special import expit

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.initializers import HeNormal

ROWS, IMAGES = (5, 4), (2, 4, 6, 6)


def draw(shape):
    return np.random.randn(*shape).astype(np.float32)


# The link, the shapes of its inputs and output, some parameters, and its output from arrays.
CASES = [
    (lambda: L.Bias(1, (4,)), [ROWS], ROWS, {"/b": (4,)}, lambda p, x: x + p["/b"]),
    (lambda: L.Bias(0), [ROWS, (5,)], ROWS, {}, lambda p, x, b: x + b[:, None]),
    (lambda: L.Scale(1, (4,), True), [ROWS], ROWS, {"/W": (4,), "/bias/b": (4,)},
     lambda p, x: x * p["/W"] + p["/bias/b"]),
    (lambda: L.Scale(1, None, True, (4,)), [ROWS, (4,)], ROWS, {"/bias/b": (4,)},
     lambda p, x, W: x * W + p["/bias/b"]),
    (lambda: L.PReLU((4,)), [ROWS], ROWS, {"/W": (4,)},
     lambda p, x: np.where(x > 0, x, x * p["/W"])),
    (lambda: L.Swish(None), [ROWS], ROWS, {"/beta": (4,)}, lambda p, x: x * expit(x * p["/beta"])),
    (lambda: L.Parameter(draw(ROWS)), [], ROWS, {"/W": ROWS}, lambda p: p["/W"]),
    (lambda: L.Maxout(None, 3, 2), [ROWS], (5, 3), {"/linear/W": (6, 4)},
     lambda p, x: (x @ p["/linear/W"].T + p["/linear/b"]).reshape(5, 3, 2).max(2)),
    (lambda: L.Highway(4, nobias=True), [ROWS], ROWS, {"/plain/W": (4, 4)},
     lambda p, x: x + expit(x @ p["/transform/W"].T) * (np.maximum(x @ p["/plain/W"].T, 0) - x)),
    (lambda: L.Bilinear(4, 2, 3), [ROWS, (5, 2)], (5, 3), {"/W": (4, 2, 3), "/V2": (2, 3)},
     lambda p, x, z: np.einsum("ij,ik,jkl->il", x, z, p["/W"]) + x @ p["/V1"] + z @ p["/V2"]
     + p["/b"]),
    (lambda: L.SimplifiedDropconnect(None, 3, 0), [ROWS], (5, 3), {"/W": (3, 4)},
     lambda p, x: x @ p["/W"].T + p["/b"]),
    (lambda: L.RMSNormalization(), [(2, 3, 4)], (2, 3, 4), {"/gamma": (4,)},
     lambda p, x: x / np.sqrt((x * x).mean(2, keepdims=True)) * p["/gamma"]),
    (lambda: L.GroupNormalization(1), [ROWS], ROWS, {"/gamma": (4,)},
     lambda p, x: (x - x.mean(1)[:, None]) / x.std(1)[:, None] * p["/gamma"] + p["/beta"]),
    (lambda: L.MLPConvolution2D((3, 5), 3), [IMAGES], (2, 5, 4, 4), {"/1/W": (5, 3, 1, 1)},
     lambda p, x: F.convolution_2d(
         F.relu(F.convolution_2d(x, p["/0/W"], p["/0/b"])), p["/1/W"], p["/1/b"]).array),
    (lambda: L.Inception(4, 1, 2, 3, 4, 5, 6), [IMAGES], (2, 15, 6, 6),
     {"/conv5/W": (5, 4, 5, 5), "/projp/b": (6,)}, None),
    (lambda: L.InceptionBN(4, 1, 2, 3, 4, 5, "avg", 6), [IMAGES], (2, 15, 6, 6),
     {"/conv33b/W": (5, 5, 3, 3), "/poolpn/gamma": (6,)}, None),
    (lambda: L.InceptionBN(None, 0, 2, 3, 4, 5, "max", stride=2), [IMAGES], (2, 12, 3, 3),
     {"/proj3/W": (2, 4, 1, 1)}, None),
    (lambda: L.LocalConvolution2D(None, 3, ksize=2, stride=2), [IMAGES], (2, 3, 3, 3),
     {"/W": (3, 3, 3, 4, 2, 2), "/b": (3, 3, 3)}, None),
    (lambda: L.DeformableConvolution2D(None, 3, 3, 2, 1), [IMAGES], (2, 3, 3, 3),
     {"/offset_conv/W": (18, 4, 3, 3), "/deform_conv/W": (3, 4, 3, 3)}, None),
    (lambda: L.BatchRenormalization(4, 2, 2), [IMAGES], IMAGES, {"/gamma": (4,)}, None),
    (lambda: L.DecorrelatedBatchNormalization(4, 2), [IMAGES], IMAGES, {}, None),
]  # fmt: skip


@pytest.mark.parametrize("make, in_shapes, out_shape, shapes, reference", CASES)
def test_link(make, in_shapes, out_shape, shapes, reference):
    link, inputs = pickle.loads(pickle.dumps(make())), list(map(draw, in_shapes))
    link(*inputs)
    params = {name: param.array for name, param in link.namedparams()}
    assert shapes == {name: params[name].shape for name in shapes}
    for array in params.values():
        array[...] = draw(array.shape)
    y = link(*inputs)
    assert (y.shape, y.dtype) == (out_shape, np.float32)
    if reference:
        np.testing.assert_allclose(y.array, reference(params, *inputs), rtol=1e-3, atol=1e-4)
    link.cleargrads()
    F.sum(y * draw(y.shape)).backward()
    assert all(np.isfinite(param.grad).all() and param.grad.any() for param in link.params())
    if len(inputs) == 1:
        assert link(inputs[0][:0]).shape == (0, *out_shape[1:])


@pytest.mark.parametrize(
    "weights, first",
    [
        (lambda: L.Maxout(2, 1, 2, HeNormal()).linear.W, 1.76405),
        (lambda: L.Maxout(2, 1, 2, lambda array: HeNormal()(array)).linear.W, 1.24737),
        (lambda: L.SimplifiedDropconnect(2, 1).W, 1.24737),
        (lambda: L.BinaryHierarchicalSoftmax(2, (0, 1)).W, 0.09763),
    ],
)
def test_seeded_weights_are_those_of_chainer(weights, first):
    assert weights().array.flat[0] == pytest.approx(first, abs=1e-5)


def test_deformable_convolution_without_offsets_is_convolution():
    link = L.DeformableConvolution2D(4, 3, (2, 3), 2, 1, True, 0, deform_initialW=HeNormal())
    x = draw(IMAGES)
    wanted = F.convolution_2d(x, link.deform_conv.W, None, 2, 1)
    np.testing.assert_allclose(link(x).array, wanted.array, atol=1e-5)


def test_renormalization_within_its_limits_uses_the_running_statistics():
    link, x = (
        L.BatchRenormalization(1, 99, 99, eps=0, initial_avg_var=4),
        np.float32([[0], [2], [10]]),
    )
    np.testing.assert_allclose(link(x).array, x / 2, atol=1e-6)
    np.testing.assert_allclose([link.avg_mean, link.avg_var], [[0.4], [6.4]], rtol=1e-6)


def test_decorrelation_remembers_how_to_whiten():
    link, x = L.DecorrelatedBatchNormalization(3, 1), draw((2000, 3)) @ draw((3, 3)) + 5
    link(x, finetune=True)
    with kusari.using_config("train", False):
        y = link(x).array
    np.testing.assert_allclose(y.T @ y / len(y), np.eye(3), atol=3e-3)


@pytest.mark.parametrize(
    "make",
    [lambda: L.BatchRenormalization(4, 9, 9), lambda: L.DecorrelatedBatchNormalization(4, 2)],
)
def test_forget_and_empty_batches_leave_the_statistics_alone(make):
    x, gy, results = draw(IMAGES) * 3 + 1, draw(IMAGES), []
    for wrap in (lambda link, x: link(x)), F.forget:
        link, variable = make(), kusari.Variable(x)
        F.sum(wrap(link, variable) * gy).backward()
        if wrap is F.forget:
            link(x[:0], finetune=True)
        results.append([variable.grad, link.avg_mean, link.N])
    for plain, forgetful in zip(*results, strict=True):
        np.testing.assert_allclose(plain, forgetful, atol=1e-6)


@pytest.mark.parametrize(
    "misuse, message",
    [
        (lambda: L.Bias()(draw(ROWS)), "takes x and b"),
        (lambda: L.Scale(1, (4,))(draw(ROWS), draw((4,))), "takes x alone"),
        (lambda: L.Scale(bias_term=True), "bias_shape"),
        (lambda: L.Bilinear(2, 2, 2, initial_bias=1), "tuple"),
        (lambda: L.Maxout(4, 3, 2, draw((6, 4))), r"\(3, 2\)"),
        (lambda: L.GroupNormalization(3)(draw(ROWS)), "4 channels"),
        (lambda: L.DecorrelatedBatchNormalization(4, 3), "4 channels"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()
