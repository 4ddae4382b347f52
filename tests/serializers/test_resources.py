"""What a load or a save may cost, and failures that are not the file's fault."""

import errno
import io
import subprocess
import sys
import tracemalloc
import warnings
import zipfile

import h5py
import numpy as np
import pytest

import kusari.links as L
from kusari import serializers
from kusari.datasets.reading import damage_report
from kusari.utils.files import DamagedFileError
from tests.serializers.formats import FORMATS, Fields, each_format, net


def peak_of_refusal(error, match, load, *args):
    tracemalloc.start()
    try:
        with pytest.raises(error, match=match):
            load(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@each_format
@pytest.mark.parametrize("wanted", [np.zeros((2, 3), "f"), 0.0, "text"], ids=type)
def test_a_wrong_shape_is_refused_from_the_header(tmp_path, save, load, wanted):
    save(tmp_path / "f", {"x": np.zeros((1024, 2048), "f")})
    peak = peak_of_refusal(ValueError, r"\(1024, 2048\)", load, tmp_path / "f", Fields(x=wanted))
    assert peak < 2**20


@each_format
def test_a_lazy_layer_refuses_a_wrong_shape_from_the_header(tmp_path, save, load):
    save(tmp_path / "f", {"W": np.zeros((1024, 2048), "f")})
    peak = peak_of_refusal(ValueError, r"\(2, 2048\)", load, tmp_path / "f", L.Linear(None, 2))
    assert peak < 2**20


@pytest.mark.parametrize("form", ["npz", "h5"])
def test_a_wrong_dtype_is_refused_from_the_header(tmp_path, form):
    save, load = FORMATS[form]
    save(tmp_path / "f", {"x": np.zeros(4, "S2000000")})
    assert (
        peak_of_refusal(TypeError, "S2000000", load, tmp_path / "f", Fields(x=np.zeros(4))) < 2**20
    )


def test_bytes_beyond_what_the_header_declares_are_damage(tmp_path):
    np.save(member := io.BytesIO(), np.zeros(2))
    with zipfile.ZipFile(tmp_path / "f", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", member.getvalue() + bytes(2**23))
    arguments = serializers.load_npz, tmp_path / "f", Fields(x=np.zeros(2))
    assert peak_of_refusal(DamagedFileError, "follow a header", *arguments) < 2**20


@pytest.mark.parametrize(
    "wanted, options",
    [
        (None, {"shape": (2**20, 2**20), "dtype": "f", "chunks": (8, 8)}),
        ([], {"shape": (2**30,), "dtype": "f", "chunks": (8,)}),
        ("", {"shape": (), "dtype": "S1000000000"}),
        (np.zeros(2), {"shape": (2,), "dtype": "d", "chunks": (2**28,), "maxshape": (None,)}),
    ],
)
def test_a_size_that_only_the_file_gives_has_a_limit(tmp_path, wanted, options):
    with h5py.File(tmp_path / "f", "w") as file:
        file.create_dataset("x", **options)
    arguments = serializers.load_hdf5, tmp_path / "f", Fields(x=wanted)
    assert peak_of_refusal(ValueError, "64 MiB, plus 1,100 times", *arguments) < 2**20


def test_the_limit_is_on_all_entries_together(tmp_path):
    with h5py.File(tmp_path / "f", "w") as file:
        for name in "xy":
            file.create_dataset(name, (40 << 20,), "B", chunks=(2**20,))
    serializers.load_hdf5(tmp_path / "f", Fields(x=None))
    serializers.load_hdf5(tmp_path / "f", Fields(x=None, y=np.empty(40 << 20, "B")))
    with pytest.raises(ValueError, match=r"Entry 'y'.*together"):
        serializers.load_hdf5(tmp_path / "f", Fields(x=None, y=None))


def test_the_most_that_deflate_packs_is_within_the_limit(tmp_path):
    np.savez_compressed(tmp_path / "f.npz", x=np.zeros(80 << 20, "B"))
    serializers.load_npz(tmp_path / "f.npz", lazy := Fields(x=None))
    assert lazy.x.shape == (80 << 20,)


@each_format
def test_a_load_that_finds_something_or_ignores_all_is_quiet(tmp_path, save, load):
    save(tmp_path / "f", {"0/b": np.ones(4, "f")})
    with warnings.catch_warnings(action="error"):
        load(tmp_path / "f", model := net(), strict=False)
        load(tmp_path / "f", L.Linear(2, 2), strict=False, ignore_names=lambda name: True)
    assert model[0].b.array.tolist() == [1] * 4


UNDER_A_LIMIT = """
import errno, os, resource, sys
import kusari.links as L
from kusari import serializers

form, path = sys.argv[1:]
link, load = L.Linear(2048, 2048, initialW=0), getattr(serializers, f"load_{form}")
getattr(serializers, f"save_{form}")(path, link)
load(path, link)

def outcome(kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        load(path, link)
    except MemoryError:
        return "memory"
    except OSError as error:
        return errno.errorcode.get(error.errno, repr(error))
    finally:
        resource.setrlimit(kind, before)

print(outcome(resource.RLIMIT_NOFILE, 3))
for spare in 4, 12, 17, 20, 28:
    with open("/proc/self/statm") as file:
        held = int(file.read().split()[0]) * resource.getpagesize()
    print(outcome(resource.RLIMIT_AS, held + (spare << 20)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("form", ["npz", "hdf5", "safetensors"])
def test_a_lack_of_handles_or_memory_is_no_damage(tmp_path, form, monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")  # so that freed arrays are given back
    command = [sys.executable, "-c", UNDER_A_LIMIT, form, tmp_path / "f"]
    assert subprocess.check_output(command, text=True).split() == ["EMFILE"] + ["memory"] * 5


def test_a_failing_disk_is_no_damage_though_zipfile_calls_it_so():
    class Failing(io.BytesIO):
        def read(self, *size):
            raise OSError(errno.EIO, "Input/output error")

    with pytest.raises(OSError, match="Input/output") as caught:
        serializers.load_npz(Failing(bytes(100)), net())
    assert not isinstance(caught.value, DamagedFileError)


def test_an_error_that_the_caller_is_handling_does_not_excuse_damage(tmp_path):
    try:
        serializers.load_npz(tmp_path / "absent", net())
    except FileNotFoundError:
        with pytest.raises(DamagedFileError):
            serializers.load_npz(io.BytesIO(b"PK"), net())


def test_data_sets_do_not_call_a_lack_of_memory_damage():
    with pytest.raises(MemoryError), damage_report("a.png", "an image"):
        raise MemoryError


def test_compression_packs_what_is_worth_it(tmp_path):
    rng = np.random.default_rng(0)
    dense = rng.standard_normal((512, 1024), np.float32)
    arrays = {
        "dense": dense,
        "transposed": dense.T,
        "zeros": 0 * dense,
        "pruned": np.where(abs(dense) > 1, dense, 0),
        "late_rows_unused": np.where(np.arange(512)[:, None] < 256, dense, 0),
        "late_columns_unused": np.where(np.arange(1024) < 512, dense, 0),
        "widened": dense.astype(np.float16).astype(np.float32),
        "order": rng.permutation(50_000),
        "strided": dense.round()[::2, ::3],
        "text": np.array("a log " * 10_000),
    }
    serializers.save_npz(tmp_path / "ours", arrays)
    np.savez_compressed(tmp_path / "numpy.npz", **arrays)
    with np.load(tmp_path / "ours") as ours, np.load(tmp_path / "numpy.npz") as theirs:
        np.testing.assert_equal(dict(ours), arrays)
        pairs = list(zip(ours.zip.infolist(), theirs.zip.infolist(), strict=True))
    assert all(0.85 * mine.compress_size < best.compress_size for mine, best in pairs)
    stored = [mine.filename for mine, _ in pairs if mine.compress_type == zipfile.ZIP_STORED]
    assert stored == ["dense.npy", "transposed.npy"]
