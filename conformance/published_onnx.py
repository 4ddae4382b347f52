"""Compare published ONNX files with onnxruntime: as loaded, compiled, and exported again.

python -m conformance.published_onnx [NAME ...]
"""

import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import kusari

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def sentences(n, length):
    ids = rng.integers(1000, 20000, (n, length))
    mask = np.arange(length) < length - np.arange(n)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}


def spectra(n, length):
    return {"input_features": floats(n, 80, 3000)}


def transcripts(n, length):
    """The first step of decoding for one example, and a later one, with its cache, for more."""
    past = (0, 0) if n == 1 else (length, 1500)
    feeds = {
        f"past_key_values.{layer}.{part}.{role}": floats(n, 6, count, 64)
        for layer in range(4)
        for part, count in zip(("decoder", "encoder"), past, strict=True)
        for role in ("key", "value")
    }
    return feeds | {
        "input_ids": rng.integers(0, 5000, (n, length if n == 1 else 1)),
        "encoder_hidden_states": floats(n, 1500, 384),
        "use_cache_branch": np.array([n > 1]),
    }


def phonemes(n, length):
    ids, without_noise = rng.integers(1, 100, (n, length)), np.float32([0, 1, 0])
    return {"input": ids, "input_lengths": length - np.arange(n), "scales": without_noise}


MINILM, WHISPER = "Xenova/all-MiniLM-L6-v2", "Xenova/whisper-tiny"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# Quantizing magnifies small errors, and without VNNI onnxruntime's integer products may saturate.
FILES = {
    "minilm": (MINILM, "onnx/model.onnx", sentences, 1e-4),
    "minilm-int8": (MINILM, "onnx/model_quantized.onnx", sentences, 0.1),
    "whisper-encoder": (WHISPER, "onnx/encoder_model.onnx", spectra, 1e-3),
    "whisper-decoder": (WHISPER, "onnx/decoder_model_merged.onnx", transcripts, 1e-4),
    "whisper-decoder-int8": (WHISPER, "onnx/decoder_model_merged_quantized.onnx", transcripts, 0.1),
    "piper": ("rhasspy/piper-voices", VOICE, phonemes, 1e-3),
}


def session(source):
    """Without the optimizer, which changes what quantized layers compute."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(source, options)


def error(ys, wanted):
    """Return the largest error, as a share of the largest value of its output."""
    pairs = zip(
        map(kusari.as_array, ys if isinstance(ys, tuple | list) else [ys]), wanted, strict=True
    )
    return max(
        np.abs(y - want).max() / np.abs(want).max() if y.shape == want.shape else np.inf
        for y, want in pairs
        if want.size
    )


def check(repository, file, make, tolerance):
    path = hf_hub_download(repository, file)
    link, original, first = kusari.onnx.load(path), session(path), make(1, 9)
    again = session(kusari.onnx.export(link, first, verify=False).SerializeToString())
    fast = kusari.compile(link)
    fast(**first)
    errors = []
    for feeds in make(1, 9), make(1 if make is spectra else 2, 14):
        found = link(**feeds), fast(**feeds), again.run(None, feeds)
        wanted = original.run(None, feeds)
        errors.append([error(ys, wanted) for ys in found])
    worst = np.max(errors, 0)
    return (worst <= tolerance).all(), "loaded {:.0e}, compiled {:.0e}, exported {:.0e}".format(
        *worst
    )


def main(names):
    kusari.global_config.enable_backprop = False
    failed = 0
    for name in names or FILES:
        agrees, errors = check(*FILES[name])
        failed += not agrees
        print(f"{name:22} {errors}{'' if agrees else '   WRONG'}", flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
