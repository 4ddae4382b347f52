import numpy as np
import pytest

from kusari.graph import Dim, Value, passes
from kusari.graph.builder import Builder

N = Dim(("n",))
X = np.float32([[1, -2], [3, 6]])


@pytest.fixture
def g():
    return Builder()


@pytest.fixture
def x():
    return Value("x", (N, 2), np.dtype("f"), "input")


def ops(graph):
    return [node.op for node in graph.nodes]


def test_substituted(g, x):
    two = g.constant(2, "f")
    graph = g.graph([x], [g("mul", x, two)])
    assert (passes.substituted(graph, {two: g.constant(5, "f")})(X).array == 5 * X).all()
    assert (graph(X).array == 2 * X).all()


def test_pruned_keeps_effects_unless_told_otherwise(g, x):
    g("exp", x)
    g("dropout", g("sin", x), ratio=0.5)
    graph = g.graph([x], [g("relu", x)])
    assert ops(passes.pruned(graph)) == ["sin", "dropout", "relu"]
    assert ops(passes.pruned(graph, keep_effects=False)) == ["relu"]


def test_pruned_keeps_what_a_length_is_read_from(g, x):
    used, _ = g.cut(x, 0, 1, None), g.cut(x, 0, None, 1)
    graph = passes.pruned(g.graph([x], [g.size(used.shape[0], "int32")]))
    assert ops(graph) == ["slice", "size"] and len(graph.symbols) == 2
    assert graph(X).array == 1


def test_without_statistics(g, x):
    gamma, beta, mean, var = (g.constant([n, n], "f") for n in (1, 0, 0, 1))
    y = g("batch_norm_training", x, gamma, beta, mean, var, axes=(0,), eps=0.0, decay=0.5)
    graph = g.graph([x], [y])
    np.testing.assert_allclose(passes.without_statistics(graph)(X).array, [[-1, -1], [1, 1]])
    assert not mean.array.any()
    graph(X)
    assert mean.array.tolist() == [1, 1]


def test_without_noise(g, x):
    y = g("attention_with_dropout", x, x, g("noisy", x), causal=True, scale=None, ratio=0.5)
    quiet = g.graph([x], [y]).without_noise()
    assert ops(quiet) == ["identity", "attention"] and not quiet.is_random
    assert quiet(X).array[0].tolist() == X[0].tolist()


def test_without_idle_nodes(g, x):
    same = g("broadcast", g.reshape(x, x.shape), shape=x.shape)
    graph = passes.without_idle_nodes(g.graph([x], [g("exp", g.reshape(same, (2, N)))]))
    assert ops(graph) == ["reshape", "exp"] and graph.nodes[0].inputs == [x]


def test_with_weights_laid_out(g, x):
    once, twice = g.constant(X), g.constant(X)
    h = g("matmul", x, g.transpose(once, (1, 0)))
    graph = g.graph([x], [g("linear", g("matmul", h, g.transpose(twice, (1, 0))), twice)])
    folded = passes.with_weights_laid_out(graph)
    assert ops(folded) == ["matmul", "transpose", "matmul", "linear"]
    assert (folded(X).array == X @ X.T @ X.T @ X.T).all()


def test_decomposed_goes_down_to_what_is_kept(g, x):
    graph = passes.named(g.graph([x], [g("ndtr", x)]))
    assert ops(passes.decomposed(graph, lambda node: node.op == "erfc")) == ["mul", "erfc", "mul"]
    parts = passes.decomposed(graph)
    assert not {"ndtr", "erfc"} & set(ops(parts)) and parts.outputs == graph.outputs
    np.testing.assert_allclose(parts(X).array, graph(X).array, 1e-5)


def test_named_keeps_the_names_that_there_are(g, x):
    first, second = g("exp", x), g("exp", x)
    second.name = "/exp"
    graph = g.graph([x], [g("add", first, second)])
    named = passes.named(graph)
    assert [node.outputs[0].name for node in named.nodes] == ["/exp_1", "/exp", "Output_0"]
    assert not first.name
