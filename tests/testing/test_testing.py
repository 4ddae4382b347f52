"""`kusari.testing`. The Test classes use it as a library's suite would; pytest collects them."""

import sys
import types
import unittest

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import testing
from kusari.testing import condition


class Tanh:
    def generate_inputs(self):
        return (np.random.uniform(-1, 1, (2, 3)),)

    def forward(self, inputs, device):
        return (F.tanh(*inputs),)

    def forward_expected(self, inputs):
        return (np.tanh(*inputs),)


@testing.inject_backend_tests(None, [{}])
class TestFunctionCase(Tanh, testing.FunctionTestCase):
    pass


class Dense:
    param_names = ("W", "b")

    def generate_params(self):
        return kusari.initializers.Normal(1), 0.5

    def create_link(self, initializers):
        return L.Linear(None, 2, initialW=initializers[0], initial_bias=initializers[1])

    def generate_inputs(self):
        return (np.random.uniform(-1, 1, (4, 3)).astype("f"),)

    def forward_expected(self, link, inputs):
        return (inputs[0] @ link.W.array.T + link.b.array,)

    def get_initializers(self):
        return [2, np.ones((2, 3))], [testing.InitializerArgument(None, 0)]


@testing.inject_backend_tests(None, [{}])
class TestLinkCase(Dense, testing.LinkTestCase):
    pass


@testing.inject_backend_tests(None, [{}])
class TestInitializersCase(Dense, testing.LinkInitializersTestCase):
    pass


@pytest.mark.parametrize(
    "test, forward",
    [
        ("test_forward", lambda x: F.tanh(x) + 0.01),
        ("test_forward", lambda x: F.cast(F.tanh(x), "f")),
        ("test_backward", lambda x: F.tanh(x.array) + 0 * x),
    ],
)
def test_a_wrong_function_fails_its_case(test, forward):
    members = {"forward": lambda self, inputs, device: (forward(*inputs),)}
    case = type("Wrong", (Tanh, testing.FunctionTestCase), members)()
    with pytest.raises(testing.FunctionTestError):
        getattr(case, test)(testing.BackendConfig({}))


@pytest.fixture
def suite(monkeypatch):
    """Run the source of a test module; return its result, and its list called `seen`."""

    def run(source):
        module = types.ModuleType("suite")
        monkeypatch.setitem(sys.modules, "suite", module)
        vars(module).update(
            testing=testing, condition=condition, np=np, F=F, Case=unittest.TestCase, seen=[]
        )
        monkeypatch.setattr(testing.attr, "_marks", lambda: Unmarked())
        exec(f"if True:{source}", vars(module))
        return unittest.defaultTestLoader.loadTestsFromModule(module).run(
            unittest.TestResult()
        ), module.seen

    return run


class Unmarked:
    def __getattr__(self, name):
        return lambda test: test


def test_decorators_stack_and_absent_backends_are_skipped(suite):
    result, seen = suite("""
        @testing.inject_backend_tests(["test"], [{}, {"use_ideep": "always"}])
        @testing.parameterize(*testing.product({"a": [1, 2]}))
        @testing.parameterize({"f": lambda a: -a}, {"f": float})
        class Test(Case):
            def test(self, backend):
                seen.append((self.f(self.a), backend.xp))
    """)
    assert sorted(seen) == [(value, np) for value in (-2, -1, 1, 2)]
    assert result.wasSuccessful() and len(result.skipped) == 4


@pytest.mark.parametrize(
    "decorator, tries, passes",
    [("retry(3)", 3, True), ("retry(2)", 2, False), ("repeat(2)", 1, False),
     ("repeat_with_success_at_least(5, 2)", 4, True)],
)  # fmt: skip
def test_conditions_set_up_each_try_afresh(suite, decorator, tries, passes):
    result, seen = suite(f"""
        @testing.fix_random()
        class Test(Case):
            def setUp(self):
                self.draw = np.random.rand()

            @condition.{decorator}
            def test(self):
                seen.append(self.draw)
                assert len(seen) > 2
    """)
    assert seen == np.random.RandomState(100).rand(tries).tolist()
    assert result.wasSuccessful() == passes
    assert np.random.rand() == np.random.RandomState(0).rand()  # the stream was restored


