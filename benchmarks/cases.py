"""What is timed. A case is the name of a builder, which both sides have, and its arguments."""

import math

WORKLOADS = {
    "mlp": ("mlp", {"batch": 100, "width": 1000}),
    "resnet": ("resnet", {"batch": 32, "size": 32, "widths": [64, 128, 256], "train": True}),
    "resnet-eval": (
        "resnet",
        {"batch": 1, "size": 56, "widths": [64, 128, 256, 512], "train": False},
    ),
    "mobile": ("mobile", {"batch": 16, "size": 32, "width": 32, "blocks": 4}),
    "lstm": ("lstm", {"batch": 32, "steps": 50, "width": 256, "vocab": 1000}),
    "transformer": ("transformer", {"batch": 16, "steps": 64, "width": 256, "heads": 4}),
    "small-ops": ("small_ops", {"batch": 4, "steps": 200, "width": 32}),
    "ctc": ("ctc", {"batch": 32, "steps": 400, "vocab": 64, "labels": 80}),
}

ENCODERS = {
    "bert": (
        "encoder",
        {"batch": 8, "steps": 128, "width": 384, "heads": 12, "dropout": 0.1, "causal": False},
    ),
    "long-causal": (
        "encoder",
        {"batch": 1, "steps": 2048, "width": 256, "heads": 4, "dropout": 0.0, "causal": True},
    ),
}

GPU_WORKLOADS = {
    "resnet-50": ("resnet50", {"batch": 64, "size": 224}),
    **{name: WORKLOADS[name] for name in ("lstm", "transformer", "ctc")},
    # Chainer's form takes a Variable for each frame. This is the one that PyTorch takes.
    "ctc, one array": ("ctc", {**WORKLOADS["ctc"][1], "as_list": False}),
}

# Each block's inner width and stride, and whether it is the first of its stage.
RESNET50_BLOCKS = [
    (width, 2 if i == 0 and width > 64 else 1, i == 0)
    for width, count in [(64, 3), (128, 4), (256, 6), (512, 3)]
    for i in range(count)
]

EPOCH = ("epoch", {"examples": 5000, "batch": 100})


def _conv(n_in, n_out, size, ksize, stride=1, pad=None, groups=1, dilate=1, transposed=False):
    return {
        "n_in": n_in,
        "n_out": n_out,
        "size": size if isinstance(size, list) else [size, size],
        "ksize": ksize,
        "stride": stride,
        "pad": ksize // 2 * dilate if pad is None else pad,
        "groups": groups,
        "dilate": dilate,
        "transposed": transposed,
    }


def _resnet50():
    yield _conv(3, 64, 224, 7, 2)
    for width, size in (64, 56), (128, 28), (256, 14), (512, 7):
        yield _conv(4 * width, width, size, 1)
        yield _conv(width, width, size, 3)
        yield _conv(width, 4 * width, size, 1)
        if width > 64:
            yield _conv(width, width, 2 * size, 3, 2)
            yield _conv(2 * width, 4 * width, 2 * size, 1, 2)


