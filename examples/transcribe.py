"""Transcribe English speech in a WAV file with wav2vec 2.0, and draw when each letter is said.

    pip install '.[plot,pretrained]'
    python examples/transcribe.py speech.wav [--text "what is said"]

The weights are facebook/wav2vec2-base-960h (Baevski et al., 2020; Apache 2.0).
"""

import argparse
import itertools
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import kusari
from kusari import ctc, datasets

PIECE, CONTEXT = 1000, 100  # frames; memory and the cost of attention grow with a piece
ROW_SECONDS, MOST_ROWS = 5, 6


def logits_of(model, x):
    """Run a long recording in pieces, each with some of its neighbours' sound."""
    pieces, frames = [], model.count_frames(len(x))
    with kusari.using_config("train", False), kusari.no_backprop_mode():
        for start in range(0, max(frames, 1), PIECE):
            first = max(start - CONTEXT, 0)
            sound = x[first * model.stride : (start + PIECE + CONTEXT) * model.stride]
            pieces.append(model(sound[None]).array[start - first :][:PIECE])
    return np.concatenate(pieces)


def words_of(spans):
    runs = itertools.groupby(spans, lambda span: span.text != " ")
    return [list(letters) for is_word, letters in runs if is_word]


def draw(path, samples, rate, words, frame):
    """Draw the start of the spectrogram, under the words and letters. `frame` is in seconds."""
    length = min(len(samples) / rate, ROW_SECONDS * MOST_ROWS)
    bands = datasets.log_mel(samples[: round(length * rate)], rate, 64).T
    rows = math.ceil(length / ROW_SECONDS)
    figure, span = Figure((14, 0.3 + 2.4 * rows), layout="constrained"), length / rows
    for row, axes in enumerate(figure.subplots(rows, squeeze=False).ravel()):
        shades = {"cmap": "gray_r", "vmin": bands.max() - 14}
        axes.imshow(bands, origin="lower", aspect="auto", extent=(0, length, 0, 1), **shades)
        axes.set(xlim=(row * span, (row + 1) * span), ylim=(0, 1.35), yticks=[], ylabel="mel bands")
        style = {"ha": "center", "va": "center", "parse_math": False, "clip_on": True}
        for letters in words:
            start, stop = letters[0].start * frame, letters[-1].stop * frame
            if stop < row * span or start > (row + 1) * span:
                continue
            axes.axvspan(start, stop, color="tab:blue", alpha=0.15, linewidth=0)
            word = "".join(letter.text for letter in letters).lower()
            axes.text((start + stop) / 2, 1.26, word, color="tab:blue", weight="bold", **style)
            for letter in letters:
                middle = (letter.start + letter.stop) / 2 * frame
                axes.plot([middle] * 2, [0.94, 1.03], color="tab:red", linewidth=1)
                axes.text(middle, 1.1, letter.text, size=8, **style)
    axes.set_xlabel("seconds")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wav", type=Path)
    parser.add_argument("--text", help="align these words in place of the recognized ones")
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--out", type=Path, default=Path("result"), help="a folder for the picture")
    args = parser.parse_args()
    try:
        samples, rate = datasets.read_wav(args.wav, 16000)
        if len(samples) < rate // 10:
            raise ValueError(f"{args.wav} has less than a tenth of a second of sound.")
        model = kusari.models.from_pretrained(args.model)
        args.out.mkdir(parents=True, exist_ok=True)
    except (ImportError, OSError, ValueError) as error:
        parser.error(str(error))

    logits = logits_of(model, model.prepare(samples, rate))
    (heard,) = ctc.greedy_decode(logits, model.grams)
    print(" ".join(heard.split()))
    if args.text:  # in the model's alphabet, without punctuation
        letters = (
            c if c in model.grams else c.swapcase() for c in args.text.replace("\u2019", "'")
        )
        heard = " ".join("".join(c if c in model.grams else " " for c in letters).split())
    (spans,) = ctc.align(logits, [heard], model.grams)
    if spans is None:
        parser.error("The text is too long for the recording.")

    words, frame = words_of(spans), model.stride / model.sample_rate
    for letters in words:
        word = "".join(letter.text for letter in letters)
        print(f"{letters[0].start * frame:7.2f} to {letters[-1].stop * frame:6.2f} s  {word}")
    draw(args.out / "transcript.png", samples, rate, words, frame)
    print(f"Drew {args.out / 'transcript.png'}")


if __name__ == "__main__":
    main()
