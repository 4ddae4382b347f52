"""The classes of operations that Chainer 1 to 6 had, and that Kusari has no node for."""

from __future__ import annotations

import abc
import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kusari import functions as F
from kusari.autograd import Function, FunctionNode, Variable, as_array, grad
from kusari.autograd.function_node import Arrays
from kusari.compat import overlay
from kusari.compat.paths import PLACES
from kusari.configuration import config, force_backprop_mode, using_config
from kusari.functions.pooling import windowed
from kusari.utils import conv
from kusari.utils.location import is_ours

# Class, the function that does its work, and the constructor's arguments as in Chainer 1.
_TABLE = """
AbsoluteError absolute_error; Accuracy accuracy ignore_label; ArgMax argmax axis; ArgMin argmin axis
Arccos arccos; Arcsin arcsin; Arctan arctan; BatchDet batch_det; BatchInv batch_inv
BatchL2NormSquared batch_l2_norm_squared; BatchMatMul batch_matmul transa transb
BinaryAccuracy binary_accuracy; Broadcast broadcast; BroadcastTo broadcast_to shape; Cast cast typ
Ceil ceil; ClassificationSummary classification_summary label_num beta ignore_label
Clip clip x_min x_max; ClippedReLU clipped_relu z; Contrastive contrastive margin reduce; Cos cos
Cosh cosh; CReLU crelu axis; CrossCovariance cross_covariance reduce; DeCov decov reduce
Depth2Space depth2space r; ELU elu alpha; Exp exp; ExpandDims expand_dims axis; Expm1 expm1
Flatten flatten; FlipLR fliplr; FlipUD flipud; Floor floor; Fmod fmod; Gaussian gaussian
GetItem get_item slices; HardSigmoid hard_sigmoid; Hinge hinge norm reduce
HuberLoss huber_loss delta reduce; Identity identity; Inv inv; LeakyReLU leaky_relu slope
Im2Col im2col ksize stride pad cover_all dilate; LinearInterpolate linear_interpolate
LocalResponseNormalization local_response_normalization n k alpha beta; Log log; Log10 log10
Log1p log1p; Log2 log2; LogSoftmax log_softmax use_cudnn; LogSumExp logsumexp axis; LSTM lstm
Max max axis keepdims; Maximum maximum; MeanAbsoluteError mean_absolute_error
MeanSquaredError mean_squared_error; Min min axis keepdims; Minimum minimum
NormalizeL2 normalize eps axis; PadSequence pad_sequence length padding
Permutate permutate axis inv; ReLU relu use_cudnn; Reshape reshape shape
ResizeImages resize_images output_shape; ROIPooling2D roi_pooling_2d outh outw spatial_scale
Rollaxis rollaxis axis start; SelectItem select_item; Sigmoid sigmoid use_cudnn; Sin sin; Sinh sinh
SigmoidCrossEntropy sigmoid_cross_entropy use_cudnn normalize reduce; SLSTM slstm
SimplifiedDropconnect simplified_dropconnect ratio mask use_batchwise_mask
Softmax softmax use_cudnn axis; Softplus softplus beta; Space2Depth space2depth r; Sqrt sqrt
SoftmaxCrossEntropy softmax_cross_entropy use_cudnn normalize cache_score class_weight ignore_label
    reduce
SpatialTransformerGrid spatial_transformer_grid output_shape use_cudnn; Square square
SpatialTransformerSampler spatial_transformer_sampler use_cudnn; SquaredError squared_error
SplitAxis split_axis indices_or_sections axis; SquaredDifference squared_difference
Squeeze squeeze axis; Sum sum axis keepdims; Swapaxes swapaxes axis1 axis2; Tan tan
Tanh tanh use_cudnn; Tile tile reps; Transpose transpose axes; Triplet triplet margin reduce
TransposeSequence transpose_sequence; TreeLSTM tree_lstm; Where where; Concat concat axis
Unpooling2D unpooling_2d ksize stride pad outsize cover_all
Upsampling2D upsampling_2d indexes ksize stride pad outsize cover_all
LinearFunction linear; BilinearFunction bilinear; EmbedIDFunction embed_id ignore_label
Convolution2DFunction convolution_2d stride pad use_cudnn cover_all deterministic
Deconvolution2DFunction deconvolution_2d stride pad outsize use_cudnn deterministic
DilatedConvolution2DFunction dilated_convolution_2d stride pad dilate use_cudnn cover_all
PReLUFunction prelu
"""
_FOR_CUDNN = "use_cudnn", "deterministic"
_PER_AXIS = {"ksize": ("kh", "kw"), "stride": ("sy", "sx"), "pad": ("ph", "pw")}
_TAKE_A_LIST = "concat", "pad_sequence", "transpose_sequence"


