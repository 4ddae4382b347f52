"""BERT (Devlin et al., 2019)."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from kusari.autograd import Operand, Variable
from kusari.functions.checks import check_ndim, check_shape
from kusari.initializers import Normal
from kusari.links import EmbedID, LayerNormalization
from kusari.links.chain import Chain, ChainList
from kusari.models.settings import chosen
from kusari.models.transformer import EncoderLayer, as_bools, dropped
from kusari.utils.type_check import InvalidType

_DEFAULTS = {
    "attention_probs_dropout_prob": 0.1,
    "hidden_dropout_prob": 0.1,
    "layer_norm_eps": 1e-12,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
}
_RENAMED = {
    r"^bert\.": "",
    r"^embeddings\.LayerNorm": "embedding_norm",
    r"^embeddings\.(\w+)_embeddings": r"\1s",
    r"^encoder\.layer": "layers",
    r"attention\.self": "attention",
    r"attention\.output\.dense": "attention.output",
    r"attention\.output\.LayerNorm": "attention_norm",
    r"intermediate\.dense": "expand",
    r"output\.dense": "contract",
    r"output\.LayerNorm": "output_norm",
}


class Bert(Chain):
    """BERT's encoder, from token ids to the last hidden states. `from_pretrained` makes one.

    Args:
        config: The contents of a Hugging Face ``config.json``.
        initialW: The initializer of the weights; by default normal, with a deviation of 0.02.

    Call:
        ``model(ids, mask)`` takes two ``(batch, tokens)``, and returns ``(batch, tokens, size)``.

    Attributes:
        size: The number of features of each hidden state.
        layers: The encoder's layers, which `kusari.pick` knows as "layers/0" and so on.

    >>> sizes = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}
    >>> model = Bert({"vocab_size": 30, "num_hidden_layers": 1, **sizes})
    >>> model(np.array([[1, 7, 2, 0]]), np.array([[1, 1, 1, 0]])).shape
    (1, 4, 8)
    """

    def __init__(self, config: Mapping[str, Any], initialW: Any = None) -> None:
        super().__init__()
        config = {**_DEFAULTS, **config}
        chosen(config, "position_embedding_type", "absolute")
        chosen(config, "is_decoder", False)
        initialW = Normal(0.02) if initialW is None else initialW
        self.size, self.dropout = config["hidden_size"], config["hidden_dropout_prob"]
        dropouts = config["attention_probs_dropout_prob"], 0, self.dropout
        with self.init_scope():
            self.words = EmbedID(config["vocab_size"], self.size, initialW)
            self.positions = EmbedID(config["max_position_embeddings"], self.size, initialW)
            self.token_types = EmbedID(config["type_vocab_size"], self.size, initialW)
            self.embedding_norm = LayerNormalization(self.size, config["layer_norm_eps"])
            depth = range(config["num_hidden_layers"])
            self.layers = ChainList(*(EncoderLayer(config, initialW, dropouts) for _ in depth))

    @staticmethod
    def _rename(name: str) -> str | None:
        for pattern, replacement in _RENAMED.items():
            name = re.sub(pattern, replacement, name)
        heads = "pooler.", "cls.", "classifier.", "qa_outputs."
        return None if name.startswith(heads) or name.endswith("_ids") else name

    def forward(
        self, ids: Operand, mask: Operand | None = None, token_types: Operand | None = None
    ) -> Variable:
        """Encode a batch of texts.

        Args:
            ids: Integers ``(batch, tokens)`` from the model's tokenizer.
            mask: Of that shape: 1 or true at a token, 0 or false at padding. None means no padding.
            token_types: Of that shape: which text of a pair each token is in; by default the first.

        Returns:
            The last hidden states, ``(batch, tokens, size)``. Those at padding mean nothing.
        """
        check_ndim("ids", ids, 2, "(batch, tokens)")
        positions = self.positions.W[: ids.shape[1]]
        if len(positions) != ids.shape[1]:
            raise InvalidType(
                f"ids has {ids.shape[1]} tokens, but the model knows {len(positions)} positions. "
                "Have the tokenizer truncate the texts."
            )
        if token_types is None:
            x = self.words(ids) + (self.token_types.W[0] + positions)
        else:
            check_shape("token_types", token_types, ids.shape)
            x = self.words(ids) + self.token_types(token_types) + positions
        x = dropped(self.embedding_norm(x), self.dropout)
        visible = None if mask is None else as_bools(mask, ids.shape)[:, None, None]
        for layer in self.layers:
            x = layer(x, visible)
        return x
