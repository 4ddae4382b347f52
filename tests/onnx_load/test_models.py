"""Models with free lengths, against onnxruntime: as loaded, compiled and exported again."""

import numpy as np
import pytest

import kusari
from kusari.gradient_check import check_backward
from tests.onnx_load.models import assert_close, floats, in_onnxruntime, kinds, parsed


def numbers(**values):
    return {
        name: np.array(x, "f" if isinstance(x, float) else np.int64) for name, x in values.items()
    }


def rows(n, t):
    return (floats(n, t, 4),)


def images(n, t):
    return (floats(n, 2, t + 3, 2 * t),)


def with_lengths(n, t):
    return floats(t, n, 4), np.int32([t - 2, t, 1][:n])


def recurrent(op, gates, attributes, more=""):
    text = f"""(float[T, N, 4] x, int32[N] lengths) => (float[T, 2, N, 3] y, float[2, N, 3] h) {{
        y, h = {op} <hidden_size = 3, direction = "bidirectional" {attributes}>
            (x, W, R, B, lengths {more}) }}"""
    shapes = {"W": (2, 3 * gates, 4), "R": (2, 3 * gates, 3), "B": (2, 6 * gates), "P": (2, 9)}
    return parsed(text, **{name: floats(*shape) / 2 for name, shape in shapes.items()})


def on_rows(body, opset=18, functions="", **weights):
    return parsed(f"(float[N, T, 4] x) => (float[] y) {{ {body} }} {functions}", opset, **weights)


def on_images(body, opset=18, **weights):
    return parsed(f"(float[N, 2, H, W] x) => (float[] y) {{ {body} }}", opset, **weights)


