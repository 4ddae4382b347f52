import errno
import io
import os
import sys

import h5py
import numpy as np
import pytest
import safetensors.numpy

import kusari.links as L
from kusari import optimizers, serializers
from tests.serializers.formats import Fields, each_format, entries, net, train


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved é"


@each_format
class TestEveryFormat:
    def test_values_keep_their_types(self, save, load, path):
        columns = np.arange(6.0).reshape(2, 3).T
        values = {"i": 3, "f": 0.1, "b": True, "s": "é\n", "e": "", "l": [1, 2], "n": None}
        save(path, Fields(**values, g=np.float32(2), columns=columns, empty=np.ones((0, 2))))
        array = np.zeros((3, 2), np.float32)
        blank = {"i": 0, "f": 0.0, "b": False, "s": "", "e": "x", "l": [], "n": 1}
        loaded = Fields(**blank, g=np.float32(0), columns=array, empty=None)
        load(path, loaded)
        for name, value in values.items():
            assert repr(getattr(loaded, name)) == repr(value)
        assert loaded.columns is array and (array == columns).all()
        assert loaded.empty.shape == (0, 2) and type(loaded.g) is np.float32
        assert os.listdir(path.parent) == [path.name]

    def test_lazy_parameters(self, save, load, path):
        sized, lazy = net(), net(None)
        save(path, lazy)
        load(path, lazy)
        assert lazy[0].W.array is None
        save(path, sized)
        load(path, lazy)
        assert entries(lazy) == entries(sized)

    def test_part_of_a_file(self, save, load, path):
        model, head = net(), L.Linear(4, 2, initial_bias=7)
        save(path, model)
        with pytest.raises(KeyError, match=r"saved é has no entry 'W'.*path='[01]/'"):
            load(path, head)
        with pytest.warns(UserWarning, match="Nothing was loaded.*pass path='0/'") as caught:
            load(path, head, strict=False)
        assert [warning.filename for warning in caught] == [__file__]
        for prefix, ignored in ("1/", "1/b"), ("1", [lambda name: name.endswith("b")]):
            load(path, head, path=prefix, ignore_names=ignored)
            assert (head.W.array == model[1].W.array).all() and (head.b.array == 7).all()

    @pytest.mark.parametrize(
        "stored, value, error, message",
        [
            (np.ones(1), np.ones(3), ValueError, r"'x' of .*saved é has shape \(1,\).*\(3,\)"),
            (np.ones((2, 3)), np.ones((3, 2)), ValueError, r"\(2, 3\).*\(3, 2\)"),
            (np.ones(2), 0.0, ValueError, r"\(2,\).*\(\)"),
            (0.5, 0, TypeError, "float64.*int"),
            ("3", 0, TypeError, "int"),
            (np.ones(2), np.ones(2, int), TypeError, "float64.*int64"),
            (np.array([1e6]), np.ones(1, np.float16), ValueError, "does not fit in float16"),
            (np.array([2**40]), np.ones(1, np.int32), ValueError, "does not fit in int32"),
        ],
    )
    def test_an_entry_that_does_not_fit(self, save, load, path, stored, value, error, message):
        save(path, {"x": stored})
        with pytest.raises(error, match=message):
            load(path, Fields(x=value))

    def test_an_optional_entry(self, save, load, path):
        class Grown(Fields):
            def serialize(self, serializer):
                self.x, self.y = serializer.optional("x", 0), serializer["part"].optional("y", 5)

        save(path, {"x": 1})
        load(path, grown := Grown())
        assert (grown.x, grown.y) == (1, 5)

    def test_a_failed_save_keeps_the_earlier_file(self, save, load, path, monkeypatch):
        def full(_):
            raise OSError(errno.ENOSPC, "No space left on device")

        save(path, net())
        before = path.read_bytes()
        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space"):
            save(path, net())
        assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]

    def test_wrong_arguments(self, save, load, path):
        with pytest.raises(FileNotFoundError, match="saved"):
            load(path, net())
        with pytest.raises(TypeError, match="file first"):
            save(net(), path)
        path.write_text("<html>Not found</html>")
        with pytest.raises(ValueError, match=r"saved é.*damaged"):
            load(path, net())

    @pytest.mark.parametrize("steps", [0, 2])
    @pytest.mark.parametrize("target", ["lazy", "sized", "trained"])
    def test_an_optimizer_goes_on_exactly(self, save, load, path, target, steps):
        original = train(optimizers.Adam().setup(net()), steps)
        resumed = optimizers.Adam().setup(net(None if target == "lazy" else 3))
        train(resumed, 5 if target == "trained" else 0)
        for saved, loaded in (original, resumed), (original.target, resumed.target):
            save(path, saved)
            load(path, loaded)
        assert entries(resumed) == entries(original)
        assert entries(train(resumed).target) == entries(train(original).target)


