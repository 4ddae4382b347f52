"""Published models, by their name on the Hugging Face hub or from a folder."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from kusari.initializers import Zero
from kusari.links.chain import Chain
from kusari.models.bert import Bert
from kusari.models.settings import USE_ONNX
from kusari.models.timm_resnet import ARCHITECTURES, TimmResNet
from kusari.models.wav2vec2 import Wav2Vec2
from kusari.serializers import load_pytorch
from kusari.serializers.entries import reading
from kusari.serializers.torch_files import refuse_torch_file
from kusari.utils.extras import require
from kusari.utils.files import PathLike
from kusari.utils.notices import warn

_FILES = [
    *("model.safetensors", "model.safetensors.index.json", "model-*.safetensors"),
    *("config.json", "preprocessor_config.json", "processor_config.json"),
    *("vocab.json", "added_tokens.json", "tokenizer_config.json"),
]


def _hub() -> Any:
    return require("huggingface_hub", "pretrained", "Downloading a model")


def _table(path: Path, required: bool = False) -> dict[str, Any]:
    if not (required or path.exists()):
        return {}
    data = path.read_bytes()
    with reading(str(path), "JSON"):
        return {**json.loads(data)}


def _family(config: dict[str, Any], name: str) -> Any:
    kind, tasks = config.get("model_type"), config.get("architectures") or []
    if config.get("architecture") in ARCHITECTURES:
        return TimmResNet
    if kind == "bert":
        if heads := [t for t in tasks if t.endswith(("Classification", "Answering", "Choice"))]:
            warn(
                f"{name} is a {heads[0]}, but you get its encoder alone. "
                "kusari.onnx.load reads the ONNX version of the whole model."
            )
        return Bert
    if kind == "wav2vec2" and tasks in ([], ["Wav2Vec2ForCTC"]):
        return Wav2Vec2
    found = config.get("architecture") or ", ".join(tasks) or kind
    raise ValueError(
        f"{name} has the architecture {found}, but from_pretrained builds only BERT, wav2vec2 for "
        f"CTC, and timm's {', '.join(ARCHITECTURES)}. {USE_ONNX}"
    )


def _grams(folder: Path, config: dict[str, Any]) -> tuple[str, ...] | None:
    """Return what each of wav2vec2's symbols spells."""
    if not (ids := _table(folder / "vocab.json")):
        return None
    tokenizer = _table(folder / "tokenizer_config.json")
    tokens = {i: token for token, i in (_table(folder / "added_tokens.json") | ids).items()}
    space = tokenizer.get("word_delimiter_token") or "|"
    grams = [tokens.get(i, f"<{i}>") for i in range(config["vocab_size"])]
    grams = [" " if gram == space else gram for gram in grams]
    grams[config.get("pad_token_id", 0)] = ""
    return tuple(map(str.lower, grams) if tokenizer.get("do_lower_case") else grams)


def _built(family: Any, config: dict[str, Any], folder: Path) -> Chain:
    if family is not Wav2Vec2:
        return family(config, Zero())
    features = _table(folder / "processor_config.json").get("feature_extractor", {})
    features = _table(folder / "preprocessor_config.json") | features
    return Wav2Vec2(config | features, Zero(), _grams(folder, config))


def from_pretrained(name_or_folder: PathLike, revision: str | None = None) -> Any:
    """Build a published model and load its weights. It needs the ``pretrained`` extra.

    Like any link, the model follows ``config.train``, which is true by default. Predict inside
    ``kusari.using_config("train", False)``.

    Args:
        name_or_folder: A name on the Hugging Face hub, whose files are downloaded once and cached.
            Or a folder with such a model's ``config.json`` and safetensors weights.
        revision: A branch, tag or commit on the hub; by default the main branch.

    Returns:
        A `TimmResNet`, as for "timm/resnet18.a1_in1k"; a `Wav2Vec2`, as for
        "facebook/wav2vec2-base-960h"; or a `Bert`, as for "sentence-transformers/all-MiniLM-L6-v2".

    Raises:
        ValueError: For any other architecture. `kusari.onnx.load` reads its ONNX version.

    ::

        model = kusari.models.from_pretrained("timm/resnet18.a1_in1k")
        with kusari.using_config("train", False):
            logits = model(model.prepare("cat.jpg")[None])
    """
    name, folder = os.fspath(name_or_folder), Path(name_or_folder)
    is_name = isinstance(name_or_folder, str) and not (name.startswith(".") or folder.anchor)
    downloads = is_name and not folder.exists() and len(folder.parts) <= 2
    if downloads:  # the weights only once it is clear that they can be used
        try:
            folder = Path(_hub().hf_hub_download(name, "config.json", revision=revision)).parent
        except Exception as error:
            error.add_note(
                f"{name!r} is no folder here, so it was taken for a name on the Hugging Face hub, "
                "such as 'timm/resnet18.a1_in1k'."
            )
            raise
    elif not (folder / "config.json").is_file():
        raise FileNotFoundError(
            f"{name} is no folder with a config.json. For a file of weights alone, build the "
            "model yourself and use kusari.serializers.load_pytorch."
        )
    config = _table(folder / "config.json", required=True)
    family = _family(config, name)
    if downloads:
        folder = Path(_hub().snapshot_download(name, revision=revision, allow_patterns=_FILES))
    if not any(folder.glob("*.safetensors*")):
        for pickled in folder.glob("*.bin"):
            refuse_torch_file(pickled)
        raise FileNotFoundError(
            f"{name} has no safetensors weights. Load it in PyTorch, and save it to a folder with "
            "save_pretrained, which writes them."
        )
    try:
        model = _built(family, config, folder)
    except KeyError as error:
        raise ValueError(f"The config.json of {name} lacks {error}.") from None
    except TypeError as error:
        raise ValueError(
            f"The config.json of {name} has a value of the wrong type: {error}. "
            "Sizes are whole numbers, without quotes."
        ) from error
    load_pytorch(folder, model, getattr(family, "_rename", None))
    return model
