"""The cases in eager PyTorch, tuned: channels-last images, in-place ReLU and fused optimizers."""

import torch
import torch.nn.functional as F
from torch import nn, optim, randint, randn

from benchmarks.cases import RESNET50_BLOCKS
from benchmarks.operations import OPERATIONS, compiled


def channels_last(value, axes=2):
    formats = {2: torch.channels_last, 3: torch.channels_last_3d}
    return value.to(memory_format=formats[axes]) if axes in formats else value


def adam(model):
    return optim.Adam(model.parameters(), fused=True)


def training_step(optimizer, loss):
    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def inference_step(model, x):
    model.eval()
    return torch.inference_mode()(lambda: model(x))


def mlp(batch, width):
    hidden = nn.Linear(784, width), nn.ReLU(True), nn.Linear(width, width), nn.ReLU(True)
    model = nn.Sequential(*hidden, nn.Linear(width, 10))
    x, t = randn(batch, 784), randint(10, [batch])
    return training_step(adam(model), lambda: F.cross_entropy(model(x), t))


def conv_bn(n_in, n_out, ksize, stride=1, groups=1):
    conv = nn.Conv2d(n_in, n_out, ksize, stride, ksize // 2, 1, groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(n_out))


class WithShortcut(nn.Module):
    def __init__(self, body, shortcut=None):
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), shortcut or nn.Identity()

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


def image_step(widths, blocks, batch, size, train, wrap=lambda model: model):
    stem = conv_bn(3, widths[0], 3), nn.ReLU(True)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10)
    model = wrap(channels_last(nn.Sequential(*stem, *blocks, *head)))
    x, t = channels_last(randn(batch, 3, size, size)), randint(10, [batch])
    if not train:
        return inference_step(model, x)
    optimizer = optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    return training_step(optimizer, lambda: F.cross_entropy(model(x), t))


def resnet(batch, size, widths, train, **options):
    blocks, n_in = [], widths[0]
    for width in [width for width in widths for _ in range(2)]:
        stride = 1 if n_in == width else 2
        body = conv_bn(n_in, width, 3, stride), nn.ReLU(True), conv_bn(width, width, 3)
        shortcut = conv_bn(n_in, width, 1, 2) if stride == 2 else None
        blocks += [WithShortcut(body, shortcut), nn.ReLU(True)]
        n_in = width
    return image_step(widths, blocks, batch, size, train, **options)


