"""No interrupt, thread or generator leaves a setting, hook or reporter switched."""

import itertools
import sys
import threading
from contextlib import ExitStack

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari import config, reporter
from kusari.autograd.hook_table import thread_hooks


def interrupted(program, at):
    """Raise KeyboardInterrupt where Python looks for signals: as a call begins, or after C's."""
    events = itertools.count()

    def strike(frame, event, argument):
        closing = frame.f_code.co_name == "<genexpr>"  # where Python would swallow the error
        if event in ("call", "c_return") and not closing and next(events) == at:
            raise KeyboardInterrupt

    try:
        sys.setprofile(strike)
        program()
    except KeyboardInterrupt as error:
        return error  # with its traceback, which a notebook keeps too
    finally:
        sys.setprofile(None)
    return None


def evaluate():
    with kusari.using_config("train", False), kusari.no_backprop_mode():
        pass


@kusari.no_backprop_mode()
def decorated():
    pass


def differentiate():
    x = kusari.Variable(np.ones(1))
    with kusari.using_config("train", False):
        y = F.forget(F.exp, x)
    y.backward()
    kusari.grad([x * x], [x])


def observe():
    with kusari.FunctionHook(), kusari.Reporter(), kusari.report_scope({}):
        pass


@pytest.mark.parametrize("program", [evaluate, decorated, differentiate, observe])
def test_an_interrupt_at_every_point(program):
    program()
    before = dict(vars(config))
    for at in itertools.count():
        error = interrupted(program, at)
        assert vars(config) == before, at
        assert not thread_hooks.functions and not reporter._active.reporters, at
        if error is None:
            break
    assert at > 10


def test_threads_share_one_context():
    shared, inside, done, seen = kusari.no_backprop_mode(), threading.Event(), threading.Event(), []

    def other():
        with shared:
            inside.set()
            done.wait()
        seen.append(config.enable_backprop)

    thread = threading.Thread(target=other)
    with kusari.no_backprop_mode():
        with shared:
            thread.start()
            inside.wait()
        seen.append(config.enable_backprop)
        done.set()
        thread.join()
    assert seen == [False, True] and config.enable_backprop


def predictions():
    with kusari.using_config("train", False):
        yield


def test_generators_that_end_out_of_order():
    assert list(zip(predictions(), predictions(), strict=True)) == [(None, None)]
    assert config.train


def test_a_generator_that_another_thread_closes():
    started = predictions()
    next(started)
    thread = threading.Thread(target=started.close)
    thread.start()
    thread.join()
    assert config.train


def test_entering_by_hand():
    context = kusari.using_config("train", False)
    context.__enter__()
    assert hasattr(context, "__exit__") and not config.train
    context.__exit__(None, None, None)
    with ExitStack() as stack:
        stack.enter_context(context)
        assert not config.train
    assert config.train
