import gzip
import io
import pickle
import struct
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

from kusari import datasets, iterators

NAMES = ["a.png", "my photos/café 2.png"]


def idx_bytes(array, code=8):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def pictures(tmp_path, rng):
    (tmp_path / "my photos").mkdir()
    grey, colour = rng.randint(0, 256, (4, 5), "u1"), rng.randint(0, 256, (4, 5, 3), "u1")
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for litter in ("my photos/", "__MACOSX/._a.png", "my photos/.DS_Store"):
            archive.writestr(litter, "")
        for name, pixels in zip(NAMES, (grey, colour), strict=True):
            Image.fromarray(pixels).save(tmp_path / name)
            archive.write(tmp_path / name, name)
    return [grey[None].tolist(), colour.transpose(2, 0, 1).tolist()]


AS_SAVED = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-32": lambda text: text.encode("utf-32"),
}
LISTS_AS_SAVED = {
    **AS_SAVED,
    "windows": lambda text: text.replace("/", "\\").encode("cp1252"),
    "blanks": lambda text: ("\n " + text.replace("\n", " \n\t\n")).encode(),
    "spaces": lambda text: text.replace("\t", "  ").rstrip().encode(),
    "floats": lambda text: text.replace("\t7", "\t7.0").replace("-1", "-1e+00").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "quoted": lambda text: text.replace(NAMES[1], f'"{NAMES[1]}"').encode(),
}


@pytest.mark.parametrize("save", LISTS_AS_SAVED.values(), ids=LISTS_AS_SAVED)
def test_image_lists_are_read_as_people_save_them(tmp_path, pictures, save):
    (tmp_path / "paths").write_bytes(save(f"{NAMES[0]}\n{NAMES[1]}\n"))
    (tmp_path / "pairs").write_bytes(save(f"{NAMES[0]}\t7\n{NAMES[1]}\t-1\n"))
    assert [x.tolist() for x in datasets.ImageDataset(tmp_path / "paths", tmp_path)] == pictures
    for pairs in (
        datasets.LabeledImageDataset(tmp_path / "pairs", tmp_path),
        datasets.LabeledZippedImageDataset(tmp_path / "all.zip", tmp_path / "pairs"),
    ):
        assert [(x.tolist(), t) for x, t in pairs] == list(zip(pictures, [7, -1], strict=True))
        assert [part.dtype for part in pairs[0]] == [np.float32, np.int32]


@pytest.mark.parametrize(
    "line", ["a.png", "a.png cat", "a.png 1.5", "gone.png 1", f"a.png {2**40}"]
)
def test_a_bad_line_is_located(tmp_path, pictures, line):
    (tmp_path / "list.txt").write_text(f"a.png 0\n\n{line}\n")
    with pytest.raises((ValueError, FileNotFoundError), match=r"list\.txt, line 3"):
        datasets.LabeledImageDataset(tmp_path / "list.txt", tmp_path)[1]


def test_archives_give_their_images_and_nothing_else(tmp_path, pictures):
    both = datasets.MultiZippedImageDataset([tmp_path / "all.zip"] * 2)
    assert [x.tolist() for x in both] == pictures * 2
    assert datasets.ZippedImageDataset(tmp_path / "all.zip")["a.png"].tolist() == pictures[0]


@pytest.mark.parametrize("save", AS_SAVED.values(), ids=AS_SAVED)
def test_text_is_read_as_people_save_it(tmp_path, save):
    lines = ["été\tun\n", "\n", "日本 語\n", "end"]
    (tmp_path / "text").write_bytes(save("".join(lines)))
    text = datasets.TextDataset(tmp_path / "text")
    assert text[[3, 0, 2, 1, 0]] == [lines[i] for i in (3, 0, 2, 1, 0)] and len(text) == 4


def test_parallel_texts_stay_aligned(tmp_path):
    paths = [tmp_path / "en", tmp_path / "fr"]
    paths[0].write_text("one\n\nthree\n\n")
    paths[1].write_bytes("un\ndeux\nété\n".encode("latin-1"))
    pairs = datasets.TextDataset(paths, [None, "latin-1"], filter_func=lambda en, fr: en.strip())
    assert pairs[:] == [("one\n", "un\n"), ("three\n", "été\n")]
    with pytest.raises(UnicodeDecodeError, match="fr, line 3"):
        datasets.TextDataset(paths)
    paths[1].write_text("un\n")
    with pytest.raises(ValueError, match="en, line 3"):
        datasets.TextDataset(paths)


