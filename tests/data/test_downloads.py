"""Downloads come from local files and from a server on the loopback interface only."""

import gzip
import http.server
import io
import struct
import tarfile
import threading
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from kusari import dataset, datasets
from kusari.datasets import cifar, mnist, ptb, svhn


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    folder = tmp_path / "source"
    folder.mkdir()
    monkeypatch.setattr(dataset.download, "_dataset_root", str(tmp_path / "cache"))
    for module in (cifar, ptb, svhn):
        monkeypatch.setattr(module, "SOURCE", f"{folder.as_uri()}/")
    monkeypatch.setattr(mnist, "SOURCES", dict.fromkeys(mnist.SOURCES, f"{folder.as_uri()}/"))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    monkeypatch.setattr(urllib.request, "_opener", direct)
    return folder


def cached_files():
    return [path for path in Path(dataset.get_dataset_root()).rglob("*") if path.is_file()]


@pytest.fixture
def serve():
    answers = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(answers.pop(0))

    def url_that_answers(*responses):
        answers.extend(responses)
        return f"http://127.0.0.1:{server.server_port}/file"

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield url_that_answers
        server.shutdown()


@pytest.mark.parametrize(
    "failure",
    [
        b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhe",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhe",
        b"HTTP/1.0 404 Not Found\r\n\r\n",
        b"",
    ],
)
def test_only_a_whole_download_is_kept(serve, failure):
    url = serve(failure, b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello")
    with pytest.raises(OSError, match="save it by hand"):
        dataset.cached_download(url)
    assert cached_files() == []
    for _ in range(2):  # the server has no answer left for the second call
        assert Path(dataset.cached_download(url)).read_bytes() == b"hello"


def test_a_cache_file_appears_only_when_its_creator_succeeds():
    path = Path(dataset.get_dataset_directory("mine"), "file")

    def failing(name):
        Path(name).write_text("half")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        dataset.cache_or_load_file(path, failing, None)
    assert cached_files() == []
    assert dataset.cache_or_load_file(path, lambda name: Path(name).write_text("all"), None) == 3
    assert dataset.cache_or_load_file(path, None, Path.read_text) == "all"


@pytest.fixture
def digits(source, rng):
    pixels = rng.randint(0, 256, (3, 28, 28), "u1")
    for part, n in ("train", 3), ("t10k", 2):
        images = struct.pack(">4I", 0x803, n, 28, 28) + pixels[:n].tobytes()
        labels = struct.pack(">2I", 0x801, n) + bytes([9, 0, 4][:n])
        (source / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (source / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    return pixels


@pytest.mark.parametrize("name", ["get_mnist", "get_fashion_mnist", "get_kuzushiji_mnist"])
def test_the_mnist_family(digits, name):
    train, test = getattr(datasets, name)()
    x, t = dataset.concat_examples(train[:])
    assert (x.dtype, t.dtype, t.tolist(), len(test)) == ("f", "i", [9, 0, 4], 2)
    np.testing.assert_allclose(x, digits.reshape(3, 784) / 255, rtol=1e-6)
    images, _ = getattr(datasets, name)(False, 3, 255, np.float64, rgb_format=True)
    np.testing.assert_array_equal(images, np.stack([digits] * 3, axis=1))


def test_a_failed_download_names_the_folder_in_which_the_files_are_found(digits, source):
    files = list(source.rename(source.with_name("elsewhere")).iterdir())
    folder = Path(dataset.get_dataset_root(), "pfnet", "chainer", "kuzushiji_mnist")
    with pytest.raises(OSError, match=r"t10k-labels-idx1-ubyte\.gz") as failure:
        datasets.get_kuzushiji_mnist()
    assert f"put them in {folder}." in str(failure.value)
    for path in files[1:]:
        path.rename(folder / path.name)
    (folder / files[0].stem).write_bytes(gzip.decompress(files[0].read_bytes()))
    assert [len(part) for part in datasets.get_kuzushiji_mnist()] == [3, 2]


def test_a_damaged_cache_loads_the_same_or_says_what_to_delete(digits, rng):
    wanted = datasets.get_mnist(withlabel=False)[0]
    (path,) = [path for path in cached_files() if path.name == "train.npz"]
    whole = path.read_bytes()
    for trial in range(60):
        data, place = bytearray(whole), rng.randint(len(whole))
        data[place] ^= rng.randint(1, 256)
        path.write_bytes(data if trial % 2 else whole[:place])
        try:
            np.testing.assert_array_equal(datasets.get_mnist(withlabel=False)[0], wanted)
        except datasets.DamagedFileError as error:
            assert str(path) in str(error) and "Delete it" in str(error)


@pytest.mark.parametrize(
    "size, files, head",
    [
        (10, [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"], [7]),
        (100, ["train", "test"], [1, 7]),
    ],
)
def test_cifar(source, rng, size, files, head):
    pixels = rng.randint(0, 256, (len(files), 3, 32, 32), "u1")
    with tarfile.open(source / f"cifar-{size}-binary.tar.gz", "w:gz") as archive:
        for name, image in zip(files, pixels, strict=True):
            member = tarfile.TarInfo(f"folder/{name}.bin")
            member.size = len(head) + image.size
            archive.addfile(member, io.BytesIO(bytes(head) + image.tobytes()))
    train, test = getattr(datasets, f"get_cifar{size}")(scale=255)
    x, t = dataset.concat_examples(train[:] + test[:])
    assert (x == pixels).all() and (t == 7).all() and len(test) == 1


def test_svhn(source, rng):
    pixels = rng.randint(0, 256, (32, 32, 3, 2), "u1")
    for part in "train", "test":
        scipy.io.savemat(source / f"{part}_32x32.mat", {"X": pixels, "y": [[10], [3]]})
    x, t = dataset.concat_examples(datasets.get_svhn(scale=255)[1][:])
    assert t.tolist() == [0, 3] and x[1, 2, 5, 9] == pixels[5, 9, 2, 1]


def test_penn_treebank(source):
    for part, text in {"train": " b a \n a c \n", "valid": " c \n", "test": " a \n"}.items():
        (source / f"ptb.{part}.txt").write_text(text)
    for _ in range(2):
        words = [part.tolist() for part in datasets.get_ptb_words()]
        assert words == [[0, 1, 2, 1, 3, 2], [3, 2], [1, 2]]
        assert datasets.get_ptb_words_vocabulary() == {"b": 0, "a": 1, "<eos>": 2, "c": 3}
