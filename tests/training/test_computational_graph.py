import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari.computational_graph import build_computational_graph

AWKWARD = ['say "hi"', "back\\slash\\", "\\N\\G", "<b>{a|b}</b>", "&lt;", '"];x [label="', "é鎖"]


def arrows(dot):
    labels = dict(re.findall(r'(\d+) \[label="([^"]*)"', dot))
    return sorted((labels[a], labels[b]) for a, b in re.findall(r"(\d+) -> (\d+);", dot))


def named(name):
    x = kusari.Variable(np.ones((), np.float32), name=name)
    return type("Named", (type(F.relu(x).creator),), {"label": name})().apply((x,))[0]


def test_nodes_and_edges():
    h = F.relu(kusari.Variable(np.ones((), np.float32), name="x"))
    y = h * h
    assert arrows(build_computational_graph([y]).dump()) == [
        ("ReLU", "float32"),
        ("_ * _", "float32"),
        ("float32", "_ * _"),
        ("x: float32", "ReLU"),
    ]
    assert arrows(build_computational_graph(y, remove_variable=True).dump()) == [("ReLU", "_ * _")]
    assert "x:" not in build_computational_graph(y, show_name=False).dump()


def test_deep_graph():
    y = kusari.Variable(np.ones(1))
    for _ in range(3000):
        y = -y
    assert build_computational_graph([y]).dump().count("->") == 6000


@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_stays_inside_its_string(name):
    dot = build_computational_graph(named(name), variable_style=None, function_style=None).dump()
    assert re.sub(r'"(\\.|[^"\\])*"', "S", dot).count("[label=S,shape=S];") == 3


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize("name", AWKWARD)
def test_graphviz_shows_names_as_they_are(name):
    dot = build_computational_graph(named(name)).dump()
    svg = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    texts = [node.text for node in ElementTree.fromstring(svg.stdout).findall(".//{*}text")]
    assert sorted(texts) == sorted([name, f"{name}: float32", "float32"])


def test_bad_arguments():
    with pytest.raises(TypeError, match="ndarray"):
        build_computational_graph([np.ones(1)])
    with pytest.raises(ValueError, match="rankdir"):
        build_computational_graph([], rankdir="up")
    with pytest.raises(NotImplementedError, match="png"):
        build_computational_graph([]).dump("png")
