"""Small models in the makers' formats, with weights drawn from their names. No Kusari here.

recorded.json holds what timm and Transformers compute from them. `conformance.pretrained --record`
writes it.
"""

import json
import math
import zlib

import numpy as np
from safetensors.numpy import save_file

_ENCODER = {
    "hidden_size": 8,
    "intermediate_size": 12,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": 6,
}
_SPEECH = _ENCODER | {
    "model_type": "wav2vec2",
    "architectures": ["Wav2Vec2ForCTC"],
    "conv_dim": [4, 6],
    "conv_kernel": [10, 3],
    "conv_stride": [5, 2],
    "num_conv_pos_embedding_groups": 2,
    "num_conv_pos_embeddings": 4,
}
CONFIGS = {
    "resnet18": {"architecture": "resnet18", "num_classes": 4},
    "resnet26": {"architecture": "resnet26", "num_classes": 4},
    "bert": _ENCODER | {"model_type": "bert", "max_position_embeddings": 80},
    "wav2vec2": _SPEECH,
    "wav2vec2-large": _SPEECH
    | {
        "conv_bias": True,
        "do_stable_layer_norm": True,
        "feat_extract_norm": "layer",
        "num_conv_pos_embeddings": 5,
    },
}


def weight(name, shape):
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    values = np.resize(rng.uniform(-1, 1, 9973).astype("f"), shape)  # a prime, so rows differ
    if len(shape) == 1 and name.endswith(("weight", "var")):
        return 1 + values / 2
    return values / (math.sqrt(math.prod(shape[1:]) / 3) if len(shape) > 1 else 4)


def write(folder, config, shapes):
    """`shapes` has a name and its lengths in each line."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    arrays = {name: weight(name, tuple(map(int, shape))) for name, *shape in map(str.split, shapes)}
    save_file(arrays, folder / "model.safetensors")
    return folder


def arguments(config):
    rng = np.random.RandomState(0)
    if "architecture" in config:
        return (rng.randn(2, 3, 64, 48).astype("f"),)
    if config["model_type"] == "bert":
        mask = (np.arange(5) < np.array([[5], [3]])).astype(np.int64)
        return rng.randint(1, 6, (2, 5)) * mask, mask, rng.randint(2, size=(2, 5))
    x, mask = rng.randn(2, 75).astype("f"), (np.arange(75) < np.array([[75], [49]])).astype(int)
    return (x, mask) if config.get("do_stable_layer_norm") else (x,)
