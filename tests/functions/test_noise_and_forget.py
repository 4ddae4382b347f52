import gc
import weakref

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L


def test_evaluation_draws_nothing():
    x = kusari.Variable(-np.ones(4))
    with kusari.using_config("train", False):
        assert F.dropout(x) is x
        assert F.zoneout(2 * x, x) is x
        np.testing.assert_allclose(F.rrelu(x, 0.2, 0.4).array, -0.3)
    assert np.random.rand() == np.random.RandomState(0).rand()


@pytest.mark.parametrize(
    "function, name",
    [(F.dropout, "mask"), (F.rrelu, "r"), (lambda x, **kw: F.gaussian(x, x, **kw), "eps")],
)
def test_returned_noise_repeats_the_result(function, name):
    x = -np.ones(50, np.float32)
    y, noise = function(x, **{f"return_{name}": True})
    np.testing.assert_array_equal(function(x, **{name: noise}).array, y.array)
    assert (function(x).array != y.array).any()


def test_wrong_dropout_arguments():
    with pytest.raises(ValueError, match="but is 1"):
        F.dropout(np.ones(2), 1)
    with pytest.raises(ValueError, match="using_config"):
        F.dropout(np.ones(2), train=False)


def train_step(wrap, x, loss_scale=None):
    """Return everything that one step leaves behind."""
    np.random.seed(1)
    block = kusari.Sequential(L.Linear(3, 4), L.BatchNormalization(4), F.dropout, F.tanh)
    optimizer = kusari.optimizers.SGD(0.5).setup(block)
    block.cleargrads()
    loss = F.sum(F.dropout(wrap(block, x)) ** 2)
    loss.backward(loss_scale=loss_scale)
    optimizer.update()
    norm = block[1]
    return [*(p.array for p in block.params()), norm.avg_mean, norm.avg_var, np.random.rand()]


@pytest.mark.parametrize("loss_scale", [None, 128])
@pytest.mark.parametrize("as_input", [np.asarray, kusari.as_variable, kusari.Variable])
@pytest.mark.parametrize(
    "forget",
    [
        F.forget,
        lambda f, x: F.forget(lambda h: F.forget(f, h), x),
        lambda f, x: F.forget(lambda: f(x)),
    ],
)
def test_forget_changes_nothing_in_training(forget, as_input, loss_scale, rng):
    x = rng.randn(6, 3).astype(np.float32)
    plain = train_step(lambda f, x: f(x), x)
    for got, wanted in zip(train_step(forget, as_input(x), loss_scale), plain, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_forget_recomputes_under_the_settings_of_the_first_call():
    seen = []

    def note(x):
        seen.append((kusari.config.train, kusari.config.in_recomputing))
        return F.dropout(x)

    x = kusari.Variable(np.ones(20))
    with kusari.using_config("train", False):
        y = F.forget(note, x)
    for count in 1, 2:
        F.sum(y).backward()
        assert (x.grad == count).all()
    assert seen == [(False, False), (False, True), (False, True)]
    assert kusari.config.train and not kusari.config.in_recomputing


def test_forget_frees_intermediate_arrays():
    references = []

    def inner(x):
        hidden = F.exp(x)
        references.append(weakref.ref(hidden.array))
        return F.tanh(hidden)

    gc.disable()
    try:
        y = F.forget(inner, kusari.Variable(np.ones(3)))
        F.sum(y).backward()
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_misuse_of_forget():
    x = kusari.Variable(np.ones(1))
    with pytest.raises(TypeError, match="function"):
        F.forget(x, x)
    with pytest.raises(RuntimeError, match="list"):
        F.forget(lambda h: [h], x)
    with pytest.raises(RuntimeError, match="double backward"):
        F.forget(F.exp, x).backward(enable_double_backprop=True)


def test_zoneout_tells_what_it_kept():
    h, x = kusari.Variable(np.ones((9, 9))), np.zeros((9, 9))
    y = F.zoneout(h, x)
    np.testing.assert_array_equal(y.creator.flag_h, y.array == 1, strict=True)
    np.testing.assert_array_equal(y.creator.flag_x, y.array == 0, strict=True)


@pytest.mark.parametrize("batchwise", [False, True])
@pytest.mark.parametrize("b", [None, np.zeros(4)])
def test_dropconnect_tells_its_mask(batchwise, b):
    x = kusari.Variable(np.ones((2, 9)))
    y = F.simplified_dropconnect(x, np.ones((4, 9)), b, use_batchwise_mask=batchwise)
    assert (y.array == 2 * y.creator.mask.sum(-1)).all()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("reads_mask", [False, True])
def test_large_dropout_follows_numpys_stream(dtype, reads_mask, rng):
    x = kusari.Variable(rng.randn(30, 7, 50).astype(dtype).transpose(2, 0, 1))
    stream = np.random.RandomState(3)
    np.random.seed(3)
    assert np.random.randn() == stream.randn()  # which leaves a second normal waiting
    y, mask = F.dropout(x, 0.3), (stream.rand(*x.shape) >= 0.3) * dtype(1 / 0.7)
    assert (np.random.randn(3) == stream.randn(3)).all()
    if reads_mask:
        np.testing.assert_array_equal(y.creator.mask, mask, strict=True)
    F.sum(y).backward()
    np.testing.assert_array_equal(y.array, x.array * mask)
    np.testing.assert_array_equal(x.grad, mask)


def test_dropout_follows_a_replaced_bit_generator():
    usual = np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.PCG64(1))
    try:
        y = F.dropout(np.ones(20_000, np.float32))
    finally:
        np.random.set_bit_generator(usual)
    kept = np.random.RandomState(np.random.PCG64(1)).rand(20_000) >= 0.5
    np.testing.assert_array_equal(y.array, 2 * kept)
