"""The private names of ``chainer.links.caffe.caffe_function`` that programs and pickles use."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from kusari.configuration import config, using_config
from kusari.functions import dropout
from kusari.links.caffe import computing, schema
from kusari.links.caffe.function import OWN_SETUPS, CaffeFunction, ChildCall
from kusari.links.caffe.reading import shape_of

__all__ = ["CaffeFunction"]

_CallChildLink = ChildCall


def __getattr__(name: str) -> Any:
    if name in ("caffe_pb", "caffe_pb2"):
        return SimpleNamespace(**schema.classes())
    raise AttributeError(name)


def _layer(typ: str, oldname: str | None) -> Callable[[Any], Any]:
    """Decorate a method that sets up the layers of a type, for every `CaffeFunction`."""

    def register(method: Any) -> Any:
        OWN_SETUPS[typ] = method
        for number, (old, _) in enumerate(schema.OLD_TYPES):
            if old == oldname:
                OWN_SETUPS[number] = method
        return method

    return register


def _get_num(blob: Any) -> int:
    return shape_of(blob)[0]


def _get_channels(blob: Any) -> int:
    return shape_of(blob)[1]


def _get_height(blob: Any) -> int:
    return shape_of(blob)[-2]


def _get_width(blob: Any) -> int:
    return shape_of(blob)[-1]


class _SingleArgumentFunction:
    def __init__(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self.func, self.args, self.kwargs = func, args, kwargs

    def __call__(self, x: Any) -> Any:
        options = dict(self.kwargs)
        options.pop("use_cudnn", None)  # this and `test` are Chainer 1's
        with using_config("train", not options.pop("test", False) and config.train):
            return self.func(x, *self.args, **options)


class _DropoutFunction:
    ratio: float

    def __call__(self, x: Any) -> Any:
        return dropout(x, self.ratio)


class _SingleArgumentFunctionWithCudnn(_SingleArgumentFunction):
    def __init__(self, use_cudnn: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)


class _SingleArgumentFunctionTestMode(_SingleArgumentFunction):
    def __call__(self, x: Any) -> Any:
        with using_config("train", False):
            return super().__call__(x)


class _ListArgumentFcuntion(_SingleArgumentFunction):  # spelled as the pickles have it
    args = ()

    def __call__(self, *xs: Any) -> Any:
        return super().__call__(xs)


class _EltwiseFunction:
    def __init__(self, operation: int, coeffs: Any = None) -> None:
        self.operation, self.coeffs = operation, coeffs

    def __call__(self, *xs: Any) -> Any:
        return computing.combine(*xs, operation=self.operation, coeffs=self.coeffs)
