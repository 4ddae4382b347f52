"""Ctrl-C at every line, and other threads at chosen moments."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor


def interrupted_everywhere(function, *file_names):
    """Call `function` again and again, interrupting it one line later each time, and yield."""
    for target in itertools.count():
        lines = itertools.count()

        def trace(frame, event, _, lines=lines, target=target):
            if not frame.f_code.co_filename.endswith(file_names):
                return None
            is_closing = isinstance(sys.exc_info()[1], GeneratorExit)  # left by an earlier round
            if event == "line" and not is_closing and next(lines) == target:
                raise KeyboardInterrupt
            return trace

        outer = sys.gettrace()
        sys.settrace(trace)
        try:
            function()
        except KeyboardInterrupt:
            sys.settrace(outer)
            yield  # with the traceback alive, as in a notebook
        else:
            assert target > 0
            return
        finally:
            sys.settrace(outer)


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result(20)
