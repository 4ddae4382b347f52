"""Models to export, among them every kind whose batch axis NNabla's own writer gets wrong.

Each entry makes a model and the shapes of its inputs, where B is the batch size.
"""

import numpy as np

import kusari
import kusari.functions as F
import kusari.links as L

B = "batch"
MODELS = {}


class Model(kusari.ChainList):
    def __init__(self, compute, *links):
        super().__init__(*links)
        self.compute = compute

    def forward(self, *xs):
        return self.compute(*xs, *self)


def model(name, shapes, compute, links=tuple, saved_at=4):
    MODELS[name] = lambda: Model(compute, *links()), shapes, saved_at


def arguments(shapes, batch):
    """A shape that ends in int holds indexes below 5."""
    rng = np.random.RandomState(batch)
    arrays = []
    for shape in shapes:
        lengths = [batch if n == B else n for n in shape if n is not int]
        x = rng.randint(0, 5, lengths) if int in shape else rng.standard_normal(lengths)
        arrays.append(x.astype(np.int32 if int in shape else np.float32))
    return tuple(arrays)


def linear():
    return [L.Linear(3, 2)]


def weight(*shape):
    return lambda: [L.Parameter(np.random.standard_normal(shape).astype(np.float32))]


def trained_norm(size):
    norm = L.BatchNormalization(size)
    for array in norm.avg_mean, norm.avg_var, norm.gamma.array, norm.beta.array:
        array[...] = np.random.uniform(0.5, 1.5, size)
    return norm


def tagger(ids, embed, rnn):
    return F.stack(rnn(*(None,) * (1 + ("LSTM" in type(rnn).__name__)), F.separate(embed(ids)))[-1])


def unrolling(x, h, c, lstm):
    h, c, ys = F.n_step_lstm(2, 0, h, c, lstm.ws, lstm.bs, F.separate(x))
    return {"y": F.stack(ys), "h": h, "c": c}


def stepping(x, lstm):
    lstm.reset_state()
    return F.stack([lstm(step) for step in F.separate(x, 1)], 1)


def attention(x, qkv, norm):
    heads = qkv(x, n_batch_axes=2).reshape(len(x), 5, 3, 2, 2).transpose(2, 0, 3, 1, 4)
    y = F.scaled_dot_product_attention(*F.separate(heads), causal=True)
    return F.gelu(norm((x + y.transpose(0, 2, 1, 3).reshape(x.shape)).reshape(-1, 4)))


def convolving(x, conv, norm, deconv, fc):
    h = F.max_pooling_2d(F.relu(norm(conv(x))), 3, 2)
    h = F.resize_images(F.unpooling_2d(deconv(h), 2, cover_all=False), (5, 4))
    return F.softmax(fc(F.local_response_normalization(F.average_pooling_2d(h, 2, 1, 1), 3)))


model("no base axis", [(B, 3)], lambda x: F.tanh(x) * 2)
model(
    "time first",
    [(5, B, 3)],
    lambda x, p: F.matmul(x, p.W) + F.sum(x, (0, 2))[:, None] * p.W[:1] + x[4, :, :2],
    weight(3, 2),
)
model("time equals batch", [(4, B, 3)], lambda x, fc: fc(F.cumsum(x, 0), n_batch_axes=2), linear)
model("merged and back", [(B, 5, 3)], lambda x, fc: fc(x.reshape(-1, 3)).reshape(-1, 5, 2), linear)
model("merged", [(B, 5, 3)], lambda x, fc: fc(x.reshape(len(x) * 5, 3)), linear)
model("reshaped to time first", [(B, 6)], lambda x: x.reshape(2, len(x), 3))
model("two batch axes", [(B, 5, 3)], lambda x, fc: fc(x, n_batch_axes=2), linear)
model("side input of as many rows", [(B, 3), (4, 3)], lambda x, s: F.linear(x, s) + np.ones(4, "f"))
model("side input of one row", [(B, 3), (1, 3)], lambda x, s: x + s.reshape(3), saved_at=1)
model("slice", [(B, 6)], lambda x: x[:, :3])
model("reversed", [(B, 3)], lambda x, fc: fc(x[:, ::-1]) + x[:, 2:0:-1], linear)
model("constant", [(B, 3)], lambda x: F.concat([x, np.ones((len(x), 2), "f")]))
model(
    "broadcast weight",
    [(B, 3)],
    lambda x, p: F.concat([x, F.broadcast_to(p.W, (len(x), 2))]),
    weight(2),
)
model("tiled weight", [(B, 3)], lambda x, p: F.concat([x, F.tile(p.W, (len(x), 1))]), weight(1, 2))
model("later broadcast", [(B, 3)], lambda x, p: F.broadcast_to(p.W, (2, len(x), 3)) * x, weight(3))
model("batch as a number", [(B, 3)], lambda x: F.sum(x) / len(x))
model("all but the last row", [(B, 3)], lambda x, fc: fc(x[1:] - x[: len(x) - 1]), linear)
model("picked", [(B, 5), (B, int)], lambda x, t: F.select_item(x, t))
model("loss", [(B, 5), (B, int)], F.softmax_cross_entropy)
model("best", [(B, 5)], lambda x: {"class": F.argmax(x, 1), "top": F.topk(x, 2)[0], "x": x})
model(
    "tied",
    [(B, 2, int)],
    lambda t, e: F.linear(e(t), e.W, n_batch_axes=2),
    lambda: [L.EmbedID(5, 3)],
)
for rnn in L.NStepBiLSTM, L.NStepGRU, L.NStepBiRNNTanh:
    model(rnn.__name__, [(B, 3, int)], tagger, lambda rnn=rnn: [L.EmbedID(5, 3), rnn(2, 3, 4, 0)])
model(
    "time first with given states",
    [(3, B, 2), (2, B, 3), (2, B, 3)],
    unrolling,
    lambda: [L.NStepLSTM(2, 2, 3, 0)],
)
model("stateful LSTM", [(B, 2, 3)], stepping, lambda: [L.LSTM(3, 2)])
model("attention", [(B, 5, 4)], attention, lambda: [L.Linear(4, 12), L.LayerNormalization(4)])
model(
    "convolutions",
    [(B, 2, 8, 7)],
    convolving,
    lambda: [
        L.Convolution2D(2, 4, 3, pad=1),
        trained_norm(4),
        L.Deconvolution2D(4, 3, 3, 2),
        L.Linear(2),
    ],
)
