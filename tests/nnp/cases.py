"""A small network for each way to use each of NNabla's functions and loop controls.

`conformance.nnp_functions` runs them in NNabla, and stores its results in ``nnabla-1.39.npz``.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kusari.nnp.schema import ARGUMENT_FIELDS
from tests.nnp import files
from tests.nnp.files import AFFINE, buffer, layer, loop, parameter

RECORDED = Path(__file__).with_name("nnabla-1.39.npz")
B, BATCH = -1, 3


@dataclass
class Operand:
    """Values from `low` to `high`, which are whole if those are. With B it is an input."""

    shape: tuple
    low: float = -2.0
    high: float = 2.0

    def draw(self, rng):
        shape = [BATCH if n == B else n for n in self.shape]
        draw = rng.randint if type(self.high) is int else rng.uniform
        return np.asarray(draw(self.low, self.high, shape), np.float32)


@dataclass
class Case:
    """`constant` names the operands whose gradients are not compared."""

    kinds: list
    parts: str
    operands: dict
    constant: tuple = ()

    def arrays(self):
        rng = np.random.RandomState(0)
        return {name: operand.draw(rng) for name, operand in self.operands.items()}

    def inputs(self):
        return {name: x for name, x in self.arrays().items() if B in self.operands[name].shape}

    def differentiated(self):
        floats = [name for name, operand in self.operands.items() if type(operand.high) is float]
        return [name for name in floats if name not in self.constant]

    def file(self):
        weights = {name: x for name, x in self.arrays().items() if name not in self.inputs()}
        declared = [
            (parameter if name in weights else buffer)(name, *operand.shape)
            for name, operand in self.operands.items()
            if "[" not in name
        ]
        return files.archive(files.network(*declared, self.parts, batch_size=BATCH), weights)


CASES = {}


def text(arguments):
    """Tuples are shapes, and lists are repeated fields."""
    parts = []
    for key, value in arguments.items():
        for each in value if isinstance(value, list) else [value]:
            shown = f'"{each}"' if isinstance(each, str) else str(each).lower()
            parts.append(f"{key} {files.dims(*each)}" if type(each) is tuple else f"{key}: {shown}")
    return " ".join(parts)


def case(kinds, *operands, outputs=1, constant=(), **arguments):
    named = {f"x{i}": x if type(x) is Operand else Operand(x) for i, x in enumerate(operands)}
    for kind in kinds.split():
        given = f"{ARGUMENT_FIELDS[kind]} {{ {text(arguments)} }}" if arguments else ""
        parts = layer(kind, " ".join(named), " ".join(f"y{i}" for i in range(outputs)), given)
        fixed = tuple(named) if constant == "all" else tuple(f"x{i}" for i in constant)
        count = sum(other.kinds == [kind] for other in CASES.values())
        CASES[f"{kind}-{count}"] = Case([kind], parts, named, fixed)


def positive(*shape):
    return Operand(shape, 0.05, 0.95)


def whole(high, *shape, low=0):
    return Operand(shape, low, high)


X, CUBE, IMAGE = (B, 5), (B, 3, 4), (B, 2, 5, 4)

case("Identity ReLU Sigmoid Tanh Swish GELU Exp Abs Sin Cos Sinh Cosh Erf ATan Floor Ceil", X)
case("BinaryTanh BinarySigmoid", X)
case("ReLU6 HardSigmoid", Operand(X, -8.0, 8.0))
case("BinaryTanh BinarySigmoid", whole(2, *X, low=-1))
case("Log ASin ACos ATanh Tan", positive(*X))
case("LeakyReLU ELU Sign", X, alpha=0.3)
case("Sign", whole(2, *X, low=-1), alpha=0.5)
case("SELU", X, scale=1.1, alpha=1.5)
case("SoftPlus", X, beta=2.0)
case("Softmax LogSoftmax", CUBE, axis=1)
case("Softmax LogSoftmax", CUBE, axis=-1)
case("PReLU", CUBE, (), base_axis=1)
case("PReLU", CUBE, (3,), base_axis=1)
case("PReLU", CUBE, (4,), base_axis=2)
case("Dropout", X, p=0.0)
case("Add2 Sub2 Mul2 Maximum2 Minimum2 SquaredError AbsoluteError", X, X)
case("Add2 Sub2 Mul2", (B, 1, 4), (1, 3, 1))
case("Div2 Pow2", positive(*X), positive(1, 5))
case("Mod2", X, positive(*X), fmod=True, constant="all")
case("Equal Less Greater", whole(3, *X), whole(3, 1, 5))
case("AddScalar MulScalar RSubScalar MaximumScalar MinimumScalar RPowScalar", X, val=0.7)
case("PowScalar RDivScalar", positive(*X), val=1.5)
case("GreaterScalar LessScalar EqualScalar", whole(3, *X), val=1)
case("Where", whole(2, B, 3, low=-1), CUBE, CUBE)
case("Constant", val=1.5, shape=(B, 2))
case("Arange", start=0, stop=1, step=0.1)
case("Arange", start=5, stop=0, step=-2)
case("Randn", mu=2.0, sigma=1e-20, shape=(B, 2), seed=-1)

case("Reshape", CUBE, shape=(B, 2, 6))
case("Reshape", CUBE, shape=(B, -1))
case("Reshape", CUBE, shape=(2, -1, 2))
case("Transpose", CUBE, axes=[2, 0, 1])
case("Concatenate", CUBE, (B, 1, 4), CUBE, axis=1)
case("Concatenate Stack", X, X, axis=-1)
case("Stack", X, X, X, axis=0)
case("Split", CUBE, axis=1, outputs=3)
case("Flip", CUBE, axes=[1, 2])
case("Slice", CUBE, start=[1, -3], stop=[99, -1], step=[1, 1])
case("Slice", CUBE, start=[0, 2**31 - 1, 0], stop=[2**31 - 1] * 3, step=[1, -1, 3])
case("Slice", X, start=[3], stop=[-6], step=[-2])
case("Broadcast", (B, 1, 4), shape=(B, 3, 4))
case("Tile", X, reps=[2])
case("Tile", X, reps=[2, 1, 2])
case("Pad", CUBE, pad_width=[1, 0, 0, 2], mode="constant", constant_value=1.5)
case("Pad", CUBE, pad_width=[2, 5], mode="reflect")
case("Pad", CUBE, pad_width=[1, 2, 2, 0], mode="repeat")
case("Embed", whole(6, *X), (6, 2))
case("Embed", whole(6, B), (6, 2, 2))
case("Gather", CUBE, whole(4, 2, 2), axis=2)
case("Gather", CUBE, whole(3, B, 2), axis=1, batch_dims=1)
case("Gather", CUBE, whole(4, B, 2), axis=2, batch_dims=1)
case("OneHot", whole(4, B, 2, 1, low=-1), shape=(4,))
case("OneHot", whole(2, B, 2), shape=(2, 3))

case("Sum Mean Max Min Prod", CUBE, axes=[1])
case("Sum Mean Max", CUBE, axes=[2, 0], keep_dims=True)
case("Sum Mean", X, keep_dims=True)
case("Max Min", CUBE, axes=[1, 2], with_index=True, outputs=2)
case("Max", CUBE, axes=[1], only_index=True, keep_dims=True, constant="all")
case("CumSum", CUBE, axis=1)
case("CumSum", CUBE, axis=2, exclusive=True, reverse=True)
case("Sort", CUBE, axis=1, reverse=True, with_index=True, outputs=2, constant="all")

case("BinaryCrossEntropy", positive(*X), positive(*X))
case("BinaryCrossEntropy", whole(2, *X), whole(2, *X))
case("SigmoidCrossEntropy", Operand(X, -50.0, 50.0), whole(2, *X))
case("SoftmaxCrossEntropy CategoricalCrossEntropy", positive(*X), whole(5, B, 1), axis=1)
case(
    "SoftmaxCrossEntropy CategoricalCrossEntropy",
    positive(*CUBE),
    whole(3, B, 1, 4, low=-1),
    axis=1,
)
case("TopNError", whole(3, *CUBE), whole(4, B, 3, 1), axis=2, n=2)

case("Affine", CUBE, (12, 2), (2,), base_axis=1)
case("Affine", CUBE, (4, 2, 3), (2, 3), base_axis=2)
case("BinaryConnectAffine", X, (5, 2), (5, 2), (2,), base_axis=1, quantize_zero_to=1, constant=[2])
case("BatchMatmul", CUBE, (B, 2, 4), transpose_b=True)
case("BatchMatmul", (B, 1, 3, 2), (1, 2, 3, 4), transpose_a=True)

PLAIN = {"base_axis": 1, "pad": (0, 0), "stride": (1, 1), "dilation": (1, 1)}
STRIDED = {"base_axis": 1, "pad": (1, 2), "stride": (2, 1), "dilation": (1, 2)}
LINE = {"base_axis": 2, "pad": (1,), "stride": (2,), "dilation": (1,)}
case("Convolution", IMAGE, (3, 2, 3, 2), (3,), **PLAIN, group=1)
case("Convolution", IMAGE, (4, 1, 3, 2), **STRIDED, group=2)
case("Convolution", IMAGE, (2, 5, 3), (2,), **LINE, group=1)
case("DepthwiseConvolution", IMAGE, (4, 3, 2), (4,), **STRIDED, multiplier=2)
case("Deconvolution", IMAGE, (2, 3, 2, 2), (3,), **PLAIN, group=1)
case("Deconvolution", IMAGE, (2, 2, 3, 3), (4,), **STRIDED, group=2, output_padding=(1, 0))
case("Deconvolution", IMAGE, (5, 1, 3), **LINE, group=1)
FILTERS = (2, 2, 2, 2)
case("BinaryConnectConvolution", IMAGE, FILTERS, FILTERS, (2,), **PLAIN, group=1, constant=[2])

POOLINGS = "MaxPooling AveragePooling SumPooling"
for border in True, False:
    for window in (
        {"kernel": (2, 2), "pad": (0, 0)},
        {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 0)},
        {"kernel": (2, 1), "stride": (1, 3), "pad": (1, 0)},
        {"kernel": (2, 2, 3), "stride": (1, 2, 2), "pad": (0, 1, 1)},
    ):
        case(POOLINGS, IMAGE, **window, ignore_border=border)
        case("AveragePooling", IMAGE, **window, ignore_border=border, including_pad=True)
case(POOLINGS, CUBE, kernel=(2, 2), stride=(1, 2), pad=(0, 0), ignore_border=True)
case("GlobalAveragePooling", IMAGE)
case("GlobalAveragePooling", CUBE)
case("Unpooling", (B, 2, 2, 2), kernel=(2, 3))
case("Unpooling", X, kernel=(2,))
SMALL = (B, 1, 3, 4)
for mode in "linear", "nearest":
    for flags in {}, {"align_corners": True}, {"half_pixel": True}:
        case("Interpolate", SMALL, output_size=[7, 3], mode=mode, **flags)
    case("Interpolate", SMALL, output_size=[1, 6], mode=mode, half_pixel=True)
    case("Interpolate", (B, 1, 2, 3, 2), output_size=[3, 2, 3], mode=mode, align_corners=True)
case("Interpolate", CUBE, output_size=[7], mode="nearest", half_pixel_for_nn=True)
STILL = {"aspect_ratio": 1, "contrast": 1, "seed": -1, "constant": "all"}
case("ImageAugmentation", SMALL, shape=(1, 3, 4), pad=(0, 0), min_scale=1, max_scale=1, **STILL)
case("ImageAugmentation", SMALL, shape=(1, 10, 8), pad=(1, 0), min_scale=2, max_scale=2, **STILL)

CHANNELS, LAST = (1, 2, 1, 1), (1, 1, 4)
MOMENTS = CHANNELS, positive(*CHANNELS)
RUNNING = {"axes": [1], "decay_rate": 0.8, "eps": 0.01}
for live in True, False:
    options = {**RUNNING, "batch_stat": live}
    case("BatchNormalization", IMAGE, CHANNELS, CHANNELS, *MOMENTS, **options, constant=[3, 4])
    case("BatchNormalization", IMAGE, CHANNELS, *MOMENTS, **options, no_bias=True, constant=[2, 3])
    case("BatchNormalization", IMAGE, CHANNELS, *MOMENTS, **options, no_scale=True, constant=[2, 3])
    options.update(nonlinearity="relu", constant=[3, 4])
    case("FusedBatchNormalization", IMAGE, CHANNELS, CHANNELS, *MOMENTS, IMAGE, **options)
case("FusedBatchNormalization", IMAGE, CHANNELS, CHANNELS, *MOMENTS, **options)
case(
    "BatchNormalization",
    CUBE,
    LAST,
    LAST,
    LAST,
    positive(*LAST),
    axes=[2],
    eps=0.1,
    constant=[3, 4],
)
case(
    "BatchNormalization",
    *(IMAGE, CHANNELS, CHANNELS, *MOMENTS),
    **RUNNING,
    batch_stat=True,
    outputs=3,
    constant=[3, 4],
)
case("LayerNormalization", CUBE, (1, 3, 4), (1, 3, 4), batch_axis=[0], eps=0.1)
case("LayerNormalization", CUBE, LAST, LAST, batch_axis=[0, 1], eps=0.1)
case("LayerNormalization", CUBE, LAST, batch_axis=[0, 1], eps=0.1, no_bias=True, outputs=3)
PER_EXAMPLE = {"batch_axis": [0], "eps": 0.1}
case("InstanceNormalization", IMAGE, CHANNELS, CHANNELS, channel_axis=1, **PER_EXAMPLE)
case("InstanceNormalization", CUBE, LAST, channel_axis=2, **PER_EXAMPLE, no_scale=True, outputs=3)
case("GroupNormalization", IMAGE, CHANNELS, CHANNELS, num_groups=1, channel_axis=1, **PER_EXAMPLE)
case("GroupNormalization", CUBE, LAST, LAST, num_groups=2, channel_axis=2, **PER_EXAMPLE, outputs=3)

SEQUENCE, ONE, FOUR = (3, B, 3), (1, 1, B, 2), (2, 2, B, 2)
SHALLOW = {"num_layers": 1, "training": True}
DEEP = {"num_layers": 2, "bidirectional": True, "training": True, "dropout": 0.5}
case("LSTM", SEQUENCE, ONE, ONE, (1, 4, 2, 5), **SHALLOW, outputs=3)
case("LSTM", SEQUENCE, ONE, ONE, (1, 4, 2, 5), (1, 1, 4, 2), **SHALLOW, outputs=3)
case("LSTM", SEQUENCE, FOUR, FOUR, (2, 4, 2, 5), (1, 2, 4, 2, 6), (2, 2, 4, 2), **DEEP, outputs=3)
case("GRU", SEQUENCE, ONE, (1, 3, 2, 5), (1, 1, 4, 2), **SHALLOW, outputs=2)
case("GRU", SEQUENCE, FOUR, (2, 3, 2, 5), (1, 2, 3, 2, 6), **DEEP, outputs=2)
case("RNN", SEQUENCE, ONE, (1, 2, 5), (1, 1, 2), **SHALLOW, nonlinearity="relu", outputs=2)
case("RNN", SEQUENCE, FOUR, (2, 2, 5), (1, 2, 2, 6), **DEEP, nonlinearity="tanh", outputs=2)


def repeating(name, times):
    return f'repeat_param {{ repeat_id: "{name}" times: {times} }}'


def recurring(more=""):
    return f'recurrent_param {{ repeat_id: "T" {more} }}'


CASES["nested repeats"] = Case(
    ["RepeatStart", "RepeatEnd"],
    loop("R", 2)
    + loop("S", 3)
    + parameter("fc{R}/W", 2, 2, loops="R")
    + parameter("gain", 1, 2, loops="R S")
    + layer("RepeatStart", "x inner", "outer_start", repeating("R", 2), "R")
    + layer("Affine", "outer_start fc{R}/W shared", "mixed", AFFINE, "R")
    + layer("RepeatStart", "mixed squashed", "inner_start", repeating("S", 3), "R S")
    + layer("Mul2", "inner_start gain", "scaled", "", "R S")
    + layer("Tanh", "scaled", "squashed", "", "R S")
    + layer("RepeatEnd", "squashed", "inner", repeating("S", 3), "R")
    + layer("RepeatEnd", "inner", "y", repeating("R", 2)),
    {
        "x": Operand((B, 2)),
        "shared": Operand((2,)),
        **{f"fc[{r}]/W": Operand((2, 2)) for r in range(2)},
        **{f"gain_R[{r}]_S[{s}]": Operand((1, 2)) for r in range(2) for s in range(3)},
    },
)
CASES["recurrence"] = Case(
    ["RecurrentInput", "Delay", "RecurrentOutput"],
    loop("T", 3)
    + layer("RecurrentInput", "x", "step", recurring("axis: 1"), "T")
    + layer("Delay", "state initial", "previous", recurring(), "T")
    + layer("Affine", "previous W", "mixed", AFFINE, "T")
    + layer("Mul2", "mixed step", "state", "", "T")
    + layer("RecurrentOutput", "state", "y", recurring("axis: 2 length: 3")),
    {"x": Operand((B, 3, 2)), "initial": Operand((B, 2)), "W": Operand((2, 2))},
)


def results(case, network):
    """Return the outputs, the gradients of a weighted sum of them, and changed fixed weights."""
    import kusari

    inputs = {name: kusari.Variable(x) for name, x in case.inputs().items()}
    outputs = network(inputs)
    found = {f"out/{name}": y.array for name, y in outputs.items()}
    if names := case.differentiated():
        first = outputs[min(outputs)]
        first.grad = np.cos(np.arange(first.size, dtype=np.float32)).reshape(first.shape)
        first.backward()
        held = {name: each.value for name, each in network.variables.items()} | inputs
        found.update({f"grad/{name}": held[name].grad for name in names})
    if "Normalization" in case.kinds[0]:
        found.update({f"after/{name}": network.variables[name].value for name in case.constant})
    return found
