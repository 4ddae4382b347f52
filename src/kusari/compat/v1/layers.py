"""The links whose arguments, defaults or calls were others in Chainer 1."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kusari import functions as F
from kusari import initializers, models
from kusari import links as L
from kusari.autograd import Variable, peek
from kusari.compat.dropped import variance_offset
from kusari.compat.v1.functions import mode
from kusari.configuration import config, using_config
from kusari.links import caffe
from kusari.models import resnet


class _Scaled(initializers.Initializer):
    def __init__(self, initializer: Any, scale: float) -> None:
        super().__init__(getattr(initializer, "dtype", None))
        self.initializer, self.scale = initializer, scale

    def __call__(self, array: Any) -> None:
        self.initializer(array)
        array *= self.scale


def scaled_initializer(initializer: Any, scale: float = 1.0) -> Any:
    plain = initializers._get_initializer(initializer)
    return plain if scale == 1 else _Scaled(plain, float(scale))


def init_weight(weights: Any, initializer: Any, scale: float = 1.0) -> None:
    """Fill `weights` from an initializer, an array, a number or the default, times `scale`."""
    scaled_initializer(initializer, scale)(weights)


def _starts(link: Any, wscale: float, bias: Any, initialW: Any, initial_bias: Any) -> list[Any]:
    """Return the initializers of W and b. `wscale` scales the variance."""
    link.wscale = wscale
    weights = scaled_initializer(initialW, math.sqrt(wscale))
    return [weights, bias if initial_bias is None else initial_bias]


class _WithCudnn:
    use_cudnn, deterministic = True, False


class Linear(L.Linear):
    def __init__(
        self, in_size: Any, out_size: int, wscale: float = 1, bias: Any = 0, nobias: bool = False,
        initialW: Any = None, initial_bias: Any = None,
    ) -> None:  # fmt: skip
        starts = _starts(self, wscale, bias, initialW, initial_bias)
        super().__init__(in_size, out_size, nobias, *starts)


class Convolution2D(_WithCudnn, L.Convolution2D):
    def __init__(
        self, in_channels: Any, out_channels: int, ksize: Any, stride: Any = 1, pad: Any = 0,
        wscale: float = 1, bias: Any = 0, nobias: bool = False, use_cudnn: bool = True,
        initialW: Any = None, initial_bias: Any = None, deterministic: bool = False,
    ) -> None:  # fmt: skip
        starts = _starts(self, wscale, bias, initialW, initial_bias)
        super().__init__(in_channels, out_channels, ksize, stride, pad, nobias, *starts)


class Deconvolution2D(_WithCudnn, L.Deconvolution2D):
    def __init__(
        self, in_channels: Any, out_channels: int, ksize: Any, stride: Any = 1, pad: Any = 0,
        wscale: float = 1, bias: Any = 0, nobias: bool = False, outsize: Any = None,
        use_cudnn: bool = True, initialW: Any = None, initial_bias: Any = None,
        deterministic: bool = False,
    ) -> None:  # fmt: skip
        starts = _starts(self, wscale, bias, initialW, initial_bias)
        super().__init__(in_channels, out_channels, ksize, stride, pad, nobias, outsize, *starts)


class DilatedConvolution2D(_WithCudnn, L.DilatedConvolution2D):
    def __init__(
        self, in_channels: Any, out_channels: int, ksize: Any, stride: Any = 1, pad: Any = 0,
        dilate: Any = 1, wscale: float = 1, bias: Any = 0, nobias: bool = False,
        use_cudnn: bool = True, initialW: Any = None, initial_bias: Any = None,
    ) -> None:  # fmt: skip
        starts = _starts(self, wscale, bias, initialW, initial_bias)
        super().__init__(in_channels, out_channels, ksize, stride, pad, dilate, nobias, *starts)


class ConvolutionND(_WithCudnn, L.ConvolutionND):
    """It has a bias only if `initial_bias` is given."""

    def __init__(
        self, ndim: int, in_channels: int, out_channels: int, ksize: Any, stride: Any = 1,
        pad: Any = 0, initialW: Any = None, initial_bias: Any = None, use_cudnn: bool = True,
        cover_all: bool = False,
    ) -> None:  # fmt: skip
        sizes = ndim, in_channels, out_channels, ksize, stride, pad
        super().__init__(*sizes, initial_bias is None, initialW, initial_bias, cover_all)


class DeconvolutionND(_WithCudnn, L.DeconvolutionND):
    def __init__(
        self, ndim: int, in_channels: int, out_channels: int, ksize: Any, stride: Any = 1,
        pad: Any = 0, outsize: Any = None, initialW: Any = None, initial_bias: Any = 0,
        use_cudnn: bool = True,
    ) -> None:  # fmt: skip
        sizes = ndim, in_channels, out_channels, ksize, stride, pad
        super().__init__(*sizes, initial_bias is None, outsize, initialW, initial_bias)


class MLPConvolution2D(L.MLPConvolution2D):
    def __init__(
        self, in_channels: Any, out_channels: Any, ksize: Any, stride: Any = 1, pad: Any = 0,
        wscale: float = 1, activation: Any = F.relu, use_cudnn: bool = True,
        conv_init: Any = None, bias_init: Any = None,
    ) -> None:  # fmt: skip
        weights, bias = _starts(self, wscale, 0, conv_init, bias_init)
        sizes = in_channels, out_channels, ksize, stride, pad
        super().__init__(*sizes, activation, conv_init=weights, bias_init=bias)


class Maxout(L.Maxout):
    def __init__(
        self, in_size: Any, out_size: int, pool_size: int, wscale: float = 1,
        initialW: Any = None, initial_bias: Any = 0,
    ) -> None:  # fmt: skip
        if initialW is not None:
            initialW = initialW.reshape(out_size * pool_size, -1)
        if np.ndim(initial_bias):
            initial_bias = initial_bias.reshape(out_size, pool_size)
        weights, _ = _starts(self, wscale, None, initialW, None)
        super().__init__(in_size, out_size, pool_size, weights, initial_bias)


class Parameter(L.Parameter):
    def forward(self, volatile: Any = "off") -> Variable:
        flagged: Any = F.identity(self.W)
        flagged.volatile = volatile
        y: Variable = F.identity(flagged)
        return y


class BatchNormalization(_WithCudnn, L.BatchNormalization):
    """`avg_var` starts at 0, and takes in `eps`."""

    def __init__(
        self, size: Any, decay: float = 0.9, eps: float = 2e-5, dtype: Any = np.float32,
        use_gamma: bool = True, use_beta: bool = True, initial_gamma: Any = None,
        initial_beta: Any = None, use_cudnn: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(size, decay, eps, dtype, use_gamma, use_beta, initial_gamma, initial_beta)

    def _initialize_params(self, shape: Any) -> None:
        if self._initial_avg_var is None:
            self._initial_avg_var = 0
        super()._initialize_params(shape)

    def forward(self, x: Any, test: Any = None, finetune: bool = False) -> Variable:
        with mode(test=test):
            y = super().forward(x, finetune=finetune)
            if config.train and not config.in_recomputing:
                decay = 1 - 1 / self.N if finetune else self.decay
                self.avg_var += variance_offset(x, self.avg_var, self.eps, decay)
        return y


class LayerNormalization(L.LayerNormalization):
    """`eps` is added to the deviation, and not to the variance."""

    def forward(self, x: Any) -> Variable:
        if peek(self.gamma) is None:
            self._initialize_params(x.shape[1])
        centred = x - F.mean(x, 1, keepdims=True)
        deviation = F.sqrt(F.mean(centred * centred, 1, keepdims=True)) + self.eps
        y: Variable = centred / deviation * self.gamma + self.beta
        return y


class InceptionBN(L.InceptionBN):
    train = True

    def forward(self, x: Any, test: Any = None) -> Variable:
        with mode(self.train, test):
            return super().forward(x)


class GRU(L.StatelessGRU):
    def __init__(
        self, n_units: int, n_inputs: int | None = None, init: Any = None, inner_init: Any = None,
        bias_init: Any = 0,
    ) -> None:  # fmt: skip
        in_size = n_units if n_inputs is None else n_inputs
        super().__init__(in_size, n_units, init, inner_init, bias_init)


class _UnbiasedForgetGate:
    def __init__(
        self, in_size: Any, out_size: int, lateral_init: Any = None, upward_init: Any = None,
        bias_init: Any = 0, forget_bias_init: Any = 0,
    ) -> None:  # fmt: skip
        starts = lateral_init, upward_init, bias_init, forget_bias_init
        super().__init__(in_size, out_size, *starts)  # type: ignore[call-arg]


class LSTM(_UnbiasedForgetGate, L.LSTM): ...


class StatelessLSTM(_UnbiasedForgetGate, L.StatelessLSTM): ...


class StatefulZoneoutLSTM(L.StatefulZoneoutLSTM):
    def __init__(
        self, in_size: Any, out_size: int, c_ratio: float = 0.5, h_ratio: float = 0.5,
        train: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(in_size, out_size, c_ratio, h_ratio)
        self.train = train

    def forward(self, x: Any) -> Variable:
        with mode(self.train):
            return super().forward(x)


class _NStep(_WithCudnn):
    n_cells: int

    def __init__(
        self, n_layers: int, in_size: int, out_size: int, dropout: float, use_cudnn: bool = True
    ) -> None:
        super().__init__(n_layers, in_size, out_size, dropout)  # type: ignore[call-arg]

    def forward(self, *args: Any, train: Any = None, **kwargs: Any) -> Any:
        inputs, rest = args[: self.n_cells + 1], args[self.n_cells + 1 :]
        with mode(*rest or [train]):
            return super().forward(*inputs, **kwargs)  # type: ignore[misc]


class _Pretrained:
    """These run in test mode unless told otherwise."""

    def forward(self, x: Any, layers: Any = None, test: Any = True, train: Any = None) -> Any:
        with mode(not test if train is None else train), using_config("in_pretrained", True):
            return super().forward(x, layers)  # type: ignore[misc]

    def extract(
        self: Any, images: Any, layers: Any = None, size: Any = (224, 224), test: Any = True,
        volatile: Any = "off", train: Any = None,
    ) -> Any:  # fmt: skip
        x: Any = Variable(self.device.send(np.stack([self._prepare(i, size) for i in images])))
        x.volatile = volatile
        return self(x, layers or [self._features], test=test, train=train)


class GoogLeNet(_Pretrained, models.GoogLeNet):
    """Where the others have `test`, it has `train`."""

    def forward(self, x: Any, layers: Any = None, train: Any = None, test: Any = True) -> Any:
        return super().forward(x, layers, test, train)

    def extract(
        self, images: Any, layers: Any = None, size: Any = (224, 224), train: Any = False,
        volatile: Any = "off",
    ) -> Any:  # fmt: skip
        return super().extract(images, layers, size, volatile=volatile, train=train)


class CaffeFunction(caffe.CaffeFunction):
    def forward(self, inputs: Any, outputs: Any, disable: Any = (), train: Any = True) -> Any:
        with mode(train):
            return super().forward(inputs, outputs, disable)


class _Block:
    """Alone it runs in test mode by default, and inside its model as that does."""

    def forward(self, x: Any, test: Any = True) -> Any:
        with mode(test=None if getattr(config, "in_pretrained", False) else test):
            return super().forward(x)  # type: ignore[misc]


TWINS: dict[type, type] = {
    getattr(L, name): globals()[name]
    for name in """BatchNormalization Convolution2D ConvolutionND Deconvolution2D DeconvolutionND
        DilatedConvolution2D GRU InceptionBN LayerNormalization Linear LSTM Maxout MLPConvolution2D
        Parameter StatefulZoneoutLSTM StatelessLSTM""".split()  # noqa: SIM905
}
TWINS |= {models.GoogLeNet: GoogLeNet, caffe.CaffeFunction: CaffeFunction}


def _mix(mixin: type, *bases: Any) -> None:
    for base in bases:
        twin = type(base)(base.__name__, (mixin, base), {"__module__": __name__})
        TWINS[base] = globals()[base.__name__] = twin


_mix(_NStep, *(getattr(L, name) for name in L.__all__ if name.startswith("NStep")))
_mix(_Pretrained, models.VGG16Layers, *resnet.ResNetLayers.__subclasses__())
_mix(_Block, resnet.BuildingBlock)
