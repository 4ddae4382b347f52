"""Runs one test on several devices."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from kusari.backend import Device, get_device, using_device
from kusari.configuration import using_config
from kusari.testing import attr
from kusari.testing.parameterized import Variants, replace_by_variants

__all__ = ["BackendConfig", "inject_backend_tests"]

_SETTINGS = {
    "use_cudnn": "never",
    "cudnn_deterministic": False,
    "autotune": False,
    "cudnn_fast_batch_normalization": False,
    "use_ideep": "never",
}
_DEFAULTS = {
    "use_chainerx": False,
    "chainerx_device": None,
    "use_cuda": False,
    "cuda_device": None,
    **_SETTINGS,
}


class BackendConfig:
    """A device with settings, which hold inside a ``with`` block. ``{}`` is the CPU."""

    use_chainerx: bool
    use_cuda: bool
    cuda_device: Any
    use_cudnn: str
    use_ideep: str

    def __init__(self, params: dict[str, Any]) -> None:
        if unknown := params.keys() - _DEFAULTS.keys():
            raise ValueError(f"Unknown backend options {sorted(unknown)}; use {list(_DEFAULTS)}.")
        vars(self).update(_DEFAULTS, **params)
        if self.use_cuda and self.cuda_device is None:
            self.cuda_device = 0
        self._entered: list[contextlib.ExitStack] = []

    @property
    def device(self) -> Device:
        if self.use_chainerx or self.use_ideep != "never":
            return get_device("native" if self.use_chainerx else "@intel64")
        return get_device(self.cuda_device if self.use_cuda else -1)

    @property
    def xp(self) -> Any:
        return self.device.xp

    def get_array(self, np_array: Any) -> Any:
        """Send an array, or a list or tuple of them, to the device."""
        return self.device.send(np_array)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(using_device(self.device))
            for name in _SETTINGS:
                stack.enter_context(using_config(name, getattr(self, name)))
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().close()

    def __repr__(self) -> str:
        return (
            f"<BackendConfig {' '.join(f'{name}={getattr(self, name)!r}' for name in _DEFAULTS)}>"
        )

    def get_func_str(self) -> str:
        """Return the options as part of an identifier."""
        text = "__".join(f"{name}_{getattr(self, name)}" for name in _DEFAULTS)
        return text.replace("True", "true").replace("False", "false")

    def get_pytest_marks(self) -> list[Callable[[Any], Any]]:
        """Return the decorators from `attr` that a test on this backend needs."""
        if self.use_chainerx:
            return [attr.chainerx]
        if self.use_cuda:
            return [
                attr.multi_gpu(self.cuda_device + 1),
                *[attr.cudnn] * (self.use_cudnn != "never"),
            ]
        return [] if self.use_ideep == "never" else [attr.ideep]


def _given(config: BackendConfig, method: Callable[..., Any]) -> Callable[..., Any]:
    # Not functools.wraps, which would show pytest an argument that it takes for a fixture.
    def test(self: Any, *args: Any, **kwargs: Any) -> Any:
        return method(self, *args, config, **kwargs)

    vars(test).update(vars(method), __wrapped__=None)
    del vars(test)["__wrapped__"]
    test.__name__, test.__doc__ = method.__name__, method.__doc__
    test.pytestmark = list(getattr(method, "pytestmark", ()))  # type: ignore[attr-defined]
    for mark in config.get_pytest_marks():
        test = mark(test)
    return test


def inject_backend_tests(
    method_names: Sequence[str] | None, params: Sequence[dict[str, Any]]
) -> Callable[[Any], Variants]:
    """Run a test class once for each `BackendConfig`, which its methods get as an argument.

    Args:
        method_names: The methods that take it; None means all the tests.
        params: The options of each backend.
    """

    def variants(base: type) -> Iterable[tuple[str, dict[str, Any]]]:
        tests = [
            name for name in dir(base) if name.startswith("test") and callable(getattr(base, name))
        ]
        for config in map(BackendConfig, params):
            names = tests if method_names is None else method_names
            yield (
                config.get_func_str(),
                {name: _given(config, getattr(base, name)) for name in names},
            )

    return lambda target: replace_by_variants(target, variants)
