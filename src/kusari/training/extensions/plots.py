"""Pictures of a run, drawn by matplotlib without a window and without pyplot's global state."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kusari.autograd import Variable
from kusari.backend.devices import CPU
from kusari.training.extension import Extension
from kusari.training.extensions.averaging import AveragingExtension, progress_of
from kusari.training.extensions.observers import SIGMA_PERCENTILES, flattened
from kusari.training.extensions.output import output_file
from kusari.training.storing import lacks, serialize_json, serialize_part
from kusari.training.triggers import get_trigger
from kusari.training.verdicts import fires
from kusari.utils.extras import MissingExtraError, require

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer

_MANY_POINTS = 1000
_REST = 10  # after drawing that many, rest for this many times as long as it took


def _figure_class() -> Any:
    return require("matplotlib.figure", "plot", "Plotting").Figure


def _available() -> bool:
    """Tell whether plots can be drawn, and warn if not."""
    try:
        _figure_class()
    except MissingExtraError as error:
        warnings.warn(f"Nothing will be plotted. {error}", stacklevel=2)
        return False
    return True


def _save(figure: Any, folder: str, filename: str) -> None:
    form = os.path.splitext(filename)[1][1:] or "png"
    with output_file(folder, filename) as scratch:
        figure.savefig(scratch, format=form, bbox_inches="tight")


def _label_x(axes: Any, label: str) -> None:
    axes.set_xlabel(label)
    if label in ("epoch", "iteration"):
        axes.xaxis.get_major_locator().set_params(integer=True)


class PlotReport(AveragingExtension):
    """Draws the means of reported values, one point for each interval.

    Args:
        y_keys: The values to draw.
        x_key: "iteration", "epoch", "elapsed_time" or another reported value.
        trigger: The interval.
        postprocess: Called with the figure, the axes and the interval's summary before saving.
        filename: The picture in the Trainer's folder. Its extension sets the format.
        marker: Matplotlib's marker for the points, or None.
        grid: Draw a grid.
        file_name: Used if `filename` is None.
    """

    available = staticmethod(_available)
    _rests_until = 0.0
    _undrawn: tuple[Any, str] | None = None  # the newest summary, and the folder

    def __init__(
        self,
        y_keys: Iterable[str],
        x_key: str = "iteration",
        trigger: Any = (1, "epoch"),
        postprocess: Callable[..., Any] | None = None,
        filename: str | None = None,
        marker: str | None = "x",
        grid: bool = True,
        *,
        file_name: str = "plot.png",
    ) -> None:
        self._y_keys = [y_keys] if isinstance(y_keys, str) else list(y_keys)
        super().__init__(dict.fromkeys([*self._y_keys, x_key]), trigger)
        self._x_key, self._postprocess, self._marker, self._grid = x_key, postprocess, marker, grid
        self._file_name = file_name if filename is None else filename
        self._data: dict[str, list[Any]] = {key: [] for key in self._y_keys}
        self._can_draw = _available()

    def __call__(self, trainer: Trainer) -> None:
        summary = self._summary
        means = self._collect(trainer, trainer.observation)
        if means is None:
            return
        means |= progress_of(trainer)
        if self._x_key not in means:
            raise KeyError(
                f"PlotReport's x_key {self._x_key!r} was not reported. Use 'iteration', 'epoch' "
                f"or one of {list(trainer.observation)}."
            )
        for key in self._y_keys:
            if key in means:
                self._data[key].append((means[self._x_key], means[key]))
        if self._can_draw and any(self._data.values()):
            self._undrawn = summary, trainer.out
            if time.perf_counter() >= self._rests_until:
                self._catch_up()

    def _catch_up(self) -> None:
        if self._undrawn is None:
            return
        (summary, folder), self._undrawn = self._undrawn, None
        start = time.perf_counter()
        _save(self._draw(summary), folder, self._file_name)
        # Each picture costs more than the last, which would come to outweigh the training.
        if max(map(len, self._data.values())) > _MANY_POINTS:
            now = time.perf_counter()
            self._rests_until = now + _REST * (now - start)

    def finalize(self) -> None:
        self._catch_up()

    def _draw(self, summary: Any) -> Any:
        figure = _figure_class()()
        axes = figure.add_subplot()
        _label_x(axes, self._x_key)
        axes.grid(self._grid)
        for key, points in self._data.items():
            if points:
                label = key.replace("$", r"\$")  # not a formula
                axes.plot(*zip(*points, strict=True), marker=self._marker, label=label)
        if self._postprocess is not None:
            self._postprocess(figure, axes, summary)
        axes.legend(bbox_to_anchor=(1.05, 1), loc="upper left", borderaxespad=0)
        return figure

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        if not lacks(serializer, entry := f"_plot_{self._file_name}"):
            stored = serialize_json(serializer, entry, self._data)
            self._data = {key: stored.get(key, []) for key in self._y_keys}


class VariableStatisticsPlot(Extension):
    """Draws how the elements of Variables, taken together, are spread over the iterations.

    Args:
        targets: A Variable, a link, or a list of either.
        max_sample_size: The most iterations to draw. Longer runs are thinned evenly.
        report_data: Draw the values.
        report_grad: Draw the gradients.
        plot_mean: Draw the mean.
        plot_std: Draw the standard deviation around the mean.
        percentile_sigmas: The percentiles to draw as nested bands, or None.
        trigger: When to draw.
        filename: The picture in the Trainer's folder.
        figsize: Width and height in inches.
        marker: Matplotlib's marker for the points, or None.
        grid: Draw a grid.
        file_name: Used if `filename` is None.
    """

    available = staticmethod(_available)

    def __init__(
        self,
        targets: Any,
        max_sample_size: int = 1000,
        report_data: bool = True,
        report_grad: bool = True,
        plot_mean: bool = True,
        plot_std: bool = True,
        percentile_sigmas: Any = (0, *SIGMA_PERCENTILES, 100),
        trigger: Any = (1, "epoch"),
        filename: str | None = None,
        figsize: Sequence[float] | None = None,
        marker: str | None = None,
        grid: bool = True,
        *,
        file_name: str = "statistics.png",
    ) -> None:
        self._vars: list[Variable] = []
        for target in targets if isinstance(targets, list | tuple) else [targets]:
            if not (isinstance(target, Variable) or hasattr(target, "params")):
                raise TypeError(f"The targets are Variables or links, not {type(target).__name__}.")
            self._vars += [target] if isinstance(target, Variable) else target.params()
        self._keys = ["data"] * bool(report_data) + ["grad"] * bool(report_grad)
        self._percentiles = sorted(np.ravel([] if percentile_sigmas is None else percentile_sigmas))
        if not self._keys or not (plot_mean or plot_std or self._percentiles):
            raise ValueError("VariableStatisticsPlot has nothing to draw: all is switched off.")
        self._plot_mean, self._plot_std = plot_mean, plot_std
        self._max_sample_size, self._trigger = max(max_sample_size, 1), get_trigger(trigger)
        self._filename = file_name if filename is None else filename
        self._figsize, self._marker, self._grid = figsize, marker, grid
        self._samples: list[Any] = []  # (iteration, a row of statistics for each key)
        self._stride, self._calls = 1, 0
        self._can_draw = _available()

    def _measure(self, key: str) -> list[float]:
        arrays = [getattr(variable, key) for variable in self._vars]
        parts = [flattened(CPU.send(array)) for array in arrays if array is not None and array.size]
        x = np.concatenate(parts) if parts else np.full(1, np.nan)
        with np.errstate(all="ignore"):
            return list(map(float, [x.mean(), x.std(), *np.percentile(x, self._percentiles)]))

    def __call__(self, trainer: Trainer) -> None:
        if self._calls % self._stride == 0:
            self._samples.append([trainer.updater.iteration, list(map(self._measure, self._keys))])
            if len(self._samples) > self._max_sample_size:
                self._samples, self._stride = self._samples[::2], self._stride * 2
        self._calls += 1
        if fires(self._trigger, trainer) and self._can_draw:
            self.save_plot_using_module(os.path.join(trainer.out, self._filename), None)

    def save_plot_using_module(self, file_path: str, plt: Any) -> None:
        """Draw the picture now. `plt` is not needed."""
        panels = [self._draw_moments] * bool(self._plot_mean or self._plot_std)
        panels += [self._draw_percentiles] * bool(self._percentiles)
        size = self._figsize or (5 * len(self._keys), 3 * len(panels))
        figure = _figure_class()(figsize=size, layout="constrained")
        grid = figure.subplots(len(panels), len(self._keys), sharex=True, squeeze=False)
        iterations = [iteration for iteration, _ in self._samples]
        shape = len(iterations), len(self._keys), 2 + len(self._percentiles)
        statistics = np.reshape([rows for _, rows in self._samples], shape)
        for column, key in enumerate(self._keys):
            grid[0, column].set_title(key)
            _label_x(grid[-1, column], "iteration")
            for axes, draw in zip(grid[:, column], panels, strict=True):
                draw(axes, iterations, statistics[:, column].T)
                axes.grid(self._grid)
        for axes in grid[:, -1]:
            axes.legend(bbox_to_anchor=(1.02, 1), loc="upper left", borderaxespad=0)
        _save(figure, "", file_path)

    def _draw_moments(self, axes: Any, iterations: list[int], statistics: Any) -> None:
        mean, std = statistics[:2]
        if self._plot_mean:
            axes.plot(iterations, mean, marker=self._marker, label="mean")
        if self._plot_mean and self._plot_std:
            axes.fill_between(iterations, mean - std, mean + std, alpha=0.25, label="± std")
        elif self._plot_std:
            axes.plot(iterations, std, marker=self._marker, label="std")

    def _draw_percentiles(self, axes: Any, iterations: list[int], statistics: Any) -> None:
        levels, values = self._percentiles, statistics[2:]
        bands = len(levels) // 2
        for i in range(bands):
            label = f"{levels[i]:g} to {levels[-1 - i]:g}%"
            style = {"color": "C0", "alpha": 0.4 * (i + 1) / bands, "linewidth": 0, "label": label}
            axes.fill_between(iterations, values[i], values[-1 - i], **style)
        if len(levels) % 2:
            label = f"{levels[bands]:g}%"
            axes.plot(iterations, values[bands], color="navy", marker=self._marker, label=label)

    def serialize(self, serializer: Any) -> None:
        serialize_part(serializer, "_trigger", self._trigger)
        if not lacks(serializer, "_samples"):
            layout = [self._keys, list(map(float, self._percentiles))]
            state = layout, self._samples, self._stride, self._calls
            stored = serialize_json(serializer, "_samples", state)
            if stored[0] == layout:  # otherwise the script now draws other statistics
                _, self._samples, self._stride, self._calls = stored
