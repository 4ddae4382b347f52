import numpy as np
import pytest

from kusari import initializers
from kusari.initializers import DownsamplingConvFilter, Orthogonal, UpsamplingDeconvFilter


def draw(initializer, shape):
    return initializers.generate_array(initializer, shape, np)


# For the shape (4, 2, 3), whose fans are 6 and 12: the normal's deviation or the uniform's bound.
SPREADS = {
    "Normal": 1,
    "LeCunNormal": (1 / 6) ** 0.5,
    "GlorotNormal": (2 / 18) ** 0.5,
    "HeNormal": (2 / 6) ** 0.5,
    "Uniform": 1,
    "LeCunUniform": (3 / 6) ** 0.5,
    "GlorotUniform": (6 / 18) ** 0.5,
    "HeUniform": (6 / 6) ** 0.5,
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", SPREADS)
def test_a_seed_gives_numpys_own_draws(name, dtype, rng):
    found = draw(getattr(initializers, name)(3, dtype), (4, 2, 3))
    unit = rng.normal(size=(4, 2, 3)) if "Normal" in name else rng.uniform(-1, 1, (4, 2, 3))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, 3 * SPREADS[name] * unit, atol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", [*SPREADS, "Orthogonal"])
def test_a_private_stream_leaves_the_global_one_alone(name, rng):
    private = draw(getattr(initializers, name)(rng=rng), (3, 2))
    np.testing.assert_array_equal(private, draw(getattr(initializers, name)(), (3, 2)))


def test_he_normal_by_fan_out(rng):
    found = draw(initializers.HeNormal(fan_option="fan_out"), (8, 2))
    np.testing.assert_allclose(found, rng.normal(0, 0.5, (8, 2)), rtol=1e-6)


@pytest.mark.parametrize(
    "initializer, expected",
    [
        (initializers.Zero(), [[0, 0], [0, 0]]),
        (initializers.One(), [[1, 1], [1, 1]]),
        (initializers.NaN(), np.full((2, 2), np.nan)),
        (initializers.Constant(np.array([1, 2])), [[1, 2], [1, 2]]),
        (initializers.Identity(3), [[3, 0], [0, 3]]),
    ],
)
def test_constants(initializer, expected):
    np.testing.assert_array_equal(draw(initializer, (2, 2)), expected)


@pytest.mark.parametrize("shape", [(), (3,), (3, 3), (2, 5), (5, 2), (4, 2, 3)])
def test_orthogonal(shape):
    matrix = draw(Orthogonal(2), shape).reshape(shape[0] if shape else 1, -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_orthogonal_draws_as_chainer_does():
    recorded = [[0.9435, 0.2140, 0.5235], [0.3014, 0.6712, -0.8177]]
    np.testing.assert_allclose(draw(Orthogonal(), (2, 3)), recorded, atol=1e-4)


@pytest.mark.parametrize("tent", [[1], [0.5, 1, 0.5], [0.25, 0.75, 0.75, 0.25]])
def test_sampling_filters(tent):
    taps, size = np.outer(tent, tent), len(tent)
    up = draw(UpsamplingDeconvFilter(), (2, 2, size, size))
    np.testing.assert_allclose(up, np.multiply.outer(np.eye(2), taps))
    down = draw(DownsamplingConvFilter(), (2, 1, size, size))
    np.testing.assert_allclose(down, [[taps / taps.sum()]] * 2)


@pytest.mark.parametrize(
    "initializer, shape",
    [
        (Orthogonal(mode="projection"), (3, 2)),
        (Orthogonal(mode="embedding"), (2, 3)),
        (Orthogonal(mode="basis"), (2, 3)),
        (Orthogonal(), (0, 2)),
        (UpsamplingDeconvFilter(), (2, 3, 4, 4)),
        (UpsamplingDeconvFilter(), (2, 2, 3, 4)),
        (DownsamplingConvFilter(), (2, 2)),
        (initializers.Identity(), (2, 3)),
        (initializers.HeNormal(), (3,)),
    ],
)
def test_an_impossible_shape_is_named(initializer, shape):
    with pytest.raises(ValueError) as caught:
        draw(initializer, shape)
    assert str(shape) in str(caught.value)
