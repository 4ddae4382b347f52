"""Extensions that work on the graph behind reported Variables."""

from __future__ import annotations

import os
import shutil
import subprocess
import warnings
from typing import TYPE_CHECKING, Any

from kusari.autograd import Variable
from kusari.computational_graph import Style, build_computational_graph
from kusari.configuration import config
from kusari.training.extension import Extension
from kusari.training.extensions.output import output_file, write_text

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer

_SECONDS_FOR_DRAWING = 30


class DumpGraph(Extension):
    """Writes the graph behind a reported Variable in DOT, once, in the first iteration.

    If Graphviz is installed, a PNG of it is written too.

    Args:
        root_name: The key of that Variable, such as "main/loss".
        filename: The file in the Trainer's folder.
        variable_style: Graphviz's attributes for the Variables, as a dict.
        function_style: Likewise for the functions.
        out_name: Used if `filename` is None.
    """

    default_name = "dump_graph"

    def __init__(
        self,
        root_name: str,
        filename: str | None = None,
        variable_style: Style = None,
        function_style: Style = None,
        *,
        out_name: str = "cg.dot",
    ) -> None:
        self._root_name, self._filename = root_name, out_name if filename is None else filename
        self._variable_style = "default" if variable_style is None else variable_style
        self._function_style = "default" if function_style is None else function_style
        self._flag_called = self._is_keeping = False

    def initialize(self, trainer: Trainer) -> None:
        if not self._flag_called and not config.keep_graph_on_report:
            config.keep_graph_on_report = self._is_keeping = True

    def trigger(self, trainer: Trainer) -> bool:
        return not self._flag_called

    def __call__(self, trainer: Trainer) -> None:
        if self._flag_called:
            return
        self._flag_called = True
        self.finalize()
        root = trainer.observation.get(self._root_name)
        if not isinstance(root, Variable):
            raise (KeyError if root is None else TypeError)(
                f"DumpGraph needs a Variable reported as {self._root_name!r}, but found {root!r}. "
                f"The iteration reported {list(trainer.observation)}."
            )
        graph = build_computational_graph(
            [root], variable_style=self._variable_style, function_style=self._function_style
        )
        text = graph.dump()
        write_text(trainer.out, self._filename, text)
        if shutil.which("dot"):
            self._draw(trainer.out, text)

    def _draw(self, folder: str, text: str) -> None:
        picture = os.path.splitext(self._filename)[0] + ".png"
        try:
            with output_file(folder, picture) as scratch:
                command = ["dot", "-Tpng", "-o", scratch]
                subprocess.run(
                    command, input=text.encode(), check=True, timeout=_SECONDS_FOR_DRAWING
                )
        except (OSError, subprocess.SubprocessError) as error:
            warnings.warn(f"Graphviz did not draw {picture}: {error}", stacklevel=2)

    def finalize(self) -> None:
        if self._is_keeping:
            config.keep_graph_on_report = self._is_keeping = False

    def serialize(self, serializer: Any) -> None:
        serializer.optional("_original_flag", False)  # Chainer reads it
        self._flag_called = serializer.optional("_flag_called", self._flag_called)
        if self._flag_called:
            self.finalize()


dump_graph = DumpGraph


class unchain_variables(Extension):
    """Cuts the graph behind every reported Variable after each iteration, to free its memory."""

    priority = 0

    def initialize(self, trainer: Trainer) -> None:
        config.keep_graph_on_report = True  # until the Trainer ends

    def __call__(self, trainer: Trainer) -> None:
        self.initialize(trainer)  # DumpGraph may have switched it off
        for value in trainer.observation.values():
            if isinstance(value, Variable):
                value.unchain_backward()
