import json
from pathlib import Path

import numpy as np
import pytest

from tests.serializers import stored
from tests.serializers.formats import FORMATS, entries
from tests.serializers.test_all_or_nothing import damaged

VERSIONS = sorted(Path(__file__).parent.glob("version_*"))
pytestmark = [
    pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name),
    pytest.mark.parametrize("extension", FORMATS),
]


def check(folder, name, found):
    expected = json.loads((folder / "results.json").read_text())[name]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_weights_and_optimizer(folder, extension, tmp_path):
    (_, load), (_, optimizer) = FORMATS[extension], stored.make_trainer(tmp_path)
    load(folder / f"weights.{extension}", optimizer.target)
    load(folder / f"optimizer.{extension}", optimizer)
    check(folder, "prediction", stored.predict(optimizer))
    check(folder, "mean", optimizer.target.predictor.layers[3].b.update_rule.state["m"])
    assert (optimizer.t, optimizer.epoch) == (4, 1)


def test_a_snapshot_finishes_its_run(folder, extension, tmp_path):
    (_, load), (trainer, optimizer) = FORMATS[extension], stored.make_trainer(tmp_path)
    load(folder / f"snapshot.{extension}", trainer)
    trainer.run()
    check(folder, "losses", stored.logged_losses(trainer))
    check(folder, "final prediction", stored.predict(optimizer))


def test_a_damaged_snapshot_loads_whole_or_not_at_all(folder, extension, tmp_path, rng):
    def fresh():
        np.random.seed(0)
        return stored.make_trainer(tmp_path)[0]

    (_, load), path = FORMATS[extension], tmp_path / "damaged"
    load(folder / f"snapshot.{extension}", whole := fresh())
    untouched = entries(fresh())
    for data in damaged((folder / f"snapshot.{extension}").read_bytes(), rng, 20):
        path.write_bytes(data)
        trainer = fresh()
        try:
            load(path, trainer)
        except (ValueError, KeyError, TypeError) as error:
            assert str(path) in "".join([str(error), *getattr(error, "__notes__", ())])
            assert entries(trainer) == untouched
        else:
            assert extension == "safetensors" or entries(trainer) == entries(whole)