class _Dropped(abc.ABCMeta):
    def __instancecheck__(cls, instance: Any) -> bool:
        """Count Kusari's node for the operation, which is what a graph holds."""
        if isinstance(instance, FunctionNode) and cls.__module__ == __name__:
            return bool(cls._stands_for(instance))  # type: ignore[attr-defined]
        return super().__instancecheck__(instance)


class DroppedFunction(Function, metaclass=_Dropped):
    """Call it as in Chainer 1 and 2, or `apply` it as later. Subclasses are plain Functions."""

    _function: Callable[..., Any]
    _arguments: Sequence[str] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        names = self._arguments
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or kwargs.keys() - {*names[len(args) :]}:
            raise TypeError(f"{self.label} takes ({', '.join(names)}), not {args} and {kwargs}.")
        vars(self).update(given, **kwargs)
        for name in _PER_AXIS.keys() & names:
            value = getattr(self, name)
            pair = conv.as_tuple(vars(self)["ksize"] if value is None else value, 2)
            vars(self).update(zip(_PER_AXIS[name], pair, strict=True))

    @classmethod
    def _stands_for(cls, node: FunctionNode) -> bool:
        return type(node).__name__ == cls.__name__

    def _compute(self, *xs: Any) -> Any:
        options = {name: getattr(self, name) for name in self._arguments if name not in _FOR_CUDNN}
        inputs = (xs,) if self._function.__name__ in _TAKE_A_LIST else xs
        return self._function(*inputs, **options)

    def __call__(self, *inputs: Any) -> Any:
        if not is_ours(type(self).__module__):
            return super().__call__(*inputs)
        ys = _as_tuple(self._compute(*inputs))
        return ys[0] if len(ys) == 1 else ys

    def apply(self, inputs: Sequence[Any]) -> tuple[Variable, ...]:
        if type(self).backward is not Function.backward:
            raise TypeError(
                f"{self.label} overrides the backward of a class that is no FunctionNode here. "
                "Derive it from chainer.FunctionNode."
            )
        return _as_tuple(self(*inputs))

    def forward_cpu(self, inputs: Arrays) -> Arrays:
        xs = [Variable(x.copy(), requires_grad=x.dtype.kind == "f") for x in inputs]
        with force_backprop_mode():
            self._graph = xs, _as_tuple(self._compute(*xs))
        return tuple(y.array for y in self._graph[1])

    def backward_cpu(self, inputs: Arrays, grad_outputs: Arrays) -> Arrays:
        # A subclass may have a forward of its own, or pass other inputs, such as real weights.
        if "_graph" not in vars(self) or any(map(_differs, self._graph[0], inputs)):
            DroppedFunction.forward_cpu(self, inputs)
        xs, ys = self._graph
        used = [(y, Variable(g)) for y, g in zip(ys, grad_outputs, strict=True) if g is not None]
        return tuple(map(as_array, grad([y for y, _ in used], xs, [g for _, g in used])))

    forward_gpu, backward_gpu = forward_cpu, backward_cpu


def _differs(used: Variable, given: Any) -> bool:
    return given is not None and not used.xp.array_equal(used.array, given)


def _as_tuple(ys: Any) -> tuple[Any, ...]:
    return tuple(ys) if isinstance(ys, tuple | list) else (ys,)


class MatMul(DroppedFunction):
    _arguments, transa, transb = ("transa", "transb"), False, False

    def _compute(self, a: Any, b: Any) -> Variable:
        """A vector is a column."""
        a, b = (F.expand_dims(x, 1) if x.ndim == 1 else x for x in (a, b))
        return F.matmul(a, b, self.transa, self.transb)


class Dropout(DroppedFunction):
    _arguments, mask = ("dropout_ratio",), None
    dropout_ratio: float

    def _compute(self, x: Any) -> Any:
        with using_config("train", True):
            y, self.mask = F.dropout(x, self.dropout_ratio, mask=self.mask, return_mask=True)
        return y


