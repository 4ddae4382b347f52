"""What each type of layer becomes: a link, or a function of the layer's inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kusari import functions as F
from kusari import links as L
from kusari.links.caffe import computing
from kusari.links.caffe.reading import array_of, type_of
from kusari.links.link import Link
from kusari.utils.array import Array

_MOST_SPREAD = 2**24  # beyond this many weights, a small file would take a lot of memory


class UnsupportedLayerError(Exception):
    """Its text follows the layer's name in a sentence."""


def _arrays(layer: Any, least: int) -> list[Array]:
    if not layer.blobs and least:
        raise UnsupportedLayerError("has no weights in the file")
    if len(layer.blobs) < least:
        raise ValueError(f"it needs {least} blobs, but has {len(layer.blobs)}")
    return [array_of(blob) for blob in layer.blobs]


def _per_axis(options: Any, name: str, count: int, default: int) -> tuple[int, ...]:
    """Read a window's setting, given for all axes, for each, or as ``name_h`` and ``name_w``."""
    stem = name.removesuffix("_size")
    if name != "dilation" and (options.HasField(f"{stem}_h") or options.HasField(f"{stem}_w")):
        values = [getattr(options, f"{stem}_{side}") for side in "hw"]
    else:
        values = getattr(options, name)
        values = [values] if isinstance(values, int) else list(values) or [default]
    if len(values) not in (1, count) or (name != "pad" and not all(values)):
        raise ValueError(f"its {name} is {values}, for {count} axes")
    return tuple(values * (count // len(values)))


def _spread_out(W: Array, groups: int) -> Array:
    """Return the weights of one group that does the work of them all."""
    dense = np.zeros((groups, len(W) // groups, groups, *W.shape[1:]), W.dtype)
    dense[range(groups), :, range(groups)] = W.reshape(groups, -1, *W.shape[1:])
    return dense.reshape(len(W), -1, *W.shape[2:])


def _convolution(layer: Any, keeps_groups: bool = True) -> Link:
    options, is_transposed = layer.convolution_param, type_of(layer) == "Deconvolution"
    if options.axis != 1 or len(layer.bottom) > 1:
        raise UnsupportedLayerError("has several inputs, or channels on another axis than 1")
    W, *rest = _arrays(layer, 1 + options.bias_term)
    ndim, groups = W.ndim - 2, options.group
    if ndim < 1 or not groups or len(W) % groups:
        raise ValueError(f"its weights have the shape {W.shape}, in {groups} groups")
    window = [_per_axis(options, name, ndim, n) for name, n in (("stride", 1), ("pad", 0))]
    channels = W.shape[1] * groups, W.shape[0]
    channels = channels[::-1] if is_transposed else channels
    ksize = _per_axis(options, "kernel_size", ndim, 0)
    if ksize != W.shape[2:] or options.num_output not in (0, channels[1]):
        raise ValueError(
            f"its weights have the shape {W.shape}, but its kernel_size is {ksize} and its "
            f"num_output is {options.num_output}"
        )
    if groups > 1 and not keeps_groups and W.size * groups <= _MOST_SPREAD:
        W, groups = _spread_out(W, groups), 1
    if ndim == 2:
        make: Any = L.Deconvolution2D if is_transposed else L.Convolution2D
    else:
        make = partial(L.DeconvolutionND if is_transposed else L.ConvolutionND, ndim)
    return make(
        *channels,
        *(each[0] if len(set(each)) == 1 else each for each in (ksize, *window)),
        nobias=not options.bias_term,
        initialW=W,
        initial_bias=rest[0].reshape(channels[1]) if options.bias_term else None,
        dilate=_per_axis(options, "dilation", ndim, 1),
        groups=groups,
    )


def _inner_product(layer: Any) -> Link:
    options = layer.inner_product_param
    if options.axis < 1:
        raise UnsupportedLayerError(f"has the axis {options.axis}")
    W, *rest = _arrays(layer, 1 + options.bias_term)
    W = W.reshape(W.shape[-2:])
    W = W.T if options.transpose else W
    if W.ndim != 2 or options.num_output not in (0, len(W)):
        raise ValueError(f"its weights are {W.shape}, but its num_output is {options.num_output}")
    bias = rest[0].reshape(len(W)) if options.bias_term else None
    return L.Linear(W.shape[1], len(W), not options.bias_term, W, bias)


def _batch_norm(layer: Any) -> Link:
    options = layer.batch_norm_param
    mean, var, *rest = _arrays(layer, 2)
    if len(rest) > 1 or any(count.size != 1 for count in rest):
        raise UnsupportedLayerError("has more blobs than BVLC Caffe's BatchNorm")
    # The file holds weighted sums, and the sum of the weights.
    total = rest[0].item() if rest else 1
    return L.BatchNormalization(
        mean.size,
        options.moving_average_fraction,
        options.eps,
        use_gamma=False,
        use_beta=False,
        initial_avg_mean=mean.ravel() * (total and 1 / total),
        initial_avg_var=var.reshape(mean.size) * (total and 1 / total),
    )


def _vector(array: Array, options: Any) -> Array:
    return array.reshape((-1,) * options.num_axes) if options.num_axes in (0, 1) else array


def _scale(layer: Any) -> Link:
    options, learns = layer.scale_param, len(layer.bottom) == 1
    arrays = [_vector(x, options) for x in _arrays(layer, learns + options.bias_term)]
    if not learns and options.bias_term:
        arrays = _arrays(layer, 1)
    shape = arrays[0].shape if arrays else None
    link = L.Scale(options.axis, shape if learns else None, options.bias_term, shape)
    if learns:
        link.W.array[...] = arrays[0]
    if options.bias_term:
        link.bias.b.array[...] = arrays[learns].reshape(shape)
    return link


def _bias(layer: Any) -> Link:
    if len(layer.bottom) > 1:
        return L.Bias(layer.bias_param.axis)
    b = _vector(_arrays(layer, 1)[0], layer.bias_param)
    link = L.Bias(layer.bias_param.axis, b.shape)
    link.b.array[...] = b
    return link


def _prelu(layer: Any) -> Link:
    slopes = _arrays(layer, 1)[0].reshape(() if layer.prelu_param.channel_shared else -1)
    return L.PReLU(slopes.shape, slopes)


def _pooling(layer: Any) -> Any:
    options = layer.pooling_param
    if options.pool == options.STOCHASTIC or len(layer.top) > 1:
        raise UnsupportedLayerError("pools at random, or gives a mask")
    is_max = options.pool == options.MAX
    if options.global_pooling:
        return partial(computing.pool_globally, is_max=is_max)
    return partial(
        computing.pool,
        is_max=is_max,
        ksize=_per_axis(options, "kernel_size", 2, 0),
        stride=_per_axis(options, "stride", 2, 1),
        pad=_per_axis(options, "pad", 2, 0),
        rounds_up=options.round_mode == options.CEIL and options.ceil_mode,
    )


def _lrn(layer: Any) -> Any:
    options = layer.lrn_param
    size, alpha, beta = options.local_size, options.alpha, options.beta
    if not size % 2:
        raise ValueError(f"its local_size is {size}, which is not odd")
    if options.norm_region == options.WITHIN_CHANNEL:
        return partial(computing.normalize_within_channels, size=size, alpha=alpha, beta=beta)
    across = F.local_response_normalization
    return partial(across, n=size, k=options.k, alpha=alpha / size, beta=beta)


def _relu(layer: Any) -> Any:
    slope = layer.relu_param.negative_slope
    return partial(F.leaky_relu, slope=slope) if slope else F.relu


def _eltwise(layer: Any) -> Any:
    options = layer.eltwise_param
    if len(options.coeff) not in (0, len(layer.bottom)):
        raise ValueError(f"it has {len(options.coeff)} coeffs for {len(layer.bottom)} inputs")
    return partial(computing.combine, operation=options.operation, coeffs=list(options.coeff))


def _axis(options: Any, older: str) -> int:
    return int(getattr(options, older if options.HasField(older) else "axis"))


def _slice(layer: Any) -> Any:
    cuts = list(layer.slice_param.slice_point)
    if cuts and len(cuts) + 1 != len(layer.top):
        raise ValueError(f"it has {len(cuts)} slice points for {len(layer.top)} outputs")
    axis = _axis(layer.slice_param, "slice_dim")
    return partial(F.split_axis, indices_or_sections=cuts or len(layer.top), axis=axis)


def _with_base(function: Any, options: Any) -> Any:
    log_base = 1 if options.base == -1 else math.log(options.base)
    return partial(function, log_base=log_base, scale=options.scale, shift=options.shift)


def _softmax_loss(layer: Any) -> Any:
    options = layer.loss_param
    if layer.softmax_param.axis != 1 or len(layer.top) > 1:
        raise UnsupportedLayerError("has classes on another axis than 1, or gives probabilities")
    mode = options.NormalizationMode.Name(options.normalization)
    if options.HasField("normalize") and not options.HasField("normalization"):
        mode = "VALID" if options.normalize else "BATCH_SIZE"
    ignored = options.ignore_label if options.HasField("ignore_label") else -1
    return partial(computing.softmax_loss, ignore_label=ignored, normalization=mode)


def _taking(function: Any, field: str, **sources: str) -> Callable[[Any], Any]:
    """Return a reader that gives `function` each keyword from the option that `sources` names."""

    def read(layer: Any) -> Any:
        options = getattr(layer, f"{field}_param")
        return partial(function, **{key: getattr(options, at) for key, at in sources.items()})

    return read


def _reshape(layer: Any) -> Any:
    options = layer.reshape_param
    lengths = tuple(options.shape.dim)
    return partial(computing.reshape, lengths=lengths, axis=options.axis, count=options.num_axes)


READERS: dict[str, Callable[[Any], Any]] = {
    "AbsVal": lambda layer: F.absolute,
    "BNLL": lambda layer: F.softplus,
    "BatchNorm": _batch_norm,
    "Bias": _bias,
    "Concat": lambda layer: partial(computing.concat, axis=_axis(layer.concat_param, "concat_dim")),
    "Convolution": _convolution,
    "Crop": lambda layer: partial(
        computing.crop, axis=layer.crop_param.axis, offsets=tuple(layer.crop_param.offset)
    ),
    "Deconvolution": _convolution,
    "Dropout": _taking(F.dropout, "dropout", ratio="dropout_ratio"),
    "ELU": _taking(F.elu, "elu", alpha="alpha"),
    "Eltwise": _eltwise,
    "Exp": lambda layer: _with_base(computing.exp, layer.exp_param),
    "Flatten": lambda layer: partial(
        computing.flatten,
        first=layer.flatten_param.axis if hasattr(layer, "flatten_param") else 1,
        last=layer.flatten_param.end_axis if hasattr(layer, "flatten_param") else -1,
    ),
    "InnerProduct": _inner_product,
    "LRN": _lrn,
    "Log": lambda layer: _with_base(computing.log, layer.log_param),
    "PReLU": _prelu,
    "Pooling": _pooling,
    "Power": _taking(computing.power, "power", power="power", scale="scale", shift="shift"),
    "ReLU": _relu,
    "Reshape": _reshape,
    "Scale": _scale,
    "Sigmoid": lambda layer: F.sigmoid,
    "Slice": _slice,
    "Softmax": _taking(F.softmax, "softmax", axis="axis"),
    "SoftmaxWithLoss": _softmax_loss,
    "TanH": lambda layer: F.tanh,
    "Tile": _taking(computing.tile, "tile", axis="axis", tiles="tiles"),
}


def read_layer(layer: Any, keeps_groups: bool = True) -> Any:
    """Return the link or function for a layer, or raise `UnsupportedLayerError`."""
    if (kind := type_of(layer)) not in READERS:
        raise UnsupportedLayerError(f"is of the unsupported type {kind}")
    if not (layer.bottom and layer.top):
        raise UnsupportedLayerError("has no input or no output")
    read = READERS[kind]
    return _convolution(layer, keeps_groups) if read is _convolution else read(layer)
