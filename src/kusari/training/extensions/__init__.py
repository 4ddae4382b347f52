"""The extensions that come with Kusari."""

from kusari.training.extensions import snapshot_writers
from kusari.training.extensions.evaluator import Evaluator
from kusari.training.extensions.graphs import DumpGraph, dump_graph, unchain_variables
from kusari.training.extensions.logs import LogReport, PrintReport
from kusari.training.extensions.observers import (
    FailOnNonNumber,
    MicroAverage,
    ParameterStatistics,
    observe_lr,
    observe_value,
)
from kusari.training.extensions.plots import PlotReport, VariableStatisticsPlot
from kusari.training.extensions.progress import ProgressBar
from kusari.training.extensions.shifts import (
    CosineShift,
    ExponentialShift,
    InverseShift,
    LinearShift,
    MultistepShift,
    PolynomialShift,
    StepShift,
    WarmupShift,
)
from kusari.training.extensions.snapshots import snapshot, snapshot_object
from kusari.training.extensions.tensorboard import TensorBoardReport

__all__ = [
    "CosineShift",
    "DumpGraph",
    "Evaluator",
    "ExponentialShift",
    "FailOnNonNumber",
    "InverseShift",
    "LinearShift",
    "LogReport",
    "MicroAverage",
    "MultistepShift",
    "ParameterStatistics",
    "PlotReport",
    "PolynomialShift",
    "PrintReport",
    "ProgressBar",
    "StepShift",
    "TensorBoardReport",
    "VariableStatisticsPlot",
    "WarmupShift",
    "dump_graph",
    "observe_lr",
    "observe_value",
    "snapshot",
    "snapshot_object",
    "snapshot_writers",
    "unchain_variables",
]
