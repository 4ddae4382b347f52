"""Train a character-level speech recognizer with CTC or Gram-CTC, and draw an alignment.

    python examples/spoken_digits.py free-spoken-digit-dataset/recordings --loss gram-ctc

The data is the Free Spoken Digit Dataset by Zohar Jackson and its contributors (CC BY-SA 4.0),
https://github.com/Jakobovski/free-spoken-digit-dataset. Takes 0 to 4 are its test set.
"""

from __future__ import annotations

import argparse
import re
import time
import wave
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import ctc
from kusari.utils.extras import require
from kusari.utils.files import replacing

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
BANDS, HOP_SECONDS, STRIDE, BATCH = 40, 0.01, 2, 16


class Recording(NamedTuple):
    features: np.ndarray
    text: str
    take: int


def log_mel(samples: np.ndarray, rate: int) -> np.ndarray:
    """Return ``(frames, BANDS)`` energies up to 4 kHz, scaled to mean 0 and variance 1."""
    size = round(0.032 * rate)
    padded = np.pad(samples / 32768, size // 2 + 1)
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[:: round(HOP_SECONDS * rate)]
    power = abs(np.fft.rfft(frames * np.hanning(size))) ** 2
    mels = np.log1p(np.fft.rfftfreq(size, 1 / rate) / 700)
    centres, gap = np.linspace(0, np.log1p(4000 / 700), BANDS + 2, retstep=True)
    energy = np.log(power @ np.maximum(1 - abs(mels[:, None] - centres[1:-1]) / gap, 0) + 1e-6)
    return ((energy - energy.mean()) / (energy.std() + 1e-5)).astype(np.float32)


def read_folder(folder: Path) -> Iterator[Recording]:
    """Read the files named DIGIT_SPEAKER_TAKE.wav, in subfolders too."""
    for path in sorted(folder.rglob("*")):
        if not (name := re.fullmatch(r"(\d)_.+_(\d+)\.wav", path.name, re.IGNORECASE)):
            continue
        try:
            with wave.open(str(path)) as file:
                channels, width, rate, count = file.getparams()[:4]
                data = file.readframes(count)
        except (wave.Error, EOFError) as error:
            raise ValueError(f"{path.name} is no PCM WAV file ({error})") from None
        if width != 2 or rate < 8000 or len(data) != count * channels * width:
            raise ValueError(f"{path.name} must be whole, with 16-bit samples at 8 kHz or more")
        samples = np.frombuffer(data, "<i2").reshape(-1, channels).mean(1)
        yield Recording(log_mel(samples, rate), WORDS[int(name[1])], int(name[2]))


def read_archive(path: Path) -> Iterator[Recording]:
    """Read an npz file in which recording i is ``audio[offsets[i]:offsets[i + 1]]``."""
    keys = "audio", "offsets", "digit", "take", "sample_rate"
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is neither a folder nor an npz file")
    with np.load(path) as archive:
        if missing := [key for key in keys if key not in archive]:
            raise ValueError(f"it lacks the arrays {missing}")
        audio, offsets, digits, takes, rate = (archive[key] for key in keys)
    for start, stop, digit, take in zip(offsets[:-1], offsets[1:], digits, takes, strict=True):
        yield Recording(log_mel(audio[start:stop], int(rate)), WORDS[digit], int(take))


class Recognizer(kusari.Chain):
    def __init__(self, symbols: int, width: int = 96) -> None:
        super().__init__()
        with self.init_scope():
            self.conv = L.Convolution1D(BANDS, width, 5, STRIDE, 2)
            self.rnn = L.NStepBiLSTM(1, width, width, 0.0)
            self.out = L.Linear(2 * width, symbols)

    def forward(self, features: list[np.ndarray]) -> tuple[kusari.Variable, list[int]]:
        """Return logits ``(time, batch, symbols)``, and each recording's number of frames."""
        lengths = [-(-len(x) // STRIDE) for x in features]
        h = F.relu(self.conv(F.pad_sequence(features).transpose(0, 2, 1))).transpose(0, 2, 1)
        _, _, hs = self.rnn(
            None, None, [x[:n] for x, n in zip(F.separate(h), lengths, strict=True)]
        )
        h = F.dropout(F.pad_sequence(hs), 0.2)
        return self.out(h, n_batch_axes=2).transpose(1, 0, 2), lengths


def varied(features: np.ndarray) -> np.ndarray:
    """Change the tempo and hide a few bands, so that a few hundred recordings are enough."""
    count = max(1, round(len(features) * np.random.uniform(0.85, 1.2)))
    features = features[np.linspace(0, len(features) - 1, count).round().astype(int)]
    band = np.random.randint(BANDS)
    features[:, band : band + np.random.randint(7)] = 0
    return features


def train(model: Recognizer, grams: ctc.GramSet, recordings: list[Recording], epochs: int) -> None:
    optimizer = kusari.optimizers.Adam().setup(model)
    optimizer.add_hook(kusari.optimizer_hooks.GradientClipping(5))
    for epoch in range(epochs):
        optimizer.alpha = 2.5e-3 * (1 + np.cos(np.pi * epoch / epochs))
        order, losses = np.random.permutation(len(recordings)), []
        for start in range(0, len(order), BATCH):
            batch = [recordings[i] for i in order[start : start + BATCH]]
            logits, lengths = model([varied(r.features) for r in batch])
            # With single characters for grams, this is plain CTC.
            texts = [r.text for r in batch]
            loss = ctc.gram_ctc_loss(logits, texts, grams, lengths, zero_infinity=True)
            model.cleargrads()
            loss.backward()
            optimizer.update()
            losses.append(loss.item())
        print(f"epoch {epoch + 1:3}  loss {np.mean(losses):7.3f}", flush=True)


def predict(model: Recognizer, recordings: list[Recording]) -> tuple[np.ndarray, list[int]]:
    with kusari.no_backprop_mode(), kusari.using_config("train", False):
        logits, lengths = model([r.features for r in recordings])
    return logits.array, lengths


def report(name: str, recordings: list[Recording], texts: list) -> None:
    wanted = [r.text for r in recordings]
    right, errors = 1 - ctc.word_error_rate(wanted, texts), ctc.character_error_rate(wanted, texts)
    print(f"{name:8} {right:6.1%} of words right, character error rate {errors:.1%}")


def draw(path: Path, recording: Recording, spans: list[ctc.Span]) -> None:
    figure = require("matplotlib.figure", "plot", "Drawing").Figure((8, 3.2), layout="constrained")
    axes, step = figure.subplots(), STRIDE * HOP_SECONDS
    extent = (0, len(recording.features) * HOP_SECONDS, 0, BANDS)
    axes.imshow(recording.features.T, origin="lower", aspect="auto", extent=extent, cmap="magma")
    for span in spans:
        axes.axvspan(span.start * step, span.stop * step, facecolor="#ffffff40", edgecolor="white")
        axes.text((span.start + span.stop) / 2 * step, BANDS + 1, span.text, ha="center", size=14)
    axes.set(xlabel="seconds", ylabel="mel band", xlim=extent[:2])
    axes.set_title(f'Forced alignment of "{recording.text}"', pad=24)
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder of WAV files, or an npz file of them")
    parser.add_argument("--loss", choices=["ctc", "gram-ctc"], default="ctc")
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("result"), help="a folder for the picture")
    args = parser.parse_args()
    started = time.perf_counter()
    try:
        require("matplotlib", "plot", "Drawing the alignment")
        recordings = list((read_folder if args.data.is_dir() else read_archive)(args.data))
        training, test = ([r for r in recordings if (r.take < 5) == held] for held in (False, True))
        if not training or not test:
            raise ValueError(
                f"it has {len(test)} recordings of takes 0 to 4 and {len(training)} of later "
                "takes, but both are needed. A file's name is like 7_jackson_32.wav"
            )
        args.out.mkdir(parents=True, exist_ok=True)
    except ImportError as error:
        parser.error(str(error))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        parser.error(f"cannot train on {args.data}: {error}")

    np.random.seed(args.seed)
    grams = ctc.GramSet.from_corpus(WORDS, max_length=1 if args.loss == "ctc" else 3)
    model = Recognizer(len(grams))
    print(f"{len(training)} recordings to train on, {len(test)} to test; {len(grams)} symbols")
    train(model, grams, training, args.epochs)
    if args.loss == "gram-ctc":
        batches = (predict(model, training[i : i + 256]) for i in range(0, len(training), 256))
        kept = ctc.keep_emitted(grams, batches, min_count=5)
        print("The longer grams in use:", *(gram for gram in kept if len(gram) > 1))

    logits, lengths = predict(model, test)
    report("greedy", test, ctc.greedy_decode(logits, grams, lengths))
    best = ctc.beam_search(logits, grams, lengths, lexicon=WORDS, max_symbols=None)
    report("lexicon", test, [found[0].text if found else "" for found in best])

    shown = max(test, key=lambda r: (len(set(r.text)), len(r.features) < 70, len(r.features)))
    (spans,) = ctc.align(predict(model, [shown])[0], [shown.text], grams)
    draw(args.out / "alignment.png", shown, spans or [])
    print(f"Drew {args.out / 'alignment.png'}; {time.perf_counter() - started:.0f} s in all")


if __name__ == "__main__":
    main()