def _mobilenet_v2():
    yield _conv(3, 32, 224, 3, 2)
    yield _conv(32, 32, 112, 3, groups=32)
    stages = (16, 24, 112, 2), (24, 24, 56, 1), (32, 64, 28, 2), (96, 96, 14, 1), (160, 320, 7, 1)
    for n_in, n_out, size, stride in stages:
        yield _conv(n_in, 6 * n_in, size, 1)
        yield _conv(6 * n_in, 6 * n_in, size, 3, stride, groups=6 * n_in)
        yield _conv(6 * n_in, n_out, size // stride, 1)


# Each family's batch size for training, and its layers.
CONVOLUTIONS = {
    "ResNet-50": (8, list(_resnet50())),
    "MobileNetV2": (8, list(_mobilenet_v2())),
    "U-Net": (2, [
        _conv(1, 64, 188, 3, pad=0), _conv(64, 64, 186, 3, pad=0), _conv(128, 256, 44, 3, pad=0),
        _conv(1024, 1024, 12, 3, pad=0), _conv(1024, 512, 10, 2, 2, 0, transposed=True),
        _conv(128, 64, 52, 2, 2, 0, transposed=True), _conv(64, 2, 100, 1),
    ]),
    "DCGAN": (32, [
        _conv(100, 512, 1, 4, 1, 0, transposed=True), _conv(512, 256, 4, 4, 2, 1, transposed=True),
        _conv(128, 64, 16, 4, 2, 1, transposed=True), _conv(64, 3, 32, 4, 2, 1, transposed=True),
        _conv(3, 64, 64, 4, 2, 1), _conv(256, 512, 8, 4, 2, 1), _conv(512, 1, 4, 4, 1, 0),
    ]),
    "1-D and 3-D": (4, [
        _conv(1, 32, [16000], 80, 4), _conv(80, 256, [500], 5), _conv(64, 64, [4000], 3, dilate=64),
        _conv(256, 256, [500], 31, groups=256), _conv(3, 32, [8, 56, 56], 3),
        _conv(64, 64, [8, 14, 14], 3), _conv(64, 32, [8, 8, 8], 2, 2, 0, transposed=True),
    ]),
    "Odd sizes": (7, [
        _conv(37, 53, [33, 41], 3), _conv(5, 7, [61, 47], 5), _conv(1, 6, 28, 5),
        _conv(116, 116, 15, 3, groups=116), _conv(128, 128, 28, 3, groups=32),
        _conv(240, 240, 14, 1, groups=3), _conv(8, 16, 50, 3, groups=8),
        _conv(3, 3, 128, 5, groups=3),
        _conv(256, 256, 33, 3, dilate=12), _conv(32, 3, 96, 9),
    ]),
}  # fmt: skip

# Rows, inputs and outputs of fully connected layers.
LINEAR = [
    (1, 4096, 4096), (1, 512, 50000), (8, 1024, 1024), (100, 1000, 1000), (333, 257, 129),
    (1024, 256, 1024), (640, 256, 30000), (20000, 64, 10), (4096, 300, 1), (2048, 2048, 2048),
]  # fmt: skip

# How many matrix products; their rows, depth and columns; and which factor lies transposed.
PRODUCTS = [
    (1, 1024, 1024, 1024, "neither"), (1, 1024, 256, 1024, "right"), (1, 1024, 1024, 256, "left"),
    (1, 100, 1000, 1000, "right"), (1, 32, 1024, 1024, "right"), (1, 8, 1024, 1024, "right"),
    (1, 8, 1024, 1024, "neither"), (1, 20000, 64, 10, "right"), (1, 10, 20000, 64, "left"),
    (64, 64, 64, 64, "right"), (96, 128, 128, 32, "left"), (512, 16, 16, 16, "neither"),
]  # fmt: skip


def layer_cases():
    """Yield (family, description, case, floating-point operations) for each layer in the sweep.

    A layer is timed in training, with both gradients, and forward alone on one example.
    """
    for family, (batch, layers) in CONVOLUTIONS.items():
        for layer in layers:
            for count, train in (batch, True), (1, False):
                sizes = {**layer, "batch": count, "train": train}
                yield family, _describe(sizes), ("convolution", sizes), _operations(sizes)
    for rows, n_in, n_out in LINEAR:
        for train in True, False:
            sizes = {"batch": rows, "n_in": n_in, "n_out": n_out, "train": train}
            text = f"{'train' if train else 'eval'} {rows}x{n_in} to {n_out}"
            yield "Linear", text, ("linear", sizes), 2 * rows * n_in * n_out * (3 if train else 1)


def _describe(s):
    shape = "x".join(map(str, [s["batch"], s["n_in"], *s["size"]]))
    options = "".join(f" {key} {s[key]}" for key in ("stride", "groups", "dilate") if s[key] > 1)
    kind = " transposed" if s["transposed"] else ""
    mode = "train" if s["train"] else "eval"
    return f"{mode} {shape} to {s['n_out']}, kernel {s['ksize']}{options}{kind}"


def _operations(s):
    reach = 2 * s["pad"] - s["dilate"] * (s["ksize"] - 1) - 1
    windows = s["size"] if s["transposed"] else [(n + reach) // s["stride"] + 1 for n in s["size"]]
    taps = s["ksize"] ** len(windows)
    once = 2 * s["batch"] * math.prod(windows) * taps * s["n_in"] * s["n_out"] // s["groups"]
    return once * (3 if s["train"] else 1)
