"""Give a published ONNX model a new head, fine-tune it, compile it, and export it again.

    pip install huggingface_hub 'tokenizers>=1'
    python examples/onnx_fine_tuning.py FOLDER

It downloads all-MiniLM-L6-v2 (Sentence Transformers, Apache 2.0; 90 MB), keeps its first three
layers, and teaches them to tell which module of Python's library a docstring is from. The result
is FOLDER/tuned.onnx.
"""

import argparse
import importlib
import inspect
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import kusari
import kusari.functions as F
import kusari.links as L

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FEATURES = "/encoder/layer.2/output/LayerNorm/Add_1_output_0"  # a value's name in the file
MODULES = "math", "os", "codecs", "inspect", "operator"


class Tuned(kusari.Chain):
    def __init__(self, body: kusari.Link, classes: int) -> None:
        super().__init__()
        with self.init_scope():
            self.body = body
            self.head = L.Linear(384, classes)

    def forward(self, ids, mask):
        words = self.body(input_ids=ids, attention_mask=mask, token_type_ids=ids * 0)
        weights = F.cast(mask, np.float32)[:, :, None]
        return self.head(F.sum(words * weights, 1) / F.sum(weights, 1))


def docstrings() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the tokens, their mask and the module's number for each docstring, shuffled."""
    labelled = {
        inspect.getdoc(function): label
        for label, name in enumerate(MODULES)
        for _, function in inspect.getmembers(importlib.import_module(name), inspect.isroutine)
        if inspect.getdoc(function)
    }
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    texts, order = tokenizer.encode_batch(list(labelled)), np.random.permutation(len(labelled))
    columns = (
        [t.ids[:24] for t in texts],
        [t.attention_mask[:24] for t in texts],
        [*labelled.values()],
    )
    return tuple(np.array(column, np.int64)[order] for column in columns)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args(argv).folder
    folder.mkdir(parents=True, exist_ok=True)
    np.random.seed(0)
    ids, mask, labels = docstrings()

    published = kusari.onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    model = Tuned(published.up_to(FEATURES), len(MODULES))
    optimizer = kusari.optimizers.Adam(1e-4).setup(model)

    def loss(rows):
        return F.softmax_cross_entropy(model(ids[rows], mask[rows]), labels[rows])

    for _ in range(60):
        optimizer.update(loss, np.random.randint(100, len(ids), size=16))

    unseen = {"ids": ids[:100], "mask": mask[:100]}
    with kusari.no_backprop_mode():
        scores = kusari.compile(model)(**unseen).array
    print(f"Compiled, it gets {np.mean(scores.argmax(1) == labels[:100]):.0%} of 100 unseen right.")

    path, example = folder / "tuned.onnx", {"ids": ids[:2], "mask": mask[:2]}
    kusari.onnx.export(model, example, path, input_shapes=[("batch", "words")] * 2)
    (again,) = onnxruntime.InferenceSession(path).run(None, unseen)
    print(f"In onnxruntime, {path} differs from that by {np.abs(again - scores).max():.1e}.")


if __name__ == "__main__":
    main()
