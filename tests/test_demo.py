import re

import numpy as np
import onnxruntime
from sklearn.datasets import load_digits

import kusari
from kusari.cli import demo, main


def test_demo_learns_and_leaves_weights_that_read_digits(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert float(re.search(r"held-out digits: ([\d.]+)%", capsys.readouterr().out)[1]) >= 98
    assert (tmp_path / "accuracy.png").read_bytes().startswith(b"\x89PNG")

    net, digits = demo.DigitNet(), load_digits()
    kusari.serializers.load_npz(tmp_path / "weights.npz", net)
    with kusari.using_config("train", False):
        scores = net(images := (digits.images[:, None] / 16).astype(np.float32))
    assert kusari.functions.accuracy(scores, digits.target).item() > 0.99
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"images": images})[0], scores.array, atol=1e-3)