@pytest.mark.parametrize("expected, failures", [("None", 0), ("np.sin", 6)])
def test_unary_math_function_unittest(suite, expected, failures):
    result, _ = suite(f"""
        make_data = lambda shape, dtype: [np.full(shape, 0.9, dtype)] * 3
        @testing.unary_math_function_unittest(F.tanh, {expected}, make_data=make_data)
        class Test(Case):
            pass
    """)
    assert (result.testsRun, len(result.failures), result.errors) == (36, failures, [])


def test_requirements(suite):
    _, seen = suite("""
        class Test(Case):
            test_a = testing.with_requires("numpy>=2")(lambda self: seen.append("a"))
            test_b = testing.with_requires("numpy<2")(lambda self: seen.append("b"))
            test_c = testing.without_requires("numpy<2")(lambda self: seen.append("c"))
    """)
    assert seen == ["a", "c"]


def test_the_mock_updater_counts(tmp_path):
    trainer, seen = testing.get_trainer_with_mock_updater((3, "iteration"), 2), []
    trainer.out = str(tmp_path)
    trainer.extend(lambda t: seen.append((t.updater.epoch_detail, t.updater.is_new_epoch)))
    trainer.run()
    assert seen == [(0.5, False), (1, True), (1.5, False)]


def test_small_helpers():
    source, target = L.Linear(2, 2), L.Linear(2, 2)
    testing.save_and_load_npz(source, target)
    testing.assert_allclose(target.W, source.W.array)
    matrix = testing.generate_matrix((3, 2), singular_values=[3, 1])
    testing.assert_allclose(np.linalg.svd(matrix)[1], [3, 1])
    with pytest.raises(AssertionError), testing.assert_warns(UserWarning):
        pass


def test_a_key_may_hold_several_names():
    rows = testing.product({"shape,fans": [((2,), 1), ((3,), 4)], "dtype": ["f"]})
    assert rows == [
        {"dtype": "f", "shape": (2,), "fans": 1},
        {"dtype": "f", "shape": (3,), "fans": 4},
    ]


@testing.parameterize({"low,high": (1, 2)})
class TestSeveralNames(unittest.TestCase):
    def test_they_are_split(self):
        assert (self.low, self.high) == (1, 2)


@pytest.mark.parametrize("scipy_scale, onebyone", [(1, False), (1, True), (1.2, False)])
def test_distribution_unittest_tells_right_from_wrong(scipy_scale, onebyone):
    from scipy import stats

    values = {"cdf", "entropy", "icdf", "log_prob", "sample", "stddev", "survival", "variance"}

    class Case(testing.distribution_unittest):
        shape, sample_shape, is_variable, scipy_onebyone = (2,), (1,), True, onebyone
        dist, scipy_dist = kusari.distributions.Normal, stats.norm

        def setUp_configure(self):
            self.params = {"loc": np.array([0, 1], "f"), "scale": np.array([1, 2], "f")}
            self.scipy_params = {**self.params, "scale": self.params["scale"] * scipy_scale}
            self.test_targets = {"batch_shape", "event_shape", "mean", "support", *values}

        def sample_for_test(self):
            return np.array([[0.5, -1]], "f")

    names = [name for name in dir(Case) if name.startswith("test_") and name.endswith("_cpu")]
    result = unittest.TestSuite(map(Case, names)).run(unittest.TestResult())
    failed = {case._testMethodName[5:-4] for case, _ in result.failures}
    assert not result.errors and result.testsRun - len(result.skipped) == 12
    assert failed == (set() if scipy_scale == 1 else values)
