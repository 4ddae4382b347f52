"""Small models whose batch axis is hard to follow, each with a maker of its arguments."""

import numpy as np

import kusari
import kusari.functions as F
import kusari.links as L


def floats(*shape):
    return np.random.randn(*shape).astype(np.float32)


def ids(*shape):
    return np.random.randint(0, 9, shape).astype(np.int32)


class Net(kusari.Chain):
    """Runs ``body(self, *args)`` with the given links."""

    def __init__(self, body, **links):
        super().__init__(**links)
        self.body = body

    def forward(self, *args, **kwargs):
        return self.body(self, *args, **kwargs)


def convolutional(m, x):
    h = F.max_pooling_2d(F.relu(m.bn(m.conv(x))), 3, 2)
    return F.softmax(m.fc(F.dropout(h.reshape(len(x), -1))))


def unrolled(m, x):
    m.cell.reset_state()
    return F.stack([m.cell(step) for step in x])


def merged_with_time(m, x):
    steps, batch, _ = x.shape
    h = F.cumsum(x, 0).reshape(steps * batch, -1)
    return m.fc(h).reshape(steps, batch, -1)


def tagger(m, words):
    _, _, ys = m.lstm(None, None, [F.dropout(m.embed(sentence)) for sentence in words])
    return F.stack([m.out(y) for y in ys])


def time_major_gru(m, x, h):
    h, ys = m.gru(h, F.separate(x, 1))
    return {"state": h, "y": F.stack(ys, 1)}


def attending(m, x, mask):
    heads = m.fc(x, n_batch_axes=2).reshape(len(x), -1, 2, 3).transpose(0, 2, 1, 3)
    y = F.scaled_dot_product_attention(heads, heads, heads, mask[:, None, None], causal=True)
    return F.gelu(y.transpose(0, 2, 1, 3).reshape(len(x), -1, 6))


def transformer(m, words, present):
    h = m.embed(words) + m.positions(np.arange(words.shape[1]))
    for block in m.blocks:
        earlier = np.tri(words.shape[1], dtype=bool) if block is m.blocks[0] else None
        h = h + block.attention(
            block.norm(h), mask=earlier, key_mask=present, causal=earlier is None
        )
        h = h + block.narrow(F.gelu(block.widen(F.rms_normalization(h), 2)), 2)
    return F.log_softmax(F.einsum("btd,vd->btv", h, m.embed.W), -1)


def block():
    return kusari.Chain(
        norm=Net(
            lambda m, x: m.rows(x.reshape(-1, 8)).reshape(x.shape), rows=L.LayerNormalization(8)
        ),
        attention=L.MultiHeadAttention(8, 2),
        widen=L.Linear(8, 16),
        narrow=L.Linear(16, 8),
    )


def summarized(m, x):
    _, _, ys = m.lstm(None, None, list(x))
    return F.stack([F.softmax(y[-1], 0) for y in ys]), F.stack([F.mean(y, 0) for y in ys], 1)


def stepwise(m, x):
    h = np.zeros((1, len(x), 2), np.float32)
    _, ys = F.n_step_rnn(1, 0, h, m.rnn.ws, m.rnn.bs, F.transpose_sequence(F.separate(x)))
    return F.pad_sequence(F.transpose_sequence(ys))


def own_constants(m, x, t):
    rows = np.tile(np.arange(3, dtype="f"), (len(x), 1))
    picked = (x + rows + np.ones_like(x.array))[np.arange(len(x)), t]
    return picked, F.sum(picked) / len(x), x[:, ::-1][:, :2], x[1:]


# name: (makes the model, makes arguments for a batch size, each input's batch axis)
MODELS = {
    "convolutional": (
        lambda: Net(
            convolutional,
            conv=L.Convolution2D(None, 4, 3, pad=1),
            bn=L.BatchNormalization(axis=(0, 2, 3)),
            fc=L.Linear(5),
        ),
        lambda n: (floats(n, 4, 8, 8),),
        [0],
    ),
    "time-major": (lambda: Net(unrolled, cell=L.LSTM(3, 2)), lambda n: (floats(4, n, 3),), [1]),
    "merged with time": (
        lambda: Net(merged_with_time, fc=L.Linear(3, 2)),
        lambda n: (floats(4, n, 3),),
        [1],
    ),
    "side input": (
        lambda: Net(lambda m, x, memory: F.softmax(x @ memory.T) @ memory),
        lambda n: (floats(n, 3), floats(4, 3)),
        [0, None],
    ),
    "tagger": (
        lambda: Net(
            tagger, embed=L.EmbedID(9, 3), lstm=L.NStepBiLSTM(2, 3, 4, 0.5), out=L.Linear(8, 5)
        ),
        lambda n: (ids(n, 6),),
        [0],
    ),
    "time-major with state": (
        lambda: Net(time_major_gru, gru=L.NStepBiGRU(2, 3, 2, 0)),
        lambda n: (floats(4, n, 3), floats(4, n, 2)),
        [1, 1],
    ),
    "attention": (
        lambda: Net(attending, fc=L.Linear(3, 6)),
        lambda n: (floats(n, 4, 3), floats(n, 4) > -0.5),
        [0, 0],
    ),
    "transformer": (
        lambda: Net(
            transformer,
            embed=L.EmbedID(9, 8),
            positions=L.EmbedID(20, 8),
            blocks=kusari.ChainList(block(), block()),
        ),
        lambda n: (ids(n, 4), floats(n, 4) > -0.5),
        [0, 0],
    ),
    "transposed sequences": (
        lambda: Net(stepwise, rnn=L.NStepRNNTanh(1, 3, 2, 0)),
        lambda n: (floats(n, 4, 3),),
        [0],
    ),
    "summary of each sequence": (
        lambda: Net(summarized, lstm=L.NStepLSTM(1, 3, 2, 0)),
        lambda n: (floats(n, 4, 3),),
        [0],
    ),
    "pairs of examples": (
        lambda: Net(lambda m, x: F.flatten(x @ x.T)),
        lambda n: (floats(n, 3),),
        [0],
    ),
    "added to each example": (
        lambda: Net(lambda m, x, positions: x + positions),
        lambda n: (floats(n, 4, 3), floats(4, 3)),
        [0, None],
    ),
    "own constants": (lambda: Net(own_constants), lambda n: (floats(n, 3), ids(n) % 3), [0, 0]),
    "loss": (
        lambda: L.Classifier(L.Linear(3, 9)),
        lambda n: (floats(n, 3), ids(n)),
        [0, 0],
    ),
}


def predicted(model, args):
    """The model's outputs in test mode, as a list of arrays."""
    with kusari.using_config("train", False):
        out = model(*map(kusari.Variable, args))
    out = out.values() if isinstance(out, dict) else out if isinstance(out, tuple) else [out]
    return [y.array for y in out]