def test_pickled_examples_replace_the_old_file_only_when_complete(tmp_path):
    path = tmp_path / "examples"
    with datasets.open_pickle_dataset_writer(path) as writer:
        writer.write({"a": 1})
        writer.write([2])
    with pytest.raises(TypeError), datasets.open_pickle_dataset_writer(path) as writer:
        writer.write(x for x in "unpicklable")
    with datasets.open_pickle_dataset(path) as examples:
        assert examples[::-1] == [[2], {"a": 1}]
    assert list(tmp_path.iterdir()) == [path]
    datasets.open_pickle_dataset_writer(path).write(3)  # never closed
    with datasets.open_pickle_dataset(path) as examples:
        assert examples[:] == [3]


def test_a_pickle_cut_inside_an_example_is_an_error():
    data = pickle.dumps("first", 2) + pickle.dumps(["second", 2.0], 2)
    for end in range(len(pickle.dumps("first", 2)) + 1, len(data)):
        with pytest.raises(datasets.DamagedFileError):
            datasets.PickleDataset(io.BytesIO(data[:end]))


@pytest.mark.parametrize("kind", ["MultiprocessIterator", "MultithreadIterator"])
def test_workers_do_not_share_a_position_in_a_file(tmp_path, pictures, kind):
    lines = [f"{i:0999}\n" for i in range(200)]
    (tmp_path / "text").write_text("".join(lines))
    (tmp_path / "pickles").write_bytes(b"".join(map(pickle.dumps, lines)))
    with datasets.open_pickle_dataset(tmp_path / "pickles") as pickles:
        images = datasets.MultiZippedImageDataset([tmp_path / "all.zip"] * 100)
        data = datasets.TupleDataset(
            range(200), datasets.TextDataset(tmp_path / "text"), pickles, images
        )
        assert pickle.loads(pickle.dumps(data))[7][:3] == (7, lines[7], lines[7])
        with getattr(iterators, kind)(data, 200, False, True, 3) as iterator:
            for i, line, example, image in next(iterator):
                assert line == example == lines[i] and image.tolist() == pictures[i % 2]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("code, dtype", [(8, "u1"), (9, "i1"), (11, ">i2"), (13, ">f4")])
def test_idx_files_keep_shape_and_values(tmp_path, pack, code, dtype):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype)
    (tmp_path / "idx").write_bytes(pack(idx_bytes(array, code)))
    found = datasets.read_idx(tmp_path / "idx")
    assert found.tolist() == array.tolist() and found.dtype.isnative and found.flags.writeable


READERS = {
    "plain.idx": datasets.read_idx,
    "packed.idx": datasets.read_idx,
    "all.zip": lambda path: datasets.ZippedImageDataset(path)[:],
    "a.png": lambda path: datasets.ImageDataset([path])[0],
    "list.txt": lambda path: datasets.LabeledImageDataset(path, path.parent)[:],
    "text.txt": lambda path: datasets.TextDataset(path)[:],
}


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_loads_or_is_named_in_the_error(tmp_path, pictures, rng, name):
    idx = idx_bytes(np.arange(24, dtype="u1").reshape(4, 6))
    (tmp_path / "plain.idx").write_bytes(idx)
    (tmp_path / "packed.idx").write_bytes(gzip.compress(idx))
    (tmp_path / "list.txt").write_text(f"{NAMES[0]} 1\n{NAMES[1]} 2\n", "utf-8")
    (tmp_path / "text.txt").write_text("été\n日本\n", "utf-16")
    path = tmp_path / name
    whole, errors = path.read_bytes(), 0
    for trial in range(120):
        data, place = bytearray(whole), rng.randint(len(whole))
        data[place] ^= rng.randint(1, 256)
        path.write_bytes(data if trial % 2 else whole[:place])
        try:
            found = READERS[name](path)
        except (OSError, ValueError) as error:
            assert name in str(error)
            errors += 1
            continue
        if name == "packed.idx":  # its checksum leaves no room for other values
            assert found.ravel().tolist() == list(range(24))
    assert errors > 20
