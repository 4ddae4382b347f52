"""Every operation of the table, compiled, on other data than it was traced with."""

import os

import numpy as np
import pytest

import kusari
import kusari.functions as F
from tests.compiler.twins import check, inference
from tests.table import all_rows

ROWS = [row for row in all_rows() if "float32" in row.dtypes and not row.name.endswith("-empty")]
# The rows of one function mostly take one way, so a part of them is enough here.
WHOLE = "connectionist", "gram_ctc", "crf1d", "hinge", "gumbel", "zoneout"
ROWS = [row for row in ROWS if row.name.startswith(WHOLE)][::3] + ROWS[
    :: int(os.environ.get("KUSARI_TEST_ROW_STEP", 5))
]


def arguments_of(row):
    rng = np.random.RandomState(0)

    def draw():
        arrays = [np.asarray(maker(rng)) for maker in row.inputs]
        return [kusari.Variable(x.astype("f")) if x.dtype.kind == "f" else x for x in arrays]

    return draw


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_values_and_gradients_are_those_of_eager_mode(row):
    call = row.call

    def function(*xs):
        return call(F, *xs)

    check(function, arguments_of(row), tolerance=2e-5 * row.slack)
    with inference():
        check(function, arguments_of(row), tolerance=2e-5 * row.slack)
