import numpy as np


def random_taps(rng, size):
    shape = rng.randint(1, 20), rng.randint(1, 5)
    weight = rng.randn(*shape) * (rng.rand(*shape) < 0.7)
    return rng.randint(0, size, shape).astype(np.int32), weight.astype(np.float32)


def test_random_resampling(agree, draw, rng):
    for _ in range(100):
        x = draw(rng.randint(1, 4), rng.choice([1, 3, 16, 37, 115]), *rng.randint(1, 20, 2))
        x[rng.rand(*x.shape) < 0.01] = np.nan
        agree("resample_images", x, *random_taps(rng, x.shape[2]), *random_taps(rng, x.shape[3]))


def test_taps_outside_the_image_are_declined(build, draw):
    x, weight = draw(1, 2, 3, 3), np.ones((1, 1), np.float32)
    for source in -1, 3:
        taps = np.int32([[source]]), weight
        assert build.resample_images(x, *taps, *taps) is NotImplemented
