"""Base classes that test a function or a link from a few methods. Use `inject_backend_tests`."""

from __future__ import annotations

import contextlib
import copy
import unittest
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kusari import initializers
from kusari.autograd import Variable, as_array
from kusari.gradient_check import (
    NondifferentiableError,
    assert_allclose,
    check_backward,
    check_double_backward,
)
from kusari.testing.backend import BackendConfig

_TRIES_TO_DODGE_A_KINK = 20


class _TestError(AssertionError):
    @classmethod
    def fail(cls, message: str, exc: BaseException | None = None) -> None:
        raise cls(f"{message}\n{exc}" if exc else message) from exc

    @classmethod
    @contextlib.contextmanager
    def raise_if_fail(cls, message: str, error_types: Any = AssertionError) -> Iterator[None]:
        try:
            yield
        except error_types as error:
            cls.fail(message, error)


class FunctionTestError(_TestError):
    """The function under test is wrong."""


class LinkTestError(_TestError):
    """The link under test is wrong."""


def _tuple_from(method: str, values: Any) -> tuple[Any, ...]:
    if not isinstance(values, tuple | list):
        raise TypeError(f"{method} must return a tuple, not {type(values).__name__}.")
    return tuple(values)


def _random_like(template: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        None if x is None else np.array(np.random.uniform(-1, 1, x.shape), x.dtype)
        for x in template
    )


