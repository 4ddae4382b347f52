"""A pytest plugin for ChainerCV's own suite: keeps it off the network, and records the outcomes.

    kusari run -m pytest -p chainercv_plugin --outcomes kusari.json tests

Run as a program on two such files, Chainer's first, it compares them.
"""

import collections
import inspect
import json
import re
import socket
import sys

outcomes = {}


def _refuse(*args, **kwargs):
    raise RuntimeError("These tests must not use the network.")


def pytest_addoption(parser):
    parser.addoption("--outcomes", required=True, help="the JSON file to write")


def pytest_configure(config):
    socket.socket.connect = socket.socket.connect_ex = _refuse
    socket.getaddrinfo = socket.gethostbyname = socket.create_connection = _refuse
    for mark in "gpu", "mpi", "pfnci_skip", "slow":
        config.addinivalue_line("markers", mark)


def _downloads(item):
    if re.search(r"datasets_tests/\w+_tests/|Pretrained", item.nodeid):
        return True
    set_up = getattr(item.cls, "setUpClass", None)
    return set_up is not None and "urlretrieve" in inspect.getsource(set_up)


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        needs_hardware = item.get_closest_marker("gpu") or item.get_closest_marker("mpi")
        return not (needs_hardware or _downloads(item))

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def _name(nodeid):
    """Drop the text of the parameters, which the two frameworks word differently."""
    head, _, method = nodeid.rpartition("::")
    numbers = re.findall(r"_param_(\d+)_\{", head)
    return f"{head.partition('_param_')[0]}[{','.join(numbers)}]::{method}"


def pytest_collectreport(report):
    if report.failed:
        outcomes[report.nodeid] = "failed"


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        outcomes[_name(report.nodeid)] = report.outcome


def pytest_sessionfinish(session):
    with open(session.config.getoption("--outcomes"), "w") as file:
        json.dump(outcomes, file, indent=0)


def compare(chainer_file, kusari_file):
    with open(chainer_file) as first, open(kusari_file) as second:
        chainer, kusari = json.load(first), json.load(second)
    lost = [name for name in chainer if chainer[name] == "passed" != kusari.get(name)]
    for name in lost:
        print(f"Passes on Chainer only: {name}")
    for title, results in ("Chainer", chainer), ("Kusari", kusari):
        print(f"{title}: {dict(collections.Counter(results.values()))}")
    return bool(lost)


if __name__ == "__main__":
    sys.exit(compare(*sys.argv[1:]))
