import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.utils import WalkerAlias

X = np.float32([[1, 0], [0, 1], [0, 1]])
T = np.int32([0, 1, 0])


def test_classifier_reports_and_keeps_its_results():
    model, reporter = L.Classifier(F.identity), kusari.Reporter()
    reporter.add_observer("main", model)
    with reporter:
        loss = model(X, T)
    np.testing.assert_allclose(loss.array, np.log(1 + np.e) - 2 / 3, rtol=1e-6)
    assert {key: value.item() for key, value in reporter.observation.items()} == {
        "main/loss": model.loss.item(),
        "main/accuracy": pytest.approx(2 / 3),
    }
    assert model.y.array is X


def test_classifier_finds_its_labels():
    wanted = F.softmax_cross_entropy(X + X, T).array
    assert L.Classifier(F.add, label_key=1)(X, T, X).array == wanted
    assert L.Classifier(F.add, label_key="t")(X, X, t=T).array == wanted
    for key in "t", 2:
        with pytest.raises(ValueError, match="label_key"):
            L.Classifier(F.identity, label_key=key)(X, T)


def test_classifier_accepts_the_labels_that_its_loss_ignores():
    model = L.Classifier(F.identity, lambda y, t: F.softmax_cross_entropy(y, t, ignore_label=255))
    model(X, np.int32([0, 1, 255]))
    assert model.accuracy.item() == pytest.approx(2 / 3)


def test_classifier_without_accuracy():
    model = L.Classifier(F.identity, F.mean_squared_error)
    model.compute_accuracy = False
    assert model(X, X).item() == 0 and model.accuracy is None


@pytest.mark.parametrize("size", [1, 2, 7, 500])
def test_walker_alias_table_holds_the_distribution(size, rng):
    weights = rng.randint(0, 5, size) ** 3
    weights[0] += 1
    sampler = WalkerAlias(weights)
    shares = np.stack([sampler.threshold, 1 - sampler.threshold], 1).ravel()
    mass = np.bincount(sampler.values, shares, size) / size
    np.testing.assert_allclose(mass, weights / weights.sum(), atol=1e-6)
    assert not mass[weights == 0].any()


def test_walker_alias_draws_what_chainer_does():
    assert WalkerAlias([1, 2, 3, 4, 10]).sample((8,)).tolist() == [2, 4, 3, 2, 2, 3, 2, 4]


@pytest.mark.parametrize("probs", [[], [0, 0], [2, -1], [1, np.nan], [[1]]])
def test_walker_alias_refuses_what_is_no_distribution(probs):
    with pytest.raises(ValueError, match="probs"):
        WalkerAlias(probs)


def test_hierarchical_softmax_is_a_distribution(rng):
    tree = L.BinaryHierarchicalSoftmax.create_huffman_tree({5: 1, 1: 1, 2: 1, 3: 1, 0: 2})
    assert tree == (0, ((5, 1), (2, 3)))
    link, x = L.BinaryHierarchicalSoftmax(3, tree, np.float64), rng.randn(1, 3)
    losses = [link(x, np.int32([word])).item() for word in (0, 1, 2, 3, 5)]
    assert np.exp(-np.array(losses)).sum() == pytest.approx(1)
    assert link(x.repeat(5, 0), np.int32([0, 1, 2, 3, 5])).item() == pytest.approx(sum(losses))
    assert link(x[:0], np.int32([])).item() == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: L.NegativeSampling(4, [1] * 4, 2),
        lambda: L.BlackOut(4, [1] * 4, 2),
        lambda: L.BinaryHierarchicalSoftmax(4, ((0, 1), (2, 3))),
    ],
)
def test_vocabulary_layers_learn(make):
    link, x, t = make(), np.eye(4, dtype=np.float32), np.arange(4)
    losses = []
    for _ in range(100):
        link.cleargrads()
        loss = link(x, t)
        loss.backward()
        link.W.array -= 0.3 * link.W.grad
        losses.append(loss.item())
    assert np.mean(losses[-30:]) < 0.7 * losses[0]
