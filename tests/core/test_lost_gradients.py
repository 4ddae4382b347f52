"""Uses that would give a wrong gradient are reported."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.functions.activation.squashing import Tanh


def test_a_node_applied_twice_is_an_error_and_changes_no_gradient():
    a, b = kusari.Variable(np.ones(1)), kusari.Variable(np.ones(1))
    node = Tanh()
    total = node.apply((a,))[0] + node.apply((b,))[0]
    with pytest.raises(RuntimeError, match=r"Tanh.*more than once"):
        total.backward()
    assert a.grad is None and b.grad is None


def test_forget_warns_if_the_function_has_changed(rng):
    cell, x = L.LSTM(3, 4), kusari.Variable(rng.randn(2, 3).astype(np.float32))
    y = F.sum(F.forget(cell, x))
    with pytest.warns(RuntimeWarning, match="another result"):
        y.backward()