class _Case(unittest.TestCase):
    backend_config: Any = None
    contiguous: str | None = None
    dodge_nondifferentiable = False
    numerical_grad_dtype: Any = np.float64
    skip_forward_test = skip_backward_test = False
    check_forward_options: Any = None
    check_backward_options: Any = None
    check_double_backward_options: Any = None
    check_initializers_options: Any = None
    _error: type[_TestError]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for test in "forward", "backward", "double_backward", "initializers":
            name = f"check_{test}_options"
            setattr(self, name, dict(getattr(self, name) or {}))

    def before_test(self, test_name: str) -> None:
        """Called as each test starts, once `backend_config` is set."""

    def generate_inputs(self) -> tuple[Any, ...]:
        """Return the inputs as NumPy arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define generate_inputs.")

    def generate_grad_outputs(self, outputs_template: Sequence[Any]) -> tuple[Any, ...]:
        return _random_like(outputs_template)

    def check_forward_outputs(
        self, outputs: Sequence[Any], expected_outputs: Sequence[Any]
    ) -> None:
        """Compare the outputs' number, shapes, dtypes and values."""
        found, expected = (
            [x if x is None else (x.shape, x.dtype) for x in map(as_array, arrays)]
            for arrays in (outputs, expected_outputs)
        )
        if found != expected:
            self._error.fail(f"The outputs' shapes and dtypes are {found}, not {expected}.")
        for position, (y, value) in enumerate(zip(outputs, expected_outputs, strict=True)):
            if value is not None:
                with self._error.raise_if_fail(f"Output {position} has wrong values."):
                    assert_allclose(y, value, **self.check_forward_options)

    def _start(self, test: str, backend_config: BackendConfig) -> None:
        if getattr(self, f"skip_{test}_test", False):
            raise unittest.SkipTest(f"skip_{test}_test is set")
        self.backend_config, self.test_name = backend_config, f"test_{test}"
        self.before_test(self.test_name)

    def _inputs(self) -> tuple[Any, ...]:
        return _tuple_from("generate_inputs", self.generate_inputs())

    def _sent(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        """Copy arrays to the device; with gaps between elements unless `contiguous` is "C"."""

        def send(x: Any) -> Any:
            if self.contiguous == "C" or x.ndim == 0:
                return self.backend_config.get_array(np.array(x, order="C"))
            return self.backend_config.get_array(np.stack([x, x], axis=-1))[..., 0]

        return tuple(None if x is None else send(x) for x in arrays)

    def _check_forward(
        self, forward: Callable[..., Any], inputs: Sequence[Any], expected: Any
    ) -> None:
        arrays = self._sent(inputs)
        xs = [None if x is None else Variable(x, requires_grad=x.dtype.kind == "f") for x in arrays]
        with self.backend_config:
            outputs = forward(*xs)
        with self._error.raise_if_fail("forward changed its inputs."):
            for array, original in zip(arrays, inputs, strict=True):
                if array is not None:
                    assert_allclose(array, original, atol=0, rtol=0)
        self.check_forward_outputs(outputs, expected)

    def _check_gradient(
        self,
        check: Callable[..., None],
        options: dict[str, Any],
        draw: Callable[[], tuple[Any, ...]],
    ) -> None:
        """Run `check` on arguments from `draw`, which is asked again if they lie on a kink."""
        dodge = self.dodge_nondifferentiable
        options = {"dtype": self.numerical_grad_dtype, "detect_nondifferentiable": dodge, **options}
        for _ in range(_TRIES_TO_DODGE_A_KINK):
            arguments = draw()
            with contextlib.suppress(NondifferentiableError), self.backend_config:
                with self._error.raise_if_fail(f"{self.test_name} found a wrong gradient."):
                    check(*arguments, **options)
                return
        self._error.fail(f"The function was not smooth at any of {_TRIES_TO_DODGE_A_KINK} inputs.")


class FunctionTestCase(_Case):
    """Tests a function's values and its first and second derivatives.

    Define `generate_inputs`, `forward` and `forward_expected`. Tolerances go in the dicts
    ``check_forward_options``, ``check_backward_options`` and ``check_double_backward_options``.
    """

    skip_double_backward_test = False
    _error = FunctionTestError

    def forward(self, inputs: tuple[Any, ...], device: Any) -> tuple[Any, ...]:
        """Return the function's outputs for a tuple of Variables."""
        raise NotImplementedError(f"{type(self).__name__} must define forward.")

    def forward_expected(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the right outputs for a tuple of NumPy arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define forward_expected.")

    def generate_grad_grad_inputs(self, inputs_template: Sequence[Any]) -> tuple[Any, ...]:
        return _random_like(inputs_template)

    def _call(self, *xs: Any) -> tuple[Any, ...]:
        return _tuple_from("forward", self.forward(xs, self.backend_config.device))

    def _expected(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return _tuple_from("forward_expected", self.forward_expected(copy.deepcopy(inputs)))

    def _draw(self, order: int) -> tuple[Any, ...]:
        inputs = self._inputs()
        arrays = [inputs, self.generate_grad_outputs(self._expected(inputs))]
        if order == 2:
            grads = self.generate_grad_grad_inputs(inputs)
            arrays.append(tuple(g for g in grads if g is not None and g.dtype.kind == "f"))
        return self._call, *map(self._sent, arrays)

    def run_test_forward(self, backend_config: BackendConfig) -> None:
        self._start("forward", backend_config)
        inputs = self._inputs()
        self._check_forward(self._call, inputs, self._expected(inputs))

    def run_test_backward(self, backend_config: BackendConfig) -> None:
        self._start("backward", backend_config)
        self._check_gradient(check_backward, self.check_backward_options, lambda: self._draw(1))

    def run_test_double_backward(self, backend_config: BackendConfig) -> None:
        self._start("double_backward", backend_config)
        options = self.check_double_backward_options
        self._check_gradient(check_double_backward, options, lambda: self._draw(2))

    test_forward = run_test_forward
    test_backward = run_test_backward
    test_double_backward = run_test_double_backward


@dataclass
class InitializerArgument:
    """What to pass to a link, and the initializer that it should take that to mean."""

    argument_value: Any
    expected_initializer: Any


class _LinkCase(_Case):
    param_names: Sequence[str] = ()
    _error = LinkTestError

    def generate_params(self) -> Sequence[Any]:
        """Return the initializers to hand to `create_link`."""
        raise NotImplementedError(f"{type(self).__name__} must define generate_params.")

    def create_link(self, initializers: Sequence[Any]) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define create_link.")

    def forward(self, link: Any, inputs: tuple[Any, ...], device: Any) -> tuple[Any, ...]:
        """Return the link's outputs for a tuple of Variables."""
        outputs = link(*inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    def _started_link(self, given: Sequence[Any]) -> tuple[Any, Any, tuple[Any, ...], Any]:
        """Return a link that has run once, so that it has its parameters; its call; x and y."""
        link = self.create_link([getattr(value, "argument_value", value) for value in given])
        link.to_device(self.backend_config.device)

        def call(*xs: Any) -> tuple[Any, ...]:
            return _tuple_from("forward", self.forward(link, xs, self.backend_config.device))

        inputs = self._inputs()
        with self.backend_config:
            outputs = call(*(None if x is None else Variable(x) for x in self._sent(inputs)))
        return link, call, inputs, outputs


class LinkTestCase(_LinkCase):
    """Tests a link's values, and the gradients of its inputs and of `param_names`.

    Define `generate_params`, `create_link`, `generate_inputs` and `forward_expected`.
    """

    def forward_expected(self, link: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the right outputs for a link on the CPU and a tuple of NumPy arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define forward_expected.")

    def test_forward(self, backend_config: BackendConfig) -> None:
        self._start("forward", backend_config)
        link, call, inputs, _ = self._started_link(self.generate_params())
        expected = self.forward_expected(link.to_cpu(), copy.deepcopy(inputs))
        link.to_device(backend_config.device)
        self._check_forward(call, inputs, _tuple_from("forward_expected", expected))

    def test_backward(self, backend_config: BackendConfig) -> None:
        self._start("backward", backend_config)

        def draw() -> tuple[Any, ...]:
            link, call, inputs, outputs = self._started_link(self.generate_params())
            grads = self.generate_grad_outputs([as_array(y) for y in outputs])
            params = [getattr(link, name) for name in self.param_names]
            return call, self._sent(inputs), self._sent(grads), params

        self._check_gradient(check_backward, self.check_backward_options, draw)


class LinkInitializersTestCase(_LinkCase):
    """Tests that a link fills each of `param_names` from the initializer that it is given.

    Define `generate_params`, `create_link`, `generate_inputs` and `get_initializers`.
    """

    def get_initializers(self) -> Sequence[Sequence[Any]]:
        """For each parameter, list the initializers to try. They must not be random."""
        raise NotImplementedError(f"{type(self).__name__} must define get_initializers.")

    def test_initializers(self, backend_config: BackendConfig) -> None:
        self._start("initializers", backend_config)
        for position, candidates in enumerate(self.get_initializers()):
            name = self.param_names[position]
            for candidate in candidates:
                given = list(self.generate_params())
                given[position] = candidate
                param = getattr(self._started_link(given)[0], name)
                meant = getattr(candidate, "expected_initializer", candidate)
                expected = np.empty(param.shape, param.dtype)
                (meant if callable(meant) else initializers.Constant(meant))(expected)
                with self._error.raise_if_fail(f"{name} was not filled from {candidate!r}."):
                    assert_allclose(param, expected, **self.check_initializers_options)
