"""Chainer 7's DeprecationWarnings, for programs that import it by that name.

Pickles name the hook classes here, so they must stay.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from kusari import function_hooks, functions, gradient_check, optimizer_hooks
from kusari.autograd import Function, Variable
from kusari.backends import cuda
from kusari.compat import internals, overlay
from kusari.device_resident import DeviceResident
from kusari.links.link import Link
from kusari.optimizers import GradientMethod
from kusari.training import extensions
from kusari.utils.location import is_ours


def _warn(what: str, instead: str) -> None:
    # As in Chainer, it is not laid at the program's door, so Python hides it by default.
    warnings.warn(f"{what} is deprecated. {instead}", DeprecationWarning, stacklevel=2)


def _deprecated(function: Any, instead: str, keyword: str = "", position: int = 99) -> Any:
    """Wrap `function` so that it warns: always, or if it gets `keyword`."""

    @functools.wraps(function)
    def warning(*args: Any, **kwargs: Any) -> Any:
        given = args[position] if position < len(args) else kwargs.get(keyword)
        if not keyword or (given is not None and given is not False):
            _warn(keyword or function.__name__, instead)
        return function(*args, **kwargs)

    return warning


class _MovedHook:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _warn("A hook from chainer.optimizer", "Take it from chainer.optimizer_hooks.")
        super().__init__(*args, **kwargs)


class WeightDecay(_MovedHook, optimizer_hooks.WeightDecay):
    _is_one_kernel = True


class Lasso(_MovedHook, optimizer_hooks.Lasso): ...


class GradientClipping(_MovedHook, optimizer_hooks.GradientClipping): ...


class GradientHardClipping(_MovedHook, optimizer_hooks.GradientHardClipping): ...


class GradientNoise(_MovedHook, optimizer_hooks.GradientNoise): ...


def _serve(path: str, function: Callable[..., Any], *advice: Any) -> None:
    wrapper = _deprecated(function, *advice)
    wrapper.__module__ = path  # where pickle will find it
    overlay.replace(function, wrapper)


def _warn_from_functions() -> None:
    _serve("chainer", internals.DebugMode, "Use using_config('debug', ...).")
    _serve("chainer.functions", functions.batch_matmul, "Use matmul.")
    _serve(
        "chainer.functions", functions.fixed_batch_renormalization, "Use fixed_batch_normalization."
    )
    _serve("chainer.cuda", cuda.get_device, "Use get_device_from_id or get_device_from_array.")
    _serve("chainer.cuda", cuda.to_gpu, "Leave it out.", "stream", 2)
    for helper in internals.as_vec, internals.as_mat, internals.empty_like:
        _serve("chainer.utils.array", helper, "Use the array module's own functions.")
    for maker in extensions.snapshot, extensions.snapshot_object:
        _serve("chainer.training.extensions", maker, "Use n_retains.", "num_retain")
    closeness = _deprecated(gradient_check.assert_allclose, "Take it from chainer.testing.")
    overlay.add("chainer.gradient_check", assert_allclose=closeness)
    overlay.add("chainer.optimizer", **{cls.__name__: cls for cls in _MovedHook.__subclasses__()})


def _warn_from_methods() -> None:
    for owner, name, *advice in (
        (GradientMethod, "use_cleargrads", "Gradients are cleared by default."),
        (Function, "retain_outputs", "It has no effect.", "retain_after_backward", 2),
        (function_hooks.PrintHook, "__init__", "Leave it out.", "sep", 1),
    ):
        setattr(owner, name, _deprecated(getattr(owner, name), *advice))
    link: Any = Link
    link._device_id = property(_deprecated(link._device_id.fget, "Use device."))

    @overlay.around(Variable, "backward")
    def _(backward: Any, y: Variable, *args: Any, **kwargs: Any) -> None:
        if y.creator_node is not None and y.ndim and y.size == 1 and y._grad is None:
            _warn("backward from one element with axes", "Squeeze it, or set its grad.")
        backward(y, *args, **kwargs)

    @overlay.around(extensions.Evaluator, "evaluate")
    def _(evaluate: Any, evaluator: Any) -> Any:
        if not hasattr(evaluator.get_iterator("main"), "reset"):
            _warn("Evaluating on an iterator without reset", "Give it that method.")
        return evaluate(evaluator)

    def check_overrides(cls: Any, **kwargs: Any) -> None:
        super(DeviceResident, cls).__init_subclass__(**kwargs)
        if not is_ours(cls.__module__):
            for name in sorted(vars(cls).keys() & {"to_cpu", "to_gpu", "to_intel64"}):
                _warn(f"Overriding {name}", "Override device_resident_accept.")

    DeviceResident.__init_subclass__ = classmethod(check_overrides)  # type: ignore[assignment]


def install() -> None:
    _warn_from_functions()
    _warn_from_methods()
