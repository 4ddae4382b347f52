import contextlib
import io
import re
import zipfile

import h5py
import numpy as np
import pytest

from kusari.nnp import NnpError, NnpLoader, NnpNetworkPass
from kusari.utils.files import DamagedFileError
from tests.nnp import files
from tests.nnp.cases import CASES
from tests.nnp.files import PROJECT, WEIGHTS, archive, buffer, layer, loop, network

X = buffer("x", -1, 3)


@pytest.mark.parametrize(
    "parts, message",
    [
        (
            [layer("Novel", "x", "a", "novel_param { n: 1 }"), layer("FFT", "a", "b")],
            r"not supported: 'FFT' \(at 'b'\), 'Novel' \(at 'a'\)",
        ),
        ([layer("Tanh", "ghost", "y")], r"function 'y' \(Tanh\) uses 'ghost'"),
        ([layer("Add2", "x b", "a"), layer("Tanh", "a", "b")], "'b', 'a' form a cycle"),
        ([layer("Tanh", "x", "y"), layer("Exp", "a", "a")], "'a' form a cycle"),
        ([layer("Tanh", "x", "y"), layer("Exp", "x", "y")], "two functions named 'y'"),
        ([layer("Tanh", "x", "y"), layer("Exp", "x", "z y")], "Both .* produce 'y'"),
        ([layer("Add2", "x", "y")], "cannot take 1 inputs"),
        ([layer("Tanh", "x", "y z")], "gives 1 outputs, not 2"),
        ([buffer("v", 3), layer("Add2", "x v", "y")], "same number of axes"),
        (
            [buffer("W", 5, 2), layer("Affine", "x W", "y", files.AFFINE)],
            r"'y' \(Affine\) fails on 'x' \(4, 3\), 'W' \(5, 2\): For 3 features",
        ),
        ([layer("Tanh", "x", "y", loops="R")], "loop 'R', which no repeat_info declares"),
        (
            [loop("R", 2), layer("Exp", "x", "a", loops="R"), layer("Exp", "a", "y")],
            "outside its loop",
        ),
        ([loop("R", 10**12), layer("Tanh", "x", "y", loops="R")], "raise max_functions"),
        ([buffer("v", 10**6, 10**6), layer("Tanh", "v", "y")], "raise max_bytes"),
        ([layer("Tile", "x", "y", "tile_param { reps: 99999999999 }")], "raise max_bytes"),
        (["a { " * 10_000 + "}" * 10_000], "raise max_nesting"),
        ([], "no functions"),
    ],
)
def test_a_faulty_graph_gives_one_error_that_names_the_fault(parts, message):
    with pytest.raises(NnpError, match=message):
        NnpLoader(archive(network(X, *parts))).get_network()


def test_missing_and_misshapen_weights_are_named():
    kept = {name: array for name, array in WEIGHTS.items() if not name.endswith("W")}
    with pytest.raises(NnpError, match="no weights for 'fc1/W', 'fc2/W'"):
        NnpLoader(archive(PROJECT, kept)).get_network()
    with pytest.raises(NnpError, match=r"'fc1/b' has the shape \(1,\), but .* declares \(4,\)"):
        NnpLoader(archive(PROJECT, {**WEIGHTS, "fc1/b": [0]})).get_network()


def test_unknown_names_are_answered_with_the_known_ones():
    with pytest.raises(NnpError, match=r"no network 'main'\. It has 'Main', 'Runtime'"):
        NnpLoader(files.project()).get_network("main")
    text = PROJECT.replace('{ variable_name: "y"', '{ variable_name: "z"')
    with pytest.raises(NnpError, match="'Executor' uses 'z'"):
        NnpLoader(files.project(text)).get_network()


def test_an_unsupported_function_can_be_cut_off():
    callback = NnpNetworkPass()
    callback.use_up_to("h")
    loader = NnpLoader(archive(network(X, layer("Abs", "x", "h"), layer("FFT", "h", "y"))))
    assert loader.get_network(callback=callback)([[-1, 2, -3]])["h"].array.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    "limit, low",
    [("max_bytes", 999), ("max_text_bytes", 999), ("max_nesting", 2), ("max_functions", 3)],
)
def test_limits_are_the_users_to_set(limit, low):
    with pytest.raises(NnpError, match=f"over the limit of {low}.*raise {limit}"):
        NnpLoader(files.project(), **{limit: low}).get_network()


def with_weight(**options):
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file.create_dataset("W", dtype="f", **options)
    return files.zipped({"net.nntxt": PROJECT, "parameter.h5": image.getvalue()})


def test_weights_neither_swell_nor_come_from_other_files(tmp_path):
    with pytest.raises(NnpError, match="raise max_bytes"):
        NnpLoader(with_weight(shape=(10**6, 10**6), chunks=(10, 10)))
    (tmp_path / "other").write_bytes(bytes(16))
    with pytest.raises(DamagedFileError, match="that the file itself holds"):
        NnpLoader(with_weight(shape=(4,), external=[(tmp_path / "other", 0, 16)]))


def test_a_binary_graph_of_another_release_is_refused():
    function = b"\x0a\x01f\x12\x07Reshape\xea\x44\x00"  # its arguments are field 1101
    graph = b"\xc2\x0c" + bytes([len(function)]) + function
    with pytest.raises(NnpError, match="arguments of 'f' otherwise than"):
        NnpLoader(files.zipped({"net.protobuf": b"\xa2\x06" + bytes([len(graph)]) + graph}))


def damaged(contents, rng, count):
    for _ in range(count):
        yield contents[: rng.randint(len(contents))]
        altered = bytearray(contents)
        altered[rng.randint(len(altered))] ^= 1 << rng.randint(8)
        yield bytes(altered)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_damaged_archive_is_refused_or_whole(compression, rng):
    members = {"net.nntxt": PROJECT, "parameter.h5": files.hdf5(WEIGHTS)}
    x, refused = rng.randn(2, 3), 0
    for contents in damaged(files.zipped(members, compression).getvalue(), rng, 60):
        try:
            y = NnpLoader(io.BytesIO(contents)).get_network()(x)["y"]
        except (DamagedFileError, NnpError):
            refused += 1
        else:
            np.testing.assert_allclose(y.array, files.logits(x), atol=1e-5)
    assert refused > 100


@pytest.mark.parametrize("member", ["net.nntxt", "parameter.h5"])
def test_a_damaged_member_is_refused_or_runs(member, rng):
    members, refused = {"net.nntxt": PROJECT.encode(), "parameter.h5": files.hdf5(WEIGHTS)}, 0
    for contents in damaged(members[member], rng, 60):
        try:
            net = NnpLoader(files.zipped({**members, member: contents})).get_network("Runtime")
        except (DamagedFileError, NnpError):
            refused += 1
        else:
            assert net.outputs["y"].shape[1] == 2
    assert refused > 50


def test_any_argument_may_hold_any_number(rng):
    refused = 0
    for case in CASES.values():
        places = list(re.finditer(r"(?<=: )-?\d+\b", case.parts))
        if places:
            place = places[rng.randint(len(places))]
            number = rng.choice([-7, -1, 0, 9, 2**40])
            parts = f"{case.parts[: place.start()]}{number}{case.parts[place.end() :]}"
            with contextlib.suppress(NnpError):
                refused += 1
                NnpLoader(type(case)(case.kinds, parts, case.operands).file()).get_network()
                refused -= 1
    assert refused > 50
