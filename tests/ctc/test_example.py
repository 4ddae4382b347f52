"""The speech example, on tones that stand for two digits."""

import re
import runpy
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "spoken_digits.py"
pytest.importorskip("matplotlib")


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(*args):
        monkeypatch.setattr(sys, "argv", [str(a) for a in (SCRIPT, *args, "--out", tmp_path)])
        runpy.run_path(str(SCRIPT), run_name="__main__")

    return run


def tone(digit, rate, rng):
    seconds = np.arange(int(0.2 * rate)) / rate
    return (rng.normal(np.sin(3000 * digit * seconds), 0.1) * 9000).astype("<i2")


def write_folder(folder, rng, takes=range(2, 9)):
    for digit in (1, 2):
        for take in takes:
            rate, channels = (8000, 1) if take % 2 else (16000, 2)
            with wave.open(str(folder / f"{digit}_tone_{take}.wav"), "wb") as file:
                file.setparams((channels, 2, rate, 0, "NONE", ""))
                file.writeframes(tone(digit, rate, rng).repeat(channels).tobytes())
    return folder


def write_archive(folder, rng):
    digits, takes = np.repeat([1, 2], 7), np.tile(range(2, 9), 2)
    audio, offsets = np.concatenate([tone(d, 8000, rng) for d in digits]), np.arange(15) * 1600
    path = folder / "tones.npz"
    np.savez(path, audio=audio, offsets=offsets, digit=digits, take=takes, sample_rate=8000)
    return path


@pytest.mark.parametrize(("write", "loss"), [(write_folder, "ctc"), (write_archive, "gram-ctc")])
def test_it_learns_and_draws(write, loss, run, tmp_path, rng, capsys):
    run(write(tmp_path, rng), "--loss", loss, "--epochs", 30)
    assert re.search(r"lexicon +100.0% of words right", capsys.readouterr().out)
    assert (tmp_path / "alignment.png").read_bytes().startswith(b"\x89PNG")


def test_unusable_data_is_explained(run, tmp_path, rng, capsys):
    def complaint(path):
        with pytest.raises(SystemExit):
            run(path)
        return capsys.readouterr().err

    assert "No such file" in complaint(tmp_path / "absent")
    assert "0 of later takes" in complaint(write_folder(tmp_path, rng, [1]))
    cut = tmp_path / "1_tone_1.wav"
    assert "neither a folder nor an npz" in complaint(cut)
    cut.write_bytes(cut.read_bytes()[:101])
    assert "1_tone_1.wav must be whole" in complaint(tmp_path)
    cut.write_bytes(b"")
    assert "1_tone_1.wav is no PCM WAV" in complaint(tmp_path)
