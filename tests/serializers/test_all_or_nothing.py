import collections
import dataclasses
import json

import numpy as np
import pytest

from kusari import serializers
from tests.serializers.formats import each_format, entries, net


@each_format
def test_a_late_mismatch_leaves_a_lazy_model_and_the_random_state_alone(save, load, tmp_path):
    source, model = net(3, 5), net(None, 2)
    source.count = 9
    source[0].b.array += 1
    save(tmp_path / "file", source)
    before, bias = entries(model), model[0].b.array
    np.random.seed(1)
    with pytest.raises(ValueError, match="1/W"):
        load(tmp_path / "file", model)
    assert entries(model) == before and model[0].b.array is bias
    assert np.random.rand() == np.random.RandomState(1).rand()
    assert model(np.ones((1, 7), np.float32)).shape == (1, 2)


@dataclasses.dataclass(slots=True)
class Tally:
    count: int = 0


class Untidy:
    """Loads in all the ways that users' objects do, and is then interrupted."""

    def __init__(self):
        self.log, self.recent = ["old"], collections.deque([1], maxlen=3)
        self.tallies, self.rng = {"a": Tally()}, np.random.RandomState(0)

    def serialize(self, serializer):
        self.recent.clear()
        self.log[:] = json.loads(serializer("log", ""))
        self.added = self.tallies["a"].count = serializer("count", 0)
        self.rng.seed(self.added)
        raise KeyboardInterrupt


def test_any_object_is_put_back():
    obj = Untidy()
    with pytest.raises(KeyboardInterrupt):
        serializers.NpzDeserializer({"log": '["new"]', "count": 4}).load(obj)
    assert (obj.log, list(obj.recent), obj.tallies) == (["old"], [1], {"a": Tally(0)})
    assert not hasattr(obj, "added")
    assert obj.rng.rand() == np.random.RandomState(0).rand()


def test_a_dict_with_serialize_is_put_back():
    class Scores(dict):
        def serialize(self, serializer):
            for name in self:
                self[name] = serializer(name, self[name])

    with pytest.raises(KeyError, match="'b'"):
        serializers.NpzDeserializer({"a": 5}).load(scores := Scores(a=1, b=2))
    assert scores == {"a": 1, "b": 2}


def damaged(data, rng, count):
    for _ in range(count):
        yield data[: rng.randint(len(data))]
        altered = bytearray(data)
        for position in rng.randint(len(data), size=rng.choice([1, 1, 8])):
            altered[position] ^= rng.randint(1, 256)
        yield bytes(altered)


@each_format
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_loads_whole_or_gives_a_clear_error(save, load, tmp_path, rng):
    path, source = tmp_path / "weights", net()
    source.add_persistent("unset", None)
    save(path, source)
    refused = 0
    for data in damaged(path.read_bytes(), rng, 80):
        path.write_bytes(data)
        model = net(None)
        model.add_persistent("unset", None)
        before = entries(model)
        try:
            load(path, model)
        except (ValueError, KeyError, TypeError) as error:
            assert str(path) in str(error)
            assert entries(model) == before
            refused += 1
        else:
            assert model[0].W.shape == (4, 3)
            if load is not serializers.load_safetensors:  # which has no checksums
                assert entries(model) == entries(source)
    assert refused > 80


@pytest.mark.parametrize("value", [0x1122334455667788, np.float32(1.2345), "a line of text"])
def test_a_changed_scalar_in_hdf5_is_noticed(value, tmp_path):
    path, link = tmp_path / "weights", net()
    link.add_persistent("value", value)
    serializers.save_hdf5(path, link)
    stored = value.encode() if isinstance(value, str) else np.asarray(value).tobytes()
    assert path.read_bytes().count(stored) == 1
    path.write_bytes(path.read_bytes().replace(stored, stored[::-1]))
    with pytest.raises(ValueError, match="weights"):
        serializers.load_hdf5(path, link)
