"""What an external converter is given."""

from __future__ import annotations

from typing import Any, NamedTuple

from kusari.autograd import Parameter, Variable, as_array
from kusari.autograd.variable_node import VariableNode
from kusari.backend import is_array
from kusari.links.link import Link
from kusari.onnx.onnx_helper import cleanse_param_name, get_func_name

__all__ = ["Context", "FunctionConverterParams"]


def _key(variable: Any) -> int:
    return id(variable.node if isinstance(variable, Variable) else variable)


class Context:
    """The names of Variables and arrays in the file, and the arrays that converters add to it.

    Attributes:
        constants, parameters: Arrays to store, by name.
    """

    def __init__(self, model: Any) -> None:
        self.constants: dict[str, Any] = {}
        self.parameters: dict[str, Any] = {}
        self._names: dict[int, tuple[Any, str, bool]] = {}
        self._links: dict[int, tuple[str, Link]] = {}
        for path, link in model.namedlinks() if isinstance(model, Link) else ():
            prefix = cleanse_param_name(path.rstrip("/"))
            for name in link._params | link._persistent:
                held = getattr(link, name)
                if is_array(as_array(held)) and _key(held) not in self._links:
                    self._links[_key(held)] = prefix, link
                    self.set_name(held, f"{prefix}_{name}")

    def get_name(self, variable: Any) -> str:
        """Return the name of a Variable or array. One that the file lacks is added to it."""
        if isinstance(variable, str):
            return variable
        known = _key(variable) in self._names
        if not known:
            self.set_name(variable, f"v{len(self._names)}")
        held, name, _ = self._names[_key(variable)]
        if _key(variable) in self._links:
            self.parameters[name] = as_array(held)
        elif not known:
            self.constants[name] = held.data if isinstance(held, VariableNode) else as_array(held)
        return name

    def set_name(self, variable: Any, name: str, pinned: bool = False) -> None:
        """Name a Variable or array, unless an earlier name was pinned."""
        if not self.is_pinned(variable):
            self._names[_key(variable)] = variable, name, pinned

    def is_pinned(self, variable: Any) -> bool:
        return _key(variable) in self._names and self._names[_key(variable)][2]

    def get_link(self, param: Parameter) -> tuple[str, Link] | None:
        """Return the prefix of a parameter's name, and the link that owns it."""
        return self._links.get(_key(param))

    def add_param(self, array: Any, name: str, use_original_name: bool = False) -> str:
        """Add a parameter to the file, and return its name there."""
        if not use_original_name:
            name = f"{get_func_name()}_{cleanse_param_name('/' + name.lstrip('/'))}"
        return self._added(self.parameters, array, name)

    def add_const(self, array: Any, name: str) -> str:
        """Add a constant to the file, and return its name there."""
        return self._added(self.constants, array, f"{get_func_name()}_const_{name}")

    def _added(self, table: dict[str, Any], array: Any, name: str) -> str:
        while name in table and table[name] is not as_array(array):
            name += "_"
        table[name] = as_array(array)
        self.set_name(array, name)
        return name


class FunctionConverterParams(NamedTuple):
    """The one argument of an external converter, which returns a sequence of ONNX nodes.

    Attributes:
        func: The applied node, with its attributes, `inputs` and `outputs`.
    """

    func: Any
    opset_version: int
    input_names: list[str]
    output_names: list[str]
    context: Context
