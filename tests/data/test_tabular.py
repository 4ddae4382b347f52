import numpy as np
import pytest

from kusari.dataset import tabular

ROWS = [(i, 10 + i) for i in range(6)]


@pytest.fixture
def table():
    return tabular.from_data((("a", np.arange(6)), ("b", list(range(10, 16)))))


@pytest.mark.parametrize("inner", [slice(None), slice(None, None, -2), slice(3, 1), slice(-2, 9)])
@pytest.mark.parametrize("outer", [slice(None, None, -1), slice(1, 5), slice(-9, None, -1)])
def test_slices_of_slices_equal_those_of_a_list(table, outer, inner):
    part = table.concat(table).slice[outer].slice[inner]
    assert list(part) == list(zip(*part.fetch(), strict=True)) == (ROWS * 2)[outer][inner]


def test_rows_and_columns_are_chosen_by_number_name_or_mask(table):
    assert list(table.slice[[-1, 0], ("b", 0)]) == [(15, 5), (10, 0)]
    assert table.slice[np.arange(6) > 3, "b"].fetch() == [14, 15]
    with pytest.raises(KeyError, match="'c'"):
        table.slice[:, "c"]
    with pytest.raises(IndexError):
        table.slice[[6]]


def test_a_join_reads_only_the_columns_asked_for(table):
    joined = table.asdict().join(tabular.from_data(("c", lambda i: 1 / 0), size=6))
    assert joined.keys == ("a", "b", "c")
    assert joined.slice[:, ("b",)][1] == {"b": 11}
    with pytest.raises(ValueError, match="different keys"):
        table.join(table)
    with pytest.raises(ValueError, match=r"\[6, 1\]"):
        table.join(tabular.from_data([1]))


def test_transforms_take_their_mode_from_their_results(table):
    assert table.transform("sum", lambda a, b: a + b)[2] == 14
    assert table.asdict().transform(("p",), lambda b, a: {"p": b - a})[2] == {"p": 10}
    assert table.transform_batch(("x", "y"), lambda a, b: (b, a * 2))[3] == (13, 6)
    with pytest.raises(ValueError, match="from 6 rows"):
        table.transform_batch("x", lambda a, b: a[1:]).fetch()


def test_conversion_gives_arrays_unless_a_converter_is_set(table):
    assert table.convert(table.fetch())[1].shape == (6,)
    part = table.with_converter(lambda a, b: sum(b)).slice[:2]
    assert part.convert(part.fetch()) == 21
    assert tabular.DelegateDataset(table)[1:3] == ROWS[1:3]
