"""Run one suite on whatever ``chainer`` is, and store the results for compare.py."""

import importlib
import pickle
import re
import sys
from pathlib import Path

import chainer
import numpy as np


def plain(value):
    value = value.array if isinstance(value, chainer.Variable) else value
    return np.array(value) if isinstance(value, np.ndarray | np.generic) else value


def results_of(case):
    results = {}
    np.random.seed(0)
    try:
        for name, value in case.run():
            results[name] = plain(value)
    except Exception as error:
        results.update({"error": type(error).__name__} if case.raises else {"crash": repr(error)})
    return results


def main(suite, out, only):
    cases = importlib.import_module(f"conformance.suites.{suite}").cases(Path(out).parent)
    recorded = {
        case.name: (results_of(case), case.tolerance, case.unlike_chainer)
        for case in cases
        if re.search(only, case.name)
    }
    Path(out).write_bytes(pickle.dumps(recorded))


if __name__ == "__main__":
    main(*sys.argv[1:])
