"""Those who write PyTorch's spelling are told ours."""

import pickle

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import optimizers

X = kusari.Variable(np.zeros((2, 6, 8), "f"))


@pytest.mark.parametrize(
    "mistake, error, advice",
    [
        (lambda: F.softmax(X, dim=-1), TypeError, r"softmax\(\).*axis="),
        (lambda: F.concat([X, X], dim=0), TypeError, "axis="),
        (lambda: X.mean(dim=1), TypeError, "axis="),
        (lambda: X.sum(1, keepdim=True), TypeError, "keepdims="),
        (lambda: optimizers.AdamW(lr=1e-3), TypeError, r"AdamW\(\).*alpha="),
        (lambda: optimizers.SGD(weight_decay=0.1), TypeError, "WeightDecay"),
        (lambda: optimizers.Adam(L.Linear(2).params()), TypeError, r"setup\(model\)"),
        (lambda: L.Convolution2D(3, 4, 3, padding=1), TypeError, "pad="),
        (lambda: L.Linear(2).eval(), AttributeError, "using_config"),
        (lambda: kusari.Chain().parameters(), AttributeError, r"\.params\(\)"),
        (lambda: X.view(2, -1), AttributeError, "reshape"),
        (lambda: L.Linear(8, 3)(X), kusari.utils.type_check.InvalidType, "n_batch_axes=2"),
    ],
)
def test_the_message_names_our_spelling(mistake, error, advice):
    with pytest.raises(error, match=advice):
        mistake()


def test_the_names_stay_free_for_users():
    class Mixin:
        def eval(self):
            return "mine"

        freeze = eval

    class Model(kusari.Chain, Mixin):
        pass

    model = Model(parameters=L.Linear(2))
    assert not hasattr(model, "train") and not hasattr(X, "view")
    model.train = False
    assert (model.eval(), model.freeze(), model.train) == ("mine", "mine", False)
    assert pickle.loads(pickle.dumps([F.softmax, F.mean])) == [F.softmax, F.average]


def shrunk(optimizer):
    link = L.Linear(1, 1, initialW=1.0)
    optimizer.setup(link)
    for _ in range(100):
        link.cleargrads()
        optimizer.update()
    return float(link.W)


@pytest.mark.filterwarnings("error")
def test_adamw_has_both_forms_of_decay_and_warns_of_a_mix_up():
    assert shrunk(optimizers.AdamW(0.05, weight_decay=0.1)) == pytest.approx(0.995**100, 1e-5)
    assert shrunk(optimizers.AdamW(weight_decay_rate=5e-4)) == pytest.approx(0.9995**100, 1e-5)
    with pytest.warns(UserWarning, match=r"0\.37.*weight_decay=0\.01"):
        optimizer = optimizers.AdamW(5e-5, weight_decay_rate=0.01)
    assert shrunk(optimizer) == pytest.approx(0.99**100, 1e-5)
    with pytest.raises(ValueError, match="not both"):
        optimizers.AdamW(weight_decay=0.1, weight_decay_rate=0.1)
