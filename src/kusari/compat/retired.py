"""Errors that say what became of Chainer 1's API, for programs that run without its flag."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from kusari import links
from kusari.autograd import Variable
from kusari.compat import overlay
from kusari.compat.flags import Flag
from kusari.compat.overlay import FLAG_ADVICE
from kusari.links.link import Link
from kusari.optimizers import GradientMethod, Optimizer
from kusari.utils import argument
from kusari.utils.notices import warn

_BY_CONFIG = "Use `with chainer.using_config('train', ...)`."
_INSTEAD = {
    "bias": "Use initial_bias.",
    "deterministic": "Use `with chainer.using_config('cudnn_deterministic', ...)`.",
    "test": _BY_CONFIG,
    "train": _BY_CONFIG,
    "use_cudnn": "Use `with chainer.using_config('use_cudnn', ...)`.",
    "volatile": "Use `with chainer.no_backprop_mode()`.",
    "wscale": "Give the scale to an initializer, as in initialW=LeCunNormal(scale).",
}
# The place of each link's `nobias`, which was that of `wscale`.
_WSCALE_POSITIONS = {"Linear": 2, "Convolution2D": 5, "Deconvolution2D": 5}
_WSCALE_POSITIONS["DilatedConvolution2D"] = 6
_OTHER_LINKS = "BatchNormalization ConvolutionND DeconvolutionND MLPConvolution2D Maxout"


class RetiredArgumentError(ValueError, TypeError):
    """Chainer 7 raises the first for some of these arguments, and the second for the others."""


def _refuse(keywords: Any) -> None:
    for name in sorted(_INSTEAD.keys() & keywords):
        raise RetiredArgumentError(
            f"The {name} argument is not supported anymore. {_INSTEAD[name]} {FLAG_ADVICE}"
        )


def _refusing(method: Callable[..., Any], wscale_position: int = 99) -> Callable[..., Any]:
    @functools.wraps(method)
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            _refuse(kwargs)
        if len(args) > wscale_position and isinstance(scale := args[wscale_position], float):
            warn(f"{scale} is taken for nobias, but looks like wscale. {FLAG_ADVICE}")
        return method(self, *args, **kwargs)

    return checked


class _Gone:
    """An attribute that is missing, with advice. An instance may still set its own."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__} has no attribute {self.name!r}. {FLAG_ADVICE}")


def _refuse_volatile() -> None:
    plain = Variable.__init__

    @functools.wraps(plain)
    def __init__(self: Variable, data: Any = None, *old: Any, **options: Any) -> None:
        if len(old) > 1 and isinstance(old[0], Flag):  # how Chainer 1's pickles call it
            options = dict(zip(("name", "grad"), old[1:], strict=False))
        elif old or "volatile" in options:
            _refuse({"volatile"})
        plain(self, data, **options)

    Variable.__init__ = __init__  # type: ignore[method-assign]


def install() -> None:
    _refuse_volatile()
    for name in *_WSCALE_POSITIONS, *_OTHER_LINKS.split():
        cls = getattr(links, name)
        cls.__init__ = _refusing(cls.__init__, _WSCALE_POSITIONS.get(name, 99))
    for name in "BatchNormalization", "BatchRenormalization", "InceptionBN":
        cls = getattr(links, name)
        cls.forward = _refusing(cls.forward)
    for owner, names in (
        (Variable, "volatile"),
        (Link, "add_uninitialized_param has_uninitialized_params"),
        (Optimizer, "accumulate_grads clip_grads compute_grads_norm weight_decay zero_grads"),
    ):
        for name in names.split():
            setattr(owner, name, _Gone(name))

    @overlay.around(argument, "check_unexpected_kwargs")
    def _(check: Any, kwargs: dict[str, Any], **unexpected: str) -> None:
        for name in unexpected.keys() & kwargs.keys() & {*_INSTEAD, "invoke_before_training"}:
            unexpected[name] += f" {FLAG_ADVICE}"
        check(kwargs, **unexpected)

    @overlay.around(GradientMethod, "create_update_rule")
    def _(create: Any, optimizer: GradientMethod) -> Any:
        if hasattr(optimizer, "update_one") or hasattr(optimizer, "update_one_cpu"):
            raise NotImplementedError(f"update_one has given way to UpdateRule. {FLAG_ADVICE}")
        return create(optimizer)
