"""Run by PyTorch's Python: export models with both exporters, and record what PyTorch computes.

python conformance/torch_side.py FOLDER [NAME ...]
"""

import logging
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch import nn


class Module(nn.Module):
    """Named layers, and a function of them and the inputs."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *xs):
        return self.function(self, *xs)


def unit(n_in, n_out, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(n_in, n_out, 3, stride, 1, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(n_out), activation())


def residual():
    def forward(m, x):
        h = F.max_pool2d(m.stem(x), 3, 2, ceil_mode=True)
        h = F.avg_pool2d(m.norm(h + m.block(h)), 3, 2, 1, count_include_pad=False)
        return m.head(F.adaptive_avg_pool2d(h, 1).flatten(1))

    return Module(
        forward, stem=unit(3, 8, 2), block=unit(8, 8), norm=nn.BatchNorm2d(8), head=nn.Linear(8, 5)
    )


def mobile():
    def forward(m, x):
        h = m.depthwise(m.stem(x))
        h = F.relu6(h * F.hardsigmoid(m.excite(h.mean((2, 3), keepdim=True))))
        n, _, height, width = h.shape
        h = h.view(n, 2, 4, height, width).transpose(1, 2).reshape(n, -1, height, width)
        a, b = h.chunk(2, 1)
        return torch.cat([m.slopes(a - 1), F.mish(b), F.elu(a - b)], 1)

    return Module(
        forward,
        stem=unit(3, 8, 2, activation=nn.SiLU),
        depthwise=unit(8, 8, groups=8, activation=nn.Hardswish),
        excite=nn.Conv2d(8, 8, 1),
        slopes=nn.PReLU(4),
    )


def unet():
    def forward(m, x):
        top = m.instance(m.first(F.pad(x, (2, 2, 2, 2), "reflect")))
        low = F.leaky_relu(m.group(m.down(top)))
        ups = m.up(low), F.interpolate(low, scale_factor=2.0), F.pixel_shuffle(low, 2)
        size = x.shape[2:]
        ups = [
            F.interpolate(h, size, mode=mode)
            for h, mode in zip(ups, ("bilinear", "bicubic", "nearest"), strict=True)
        ]
        return torch.cat([top, *ups], 1)

    return Module(
        forward,
        first=nn.Conv2d(3, 4, 3, dilation=2),
        instance=nn.InstanceNorm2d(4, affine=True),
        down=nn.Conv2d(4, 8, 3, 2, 1),
        group=nn.GroupNorm(2, 8),
        up=nn.ConvTranspose2d(8, 4, 3, 2, 1, output_padding=1),
    )


def warping():
    def forward(m, x):
        grid = torch.tanh(m.flow(x)).permute(0, 2, 3, 1) * 1.2
        modes = "zeros", "border", "reflection"
        return sum(F.grid_sample(x, grid, padding_mode=p, align_corners=False) for p in modes)

    return Module(forward, flow=nn.Conv2d(3, 2, 3))


def detector():
    def forward(m, x):
        y = m.head(x).flatten(2).transpose(1, 2)
        scores, best = y[..., 4:].sigmoid().max(-1)[0].topk(5)
        boxes = y[..., :4].gather(1, best[..., None].expand(-1, -1, 4)).clone()
        boxes[..., 2:] = boxes[..., :2] + boxes[..., 2:].exp()
        return boxes, scores, F.normalize(y, dim=-1).cumsum(1)

    return Module(forward, head=nn.Conv2d(3, 7, 3, 2))


def recurrent(kind, **options):
    def forward(m, x):
        y, last = m.rnn(x)
        return m.head(y), last[1] if kind is nn.LSTM else last

    rnn = kind(6, 5, 2, batch_first=True, **options)
    return Module(forward, rnn=rnn, head=nn.Linear(5 * (1 + rnn.bidirectional), 3))


def packed():
    def forward(m, x, lengths):
        rows = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        y, (h, _) = m.rnn(rows)
        return nn.utils.rnn.pad_packed_sequence(y, True)[0], h

    return Module(forward, rnn=nn.LSTM(6, 5, bidirectional=True))


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(12, 6)

    def forward(self, x):
        h, hs = torch.zeros(x.size(0), 6), []
        for t in range(x.size(1)):
            h = torch.tanh(self.cell(torch.cat([h, x[:, t]], 1)))
            if bool(h.sum() > 0):
                h = h * 0.5
            hs.append(h)
        return torch.stack(hs, 1)


def branching():
    def forward(m, x):
        return torch.cond(x.sum() > 0, lambda x: m.a(x).sin(), lambda x: m.b(x).cos(), (x,))

    return Module(forward, a=nn.Linear(6, 4), b=nn.Linear(6, 4))


def encoder():
    layer = nn.TransformerEncoderLayer(6, 2, 12, 0, "gelu", batch_first=True)
    stack = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return Module(lambda m, x: m.stack(x), stack=stack)


def decoder():
    def forward(m, ids):
        n, t = ids.shape
        h = m.words(ids) + m.positions[:t]
        q, k, v = m.qkv(m.norm(h)).view(n, t, 3, 2, 4).permute(2, 0, 3, 1, 4)
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        h = h + F.gelu(seen.transpose(1, 2).reshape(n, t, 8), approximate="tanh")
        return torch.einsum("ntd,vd->ntv", h, m.words.weight).log_softmax(-1) * m.scale

    return Module(
        forward,
        words=nn.Embedding(30, 8),
        positions=nn.Parameter(torch.zeros(40, 8)),
        scale=nn.Parameter(torch.tensor(0.7)),
        norm=nn.LayerNorm(8),
        qkv=nn.Linear(8, 24),
    )


def published(kind, *names, **config):
    """A small, untrained model of an architecture of the transformers package."""
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16}
    config = {**sizes, "intermediate_size": 24, "vocab_size": 30, "use_cache": False, **config}
    body = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **config))
    return Module(lambda m, *xs: m.body(**dict(zip(names, xs, strict=True)))[0], body=body)


def images(n, size):
    return (torch.randn(n, 3, 3 * size, 2 * size + 5),)


def squares(n, size):
    return (torch.randn(n, 3, 16, 16),)


def steps(n, size):
    return (torch.randn(n, size, 6),)


def padded(n, size):
    return *steps(n, size), torch.tensor([size - 2, size, 1][:n])


def tokens(n, size):
    return (torch.randint(2, 30, (n, size)),)


def masked(n, size):
    return *tokens(n, size), (torch.arange(size) < size - torch.arange(n)[:, None]).long()


def sound(n, size):
    return (torch.randn(n, 200 * size),)


TEXT, BOTH = ("input_ids", "attention_mask"), ("script", "dynamo")
AUDIO = {"conv_dim": (8,) * 7, "num_conv_pos_embedding_groups": 2, "num_conv_pos_embeddings": 4}
STAGES = {"depths": [1, 1], "hidden_sizes": [8, 12], "num_stages": 2}
# What makes each model, its inputs, and the exporters that can write it.
MODELS = {
    "residual": (residual, images, BOTH),
    "mobile": (mobile, images, BOTH),
    "unet": (unet, images, BOTH),
    "warping": (warping, images, BOTH),
    "detector": (detector, images, BOTH),
    "lstm": (lambda: recurrent(nn.LSTM, bidirectional=True), steps, BOTH),
    "gru": (lambda: recurrent(nn.GRU), steps, BOTH),
    "rnn": (lambda: recurrent(nn.RNN, nonlinearity="relu"), steps, BOTH),
    "packed": (packed, padded, ["script"]),
    "loop": (Scripted, steps, ["script"]),
    "branch": (branching, steps, ["dynamo"]),
    "encoder": (encoder, steps, BOTH),
    "decoder": (decoder, tokens, BOTH),
    "bert": (lambda: published("bert", *TEXT), masked, BOTH),
    "llama": (lambda: published("llama", *TEXT, num_key_value_heads=1), masked, BOTH),
    "gpt2": (lambda: published("gpt2", *TEXT), masked, BOTH),
    "vit": (lambda: published("vit", "pixel_values", image_size=16, patch_size=4), squares, BOTH),
    "convnext": (lambda: published("convnext", "pixel_values", **STAGES), images, BOTH),
    "wav2vec2": (lambda: published("wav2vec2", "input_values", **AUDIO), sound, BOTH),
}


def record(model, xs):
    """Return the inputs, the outputs, random weights for those, and the gradients of their sum."""
    xs = [x.clone().requires_grad_(x.is_floating_point()) for x in xs]
    model.zero_grad()
    ys = model(*xs)
    ys = ys if isinstance(ys, tuple) else [ys]
    gys = [torch.randn_like(y) for y in ys]
    torch.autograd.backward(ys, gys)
    weights = [p for p in model.parameters() if p.grad is not None]
    groups = {
        "x": xs,
        "y": ys,
        "gy": gys,
        "gx": [x if x.grad is None else x.grad for x in xs],
        "w": [torch.cat([p.flatten() for p in weights])],
        "gw": [torch.cat([p.grad.flatten() for p in weights])],
    }
    return {
        f"{key}_{i}": x.detach().numpy() for key, each in groups.items() for i, x in enumerate(each)
    }


def export(model, xs, others, path, exporter):
    free = [
        [axis for axis, (n, m) in enumerate(zip(x.shape, other.shape, strict=True)) if n != m]
        for x, other in zip(xs, others, strict=True)
    ]
    names = [f"x{i}" for i in range(len(xs))]
    if exporter == "dynamo":
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free)
        options = {"dynamo": True, "dynamic_shapes": (shapes,), "verbose": False}
    else:
        axes = {name: {i: f"n{i}" for i in each} for name, each in zip(names, free, strict=True)}
        options = {"dynamo": False, "dynamic_axes": axes}
    model = torch.jit.script(model) if isinstance(model, Scripted) else model
    torch.onnx.export(model, xs, path, input_names=names, **options)


def main(folder, *names):
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    torch.set_num_threads(1)
    for name in names or MODELS:
        make, inputs, exporters = MODELS[name]
        torch.manual_seed(0)
        model = make().eval()
        for key, weight in model.state_dict().items():  # no two numbers alike, and no zeros
            if weight.is_floating_point():
                weight += 0.1 * (torch.rand_like if "var" in key else torch.randn_like)(weight)
        examples = inputs(2, 7), inputs(3, 10)
        for i, xs in enumerate(examples):
            np.savez(Path(folder, f"{name}.{i}.npz"), **record(model, xs))
        for exporter in exporters:
            try:
                export(model, *examples, Path(folder, f"{name}.{exporter}.onnx"), exporter)
            except Exception as error:
                print(f"PyTorch cannot export {name} with {exporter}: {str(error)[:200]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