def resnet50(batch, size):
    layers, n_in = [conv_bn(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for width, stride, is_first in RESNET50_BLOCKS:
        narrow = conv_bn(n_in, width, 1), nn.ReLU(True), conv_bn(width, width, 3, stride)
        body = *narrow, nn.ReLU(True), conv_bn(width, 4 * width, 1)
        shortcut = conv_bn(n_in, 4 * width, 1, stride) if is_first else None
        layers += [WithShortcut(body, shortcut), nn.ReLU(True)]
        n_in = 4 * width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(n_in, 1000)
    model = channels_last(nn.Sequential(*layers, *head))
    x, t = channels_last(randn(batch, 3, size, size)), randint(1000, [batch])
    optimizer = optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    return training_step(optimizer, lambda: F.cross_entropy(model(x), t))


def published(name, batch, size):
    from pytorchcv.model_provider import get_model

    model, x = channels_last(get_model(name)), channels_last(randn(batch, 3, size, size))
    optimizer, t = optim.SGD(model.parameters(), 1e-4, 0.9, fused=True), randint(10, [batch])
    return training_step(optimizer, lambda: F.cross_entropy(model(x), t))


def mobile(batch, size, width, blocks):
    def block():
        wide = 6 * width
        expand, spread = conv_bn(width, wide, 1), conv_bn(wide, wide, 3, groups=wide)
        return WithShortcut([expand, nn.ReLU6(), spread, nn.ReLU6(), conv_bn(wide, width, 1)])

    return image_step([width], [block() for _ in range(blocks)], batch, size, True)


def lstm(batch, steps, width, vocab):
    parts = nn.Embedding(vocab, width), nn.LSTM(width, width, 2), nn.Linear(width, vocab)
    embed, rnn, scores = model = nn.ModuleList(parts)
    words, t = randint(vocab, [steps, batch]), randint(vocab, [steps * batch])

    def loss():
        return F.cross_entropy(scores(rnn(embed(words))[0].reshape(-1, width)), t)

    return training_step(adam(model), loss)


def transformer(batch, steps, width, heads):
    options = {"dropout": 0, "batch_first": True, "norm_first": True}
    layers = [nn.TransformerEncoderLayer(width, heads, 4 * width, **options) for _ in range(2)]
    model, x, t = (
        nn.Sequential(*layers),
        randn(batch, steps, width),
        randint(width, [batch * steps]),
    )
    return training_step(adam(model), lambda: F.cross_entropy(model(x).reshape(-1, width), t))


def encoder(batch, steps, width, heads, dropout, causal):
    layer = nn.TransformerEncoderLayer(width, heads, 4 * width, dropout, "gelu", batch_first=True)
    layer.dropout.p = 0.0  # BERT has none inside its feed-forward part
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    mask = nn.Transformer.generate_square_subsequent_mask(steps) if causal else None
    x, t = randn(batch, steps, width), randint(width, [batch * steps])

    def loss():
        return F.cross_entropy(model(x, mask, is_causal=causal).reshape(-1, width), t)

    return training_step(adam(model), loss)


def small_ops(batch, steps, width):
    gate, cell = model = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
    inputs = list(randn(steps, batch, width))

    def loss():
        h = torch.zeros(batch, width)
        for x in inputs:
            keep = (gate(h) + x).sigmoid()
            h = keep * h + (1 - keep) * (cell(h) + x).tanh()
        return (h * h).sum()

    return training_step(optim.SGD(model.parameters(), lr=0.01), loss)


def ctc(batch, steps, vocab, labels, as_list=True):
    scores, t = randn(steps, batch, vocab).requires_grad_(), randint(1, vocab, [batch, labels])

    def step():
        scores.grad = None
        F.ctc_loss(scores.log_softmax(-1), t, [steps] * batch, [labels] * batch).backward()

    return step


def epoch(examples, batch):
    data = torch.utils.data.TensorDataset(randn(examples, 1, 28, 28), randint(10, [examples]))
    stages = [(conv_bn(*n, 3), nn.ReLU(True), nn.MaxPool2d(2)) for n in [(1, 32), (32, 64)]]
    model = channels_last(nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(3136, 10)))
    optimizer = adam(model)

    def step():
        for x, t in torch.utils.data.DataLoader(data, batch, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(model(channels_last(x)), t).backward()
            optimizer.step()

    return step


def layer_step(layer, x, train):
    if not train:
        return inference_step(layer, x)
    wanted = [x.requires_grad_(), *layer.parameters()]
    gy = layer(x).detach().tanh()
    return lambda: torch.autograd.grad(layer(x), wanted, gy)


def convolution(batch, n_in, n_out, size, ksize, stride, pad, groups, dilate, transposed, train):
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{len(size)}d")
    layer = kind(n_in, n_out, ksize, stride, pad, dilation=dilate, groups=groups)
    x = randn(batch, n_in, *size)
    return layer_step(channels_last(layer, len(size)), channels_last(x, len(size)), train)


def linear(batch, n_in, n_out, train):
    return layer_step(nn.Linear(n_in, n_out), randn(batch, n_in), train)


def product(left, right, transposed):
    a = randn(left).mT.contiguous().mT if transposed == "left" else randn(left)
    b = randn(right).mT.contiguous().mT if transposed == "right" else randn(right)
    a, b = a.squeeze(0), b.squeeze(0)
    return lambda: a @ b


def operation(name):
    code, operands = compiled(OPERATIONS[name][1])
    tensors = {key: torch.tensor(x, requires_grad=has) for key, (x, has) in operands.items()}
    tensors = {key: x.long() if x.dtype == torch.int32 else x for key, x in tensors.items()}
    scope = {"F": F, "nn": nn, "torch": torch} | tensors

    def results():
        found = eval(code, scope)
        return [y for y in (found if isinstance(found, tuple) else [found]) if y.requires_grad]

    slopes = [randn(y.shape, dtype=y.dtype) for y in results()]

    def step():
        for x in tensors.values():
            x.grad = None
        if ys := results():
            torch.autograd.backward(ys, slopes)

    return step
