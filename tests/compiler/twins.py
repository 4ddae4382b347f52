"""Holds a compiled function against the same one in eager mode."""

import contextlib

import numpy as np

import kusari


@contextlib.contextmanager
def inference():
    with kusari.using_config("train", False), kusari.no_backprop_mode():
        yield


def replays(fast):
    """Count the calls that ran from a plan."""
    return sum(program.replays for program in getattr(fast, "_compiled", fast)._programs)


def steps_of(fast):
    program = max(getattr(fast, "_compiled", fast)._programs, key=lambda each: each.replays)
    return [step.name for _, part in program.plan.schedules() for step, _ in part.steps]


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def assert_close(got, wanted, tolerance=2e-5, context="", least=1e-3):
    if wanted is None or got is None:
        assert not np.any(kusari.as_array(wanted)) and not np.any(kusari.as_array(got)), context
        return
    assert isinstance(got, kusari.Variable) == isinstance(wanted, kusari.Variable), context
    got, wanted = kusari.as_array(got), kusari.as_array(wanted)
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), context
    scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=least)
    np.testing.assert_allclose(got, wanted, tolerance, tolerance * scale, err_msg=context)


def outcome(function, args, variables, seed):
    """Return the results, and the gradients of a fixed projection of them."""
    np.random.seed(seed)
    results = as_list(function(*args))
    chained = [y for y in results if isinstance(y, kusari.Variable) and y.creator is not None]
    chained = [y for y in chained if y.dtype.kind == "f" and y.requires_grad]
    if not chained or not variables:
        return results
    rng = np.random.RandomState(1)
    weights = [np.asarray(rng.standard_normal(y.shape), y.dtype) for y in chained]
    return results + kusari.grad(chained, variables, weights)


def check(function, make_args, params=(), tolerance=2e-5, jointly=False):
    """Compare on new arguments at each call, and return the compiled function.

    Gradients that cancel are mere rounding, so `jointly` holds each to the scale of the largest.
    """
    fast = kusari.compile(function)
    for call in range(3):
        args = make_args()
        variables = [x for x in (*args, *params) if isinstance(x, kusari.Variable)]
        got = outcome(fast, args, variables, call)
    wanted = outcome(function, args, variables, call)
    least = max(abs(y.array).max() / 10 for y in wanted if y is not None) if jointly else 1e-3
    for i, pair in enumerate(zip(got, wanted, strict=True)):
        try:
            assert_close(*pair, tolerance, f"result {i}", least)
        except AssertionError as error:
            error.add_note(fast.explain())
            raise
    return fast
