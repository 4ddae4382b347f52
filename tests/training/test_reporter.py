import threading

import numpy as np
import pytest

import kusari
from kusari import DictSummary, Reporter, Summary, report, report_scope


def test_scopes_nest_and_are_restored_after_an_error():
    reporter, outer, inner = Reporter(), {}, {}
    with reporter.scope(outer):
        with pytest.raises(ZeroDivisionError), report_scope(inner):
            report({"a": 1})
            report({"never": 1 / 0})
        report({"b": 2})
    report({"unheard": 3})
    assert (outer, inner, reporter.observation) == ({"b": 2}, {"a": 1}, {})
    with pytest.raises(IndexError, match="No reporter"):
        kusari.get_current_reporter()


def test_observers_are_named_by_their_path():
    model, reporter = kusari.ChainList(kusari.Link()), Reporter()
    reporter.add_observers("main", model.namedlinks(skipself=True))
    reporter.report({"x": 1}, model[0])
    assert reporter.observation == {"main/0/x": 1}
    with pytest.raises(KeyError, match=r"ChainList that reports \['x'\]"):
        reporter.report({"x": 1}, model)


@pytest.mark.parametrize("keep", [False, True])
def test_graph_is_kept_on_request_only(keep):
    y, reporter = kusari.Variable(np.ones(())) * 2, Reporter()
    with kusari.using_config("keep_graph_on_report", keep):
        reporter.report({"y": y, "pair": (y, 3)})
    assert (reporter.observation["y"].creator is not None) == keep
    assert (reporter.observation["pair"][0].creator is not None) == keep
    assert y.creator is not None


def test_other_threads_do_not_report_here():
    reporter = Reporter()
    with reporter:
        thread = threading.Thread(target=report, args=({"x": 1},))
        thread.start()
        thread.join()
    assert reporter.observation == {}


@pytest.mark.parametrize("offset", [0, 1e9])
def test_weighted_statistics_at_any_offset(rng, offset):
    values, weights, summary = rng.randn(50) + offset, rng.rand(50), Summary()
    for value, weight in zip(values, weights, strict=True):
        summary.add(value, weight)
    mean = np.average(values, weights=weights)
    std = np.average((values - mean) ** 2, weights=weights) ** 0.5
    np.testing.assert_allclose(summary.make_statistics(), (mean, std), rtol=1e-5)


def test_float16_is_summed_in_double_precision():
    summary = Summary()
    for _ in range(3000):
        summary.add(np.array(100, np.float16))
    assert summary.make_statistics() == (100, 0)


def test_dict_summary_takes_scalars_and_pairs():
    summary = DictSummary()
    summary.add({"a": kusari.Variable(np.array(1.0)), "b": np.ones(1), "c": None, "d": (np.nan, 0)})
    summary.add({"a": (np.float32(3), 1)})
    assert summary.make_statistics() == {"a": 2, "a.std": 1}
    with pytest.raises(ValueError, match="weight of 'a'"):
        summary.add({"a": (1, np.ones(2))})
    with pytest.raises(TypeError, match="'note'"):
        summary.add({"note": "12"})


@pytest.mark.parametrize("weight, kind", [(2, "i"), (0.75, "f")])
def test_a_stored_summary_goes_on_with_or_without_its_newer_entry(weight, kind):
    summary, serializer = Summary(), kusari.serializers.DictionarySerializer()
    summary.add(1, weight)
    summary.add(5, weight)
    serializer.save(summary)
    assert serializer.target["_n"].dtype.kind == kind  # as Chainer stores and expects it
    for names in ("_x", "_x2", "_n", "_scatter"), ("_x", "_x2", "_n"):
        loaded = Summary()
        kusari.serializers.NpzDeserializer({n: serializer.target[n] for n in names}).load(loaded)
        assert loaded.make_statistics() == pytest.approx((3, 2))


@pytest.mark.parametrize("summary", [Summary(), DictSummary()])
def test_a_file_without_statistics_loads_with_a_warning(summary):
    with pytest.warns(UserWarning, match="no statistics"):
        summary.serialize(kusari.serializers.NpzDeserializer({}))
