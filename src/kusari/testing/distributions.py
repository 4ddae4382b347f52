"""A test case that compares a distribution with SciPy's."""

from __future__ import annotations

import unittest
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kusari.autograd import Variable, as_array
from kusari.backends import cuda
from kusari.gradient_check import assert_allclose
from kusari.testing import attr

_DRAWS = 100_000
# For each target: our method or property, and SciPy's.
_AT_POINTS = {
    "cdf": ("cdf", "cdf"),
    "icdf": ("icdf", "ppf"),
    "log_cdf": ("log_cdf", "logcdf"),
    "log_prob": ("log_prob", "logpdf"),
    "log_survival": ("log_survival_function", "logsf"),
    "prob": ("prob", "pdf"),
    "survival": ("survival_function", "sf"),
}
_STATISTICS = {"entropy": "entropy", "mean": "mean", "stddev": "std", "variance": "var"}
_DECLARED = {"batch_shape": "shape", "event_shape": "event_shape", "support": "support"}
_TARGETS = {*_AT_POINTS, *_STATISTICS, *_DECLARED, "sample"}


class distribution_unittest(unittest.TestCase):
    """Has a CPU and a GPU test for each name in `test_targets`, such as "cdf" or "mean".

    A subclass has `shape`, `sample_shape` and `is_variable`, and two methods. ``setUp_configure``
    sets `dist` with its `params`, `scipy_dist` with its `scipy_params`, and `test_targets`; it may
    set `options`, `support`, `event_shape` and `continuous`. ``sample_for_test`` returns points.

    Attributes:
        scipy_onebyone: SciPy's distribution takes no batch, so ask it member by member.
    """

    scipy_onebyone = False
    event_shape: tuple[int, ...] = ()
    shape: tuple[int, ...]
    sample_shape: tuple[int, ...]
    is_variable: bool
    params: dict[str, Any]
    scipy_params: dict[str, Any]
    dist: Any
    scipy_dist: Any
    setUp_configure: Callable[[], None]
    sample_for_test: Callable[[], Any]

    def setUp(self) -> None:
        self.support, self.continuous = "real", True
        self.test_targets: set[str] = set()
        self.options: dict[str, Any] = {}
        self.setUp_configure()
        if unknown := sorted({*self.test_targets} - _TARGETS):
            raise ValueError(f"There is no test of {unknown}, only of {sorted(_TARGETS)}.")
        if self.is_variable:
            self.params = {name: Variable(x) for name, x in self.params.items()}

    @property
    def cpu_dist(self) -> Any:
        return self.dist(**self.params | self.options)

    @property
    def gpu_dist(self) -> Any:
        wrap = Variable if self.is_variable else as_array
        sent = {name: wrap(cuda.to_gpu(as_array(x))) for name, x in self.params.items()}
        return self.dist(**sent | self.options)

    def scipy_onebyone_params_iter(self) -> Iterator[dict[str, Any]]:
        """Yield SciPy's parameters for each member of the batch."""
        for index in np.ndindex(self.shape):
            yield {name: x[index] for name, x in self.scipy_params.items()}

    def _by_member(self, compute: Callable[..., Any], lead: tuple[int, ...], *tail: int) -> Any:
        """Gather ``compute(index, params)`` into an array of shape ``lead + shape + tail``."""
        result = np.empty((*lead, *self.shape, *tail))
        members = zip(np.ndindex(self.shape), self.scipy_onebyone_params_iter(), strict=True)
        for index, params in members:
            place = (slice(None),) * len(lead) + index
            result[place] = np.reshape(compute(place, params), (*lead, *tail))
        return result

    def _check_at_points(self, target: str, dist: Any, is_gpu: bool) -> None:
        ours, name = _AT_POINTS[target]
        theirs = getattr(self.scipy_dist, name if self.continuous else name.replace("pdf", "pmf"))
        if target == "icdf":
            size = (*self.sample_shape, *self.shape)
            points = np.asarray(np.random.uniform(1e-5, 1 - 1e-5, size), np.float32)
        else:
            points = self.sample_for_test()
        if self.scipy_onebyone:
            expected = self._by_member(lambda at, p: theirs(points[at], **p), self.sample_shape)
        else:
            expected = theirs(points, **self.scipy_params)
        assert_allclose(getattr(dist, ours)(cuda.to_gpu(points) if is_gpu else points), expected)

    def _check_statistic(self, target: str, dist: Any) -> None:
        theirs = getattr(self.scipy_dist, _STATISTICS[target])
        if self.scipy_onebyone:
            tail = () if target == "entropy" else dist.event_shape
            expected = self._by_member(lambda at, p: theirs(**p), (), *tail)
        else:
            expected = theirs(**self.scipy_params)
        assert_allclose(getattr(dist, target), expected)

    def _check_samples(self, dist: Any) -> None:
        lead, draw = (_DRAWS, *self.sample_shape), self.scipy_dist.rvs
        ours = cuda.to_cpu(as_array(dist.sample(sample_shape=lead)))
        if self.scipy_onebyone:
            theirs = self._by_member(lambda at, p: draw(size=lead, **p), lead, *dist.event_shape)
        else:
            theirs = draw(size=(*lead, *self.shape), **self.scipy_params)
        for moment in np.mean, np.std:
            assert_allclose(moment(ours, 0, np.float64), moment(theirs, 0), atol=0.03, rtol=0.03)

    def _check(self, target: str, is_gpu: bool) -> None:
        dist = self.gpu_dist if is_gpu else self.cpu_dist
        if target in _AT_POINTS:
            self._check_at_points(target, dist, is_gpu)
        elif target in _STATISTICS:
            self._check_statistic(target, dist)
        elif target in _DECLARED:
            self.assertEqual(getattr(dist, target), getattr(self, _DECLARED[target]))
        else:
            self._check_samples(dist)


def _add_tests(target: str) -> None:
    """Add ``check_<target>``, which a subclass may override, and the tests that call it."""

    def test_on(is_gpu: bool) -> Callable[[Any], None]:
        def test(case: Any) -> None:
            if target not in case.test_targets:
                case.skipTest(f"{target!r} is not in test_targets")
            if is_gpu and not attr._gpu_count():
                case.skipTest("needs a GPU")
            getattr(case, f"check_{target}")(is_gpu)

        return test

    methods = {
        f"check_{target}": lambda case, is_gpu: case._check(target, is_gpu),
        f"test_{target}_cpu": test_on(False),
        f"test_{target}_gpu": test_on(True),
    }
    for name, method in methods.items():
        setattr(distribution_unittest, name, method)


for _target in sorted(_TARGETS):
    _add_tests(_target)
