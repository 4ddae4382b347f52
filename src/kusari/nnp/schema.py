"""The part of NNabla's protobuf schema that Kusari uses. The parser skips all other fields."""

from __future__ import annotations

import functools
import re
from typing import Any

from kusari.utils.extras import require
from kusari.utils.messages import message_classes

_MESSAGES = {
    "Shape": "dim:*int64",
    "NNablaProtoBuf": "network:*Network=100 parameter:*Parameter=200 optimizer:*Task=400 "
    "monitor:*Task=500 executor:*Executor=600",
    "Network": "name:string batch_size=10 repeat_info:*RepeatInfo variable:*Variable=100 "
    "function:*Function=200",
    "RepeatInfo": "id:string times",
    "Repeat": "repeat_id:string times",
    "Recurrent": "repeat_id:string length axis",
    "Variable": "name:string type:string repeat_id:*string shape:Shape=20 "
    "initializer:Initializer=100",
    "Initializer": "type:string=2 multiplier:float=10",
    "Parameter": "variable_name:string shape:Shape=20 data:*float=100 need_grad:bool",
    "Named": "variable_name:string data_name:string=3",
    "Listed": "variable_name:string",
    "Generator": "variable_name:string type:string multiplier:float",
    "Task": "name:string network_name:string=10 generator_variable:*Generator=60",
    "Executor": "name:string network_name:string=10 num_evaluations=20 "
    "repeat_evaluation_type:string need_back_propagation:bool=30 "
    "data_variable:*Named=50 generator_variable:*Generator=60 "
    "output_variable:*Named=80 parameter_variable:*Listed=90 no_image_normalization:bool=101",
    "Function": "name:string type:string repeat_id:*string input:*string=20 output:*string=30 "
    "repeat_param:Repeat=100 recurrent_param:Recurrent",
}

_WINDOW = "base_axis pad:Shape stride:Shape dilation:Shape"
_POOLING = "kernel:Shape stride:Shape ignore_border:bool pad:Shape channel_last:bool"
_STACKED = "dropout:float bidirectional:bool training:bool"
_RUNNING = "axes:*int64 decay_rate:float eps:float batch_stat:bool"
_SCALING = "no_scale:bool no_bias:bool"
_REDUCING = "axes:*int64 keep_dims:bool"
_INDEXED = "with_index:bool only_index:bool"

