"""The part of Caffe's protobuf schema that Kusari uses. The parser skips all other fields."""

from __future__ import annotations

import functools
from typing import Any

from kusari.utils.extras import require
from kusari.utils.messages import message_classes

_RULE = "*NetStateRule"
_AFFINE = "axis:int32/1 num_axes:int32/1 filler:FillerParameter"
_LINE = "scale:float/1 shift:float"

# For each field of options: its message, its number in a layer and in an old one, and its fields.
_OPTIONS = {
    "loss": (
        "Loss",
        (101, 42),
        "ignore_label:int32 normalize:bool normalization:NormalizationMode/VALID",
    ),
    "concat": ("Concat", (104, 9), "concat_dim:uint32/1 axis:int32/1"),
    "convolution": (
        "Convolution",
        (106, 10),
        "num_output:uint32 bias_term:bool/true pad:*uint32 kernel_size:*uint32 group:uint32/1 "
        "stride:*uint32 weight_filler:FillerParameter bias_filler:FillerParameter pad_h:uint32 "
        "pad_w:uint32 kernel_h:uint32 kernel_w:uint32 stride_h:uint32 stride_w:uint32 "
        "engine:Engine axis:int32/1 force_nd_im2col:bool dilation:*uint32",
    ),
    "dropout": ("Dropout", (108, 12), "dropout_ratio:float/0.5"),
    "eltwise": (
        "Eltwise",
        (110, 24),
        "operation:EltwiseOp/SUM coeff:*float stable_prod_grad:bool/true",
    ),
    "exp": ("Exp", (111, 41), f"base:float/-1 {_LINE}"),
    "inner_product": (
        "InnerProduct",
        (117, 17),
        "num_output:uint32 bias_term:bool/true weight_filler:FillerParameter "
        "bias_filler:FillerParameter axis:int32/1 transpose:bool",
    ),
    "lrn": (
        "LRN",
        (118, 18),
        "local_size:uint32/5 alpha:float/1 beta:float/0.75 norm_region:NormRegion k:float/1 "
        "engine:Engine",
    ),
    # Some forks have ceil_mode in round_mode's place. Only their text files can be told apart.
    "pooling": (
        "Pooling",
        (121, 19),
        "pool:PoolMethod kernel_size:uint32 stride:uint32/1 pad:uint32 kernel_h:uint32 "
        "kernel_w:uint32 stride_h:uint32 stride_w:uint32 pad_h:uint32 pad_w:uint32 engine:Engine "
        "global_pooling:bool round_mode:RoundMode ceil_mode:bool=9013/true",
    ),
    "power": ("Power", (122, 21), f"power:float/1 {_LINE}"),
    "relu": ("ReLU", (123, 30), "negative_slope:float engine:Engine"),
    "softmax": ("Softmax", (125, 39), "engine:Engine axis:int32/1"),
    "slice": ("Slice", (126, 31), "slice_dim:uint32/1 slice_point:*uint32 axis:int32/1"),
    "prelu": ("PReLU", (131,), "filler:FillerParameter channel_shared:bool"),
    "reshape": ("Reshape", (133,), "shape:BlobShape axis:int32 num_axes:int32/-1"),
    "log": ("Log", (134,), f"base:float/-1 {_LINE}"),
    "flatten": ("Flatten", (135,), "axis:int32/1 end_axis:int32/-1"),
    "tile": ("Tile", (138,), "axis:int32/1 tiles:int32"),
    "batch_norm": (
        "BatchNorm",
        (139,),
        "use_global_stats:bool moving_average_fraction:float/0.999 eps:float/1e-5",
    ),
    "elu": ("ELU", (140,), "alpha:float/1"),
    "bias": ("Bias", (141,), _AFFINE),
    "scale": ("Scale", (142,), f"{_AFFINE} bias_term:bool bias_filler:FillerParameter"),
    "input": ("Input", (143,), "shape:*BlobShape"),
    "crop": ("Crop", (144,), "axis:int32/2 offset:*uint32"),
}
OPTION_MESSAGES = {f"{field}_param": f"{kind}Parameter" for field, (kind, *_) in _OPTIONS.items()}

