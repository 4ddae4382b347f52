"""Recordings, and the features that speech models take."""

from __future__ import annotations

import operator
import warnings

import numpy as np

from kusari.configuration import get_dtype
from kusari.datasets.reading import damage_report
from kusari.utils.array import Array
from kusari.utils.extras import require
from kusari.utils.files import PathLike

_MOST_CHANNELS = 64
_HIGHEST_RATE = 768_000  # the resampling filter grows with the rate
_LONGEST_WINDOW = 10  # seconds; more is a number of samples
_FRAMES_AT_ONCE = 4096


def as_mono(samples: Array) -> Array:
    """Return float32 ``(samples,)``, with the range of an integer dtype scaled to -1 to 1."""
    x = np.asarray(samples)
    if x.ndim not in (1, 2) or (x.size and x.size // len(x) > _MOST_CHANNELS):
        raise ValueError(
            f"A recording is (samples,) or (samples, channels), but this has shape {x.shape}. "
            "Transpose one that has its channels first."
        )
    if x.dtype.kind in "iu":
        half = 2 ** (8 * x.itemsize - 1)
        x = x.astype(np.float32) / half - (x.dtype.kind == "u")
    return (x.mean(1) if x.ndim == 2 else x).astype(np.float32, copy=False)


def resampled(x: Array, rate: int, new_rate: int) -> Array:
    if not all(0 < operator.index(each) <= _HIGHEST_RATE for each in (rate, new_rate)):
        raise ValueError(f"A rate is 1 to {_HIGHEST_RATE} per second, not {rate} or {new_rate}.")
    if rate == new_rate or not x.size:
        return x
    return require("scipy.signal", "scipy", "Resampling").resample_poly(x, new_rate, rate)


def read_wav(path: PathLike, rate: int | None = None) -> tuple[Array, int]:
    """Read a WAV file of integer or float samples, as one channel. It needs the ``scipy`` extra.

    Args:
        path: The file. Its channels are averaged.
        rate: The samples per second to convert it to; by default it keeps its own.

    Returns:
        float32 ``(samples,)`` from -1 to 1, and their rate.

    ::

        features = log_mel(*read_wav("speech.wav", 16000))
    """
    wavfile = require("scipy.io.wavfile", "scipy", "Reading WAV files")
    advice = "Convert any other format first, as with `ffmpeg -i FILE out.wav`."
    with open(path, "rb") as file, damage_report(path, "WAV", advice), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Chunk .* not understood")  # an editor's notes
        own_rate, samples = wavfile.read(file)
    rate = own_rate if rate is None else rate
    return resampled(as_mono(samples), own_rate, rate), rate


def _mel(hertz: Array | float) -> Array:
    return np.log1p(np.asarray(hertz) / 700)


def log_mel(
    samples: Array,
    rate: int,
    n_mels: int = 80,
    *,
    window: float = 0.025,
    hop: float = 0.01,
    low: float = 0,
    high: float | None = None,
    floor: float = 1e-10,
) -> Array:
    """Return the logarithm of a recording's energy in bands of the mel scale, frame by frame.

    Frame ``i`` is a Hann window centred on the time ``i * hop``, with the recording mirrored at its
    ends. The bands are triangles of height 1, evenly spaced on HTK's scale, as in torchaudio.

    Args:
        samples: ``(samples,)`` or ``(samples, channels)``. Integers are scaled to -1 to 1.
        rate: Their number per second.
        n_mels: The number of bands.
        window: The length of a frame, in seconds.
        hop: The time from one frame to the next, in seconds.
        low: Where the first band starts, in hertz.
        high: Where the last one ends; by default at half the rate.
        floor: The least energy, which keeps silence finite.

    Returns:
        ``(frames, n_mels)``, in ``config.dtype``.

    >>> log_mel(np.zeros(16000), 16000).shape
    (101, 80)
    """
    x, size, step = as_mono(samples), round(window * rate), round(hop * rate)
    high = rate / 2 if high is None else high
    if not 0 <= low < high <= rate / 2:
        raise ValueError(f"Need 0 <= low < high <= rate / 2, not {low}, {high} and {rate / 2}.")
    if not (2 <= size <= _LONGEST_WINDOW * rate and step >= 1 and n_mels >= 1):
        raise ValueError(
            f"window and hop are in seconds, and give {size} and {step} samples for {n_mels} "
            f"bands. Each must be positive, and a window at most {_LONGEST_WINDOW} seconds."
        )
    if not x.size:
        return np.zeros((0, n_mels), get_dtype())
    edges = 700 * np.expm1(np.linspace(_mel(low), _mel(high), n_mels + 2))
    hertz = np.fft.rfftfreq(size, 1 / rate)
    bands = np.stack([np.interp(hertz, edges[i : i + 3], (0, 1, 0)) for i in range(n_mels)], 1)
    taper = np.hanning(size + 1)[:-1]
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(x, size // 2, "reflect"), size)[::step]
    energy = [
        abs(np.fft.rfft(frames[i : i + _FRAMES_AT_ONCE] * taper)) ** 2 @ bands
        for i in range(0, len(frames), _FRAMES_AT_ONCE)
    ]
    return np.log(np.maximum(np.concatenate(energy), floor)).astype(get_dtype())
