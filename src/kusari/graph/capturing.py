"""Finds a model's graph by experiment."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kusari.autograd import Variable, peek
from kusari.configuration import no_backprop_mode, using_config
from kusari.graph import passes, probes
from kusari.graph.lengths import BATCH, is_symbolic, resolved
from kusari.graph.merging import merge
from kusari.graph.recording import Recorder
from kusari.graph.replay import difference, to_host
from kusari.graph.state import collector_paused, seeded, unreported
from kusari.graph.structure import CaptureError, Graph, Node, Sample
from kusari.graph.thresholds import watching_comparisons
from kusari.graph.trees import Tree
from kusari.links.state import Snapshots
from kusari.utils.array import Array

Places = Mapping[str, Sequence[tuple[int, int]]]
"""For each free length, the inputs and axes that have it."""
_IN_PLACE = (
    " The model may write into an .array in place; use functions for that, or wrap that code with "
    "as_funcnode."
)


@contextmanager
def _quietly() -> Iterator[None]:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


class _Run(NamedTuple):
    graph: Graph
    sample: Sample
    seed: int


class _Experiments:
    def __init__(self, model: Any, args: Any, opaque: Collection[str]) -> None:
        self.model, self.opaque = model, opaque
        self.leaves: list[Any] = []
        self.tree = Tree(args if isinstance(args, tuple | list | dict) else (args,), self.leaves)
        if not self.leaves:
            raise ValueError(
                "args must be an array or a Variable, or a tuple, list or dict that holds some, "
                f"not {args!r}."
            )
        self.arrays = [peek(x) for x in self.leaves]
        self.rng, self.count = np.random.default_rng(0), 0
        self.thresholds: set[int] = set()
        with watching_comparisons(self.thresholds):
            self.given = self._run(self.arrays)

    def _run(self, arrays: list[Array]) -> _Run:
        for _ in range(2):  # lazy parameters appear in a first run
            # Their values come from the caller's stream, though it is not moved.
            stream: Any = np.random.get_state()
            seed = self.count + int(stream[1][stream[2] - 1]) // 2
            self.count += 1
            args = self.tree(Variable(x.copy(), requires_grad=x.dtype.kind == "f") for x in arrays)
            args, kwargs = ((), args) if isinstance(args, dict) else (args, {})
            recorder, results = Recorder(self.opaque), list[Any]()
            with seeded(seed), Snapshots() as snapshots:
                recorder.whereabouts.listeners.append(snapshots.add)
                graph, out = recorder.run(self.model, args, kwargs)
                others = Tree(out, results).others
                outputs = [peek(y).copy() for y in results]
            if not snapshots.grew:
                break
        if not outputs or any(other is not None for other in others):
            found = [type(other).__name__ for other in others] or "nothing"
            raise CaptureError(
                f"A model must return Variables, alone or in tuples, lists and dicts, not {found}."
            )
        graph = passes.pruned(passes.without_statistics(graph, _moves_scratch_arrays))
        return _Run(graph, Sample(arrays, outputs), seed)

    def _probe(self, shapes: Sequence[Any], *styles: probes.Style) -> _Run:
        """Run on data of the first style that the model has an answer for."""
        for style in styles:
            pairs = zip(self.arrays, shapes, strict=True)
            try:
                with _quietly():
                    run = self._run([probes.other_data(*pair, style, self.rng) for pair in pairs])
            except Exception as error:
                if style == styles[-1]:
                    raise CaptureError(
                        f"The model fails on other data, of the shapes {list(shapes)}: "
                        f"{type(error).__name__}: {str(error).rstrip('.')}."
                    ) from error
            else:
                if _finite(run.sample) or not _finite(self.given.sample):
                    break
        return run

    def _checked(self, graph: Graph, other: _Run) -> Graph:
        graph.samples = [self.given.sample, other.sample]
        for run in self.given, other:
            try:
                results = _replayed(graph, run)
            except Exception as error:
                shapes = [x.shape for x in run.sample.inputs]
                raise CaptureError(f"The graph does not run on {shapes}: {error}") from error
            for y, value, wanted in zip(results, graph.outputs, run.sample.outputs, strict=True):
                if found := difference(y, wanted):
                    node = next(node for node in graph.nodes if value in node.outputs)
                    advice = _IN_PLACE if y.shape == wanted.shape else ""
                    raise CaptureError(
                        f"The graph differs from the model after {node}: {found}.{advice}"
                    )
        return graph

    def fixed(self, final: bool) -> Graph:
        """Return the graph for the given shapes, if no data changes it."""
        shapes = [x.shape for x in self.arrays]
        styles: list[probes.Style] = ["high", "low"]
        styles += ["flat"] if any(x.dtype.kind in "iu" for x in self.arrays) else []
        runs = [self._probe(shapes, bold, "shuffled", "repeated") for bold in styles]
        runs += [self._probe(shapes, "shuffled", "repeated")] if final else []
        graph = merge([run.graph for run in (self.given, *runs)], {})
        return self._checked(graph, runs[-1]) if final else graph

    def _shapes(self, places: Places, sizes: Mapping[str, int]) -> list[Any]:
        shapes = [list(x.shape) for x in self.arrays]
        for name, size in sizes.items():
            for i, axis in places[name]:
                shapes[i][axis] = size
        return list(map(tuple, shapes))

    def free(self, places: Places, batch: Collection[str], patient: bool = True) -> Graph:
        """Return the graph for any length at `places`: vary each alone, and then all."""
        given = {name: self.arrays[i].shape[axis] for name, ((i, axis), *_) in places.items()}
        for attempt in range(3 if patient else 1):
            steps = {name: probes.ladders(n, name in batch)[attempt] for name, n in given.items()}
            base = {name: sizes[0] for name, sizes in steps.items()}
            points = [base, *({**base, name: sizes[1]} for name, sizes in steps.items())]
            points.append({name: sizes[2] for name, sizes in steps.items()})
            try:
                runs = [
                    self._probe(self._shapes(places, p), "shuffled", "repeated") for p in points
                ]
                break
            except CaptureError:
                if attempt == 2 * patient:
                    raise
        firsts = {name: at[0] for name, at in places.items()}
        graph = merge([run.graph for run in runs], firsts)
        beyond = _beyond_slices(graph, points[-1])
        if beyond != points[-1]:
            runs.append(self._probe(self._shapes(places, beyond), "shuffled", "repeated"))
            graph = merge([run.graph for run in runs], firsts)
        graph.sizes = given
        return self._checked(graph, runs[-1])

    def check_far_lengths(self, graph: Graph, batch: Collection[str]) -> None:
        """Compare the graph with the model at length 1, and past the numbers in its conditions."""
        bounds = {n for n in self.thresholds if n < probes.LONGEST}
        sizes = {name: min(n, 2) if name in batch else n for name, n in graph.sizes.items()}
        for name in sizes:
            work, tried = 0.0, graph.sizes[name]
            for length in probes.far_lengths(bounds, name in batch):
                if work * length > probes.MOST_WORK:
                    _warn_of_unreached(name, length, set() if name in batch else bounds)
                    break
                try:
                    shapes = [resolved(x.shape, {**sizes, name: length}) for x in graph.inputs]
                    run = self._probe(shapes, "shuffled", "repeated")
                except CaptureError:  # the model has no answer there, so no file can differ
                    continue
                if found := _differs(graph, run, may_fail=length < tried):
                    raise CaptureError(
                        f"The model does something else where {name} is {length}, as after "
                        f"`if length > 64` or `min(length, 128)`, and the graph would not: {found}."
                    )
                work = probes.work_of(run.graph) / length

    def _keeps_examples_apart(self, graph: Graph, places: Places) -> bool:
        """Change one example of three: most of every result must stay as it was."""
        before = [x.copy() for x in graph.samples[-1].inputs]
        for i, axis in places[BATCH]:
            before[i] = before[i][(slice(None),) * axis + (slice(3),)]
        after = [x.copy() for x in before]
        for i, axis in places[BATCH]:
            examples = after[i].swapaxes(0, axis)
            examples[1] = examples[0]
        quiet = passes.without_statistics(graph.without_noise())
        with no_backprop_mode(), np.errstate(all="ignore"), seeded(0):
            for (node, old), (_, new) in zip(quiet.steps(before), quiet.steps(after), strict=True):
                if is_symbolic(node.outputs[0].shape) and old[0].size:
                    a, b = to_host(old[0]), to_host(new[0])
                    changed = a != b
                    if 2 * np.count_nonzero(changed) > a.size and a.dtype.kind == "f":
                        changed = abs(a - b) > 1e-4 * abs(a).max(where=np.isfinite(a), initial=0)
                    if 2 * np.count_nonzero(changed) > a.size:
                        return False
        return True

    def with_batch_axis(self) -> Graph:
        """Try axes until the model runs at other lengths and treats the examples separately."""
        fallback: Graph | None = None
        errors = []
        for axes in probes.candidate_axes([x.shape for x in self.arrays]):
            places = {BATCH: [(i, axis) for i, axis in enumerate(axes) if axis is not None]}
            try:
                graph = self.free(places, [BATCH], patient=False)
            except CaptureError as error:
                errors.append((axes, error))
                continue
            if self._keeps_examples_apart(graph, places):
                if fallback and _has_free_output(fallback) and not _has_free_output(graph):
                    break  # this axis is summed away, so it holds features
                return graph
            if fallback is None and not any(axes):  # examples do mix, as in batch statistics
                fallback = graph
                if graph.sizes[BATCH] == 1:  # fewer inputs would do too, but only by broadcasting
                    break
        if fallback is not None:
            return fallback
        why = "With the axes {}: {}".format(*errors[0]) if errors else "No axis holds examples."
        raise CaptureError(f"No free batch axis was found. {why}")


def _moves_scratch_arrays(node: Node) -> bool:
    return node.inputs[-1].kind != "buffer"


def _replayed(graph: Graph, run: _Run) -> list[Variable]:
    with seeded(run.seed), no_backprop_mode(), _quietly():
        return passes.without_statistics(graph).run([x.copy() for x in run.sample.inputs])


def _differs(graph: Graph, run: _Run, may_fail: bool) -> str | None:
    """Compare the values alone, since a model may squeeze away a length of 1."""
    try:
        results = _replayed(graph, run)
    except Exception as error:
        return None if may_fail else str(error).rstrip(".")
    if len(results) != len(run.sample.outputs):
        return f"{len(results)} results in place of {len(run.sample.outputs)}"
    pairs = zip(results, run.sample.outputs, strict=True)
    return next(filter(None, (difference(peek(a).ravel(), b.ravel()) for a, b in pairs)), None)


def _warn_of_unreached(name: str, length: int, bounds: set[int]) -> None:
    if beyond := sorted(n for n in bounds if n >= length):
        warnings.warn(
            f"The model is too large to try where {name} is {length} or more, but its code may "
            f"compare that length with {beyond}. A graph holds only what it does below.",
            stacklevel=4,
        )


def _beyond_slices(graph: Graph, sizes: dict[str, int]) -> dict[str, int]:
    """Return sizes at which a slice such as ``x[:100]`` of a free axis does cut something off."""
    sizes = dict(sizes)
    for node in graph.nodes:
        if node.op == "slice":
            for length, part in zip(node.inputs[0].shape, node.attrs["slices"], strict=True):
                bounds = [abs(n) for n in part[:2] if isinstance(n, int) and abs(n) <= 4096]
                for name in sizes.keys() & getattr(length, "symbols", ()):
                    sizes[name] = max(sizes[name], max(bounds, default=0) // length.scale + 2)
    return sizes


def _has_free_output(graph: Graph) -> bool:
    return any(is_symbolic(y.shape) for y in graph.outputs)


def _finite(sample: Sample) -> bool:
    return all(np.isfinite(to_host(y)).all() for y in sample.outputs)


def _places(shapes: Sequence[Sequence[Any]], arrays: list[Array]) -> Places:
    if len(shapes) != len(arrays):
        raise ValueError(f"There are {len(arrays)} inputs, but {len(shapes)} shapes: {shapes}.")
    places: dict[str, list[tuple[int, int]]] = {}
    lengths: dict[str, int] = {}
    for i, (shape, x) in enumerate(zip(shapes, arrays, strict=True)):
        fits = len(shape) == x.ndim
        for axis, (wanted, found) in enumerate(zip(shape, x.shape, strict=False)):
            if wanted is None or wanted == -1:
                wanted = f"free_{found}" if axis else BATCH
            if isinstance(wanted, str):
                places.setdefault(wanted, []).append((i, axis))
                wanted = lengths.setdefault(wanted, found)
            fits &= wanted == found
        if not fits:
            known = f", where {lengths}" if lengths else ""
            raise ValueError(f"Input {i} has the shape {x.shape}, not {tuple(shape)}{known}.")
    return places


def capture(
    model: Callable[..., Any],
    args: Any,
    *,
    variable_batch_size: bool | None = True,
    shapes: Sequence[Sequence[int | str | None]] | None = None,
    train: bool = False,
    opaque: Collection[str] = (),
) -> Graph:
    """Return the `Graph` of a model, checked against the model on other data and sizes.

    The model runs several times. It, `args` and the random streams are left as they were, except
    that lazy parameters are created.

    Args:
        model: A link, a link's method or a function. It gets Variables, and returns some, alone or
            in tuples, lists and dicts.
        args: An array, a tuple or list of positional arguments, or a dict of keyword arguments.
            Each array in them, at any depth, is an input. Dict keys name inputs and outputs.
        variable_batch_size: True finds the batch axis of each input, or raises. None warns and
            keeps the shapes fixed if there is none. False keeps them fixed.
        shapes: In place of that search, a shape for each input, with a name for each free length:
            ``[("time", "batch", 80)]``.
        train: The value of ``config.train`` to capture.
        opaque: Names of built-in node classes to keep as ``custom`` nodes.

    Raises:
        CaptureError: The graph would be wrong for other inputs. The message names the link.

    >>> print(capture(L.Linear(6, 2), np.zeros((4, 3, 2), "f")))
    inputs: Input_0 (batch, 3, 2)
    /reshape (batch, 6) = reshape(Input_0)
    Output_0 (batch, 2) = linear(/reshape, /W, /b)
    outputs: Output_0 (batch, 2)
    """
    with using_config("train", train), unreported(), collector_paused():
        lab = _Experiments(model, args, opaque)
        places = {} if shapes is None else _places(shapes, lab.arrays)
        search = shapes is None and variable_batch_size is not False
        graph = lab.fixed(final=not (places or search))
        try:
            if places:
                leading = [name for name, at in places.items() if any(not axis for _, axis in at)]
                graph = lab.free(places, batch := [BATCH] if BATCH in places else leading[:1])
                lab.check_far_lengths(graph, batch)
            elif search:
                graph = lab.with_batch_axis()
                lab.check_far_lengths(graph, [BATCH])
        except CaptureError as error:
            if places:
                raise CaptureError(f"{error} Give that axis a fixed length.") from error
            graph = lab.fixed(final=True)
            if variable_batch_size:
                advice = "Fix the batch size with variable_batch_size=False."
                raise CaptureError(f"{error} {advice}") from error
            advice = "The shapes stay fixed; variable_batch_size=False says so without a warning."
            warnings.warn(f"{error} {advice}", stacklevel=2)
    return passes.named(graph)
