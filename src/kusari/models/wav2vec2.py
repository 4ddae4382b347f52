"""wav2vec 2.0 with a CTC head (Baevski et al., 2020)."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kusari import functions as F
from kusari.autograd import Operand, Parameter, Variable
from kusari.configuration import get_dtype
from kusari.datasets.audio import as_mono, resampled
from kusari.functions.checks import check_ndim
from kusari.initializers import HeNormal, Normal
from kusari.links import Convolution1D, GroupNormalization, LayerNormalization, Linear
from kusari.links.chain import Chain, ChainList
from kusari.links.link import Link
from kusari.links.sequential import Sequential
from kusari.models.settings import chosen
from kusari.models.transformer import EncoderLayer, activation, as_bools, dropped
from kusari.utils.array import Array
from kusari.utils.type_check import InvalidType

_DEFAULTS = {
    **dict.fromkeys(("activation_dropout", "attention_dropout", "hidden_dropout"), 0.1),
    "final_dropout": 0.1,
    "feat_proj_dropout": 0.0,
    "conv_bias": False,
    "conv_dim": (512,) * 7,
    "conv_kernel": (10, 3, 3, 3, 3, 2, 2),
    "conv_stride": (5, 2, 2, 2, 2, 2, 2),
    "do_normalize": True,
    "do_stable_layer_norm": False,
    "layer_norm_eps": 1e-5,
    "num_conv_pos_embedding_groups": 16,
    "num_conv_pos_embeddings": 128,
    "sampling_rate": 16000,
}
_RENAMED = {
    r"^wav2vec2\.feature_extractor\.conv_layers": "features",
    r"^wav2vec2\.feature_projection\.layer_norm": "feature_norm",
    r"^wav2vec2\.feature_projection\.": "",
    r"^wav2vec2\.encoder\.layer_norm": "encoder_norm",
    r"^wav2vec2\.encoder\.": "",
    r"^pos_conv_embed\.conv": "positions",
    r"weight_g$|parametrizations\.weight\.original0": "length",
    r"weight_v$|parametrizations\.weight\.original1": "direction",
    r"^(features\.\d+)\.layer_norm": r"\1.norm",
    r"\.layer_norm": ".attention_norm",
    "final_layer_norm": "output_norm",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "output",
    r"feed_forward\.intermediate_dense": "expand",
    r"feed_forward\.output_dense": "contract",
    "^lm_head": "head",
}


class _FeatureLayer(Chain):
    """One of the convolutions that turn samples into frames."""

    norm: Any

    def __init__(self, config: Mapping[str, Any], i: int, initialW: Any) -> None:
        super().__init__()
        before, size = (1, *config["conv_dim"])[i : i + 2]
        window = config["conv_kernel"][i], config["conv_stride"][i]
        self.activation = activation(config, "feat_extract_activation")
        with self.init_scope():
            self.conv = Convolution1D(before, size, *window, 0, not config["conv_bias"], initialW)
            if chosen(config, "feat_extract_norm", "group", "layer") == "layer":
                self.norm = LayerNormalization(size, 1e-5)
            else:
                self.norm = None if i else GroupNormalization(size, size)

    def forward(self, x: Operand) -> Variable:
        h = self.conv(x)
        if isinstance(self.norm, LayerNormalization):
            h = F.swapaxes(self.norm(F.swapaxes(h, 1, 2)), 1, 2)
        elif self.norm is not None:
            h = self.norm(h)
        return self.activation(h)


class _Positions(Link):
    """A wide convolution over time. Each tap's weights have a learnt length and direction."""

    def __init__(self, config: Mapping[str, Any], initialW: Any) -> None:
        super().__init__()
        size, taps = config["hidden_size"], config["num_conv_pos_embeddings"]
        self.groups = config["num_conv_pos_embedding_groups"]
        self.activation = activation(config, "feat_extract_activation")
        with self.init_scope():
            self.direction = Parameter(initialW, (size, size // self.groups, taps))
            self.length = Parameter(1, (1, 1, taps))
            self.b = Parameter(0, size)

    def forward(self, x: Variable) -> Variable:
        v, taps = self.direction, self.length.shape[2]
        W = v * (self.length * F.rsqrt(F.sum(F.square(v), (0, 1), keepdims=True)))
        h = F.convolution_nd(F.swapaxes(x, 1, 2), W, self.b, pad=taps // 2, groups=self.groups)
        return self.activation(F.swapaxes(h if taps % 2 else h[:, :, :-1], 1, 2))


class Wav2Vec2(Chain):
    """A speech recognizer, from sound to CTC logits. `from_pretrained` makes one.

    Args:
        config: The contents of a Hugging Face ``config.json`` and ``preprocessor_config.json``.
        initialW: The initializer of the weights; by default normal.
        grams: What each symbol spells, with "" for the blank.

    Call:
        ``model(x)`` takes ``(batch, samples)``, and returns logits ``(frames, batch, symbols)``.

    Attributes:
        grams: As given, for the decoders, the aligner and the loss of `kusari.ctc`.
        sample_rate: The samples per second that it takes.
        stride: The samples from one frame to the next.
        features: The convolutions that make frames, which fine-tuning usually freezes.
        head: The last `Linear`. Replace it, and `grams`, for another alphabet.

    ::

        model = kusari.models.from_pretrained("facebook/wav2vec2-base-960h")
        x = model.prepare(*kusari.datasets.read_wav("speech.wav"))
        with kusari.using_config("train", False):
            (text,) = kusari.ctc.greedy_decode(model(x[None]), model.grams)
    """

    def __init__(
        self, config: Mapping[str, Any], initialW: Any = None, grams: Sequence[str] | None = None
    ) -> None:
        super().__init__()
        config = {**_DEFAULTS, **config}
        chosen(config, "add_adapter", False)
        chosen(config, "adapter_attn_dim", None)
        self.grams, self.sample_rate = grams, config["sampling_rate"]
        self._standardizes, self._window, self.stride = config["do_normalize"], 1, 1
        for ksize, stride in zip(config["conv_kernel"], config["conv_stride"], strict=True):
            self._window += (ksize - 1) * self.stride
            self.stride *= stride
        self._dropouts = [config[f"{at}_dropout"] for at in ("feat_proj", "hidden", "final")]
        self._normalizes_first = config["do_stable_layer_norm"]
        dropouts: Any = tuple(config[f"{x}_dropout"] for x in ("attention", "activation", "hidden"))
        filters, weights = (HeNormal(), Normal(0.02)) if initialW is None else (initialW,) * 2
        channels, size, eps = config["conv_dim"], config["hidden_size"], config["layer_norm_eps"]
        layer = functools.partial(EncoderLayer, config, weights, dropouts, self._normalizes_first)
        with self.init_scope():
            self.features = Sequential(
                *(_FeatureLayer(config, i, filters) for i in range(len(channels)))
            )
            self.feature_norm = LayerNormalization(channels[-1], eps)
            self.projection = Linear(channels[-1], size, initialW=weights)
            self.positions = _Positions(config, weights)
            self.encoder_norm = LayerNormalization(size, eps)
            self.layers = ChainList(*(layer() for _ in range(config["num_hidden_layers"])))
            self.head = Linear(size, config["vocab_size"], initialW=weights)

    @staticmethod
    def _rename(name: str) -> str | None:
        for pattern, replacement in _RENAMED.items():
            name = re.sub(pattern, replacement, name)
        return None if name.endswith("masked_spec_embed") else name

    def prepare(self, samples: Array, rate: int) -> Array:
        """Return a recording as the model takes it.

        Args:
            samples: ``(samples,)`` or ``(samples, channels)``, as floats or a WAV file's integers.
            rate: Their number per second.

        Returns:
            ``(samples,)`` at `sample_rate`, standardized if the model was trained so.
        """
        x = resampled(as_mono(samples), rate, self.sample_rate)
        if self._standardizes and x.size:
            x = (x - x.mean(dtype=np.float64)) / np.sqrt(x.var(dtype=np.float64) + 1e-7)
        return x.astype(get_dtype())

    def count_frames(self, samples: Any) -> Any:
        """Return how many frames the logits have for a recording.

        Args:
            samples: Its number of samples, or an array of such numbers for a padded batch.

        Returns:
            The same kind, which `kusari.ctc` takes as ``input_length``.
        """
        return np.maximum((np.asarray(samples) - self._window) // self.stride + 1, 0)

    def forward(self, x: Operand, mask: Operand | None = None) -> Variable:
        """Score each symbol at each frame.

        Args:
            x: ``(batch, samples)``, each row from `prepare`, with zeros after the shorter ones.
            mask: Of that shape, and 0 or false at that padding. Give it only to a model that was
                trained with one: its ``preprocessor_config.json`` has ``return_attention_mask``.

        Returns:
            Logits ``(frames, batch, symbols)``. Time comes first, as `kusari.ctc` takes it.
        """
        check_ndim("x", x, 2, "(batch, samples)")
        if x.shape[1] < self._window:
            raise InvalidType(
                f"x {x.shape} has {x.shape[1]} samples, but one frame takes {self._window}. "
                "Pad it with zeros."
            )
        h = self.feature_norm(F.swapaxes(self.features(F.expand_dims(x, 1)), 1, 2))
        h, visible = dropped(self.projection(h, n_batch_axes=2), self._dropouts[0]), None
        if mask is not None:  # a frame counts if its last sample does
            present = as_bools(mask, x.shape)[:, self._window - 1 :: self.stride]
            h, visible = F.where(present[:, :, None], h, 0), present[:, None, None]
        h = h + self.positions(h)
        h = dropped(h if self._normalizes_first else self.encoder_norm(h), self._dropouts[1])
        for layer in self.layers:
            h = layer(h, visible)
        h = dropped(self.encoder_norm(h) if self._normalizes_first else h, self._dropouts[2])
        return F.swapaxes(self.head(h, n_batch_axes=2), 0, 1)