CONSTANTS = numbers(zero=[0], one=[1], two=[2], minus=[-1], i0=0, i1=1, i2=2, half=0.5, f0=0.0)
# Each model, its inputs for a batch size and a length, and operations that it must have.
MODELS = {
    "arithmetic on shapes": lambda: (
        on_rows(
            """s = Shape(x) t = Gather(s, one) h = Div(t, two) first = Slice(x, zero, h, one)
            n = Gather(s, zero) shape = Concat <axis = 0> (n, minus, two) r = Reshape(first, shape)
            f = Cast <to = 1> (t) root = Sqrt(f) y = Div(r, root)""",
            **CONSTANTS,
        ),
        rows,
    ),
    "a computed -1": lambda: (
        on_rows(
            """s = Shape(x) t = Gather(s, one) long = Greater(t, two) n = Where(long, minus, t)
            shape = Concat <axis = 0> (n, two) r = Reshape(x, shape) z = Shape(r)
            f = Cast <to = 1> (z) y = Mul(r, f)""",
            **CONSTANTS,
        ),
        rows,
    ),
    "a length from the data": lambda: (
        on_rows(
            """big = Greater(x, half) at = NonZero(big) places = Transpose(at)
            found = GatherND(x, places) n = Size(found) r = Range(i0, n, i1) f = Cast <to = 1> (r)
            more = Mul(found, f) y = ScatterND(x, places, more)""",
            **CONSTANTS,
        ),
        rows,
    ),
    "a rank from the data": lambda: (
        on_rows("m = ReduceMax(x, two) s = Squeeze(m) t = Tanh(s) y = Softmax(t)", **CONSTANTS),
        rows,
    ),
    "padding that may cut": lambda: (
        on_rows(
            """s = Shape(x) t = Gather(s, one) six = Constant <value_ints = [6]> () n = Sub(six, t)
            pads = Concat <axis = 0> (one, n) y = Pad(x, pads, half, one)""",
            **CONSTANTS,
        ),
        rows,
    ),
    "if": lambda: (
        on_rows(
            """total = ReduceSum <keepdims = 0> (x) c = Greater(total, f0)
            y = If(c) <then_branch = a () => (float[] p) { p = MatMul(x, W) },
                else_branch = b () => (float[] q) <float[4] v = {1, 2, 3, 4}> { q = Mul(x, v) }>""",
            W=floats(4, 4),
            **CONSTANTS,
        ),
        rows,
    ),
    "loop": lambda: (
        on_rows(
            """s = Shape(x) t = Gather(s, i1) h0 = Gather <axis = 1> (x, i0) e = SequenceEmpty()
            h, hs = Loop(t, , h0, e) <body = b (int64 i, bool c, float[] h1, seq(float[]) s1)
                    => (bool d, float[] h2, seq(float[]) s2) {
                d = Identity(c) row = Gather <axis = 1> (x, i) m = MatMul(h1, W) a = Add(m, row)
                h2 = Tanh(a) s2 = SequenceInsert(s1, h2) }>
            y = ConcatFromSequence <axis = 1> (hs)""",
            W=floats(4, 4),
            **CONSTANTS,
        ),
        rows,
    ),
    "while, with a growing state": lambda: (
        on_rows(
            """yes = Constant <value = bool {1}> () most = Constant <value_float = 40.0> ()
            y = Loop("", yes, x) <body = b (int64 i, bool c, float[] h) => (bool d, float[] k) {
                k = Concat <axis = 2> (h, x) a = Abs(k) m = ReduceSum <keepdims = 0> (a)
                d = Less(m, most) }>"""
        ),
        rows,
    ),
    "scan": lambda: (
        on_rows(
            """h0 = ReduceMean <keepdims = 0> (x, one)
            h, y = Scan(h0, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [2],
                scan_input_directions = [1],
                body = b (float[] h1, float[] r) => (float[] h2, float[] o)
                { m = MatMul(h1, W) h2 = Add(m, r) o = Sin(h2) }>""",
            W=floats(4, 4) / 3,
            **CONSTANTS,
        ),
        rows,
    ),
    "local functions": lambda: (
        on_rows(
            "h = own.Twice <slope = 0.3> (x) y = own.Leak(h)",
            functions="""<domain: "own", opset_import: ["": 18]>
                Leak <slope: float = 0.6> (a) => (b)
                { b = LeakyRelu <alpha: float = @slope> (a) }
            <domain: "own", opset_import: ["": 18, "own": 1]> Twice <slope> (a) => (c)
                { b = own.Leak <slope: float = @slope> (a) c = Add(b, b) }""",
        ),
        rows,
    ),
    "opset 7": lambda: (
        on_images(
            """u = Upsample <scales = [1.0, 1.0, 2.0, 3.0]> (x)
            p = Pad <pads = [0,0,1,0,0,0,0,2]> (u)
            c = Clip <min = -0.5> (p) s = Slice <starts = [1], ends = [-1], axes = [3]> (c)
            y = Softmax <axis = 2> (s)""",
            7,
        ),
        images,
    ),
    "uneven windows": lambda: (
        on_images(
            """c = Conv <auto_pad = "SAME_UPPER", strides = [2, 1]> (x, K)
            m = MaxPool <kernel_shape = [2, 2], strides = [2, 2], pads = [1,1,1,1],
                ceil_mode = 1> (c)
            a = AveragePool <kernel_shape = [2, 3], strides = [2, 2], pads = [0,1,1,1],
                ceil_mode = 1, count_include_pad = 1> (m)
            y = ConvTranspose <strides = [2, 2], pads = [0,1,1,0],
                output_padding = [1, 0]> (a, K)""",
            K=floats(2, 2, 3, 2),
        ),
        images,
    ),
    "einsum": lambda: (
        on_rows('y = Einsum <equation = "...ij,...kj,jj->k..."> (x, x, W)', W=floats(4, 4)),
        rows,
    ),
    "quantized": lambda: (
        on_rows(
            """q, scale, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, Q, z)
            f = Cast <to = 1> (p) y = Mul(f, scale)""",
            Q=np.random.randint(-50, 50, (4, 3)).astype(np.int8),
        ),
        rows,
    ),
    "onnxruntime's own": lambda: (
        on_rows(
            """a = com.microsoft.FastGelu(x, v) b = com.microsoft.BiasGelu(x, v)
            c = com.microsoft.SkipLayerNormalization <epsilon = 0.1> (a, b, v, w, v)
            d = com.microsoft.SkipSimplifiedLayerNormalization <epsilon = 0.1> (c, x, w)
            e = com.microsoft.QuickGelu(d)
            y = com.microsoft.FusedMatMul <transB = 1, alpha = 0.5> (e, x)""",
            v=floats(4),
            w=floats(4),
        ),
        rows,
    ),
    "lstm": lambda: (recurrent("LSTM", 4, ""), with_lengths),
    "peepholes": lambda: (recurrent("LSTM", 4, ", clip = 0.8", ', "", "", P'), with_lengths),
    "gru": lambda: (recurrent("GRU", 3, ", linear_before_reset = 1"), with_lengths),
    "gru that resets first": lambda: (recurrent("GRU", 3, ""), with_lengths),
    "rnn": lambda: (
        recurrent("RNN", 1, ', activations = ["LeakyRelu", "Elu"], activation_alpha = [0.2, 0.7]'),
        with_lengths,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_agrees_at_any_size(name):
    if name == "uneven windows":  # its earlier versions count cells beyond the padding
        pytest.importorskip("onnxruntime", "1.29")
    np.random.seed(0)
    model, make = MODELS[name]()
    link = kusari.onnx.load(model)
    fast, again = kusari.compile(link), kusari.onnx.export(link, make(2, 4))
    for size in (2, 4), (2, 4), (2, 4), (3, 7):
        inputs = make(*size)
        wanted = in_onnxruntime(model, *inputs)
        assert_close(link(*inputs), wanted)
        assert_close(fast(*inputs), wanted)
        assert_close(in_onnxruntime(again, *inputs), wanted)


@pytest.mark.parametrize(
    "name", ["a length from the data", "if", "loop", "scan", "lstm", "peepholes"]
)
def test_gradients_reach_the_input_and_the_weights(name):
    np.random.seed(1)
    model, make = MODELS[name]()
    link, (x, *others) = kusari.onnx.load(model), make(2, 3)

    def forward(x):
        y = link(x, *others)
        return y[0] if isinstance(y, tuple) else y

    params = tuple(param for param in link.params() if name != "if")
    check_backward(forward, x, floats(*forward(x).shape), params, 1e-3, 1e-2, 1e-2)


@pytest.mark.parametrize("name", ["arithmetic on shapes", "einsum", "lstm"])
def test_a_loaded_link_compiles_for_training(name):
    model, make = MODELS[name]()
    link = kusari.onnx.load(model)
    fast = kusari.compile(link)
    for x, *others in [make(2, 4) for _ in range(3)]:
        x = kusari.Variable(x)
        ys = [y[0] if isinstance(y, tuple) else y for y in (f(x, *others) for f in (fast, link))]
        slopes = [kusari.grad([(y * y).sum()], [x, *link.params()]) for y in ys]
        assert_close(slopes[0], [g.array for g in slopes[1]])
    assert "are compiled" in str(fast.explain())


@pytest.mark.parametrize("name", ["if", "loop", "arithmetic on shapes"])
def test_a_loaded_link_exports_as_part_of_another_model(name):
    np.random.seed(0)
    link = kusari.onnx.load(MODELS[name]()[0])

    def model(x):
        return kusari.functions.sum(link(x), -1) + 1

    file, x = kusari.onnx.export(model, floats(2, 4, 4), input_shapes=("n", 4, 4)), floats(5, 4, 4)
    assert_close(model(x), in_onnxruntime(file, x))


SPELLED_OUT = {
    "layer_norm": """m = ReduceMean(x, minus) c = Sub(x, m) s = Pow(c, f2) v = ReduceMean(s, minus)
        e = Add(v, small) d = Sqrt(e) n = Div(c, d) h = Mul(n, gamma) y = Add(h, beta)""",
    "gelu": "d = Div(x, root) e = Erf(d) a = Add(e, f1) m = Mul(x, a) y = Mul(m, half)",
    "gelu by tanh": """p = Pow(x, f3) m = Mul(p, cubic) a = Add(x, m) s = Mul(a, slope) t = Tanh(s)
        b = Add(f1, t) h = Mul(half, x) y = Mul(h, b)""",
    "silu": "s = Sigmoid(x) y = Mul(s, x)",
    "attention": """k = Transpose <perm = [0, 2, 1]> (x) p = MatMul(x, k) s = Div(p, root)
        mask = ReduceMin(k, one) m = Add(s, mask) w = Softmax(m) y = MatMul(w, x)""",
}
NEAR_MISSES = {
    "layer_norm": ("v = ReduceMean(s, minus)", "v = ReduceMean(s, one)"),
    "gelu": ("Div(x, root)", "Div(x, f2)"),
    "gelu by tanh": ("Pow(x, f3)", "Pow(x, f2)"),
    "silu": ("Mul(s, x)", "Mul(s, s)"),
    "attention": ("Softmax(m)", "Softmax <axis = 1> (m)"),
}


@pytest.mark.parametrize("is_altered", [False, True])
@pytest.mark.parametrize("name", SPELLED_OUT)
def test_a_layer_is_recognized_only_where_it_is_spelled_out(name, is_altered):
    text = SPELLED_OUT[name].replace(*NEAR_MISSES[name]) if is_altered else SPELLED_OUT[name]
    scalars = numbers(
        f1=1.0, f2=2.0, f3=3.0, small=0.01, root=2**0.5, cubic=0.044715, slope=0.7978846
    )
    model = on_rows(text, gamma=floats(4), beta=floats(4), **scalars, **CONSTANTS)
    link, x = kusari.onnx.load(model), floats(2, 3, 4)
    assert (name.split()[0] in kinds(link)) != is_altered
    assert is_altered or name == "attention" or len(kinds(link)) == 1
    assert_close(link(x), in_onnxruntime(model, x))
