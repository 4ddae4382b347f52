"""The makers' side of `conformance.pretrained`. It runs where timm and Transformers are."""

import copy
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image

from tests.pretrained import small

CLASSES = {"bert": "BertModel", "wav2vec2": "Wav2Vec2ForCTC"}
TEXTS = ["A chain is as strong as its weakest link.", "Short."]


def results(model, args):
    wide = tuple(x.astype(np.float64) if x.dtype.kind == "f" else x for x in args)
    exact = results_as_typed(copy.deepcopy(model).double(), wide)
    return results_as_typed(model, args) | {"float64": exact}


def results_as_typed(model, args):
    """Return the output in test mode, and the gradients of a fixed projection of it."""
    y = model.eval()(*map(torch.from_numpy, args))
    y = y if isinstance(y, torch.Tensor) else y[0]
    projection = small.weight("projection", y.shape)
    if isinstance(model, transformers.BertModel):  # the states at padding mean nothing
        projection *= args[1][..., None]
    (y * torch.from_numpy(projection)).sum().backward()
    grads = {n: p.grad.numpy() for n, p in model.named_parameters() if p.grad is not None}
    return {"args": args, "output": y.detach().numpy(), "projection": projection, "grads": grads}


def with_drawn_weights(config, folder):
    if "architecture" in config:
        model = timm.create_model(config["architecture"], num_classes=config["num_classes"])
    else:
        kind = getattr(transformers, CLASSES[config["model_type"]])
        model = kind(kind.config_class(**config))
    state = {n: x for n, x in model.state_dict().items() if x.is_floating_point()}
    for name, x in state.items():
        x.copy_(torch.from_numpy(small.weight(name, tuple(x.shape))))
    shapes = [" ".join(map(str, (name, *x.shape))) for name, x in state.items()]
    small.write(folder, config, shapes)
    return results(model, small.arguments(config)) | {"shapes": shapes}


def published(name):
    rng = np.random.RandomState(0)
    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True)
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        blobs = Image.fromarray(rng.randint(256, size=(9, 9, 3), dtype=np.uint8))
        raw = [(np.asarray(blobs.resize(size)),) for size in ((640, 427), (201, 333), (96, 96))]
        args = (np.stack([prepare(Image.fromarray(x)).numpy() for (x,) in raw]),)
        return results(model, args) | {"raw": raw}
    kind = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())["model_type"]
    model = getattr(transformers, CLASSES[kind]).from_pretrained(name)
    if kind == "bert":
        tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True)
        return results(model, (np.array(tokens["input_ids"]), np.array(tokens["attention_mask"])))
    seconds = np.arange(16000) / 16000
    sound = (np.sin(900 * seconds**2) / 3 + rng.randn(16000) / 20).astype("f")
    prepare = transformers.AutoFeatureExtractor.from_pretrained(name)
    args = (prepare(sound, sampling_rate=16000, return_tensors="np")["input_values"],)
    return results(model, args) | {"raw": [(sound, 16000)]}


def main():
    """Answer each request on the standard input, a name and a config or None, in a file."""
    folder = Path(sys.argv[1])
    for name, config in map(json.loads, sys.stdin):
        found = with_drawn_weights(config, folder / "model") if config else published(name)
        (folder / "results.pkl").write_bytes(pickle.dumps(found))
        del found
        print("done", flush=True)


if __name__ == "__main__":
    main()