class _Pooling2D(DroppedFunction):
    _arguments = "ksize", "stride", "pad", "cover_all", "use_cudnn", "return_indices"
    stride, pad, cover_all, use_cudnn = None, 0, True, True

    def _window(self: Any) -> tuple[Any, Any, Any]:
        return (self.kh, self.kw), (self.sy, self.sx), (self.ph, self.pw)


class MaxPooling2D(_Pooling2D):
    """After a call, `indexes` holds the place of each maximum in its window."""

    @classmethod
    def _stands_for(cls, node: FunctionNode) -> bool:
        return isinstance(node, windowed.MaxPoolingND) and node.ndim == 2

    def _compute(self, x: Any) -> Any:
        y, self.indexes = F.max_pooling_2d(x, *self._window(), self.cover_all, return_indices=True)
        return y


class AveragePooling2D(_Pooling2D):
    def _compute(self, x: Any) -> Variable:
        return F.average_pooling_2d(x, *self._window())


class BatchNormalizationFunction(DroppedFunction):
    """Chainer 2's. After a call in training, it has the new `running_mean` and `running_var`."""

    def __init__(
        self, eps: float = 2e-5, mean: Any = None, var: Any = None, decay: float = 0.9
    ) -> None:
        self.eps, self.running_mean, self.running_var, self.decay = eps, mean, var, decay

    def _compute(self, x: Any, gamma: Any, beta: Any, *statistics: Any) -> Variable:
        if statistics and not getattr(self, "train", config.train):
            mean, var = statistics
            return F.fixed_batch_normalization(x, gamma, beta, mean, var, self.eps)
        mean, var = self.running_mean, self.running_var = tuple(
            as_array(gamma) * 0 if old is None else old.copy()
            for old in (self.running_mean, self.running_var)
        )
        options: dict[str, Any] = {"eps": self.eps, "decay": self.decay}
        y = F.batch_normalization(x, gamma, beta, running_mean=mean, running_var=var, **options)
        var += variance_offset(x, var, self.eps, self.decay)
        return y


def variance_offset(x: Any, var: Any, eps: float, decay: float) -> float:
    """Return what Chainer 1 and 2 add to the running variance, since theirs includes `eps`."""
    count = x.size // var.size
    return float((1 - decay) * eps * count / np.maximum(count - 1, 1))


def _from_row(name: str, function_name: str, *arguments: str) -> type:
    function = getattr(F, function_name)
    defaults = {
        key: parameter.default
        for key, parameter in inspect.signature(function).parameters.items()
        if key in arguments and parameter.default is not parameter.empty
    }
    members = {"_function": staticmethod(function), "_arguments": arguments, "use_cudnn": True}
    return _Dropped(name, (DroppedFunction,), {**defaults, **members, "__module__": __name__})


_ROWS = [row.split() for row in _TABLE.strip().replace("\n ", "").replace("\n", ";").split(";")]
CLASSES: dict[str, type] = {row[0]: _from_row(*row) for row in _ROWS}
globals().update(CLASSES)  # for pickle
CLASSES |= {
    cls.__name__: cls
    for cls in (AveragePooling2D, BatchNormalizationFunction, Dropout, MatMul, MaxPooling2D)
}
PATHS = [path for path in PLACES if path.startswith("chainer.functions")]


def spatial_pyramid_pooling_2d(
    x: Any, pyramid_height: int, pooling_class: Any = None, use_cudnn: Any = None, **options: Any
) -> Variable:
    """Also take the class that Chainer 4 and earlier asked for."""
    options.setdefault("pooling", "max" if pooling_class is MaxPooling2D else pooling_class)
    return F.spatial_pyramid_pooling_2d(x, pyramid_height, **options)


def _call_node(node: FunctionNode, *inputs: Any) -> Any:
    """Let a built-in node be called, as it was in Chainer 1 and 2."""
    if not is_ours(type(node).__module__):
        raise RuntimeError(
            f"{node.label} is a FunctionNode, which is not called: write node.apply((x,))[0]. "
            "To call it, derive it from chainer.Function, or use `kusari run --chainer 1`."
        )
    ys = (node if node.outputs is None else copy.copy(node)).apply(inputs)
    return ys[0] if len(ys) == 1 else ys


def install() -> None:
    FunctionNode.__call__ = _call_node  # type: ignore[method-assign]
    overlay.replace(F.spatial_pyramid_pooling_2d, spatial_pyramid_pooling_2d)
    for path in PATHS:
        overlay.add_if_missing(path, CLASSES)