@pytest.mark.parametrize(
    "other, error, message",
    [
        (lambda: optimizers.SGD().setup(net()), KeyError, "'0/W/m'"),
        (lambda: optimizers.Adam().setup(net(3, 1)), ValueError, r"'1/W/m'.*\(1, 4\).*\(2, 4\)"),
    ],
)
def test_the_state_of_another_optimizer_is_refused(path, other, error, message):
    serializers.save_npz(path, train(other()))
    optimizer = optimizers.Adam().setup(net())
    with pytest.raises(error, match=message):
        serializers.load_npz(path, optimizer)
    assert optimizer.t == 0 and all(p.update_rule.state is None for p in optimizer.target.params())


def test_state_loaded_for_a_lazy_parameter_is_checked_once_it_has_a_shape(path):
    serializers.save_npz(path, train(optimizers.Adam().setup(net())))
    model = net(None)
    serializers.load_npz(path, optimizer := optimizers.Adam().setup(model))
    with pytest.raises(ValueError, match=r"\(4, 3\).*\(4, 5\)"):
        optimizer.update(lambda: model(np.ones((1, 5), np.float32)).sum())


def test_pickles_need_permission(path):
    serializers.save_npz(path, {"x": {"a": None}})
    loaded = Fields(x={})
    with pytest.raises(ValueError, match=r"'x'.*allow_pickle=True"):
        serializers.load_npz(path, loaded)
    with np.load(path) as npz, pytest.raises(ValueError, match="allow_pickle"):
        serializers.NpzDeserializer(npz).load(loaded)
    serializers.load_npz(path, loaded, allow_pickle=True)
    assert loaded.x == {"a": None}


def test_none_is_exchanged_with_every_numpy(path):
    np.savez(file := io.BytesIO(), x=None)
    serializers.load_npz(file, loaded := Fields(x=1))
    assert loaded.x is None
    serializers.save_npz(path, loaded, compression=False)
    assert b"numpy._core" not in path.read_bytes()  # NumPy 1 has no such module
    with np.load(path, allow_pickle=True) as npz:
        assert npz["x"][()] is None


def test_the_formats_own_libraries_read_our_files(path):
    model = net()
    serializers.save_hdf5(path, model)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["1"]["W"], model[1].W.array)
    serializers.save_safetensors(path, model)
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["1/W"], model[1].W.array)


def test_a_dictionary_holds_the_values_of_its_moment():
    model, serializer = L.Linear(1, 1), serializers.DictionarySerializer()
    serializer.save(model)
    model.b.array += 1
    assert serializer.target["b"] == 0


def test_a_missing_library_names_its_extra(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match="'hdf5' extra"):
        serializers.load_hdf5(path, net())


@pytest.mark.parametrize(
    "layer, fitting, other",
    [
        (L.Linear, (4,), (5,)),
        (L.Convolution2D, (4, 3), (5, 3)),
        (L.Convolution2D, (4, 3), (4, (3, 1))),
        (L.Deconvolution2D, (4, 3), (5, 3)),
    ],
)
def test_a_lazy_layer_takes_only_its_input_size_from_the_file(path, layer, fitting, other):
    serializers.save_npz(path, source := layer(2, *fitting, nobias=True))
    with pytest.raises(ValueError, match=r"'W'.*has shape.*needs"):
        serializers.load_npz(path, layer(None, *other, nobias=True))
    serializers.load_npz(path, lazy := layer(None, *fitting, nobias=True))
    assert entries(lazy) == entries(source)


def test_an_optimizer_loads_whose_lazy_layer_got_its_shape_after_the_last_update(path):
    optimizer = optimizers.Adam().setup(net(None))
    optimizer.target.cleargrads()
    optimizer.update()
    optimizer.target(np.ones((1, 3), np.float32))
    serializers.save_npz(path, optimizer)
    serializers.load_npz(path, resumed := optimizers.Adam().setup(net()))
    assert entries(resumed) == entries(optimizer)