_MESSAGES = {
    "NetParameter": "name:string layers:*V1LayerParameter input:*string input_dim:*int32 "
    "input_shape:*BlobShape=8 layer:*LayerParameter=100",
    "LayerParameter": "name:string type:string bottom:*string top:*string blobs:*BlobProto=7 "
    f"include:{_RULE} exclude:{_RULE}",
    "V1LayerParameter": "layer:V0LayerParameter bottom:*string top:*string name:string "
    f"type:LayerType blobs:*BlobProto include:{_RULE}=32 exclude:{_RULE}",
    "V0LayerParameter": "name:string",
    "NetStateRule": "phase:Phase min_level:int32 max_level:int32 stage:*string not_stage:*string",
    "BlobShape": "dim:*int64",
    "BlobProto": "num:int32 channels:int32 height:int32 width:int32 data:*float shape:BlobShape=7 "
    "double_data:*double",
    # The same bytes as a BlobProto, for moving its numbers without a Python loop.
    "PackedBlob": "data:bytes=5 double_data:bytes=8",
    "FillerParameter": "type:string value:float min:float max:float mean:float std:float "
    "sparse:int32 variance_norm:VarianceNorm",
}

# The types of the old ``layers`` in the order of their numbers, each with its name in a ``layer``.
_OLD_TYPES = """
    NONE:None ACCURACY:Accuracy BNLL:BNLL CONCAT:Concat CONVOLUTION:Convolution DATA:Data
    DROPOUT:Dropout EUCLIDEAN_LOSS:EuclideanLoss FLATTEN:Flatten HDF5_DATA:HDF5Data
    HDF5_OUTPUT:HDF5Output IM2COL:Im2col IMAGE_DATA:ImageData INFOGAIN_LOSS:InfogainLoss
    INNER_PRODUCT:InnerProduct LRN:LRN MULTINOMIAL_LOGISTIC_LOSS:MultinomialLogisticLoss
    POOLING:Pooling RELU:ReLU SIGMOID:Sigmoid SOFTMAX:Softmax SOFTMAX_LOSS:SoftmaxWithLoss
    SPLIT:Split TANH:TanH WINDOW_DATA:WindowData ELTWISE:Eltwise POWER:Power
    SIGMOID_CROSS_ENTROPY_LOSS:SigmoidCrossEntropyLoss HINGE_LOSS:HingeLoss MEMORY_DATA:MemoryData
    ARGMAX:ArgMax THRESHOLD:Threshold DUMMY_DATA:DummyData SLICE:Slice MVN:MVN ABSVAL:AbsVal
    SILENCE:Silence CONTRASTIVE_LOSS:ContrastiveLoss EXP:Exp DECONVOLUTION:Deconvolution
"""
OLD_TYPES = [tuple(pair.split(":")) for pair in _OLD_TYPES.split()]

_ENUMS = {
    "V1LayerParameter.LayerType": " ".join(old for old, _ in OLD_TYPES),
    "NetStateRule.Phase": "TRAIN TEST",
    "FillerParameter.VarianceNorm": "FAN_IN FAN_OUT AVERAGE",
    "ConvolutionParameter.Engine": "DEFAULT CAFFE CUDNN",
    "EltwiseParameter.EltwiseOp": "PROD SUM MAX",
    "LossParameter.NormalizationMode": "FULL VALID BATCH_SIZE NONE",
    "LRNParameter.NormRegion": "ACROSS_CHANNELS WITHIN_CHANNEL",
    "PoolingParameter.PoolMethod": "MAX AVE STOCHASTIC",
    "PoolingParameter.RoundMode": "CEIL FLOOR",
}


def protobuf(module: str) -> Any:
    return require(f"google.protobuf.{module}", "caffe", "Reading or writing Caffe's files")


@functools.cache
def classes() -> dict[str, Any]:
    messages = dict(_MESSAGES)
    for field, (kind, numbers, fields) in _OPTIONS.items():
        messages[f"{kind}Parameter"] = fields
        for holder, number in zip(("LayerParameter", "V1LayerParameter"), numbers, strict=False):
            messages[holder] += f" {field}_param:{kind}Parameter={number}"
    return message_classes(protobuf, "proto2", messages, _ENUMS)


def message(kind: str, /, **fields: Any) -> Any:
    """Return a new message."""
    return classes()[kind](**fields)