# For each function that has arguments: the number of its field in release 1.39, and their names.
_ARGUMENTS = {
    "Affine": (1001, "base_axis"),
    "RNN": (1002, f"num_layers nonlinearity:string {_STACKED}"),
    "LSTM": (1003, f"num_layers {_STACKED}"),
    "GRU": (1004, f"num_layers {_STACKED}"),
    "Convolution": (1005, f"{_WINDOW} group channel_last:bool"),
    "DepthwiseConvolution": (1007, f"{_WINDOW} multiplier"),
    "Deconvolution": (1008, f"{_WINDOW} group channel_last:bool output_padding:Shape"),
    "MaxPooling": (1012, _POOLING),
    "AveragePooling": (1013, f"{_POOLING} including_pad:bool"),
    "SumPooling": (1015, _POOLING),
    "Unpooling": (1016, "kernel:Shape channel_last:bool"),
    "LeakyReLU": (1023, "alpha:float"),
    "Softmax": (1024, "axis"),
    "LogSoftmax": (1025, "axis"),
    "ELU": (1026, "alpha:double"),
    "SELU": (1027, "scale:double alpha:double"),
    "PReLU": (1030, "base_axis"),
    "SoftPlus": (1037, "beta:double"),
    "FusedBatchNormalization": (1041, f"{_RUNNING} nonlinearity:string"),
    "BatchNormalization": (1042, f"{_RUNNING} {_SCALING}"),
    "GroupNormalization": (1043, f"num_groups channel_axis batch_axis:*int64 eps:float {_SCALING}"),
    "InstanceNormalization": (1044, f"channel_axis batch_axis:*int64 eps:float {_SCALING}"),
    "LayerNormalization": (1045, f"batch_axis:*int64 eps:float {_SCALING}"),
    "Sum": (1055, _REDUCING),
    "CumSum": (1056, "axis exclusive:bool reverse:bool"),
    "Mean": (1057, _REDUCING),
    "Max": (1058, f"{_REDUCING} {_INDEXED}"),
    "Min": (1059, f"{_REDUCING} {_INDEXED}"),
    "Prod": (1061, _REDUCING),
    "AddScalar": (1073, "val:double"),
    "MulScalar": (1074, "val:double"),
    "PowScalar": (1075, "val:double"),
    "RSubScalar": (1076, "val:double"),
    "RDivScalar": (1077, "val:double"),
    "RPowScalar": (1078, "val:double"),
    "Sign": (1079, "alpha:float"),
    "MinimumScalar": (1082, "val:double"),
    "MaximumScalar": (1083, "val:double"),
    "EqualScalar": (1097, "val:double"),
    "GreaterScalar": (1100, "val:double"),
    "LessScalar": (1102, "val:double"),
    "Constant": (1109, "val:float shape:Shape"),
    "Arange": (1110, "start:float stop:float step:float"),
    "BatchMatmul": (1116, "transpose_a:bool transpose_b:bool"),
    "Concatenate": (1133, "axis"),
    "Split": (1134, "axis"),
    "Stack": (1135, "axis"),
    "Slice": (1136, "start:*int64 stop:*int64 step:*int64"),
    "Pad": (1137, "pad_width:*int64 mode:string constant_value:float"),
    "Transpose": (1138, "axes:*int64"),
    "Broadcast": (1139, "shape:Shape"),
    "Tile": (1141, "reps:*int64"),
    "OneHot": (1142, "shape:Shape"),
    "Flip": (1143, "axes:*int64"),
    "Sort": (1145, f"axis reverse:bool {_INDEXED}"),
    "Reshape": (1146, "shape:Shape"),
    "Gather": (1157, "axis batch_dims"),
    "Interpolate": (
        1167,
        "output_size:*int64 mode:string align_corners:bool half_pixel:bool "
        "half_pixel_for_nn:bool channel_last:bool",
    ),
    "Dropout": (1173, "p:double seed"),
    "Randn": (1178, "mu:float sigma:float shape:Shape seed"),
    "ImageAugmentation": (
        1187,
        "shape:Shape pad:Shape min_scale:float max_scale:float angle:float aspect_ratio:float "
        "distortion:float flip_lr:bool flip_ud:bool brightness:float brightness_each:bool "
        "contrast:float contrast_center:float contrast_each:bool noise:float seed",
    ),
    "SoftmaxCrossEntropy": (1190, "axis"),
    "CategoricalCrossEntropy": (1191, "axis"),
    "BinaryConnectAffine": (1202, "base_axis quantize_zero_to:float"),
    "BinaryConnectConvolution": (1203, f"{_WINDOW} group quantize_zero_to:float"),
    "TopNError": (1214, "axis n"),
    "Mod2": (1226, "fmod:bool"),
}

_WORDS = re.compile(r"(?:Leaky(?=ReLU)|P?ReLU|SoftPlus|CumSum|[A-Z]+(?![a-z])|[A-Z][a-z0-9]*)")
ARGUMENT_FIELDS = {kind: "_".join([*_WORDS.findall(kind), "param"]).lower() for kind in _ARGUMENTS}
"""By function type, the field of `Function` that holds its arguments."""


def protobuf(module: str) -> Any:
    return require(f"google.protobuf.{module}", "nnp", "Reading or writing NNP")


@functools.cache
def _classes() -> dict[str, Any]:
    messages = dict(_MESSAGES)
    for kind, (place, fields) in _ARGUMENTS.items():
        messages[f"{kind}Parameter"] = fields
        messages["Function"] += f" {ARGUMENT_FIELDS[kind]}:{kind}Parameter={place}"
    return message_classes(protobuf, "proto3", messages)


def message(kind: str, /, **fields: Any) -> Any:
    """Return a new message."""
    return _classes()[kind](**fields)


def arguments_of(function: Any) -> dict[str, Any]:
    """Return a function's arguments as numbers, strings and tuples. An absent one is zero."""
    if function.type not in ARGUMENT_FIELDS:
        return {}
    held, arguments = getattr(function, ARGUMENT_FIELDS[function.type]), {}
    for field in held.DESCRIPTOR.fields:
        value = getattr(held, field.name)
        value = value.dim if field.message_type else value
        arguments[field.name] = value if isinstance(value, int | float | str) else tuple(value)
    return arguments


def argument_fields(kind: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords that give a `Function` message these arguments."""
    if kind not in ARGUMENT_FIELDS:
        return {}
    fields = _classes()[f"{kind}Parameter"].DESCRIPTOR.fields_by_name
    held = {key: {"dim": x} if fields[key].message_type else x for key, x in arguments.items()}
    return {ARGUMENT_FIELDS[kind]: held}
