import numpy as np
import pytest
from scipy.special import expit, ndtr

NAMES = pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu"])


@NAMES
def test_any_shape_and_layout(agree, draw, name):
    for shape in (), (17,), (2, 5, 7, 3), (3, 41, 9, 130):
        agree(name, draw(*shape))
        agree(f"{name}_grad", draw(*shape), draw(*shape))


@NAMES
def test_extremes(agree, name):
    for value in np.nan, np.inf, -np.inf, 0, 3e38, -3e38, 100, -100, 9, -9:
        x = np.array([value], np.float32)
        agree(name, x)
        agree(f"{name}_grad", x, np.ones_like(x))


@pytest.mark.parametrize("name, gate, reach", [("gelu", ndtr, 12), ("silu", expit, 80)])
def test_small_results_keep_their_digits(build, name, gate, reach):
    x = np.linspace(-reach, reach, 20001, dtype=np.float32)
    np.testing.assert_allclose(getattr(build, name)(x), x * gate(x.astype(float)), 1e-5)
