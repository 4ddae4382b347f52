"""A table of what each layer of a model does with an input."""

from __future__ import annotations

import html
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from kusari.autograd import FunctionHook
from kusari.autograd.function_hook import peeks
from kusari.backend.arrays import arrays_in
from kusari.backend.clock import finished_at
from kusari.configuration import no_backprop_mode, using_config
from kusari.inspection.layers import layers_of
from kusari.links.link import Link
from kusari.links.state import Snapshots
from kusari.links.watching import Layer, watch
from kusari.utils.tallies import text_table


class _ProductCounter(FunctionHook):
    """Counts at the level of functions, so that it knows no links and misses none."""

    def __init__(self) -> None:
        self.name = f"summary-{id(self):x}"
        self.count = 0

    @peeks
    def forward_preprocess(self, function: Any, in_data: Any) -> None:
        if not hasattr(function, "multiply_adds"):
            return

        def counted(inputs: Any) -> Any:  # hooks are not shown the outputs
            del function.forward
            outputs = function.forward(inputs)
            self.count += int(function.multiply_adds(inputs, outputs[0]))
            return outputs

        function.forward = counted


@dataclass
class Row:
    """One layer. The figures include the layers below it, and all of its calls."""

    path: str
    kind: str
    parameters: int
    output_shapes: tuple[tuple[int, ...], ...] = ()
    multiply_adds: int = 0
    seconds: float = 0.0
    calls: int = 0


class ModelSummary:
    """What `summary` returns: print it, or leave it as a notebook cell's value.

    Attributes:
        rows: The layers in the order of their first calls, then those that were not called.
        total: The row of the whole model.
    """

    def __init__(self, rows: list[Row], total: Row) -> None:
        self.rows, self.total = rows, total

    def _cells(self) -> list[list[str]]:
        table = [["Layer", "Type", "Output shape", "Parameters", "Multiply-adds", "Time"]]
        for row in [*self.rows, self.total]:
            name = "Total" if row is self.total else row.path[1:]
            shapes = [*map(str, row.output_shapes[:3]), *["..."] * (len(row.output_shapes) > 3)]
            ran = [f"{row.multiply_adds:,}", f"{row.seconds * 1e3:.2f} ms"]
            table.append(
                [
                    name + (f" ({row.calls} calls)" if row.calls > 1 else ""),
                    row.kind,
                    ", ".join(shapes) or "-",
                    f"{row.parameters:,}",
                    *(ran if row.calls else ["-", "-"]),
                ]
            )
        return table

    def __repr__(self) -> str:
        head, *body, total = text_table(self._cells(), n_left=3).split("\n")
        rule = "-" * len(head)
        return "\n".join([head, rule, *body, rule, total] if body else [head, rule, total])

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            parts = (
                f'<{tag} style="text-align: {"left" if i < 3 else "right"}">'
                f"{html.escape(cell)}</{tag}>"
                for i, cell in enumerate(cells)
            )
            return f"<tr>{''.join(parts)}</tr>"

        head, *body, total = self._cells()
        lines = [line(head, "th"), *(line(cells, "td") for cells in body), line(total, "th")]
        return "<table>\n" + "\n".join(lines) + "\n</table>"


def _blank_row(path: str, layer: Layer) -> Row:
    if layer.function is not None:
        function = getattr(layer.link, layer.function)
        function = getattr(function, "func", function)  # the one behind a functools.partial
        return Row(path, getattr(function, "__name__", type(function).__name__), 0)
    sizes = {id(param.array): param.size for param in layer.link.params(include_uninit=False)}
    return Row(path, type(layer.link).__name__, sum(sizes.values()))


def summary(model: Link, *inputs: Any, depth: int | None = None, **kwargs: Any) -> ModelSummary:
    """Return each layer's output shape, parameters, multiply-adds and time on `inputs`.

    The model runs twice in test mode: once to give lazy layers their shapes, and once to be
    measured. Multiply-adds are those of matrix products, convolutions and recurrent layers, for
    the whole batch. Shared parameters count once.

    Args:
        model: Any link.
        *inputs: Its arguments.
        depth: Leave out the layers that are nested deeper than this.
        **kwargs: Passed on to the model.

    Returns:
        A table that prints, and shows as HTML in a notebook. The numbers are in its ``rows`` and
        ``total``.

    >>> model = kusari.Sequential(L.Linear(4), F.relu, L.Linear(2))
    >>> total = summary(model, np.ones((1, 3), np.float32)).total
    >>> total.parameters, total.multiply_adds
    (26, 20)
    """
    shown = {
        path: layer
        for path, layer in layers_of(model).items()
        if depth is None or path == "/" or path.count("/") <= depth
    }
    waiting: dict[Hashable, Row] = {}
    called: dict[Hashable, Row] = {}
    counter = _ProductCounter()

    def around(layer: Layer, run: Callable[[], Any]) -> Any:
        if layer.key in waiting:
            called[layer.key] = waiting.pop(layer.key)
        if (row := called.get(layer.key)) is None:
            return run()
        # Totals are set, not added to, so that a layer that calls itself counts once.
        count, seconds = row.multiply_adds - counter.count, row.seconds - finished_at(model.device)
        out = run()
        row.multiply_adds, row.seconds = count + counter.count, seconds + finished_at(model.device)
        row.calls += 1
        row.output_shapes = row.output_shapes or tuple(x.shape for x in arrays_in(out))
        return out

    with using_config("train", False), no_backprop_mode():
        with Snapshots(model):
            model(*inputs, **kwargs)
        for path, layer in shown.items():
            waiting.setdefault(layer.key, _blank_row(path, layer))
        with Snapshots(model), counter:
            watch(around, model, *inputs, **kwargs)
    total, *rows = [*called.values(), *waiting.values()]
    return ModelSummary(rows, total)
