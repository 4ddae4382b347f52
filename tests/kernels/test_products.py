import pytest

from tests.kernels.rounding import direct_error


def test_random_matrices(agree, draw, rng):
    for _ in range(150):
        m, n, k = (int(rng.choice([1, 2, 5, 6, 7, 16, 17, 48, 64, 65, 100, 131])) for _ in range(3))
        agree("matmul", draw(m, k), draw(k, n), error=direct_error(k))
        bias = draw(n) if rng.rand() < 0.5 else None
        agree("linear", draw(m, k), draw(n, k), bias, error=direct_error(k + 1))


@pytest.mark.parametrize(
    "m, n, k",
    [(7, 9, 9001), (30, 7000, 520), (700, 33, 600), (13, 1500, 1100), (2, 640, 700), (19, 333, 70)],
)
def test_matrices_of_several_blocks(agree, draw, m, n, k):
    for a in draw(m, k, plain=True), draw(k, m, plain=True).T:
        for b in draw(k, n, plain=True), draw(n, k, plain=True).T:
            agree("matmul", a, b, error=direct_error(k))
            agree("linear", a, b.T, draw(n), error=direct_error(k + 1))


@pytest.mark.parametrize(
    "left, right", [((5,), (5,)), ((2, 1), (3,)), ((), (4,)), ((3, 2), ()), ((13,), (1,))]
)
def test_stacks(agree, draw, left, right):
    for m, n, k in (3, 1, 4), (40, 70, 50):
        for plain in True, False:
            a, b = draw(*left, m, k, plain=plain), draw(*right, k, n)
            agree("matmul", a, b, error=direct_error(k))


@pytest.mark.parametrize("threads", [2, 5, 16, 64])
@pytest.mark.parametrize(
    "m, n, k", [(900, 128, 700), (500, 70, 1300), (3200, 20, 30), (3, 700, 5000)]
)
def test_matrices_at_many_thread_counts(agree, draw, threads, m, n, k):
    agree.build.set_threads(threads)
    agree("linear", draw(m, k), draw(n, k), draw(n), error=direct_error(k + 1))
