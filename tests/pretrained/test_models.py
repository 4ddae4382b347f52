"""`from_pretrained`, on small models whose results timm and Transformers have computed."""

import json
import pickle
import re
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import scipy.io.wavfile
from PIL import Image

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import ctc
from kusari.models import TimmResNet, from_pretrained
from kusari.utils.type_check import InvalidType
from tests.pretrained import small

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_bytes())
ENCODERS = "bert", "wav2vec2", "wav2vec2-large"


@pytest.fixture
def folder_of(tmp_path):
    def write(name, **changes):
        return small.write(tmp_path / name, small.CONFIGS[name] | changes, RECORDED[name]["shapes"])

    return write


def predicted(model, *args):
    with kusari.using_config("train", False):
        return model(*args).array


@pytest.mark.parametrize("name", RECORDED)
def test_it_computes_what_its_makers_code_does(name, folder_of):
    y = predicted(from_pretrained(folder_of(name)), *small.arguments(small.CONFIGS[name]))
    wanted = np.array(RECORDED[name]["output"])
    y = y.swapaxes(0, 1) if name.startswith("wav") else y
    np.testing.assert_allclose(y, wanted, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize("name", ENCODERS)
def test_every_weight_trains_also_after_pickling(name, folder_of):
    model = pickle.loads(pickle.dumps(from_pretrained(folder_of(name))))
    args = small.arguments(small.CONFIGS[name])
    optimizer = kusari.optimizers.AdamW(0.02, weight_decay=0.01).setup(model)
    before = (predicted(model, *args) ** 2).mean()
    for _ in range(8):
        optimizer.update(lambda: F.mean(model(*args) ** 2))
    assert (predicted(model, *args) ** 2).mean() < 0.8 * before
    assert [
        path for path, p in model.namedparams() if not p.grad.any() and "key/b" not in path
    ] == []


@pytest.mark.parametrize("name", ENCODERS)
def test_it_exports_with_free_batch_and_length(name, folder_of):
    model, args = from_pretrained(folder_of(name)), small.arguments(small.CONFIGS[name])[:2]
    proto = kusari.onnx.export(model, args, input_shapes=[("batch", "steps")] * len(args))
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    args = [np.tile(x, (2, 2))[1:, :-2] for x in args]
    (y,) = session.run(None, {x.name: a for x, a in zip(session.get_inputs(), args, strict=True)})
    np.testing.assert_allclose(y, predicted(model, *args), atol=1e-4)


def test_bert_ignores_padding_and_refuses_too_long_a_text(folder_of):
    model, (ids, mask, _) = (
        from_pretrained(folder_of("bert")),
        small.arguments(small.CONFIGS["bert"]),
    )
    alone = predicted(model, ids[1:, :3])
    np.testing.assert_allclose(predicted(model, ids, mask > 0)[1:, :3], alone, atol=1e-5)
    with pytest.raises(InvalidType, match=r"81 tokens.*80 positions"):
        model(np.zeros((1, 81), int))


def test_wav2vec2_feeds_the_decoders_the_aligner_and_the_loss(folder_of):
    folder = folder_of("wav2vec2")
    vocabulary = {"A": 3, "<pad>": 0, "|": 2, "<unk>": 1, "É": 4}
    (folder / "vocab.json").write_bytes(json.dumps(vocabulary, ensure_ascii=False).encode())
    model = from_pretrained(str(folder))
    assert model.grams == ("", "<unk>", " ", "A", "É", "<5>")
    stereo = np.random.RandomState(0).randint(-9000, 9000, (300, 2)).astype(np.int16)
    x = model.prepare(stereo, 48000)
    assert (x.shape, x.dtype) == ((100,), "f") and x.std() == pytest.approx(1, 1e-3)
    logits = predicted(model, x[None])
    assert model.count_frames([100, 19, 20]).tolist() == [len(logits), 0, 1] and model.stride == 10
    assert len(ctc.greedy_decode(logits, model.grams)) == 1
    assert [span.text for span in ctc.align(logits, ["A É"], model.grams)[0]] == list("A É")
    assert np.isfinite(float(ctc.gram_ctc_loss(logits, ["A É"], model.grams)))
    with pytest.raises(InvalidType, match="one frame takes 20"):
        model(x[None, :19])


def test_a_resnet_prepares_a_picture_in_any_form_and_takes_a_new_head(tmp_path):
    settings = {"input_size": [3, 32, 32], "crop_pct": 0.5, "mean": [0, 0, 0.5], "std": [1, 2, 0.5]}
    config = {"architecture": "resnet18", "pretrained_cfg": settings}
    model = TimmResNet(config, kusari.initializers.Zero()).freeze()
    picture = np.zeros((128, 200, 3), np.uint8)
    picture[24:104, 60:140] = 255, 255, 0  # covers the centre that is kept
    Image.fromarray(picture).save(tmp_path / "a.png")
    for form in tmp_path / "a.png", Image.fromarray(picture), picture.transpose(2, 0, 1) * 1.0:
        wanted = np.broadcast_to(np.float32([1, 0.5, -1])[:, None, None], (3, 32, 32))
        np.testing.assert_array_equal(x := model.prepare(form), wanted, strict=True)
    assert model.prepare(picture, 16, crop_ratio=1)[0, 0, 0] == 0
    model.fc = L.Linear(None, 2)
    F.sum(model(x[None])).backward()
    assert [path for path, p in model.namedparams() if p.requires_grad] == ["/fc/W", "/fc/b"]


@pytest.mark.parametrize(
    "name, changes",
    [
        ("bert", {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}),
        ("bert", {"model_type": None, "architecture": "resnet50d"}),
        ("bert", {"position_embedding_type": "relative_key"}),
        ("bert", {"hidden_act": "mish"}),
        ("wav2vec2", {"architectures": ["Wav2Vec2ForPreTraining"]}),
    ],
)
def test_another_architecture_is_sent_to_onnx(name, changes, folder_of):
    with pytest.raises(ValueError, match=r"kusari\.onnx\.load"):
        from_pretrained(folder_of(name, **changes))


def test_a_head_that_is_left_out_is_mentioned(folder_of):
    with pytest.warns(UserWarning, match="encoder alone"):
        from_pretrained(folder_of("bert", architectures=["BertForTokenClassification"]))


def test_an_unusable_folder_is_explained(folder_of):
    folder = folder_of("bert", hidden_size=4)
    with pytest.raises(ValueError, match=r"LayerNorm.weight: \(8,\) in the file"):
        from_pretrained(folder)
    with pytest.raises(FileNotFoundError, match="load_pytorch"):
        from_pretrained(folder / "model.safetensors")
    with pytest.raises(ValueError, match="wrong type"):
        from_pretrained(folder_of("bert", vocab_size="6"))
    (folder / "config.json").write_text('{"model_type": "bert"}', "utf-16")
    with pytest.raises(ValueError, match="lacks 'hidden_size'"):
        from_pretrained(folder)
    (folder / "model.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="no safetensors weights"):
        from_pretrained(folder)
    (folder / "config.json").write_text("[1")
    with pytest.raises(ValueError, match=r"config.json.*damaged"):
        from_pretrained(folder)


def test_a_name_is_downloaded_and_its_weights_only_if_they_are_of_use(folder_of, monkeypatch):
    folder, fetched = folder_of("bert"), []
    hub = SimpleNamespace(
        hf_hub_download=lambda name, file, revision: str(folder / file),
        snapshot_download=lambda name, revision, **_: fetched.append((name, revision)) or folder,
    )
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    assert from_pretrained("someone/small", revision="v1").size == 8
    shutil.copy(folder_of("wav2vec2", model_type="hubert") / "config.json", folder)
    with pytest.raises(ValueError, match="architecture"):
        from_pretrained("someone/other")
    with pytest.raises(FileNotFoundError):
        from_pretrained("./someone")
    assert fetched == [("someone/small", "v1")]
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match="'pretrained' extra"):
        from_pretrained("someone/small")


@pytest.mark.parametrize("name", ["resnet18", *ENCODERS])
def test_it_compiles(name, folder_of):
    model, args = from_pretrained(folder_of(name)), small.arguments(small.CONFIGS[name])
    compiled = kusari.compile(model)
    with kusari.no_backprop_mode():
        for _ in range(3):
            args = [x[::-1].copy() for x in args]
            np.testing.assert_allclose(
                predicted(compiled, *args), predicted(model, *args), 1e-3, 1e-4
            )
    assert kusari.kernels.native.module is None or "are compiled" in compiled.explain()


def run_example(name, monkeypatch, *args):
    script = str(Path(__file__).parents[2] / "examples" / name)
    monkeypatch.setattr(sys, "argv", [script, *map(str, args)])
    return runpy.run_path(script, run_name="__main__")


def test_the_example_that_transcribes(folder_of, tmp_path, monkeypatch, capsys):
    folder, wav = folder_of("wav2vec2"), tmp_path / "a.wav"
    (folder / "vocab.json").write_text(json.dumps({c: i for i, c in enumerate("_|ABCD")}))
    scipy.io.wavfile.write(wav, 8000, np.random.RandomState(0).randn(5500).astype("f"))
    options = "--model", folder, "--out", tmp_path, "--text", "Bad, cab!"
    names = run_example("transcribe.py", monkeypatch, wav, *options)
    assert re.search(r"s  BAD\n.*s  CAB\n", capsys.readouterr().out)
    assert (tmp_path / "transcript.png").read_bytes().startswith(b"\x89PNG")
    model = from_pretrained(folder)
    assert len(names["logits_of"](model, np.ones(11000, "f"))) == model.count_frames(11000) > 1000


def test_the_example_that_fine_tunes(folder_of, tmp_path, monkeypatch, capsys):
    for i in range(6):
        colour = ("red", "blue")[i % 2]
        (tmp_path / "data" / colour).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30), colour).save(tmp_path / "data" / colour / f"{i}.png")
    folder = folder_of("resnet18", pretrained_cfg={"input_size": [3, 32, 32]})
    options = "--model", folder, "--out", tmp_path, "--epochs", 8
    run_example("fine_tune_resnet.py", monkeypatch, tmp_path / "data", *options)
    assert "2 of 2 held-out" in capsys.readouterr().out
    assert (tmp_path / "grad_cam.png").read_bytes().startswith(b"\x89PNG")
