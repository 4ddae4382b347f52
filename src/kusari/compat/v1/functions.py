"""The functions whose arguments were others in Chainer 1."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from kusari import functions as F
from kusari.backends import cuda
from kusari.compat import dropped, overlay
from kusari.configuration import using_config

_RNN = "n_layers dropout_ratio hx ws bs xs train use_cudnn"
_ARGUMENTS = {
    "average_pooling_2d average_pooling_nd": "x ksize stride pad use_cudnn",
    "convolution_2d": "x W b stride pad use_cudnn cover_all deterministic",
    "convolution_nd": "x W b stride pad use_cudnn cover_all",
    "deconvolution_2d": "x W b stride pad outsize use_cudnn deterministic",
    "deconvolution_nd": "x W b stride pad outsize use_cudnn",
    "dilated_convolution_2d": "x W b stride pad dilate use_cudnn cover_all",
    "dropout": "x ratio train",
    "fixed_batch_normalization": "x gamma beta mean var eps use_cudnn",
    "log_softmax relu sigmoid tanh": "x use_cudnn",
    "max_pooling_2d max_pooling_nd": "x ksize stride pad cover_all use_cudnn",
    "n_step_bigru n_step_gru": _RNN,
    "n_step_bilstm n_step_lstm": _RNN.replace("hx", "hx cx"),
    "n_step_birnn n_step_rnn": f"{_RNN} activation",
    "sigmoid_cross_entropy": "x t use_cudnn normalize reduce",
    "softmax": "x use_cudnn axis",
    "softmax_cross_entropy": "x t use_cudnn normalize cache_score class_weight ignore_label reduce",
    "spatial_transformer_grid": "theta output_shape use_cudnn",
    "spatial_transformer_sampler": "x grid use_cudnn",
    "zoneout": "h x ratio train",
}


def mode(train: Any = None, test: Any = None) -> AbstractContextManager[None]:
    """Put a call's own switch in force. Without one, that of the layer around it holds."""
    if train is None and test is None:
        return nullcontext()
    return using_config("train", bool(train) if test is None else not test)


def _twin(name: str, order: list[str]) -> Callable[..., Any]:
    function = getattr(F, name)

    def twin(*args: Any, **kwargs: Any) -> Any:
        if len(args) > len(order):
            raise TypeError(f"{name} takes ({', '.join(order)}), but got {len(args)} arguments.")
        options = dict(**dict(zip(order, args, strict=False)), **kwargs)
        options.pop("use_cudnn", None)
        options.pop("deterministic", None)
        with mode(options.pop("train", None)):
            return function(**options)

    twin.__name__ = twin.__qualname__ = name
    twin.__doc__ = f"{name}({', '.join(order)})"
    return twin


_TWINS = {
    name: _twin(name, order.split())
    for names, order in _ARGUMENTS.items()
    for name in names.split()
}
globals().update(_TWINS)  # for pickle


class BatchNormalizationFunction(dropped.BatchNormalizationFunction):
    def __init__(
        self,
        eps: float = 2e-5,
        mean: Any = None,
        var: Any = None,
        train: bool = False,
        decay: float = 0.9,
        use_cudnn: bool = True,
    ) -> None:
        super().__init__(eps, mean, var, decay)
        self.train = train


def batch_normalization(
    x: Any,
    gamma: Any,
    beta: Any,
    eps: float = 2e-5,
    running_mean: Any = None,
    running_var: Any = None,
    decay: float = 0.9,
    use_cudnn: bool = True,
) -> Any:
    """Chainer 1.24 updates copies of the running statistics, so they stay as they are."""
    return F.batch_normalization(x, gamma, beta, eps=eps)


def matmul(a: Any, b: Any, transa: bool = False, transb: bool = False) -> Any:
    """A vector is a column."""
    return dropped.MatMul(transa, transb)(a, b)


def split_axis(x: Any, indices_or_sections: Any, axis: int, force_tuple: bool = False) -> Any:
    return F.split_axis(x, indices_or_sections, axis, force_tuple)


def _on_gpu(name: str, **defaults: Any) -> Callable[..., Any]:
    def make(*args: Any, stream: None = None, **kwargs: Any) -> Any:
        has_dtype = len(args) > 1 + name.startswith("full")
        return getattr(cuda.cupy, name)(*args, **(kwargs if has_dtype else defaults | kwargs))

    return make


def install() -> None:
    own = {f.__name__: f for f in (batch_normalization, matmul, split_axis)}
    for name, twin in (_TWINS | own).items():
        overlay.replace(getattr(F, name), twin)
    classes = dropped.CLASSES | {"BatchNormalizationFunction": BatchNormalizationFunction}
    for path in dropped.PATHS:
        overlay.add(path, **classes)
    overlay.add("chainer.backends.cuda", init=lambda arg=None: cuda.check_cuda_available())
    for name in "empty", "full", "ones", "zeros":
        like = f"{name}_like"
        makers = {name: _on_gpu(name, dtype=np.float32), like: _on_gpu(like)}
        overlay.add("chainer.backends.cuda", **makers)
