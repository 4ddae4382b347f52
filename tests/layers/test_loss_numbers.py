"""Extreme logits, ignored positions, float16 and labels out of range."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L


def value_and_grad(loss_of, x):
    x = kusari.Variable(x)
    loss = loss_of(x)
    loss.backward()
    return loss.array, x.grad


def labels(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize(
    "x, t, loss, grad",
    [
        (1e8, 1, 0, 0),
        (1e8, 0, 1e8, 1),
        (-500, 1, 500, -1),
        (40, 1, np.exp(-40), -np.exp(-40)),
        (np.inf, 1, 0, 0),
        (-np.inf, 0, 0, 0),
    ],
)
def test_sigmoid_cross_entropy_is_exact_at_extreme_logits(x, t, loss, grad):
    got = value_and_grad(lambda x: F.sigmoid_cross_entropy(x, labels(t)), np.float32([x]))
    np.testing.assert_allclose([got[0], got[1][0]], [loss, grad], rtol=1e-5, atol=1e-37)


def test_bernoulli_nll_keeps_the_digits_of_a_tiny_loss():
    loss = F.bernoulli_nll(np.float32([1]), np.float32([40]))
    np.testing.assert_allclose(loss.array, np.exp(-40), rtol=1e-5)


def test_black_out_is_exact_when_a_sample_takes_all_the_probability():
    W = np.float32([[0], [1]])
    loss, grad = value_and_grad(
        lambda x: F.black_out(x, labels(0), W, labels([1])), np.float32([[500]])
    )
    np.testing.assert_allclose([loss, grad[0, 0]], [1000, 2], rtol=1e-6)


@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    "loss_of",
    [
        lambda x: F.sigmoid_cross_entropy(x, labels([1], [-1])),
        lambda x: F.sum(F.sigmoid_cross_entropy(x, labels([1], [-1]), reduce="no")),
        lambda x: F.negative_sampling(
            x, labels(1, -1), np.ones((2, 1)), lambda shape: np.zeros(shape, np.int32), 2
        ),
        lambda x: F.discriminative_margin_based_clustering_loss(
            x.reshape(1, 1, 1, 2), labels([[1, 0]]), 0.5, 1.5, 2
        )[1],
    ],
)
def test_ignored_positions_never_matter(loss_of, junk):
    clean, dirty = (value_and_grad(loss_of, np.array([[0.5], [other]])) for other in (3, junk))
    assert dirty[0] == clean[0]
    assert dirty[1].tolist() == clean[1].tolist() == [[clean[1][0, 0]], [0]]


def half(value, *shape):
    return np.full(shape, value, np.float16)


@pytest.mark.parametrize(
    "compute, wanted",
    [
        (lambda: F.mean_squared_error(half(300, 100) * (np.arange(100) == 0), half(0, 100)), 900),
        (lambda: F.mean_absolute_error(half(40, 5000), half(0, 5000)), 40),
        (lambda: F.huber_loss(half(1, 1, 5000), half(0, 1, 5000), 1), 2500),
        (lambda: F.sigmoid_cross_entropy(half(-20, 70000), np.ones(70000, np.int32)), 20),
        (lambda: F.hinge(half(-99, 5000, 1), np.zeros(5000, np.int32)), 100),
        (lambda: F.contrastive(half(150, 1, 4), half(0, 1, 4), labels(1)), 45000),
        (lambda: F.triplet(half(0, 1, 1), half(300, 1, 1), half(-300, 1, 1), 1), 1),
        (lambda: F.gaussian_nll(half(300, 1), half(0, 1), half(12, 1)), 7.1954),
        (lambda: F.accuracy(half(0, 70000, 2), np.zeros(70000, np.int32)), 1),
        (lambda: F.normalize(half(300, 1, 4)), 0.5),
        (lambda: F.rms_normalization(half(300, 1, 4), np.float32([2] * 4)), 2),
        (lambda: F.local_response_normalization(half(300, 1, 1), 1, 0, 1, 0.5), 1),
        (
            lambda: abs(
                F.group_normalization(np.float16([[300, -300]]), 1, half(1, 2), half(0, 2))
            ),
            1,
        ),
    ],
)
def test_float16_neither_stalls_nor_overflows(compute, wanted):
    y = compute()
    assert y.dtype == np.float16
    np.testing.assert_allclose(y.array, wanted, rtol=2e-3)


def test_float16_gradient_of_a_mean_over_many_elements():
    grad = value_and_grad(lambda x: F.mean_squared_error(x, half(0, 10**6)), half(100, 10**6))[1]
    np.testing.assert_allclose(grad, 2e-4, rtol=1e-3)


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize("label", [37, -37])
@pytest.mark.parametrize(
    "use",
    [
        lambda t: F.accuracy(X, t),
        lambda t: F.binary_accuracy(X[:, 0], t),
        lambda t: F.classification_summary(X, t),
        lambda t: F.sigmoid_cross_entropy(X[:, 0], t),
        lambda t: F.hinge(X, t),
        lambda t: F.contrastive(X, X, t),
        lambda t: F.black_out(X, labels(0, 0), X, t[:, None]),
        lambda t: L.BlackOut(3, [1, 2], 1)(X, t),
        lambda t: L.NegativeSampling(3, [1, 2], 1)(X, t),
        lambda t: L.BinaryHierarchicalSoftmax(3, (0, 1))(X, t),
        lambda t: L.BinaryHierarchicalSoftmax(3, (0, (1, 40)))(X, t),
    ],
)
def test_a_label_out_of_range_is_named(use, label):
    with pytest.raises(ValueError, match=f"label {label} "):
        use(labels(1, label))


def test_gradients_at_zero_length_are_finite():
    zero = np.zeros((1, 2))
    assert not value_and_grad(lambda x: F.contrastive(x, zero, labels(0)), zero)[1].any()
    np.testing.assert_allclose(value_and_grad(lambda x: F.sum(F.normalize(x, 0.5)), zero)[1], 2)


def test_classification_summary():
    y, t = np.eye(4, dtype=np.float32)[[0, 1, 1, 2, 3]], labels(0, 1, 2, 2, -1)
    precision, recall, f2, support = (v.array for v in F.classification_summary(y, t, 4, beta=2))
    np.testing.assert_allclose(precision, [1, 0.5, 1, np.nan])
    np.testing.assert_allclose(recall, [1, 1, 0.5, np.nan])
    np.testing.assert_allclose(f2, [1, 5 / 6, 5 / 9, np.nan])
    assert support.tolist() == [1, 1, 2, 0]
    for score, wanted in (
        (F.precision, precision),
        (F.recall, recall),
        (F.f1_score, [1, 2 / 3, 2 / 3]),
    ):
        np.testing.assert_allclose([v.array for v in score(y, t)], [wanted[:3], support[:3]])
