"""The tape: Variables, the nodes that connect them, and the backward pass."""

from kusari.autograd.engine import backward, grad
from kusari.autograd.function import Function, FunctionAdapter
from kusari.autograd.function_hook import FunctionHook
from kusari.autograd.function_node import FunctionNode
from kusari.autograd.op import Op
from kusari.autograd.parameter import Parameter
from kusari.autograd.variable import Operand, Variable, as_array, as_variable, computed, peek
from kusari.autograd.variable_node import VariableNode
from kusari.utils.dtypes import widened

__all__ = [
    "Function",
    "FunctionAdapter",
    "FunctionHook",
    "FunctionNode",
    "Op",
    "Operand",
    "Parameter",
    "Variable",
    "VariableNode",
    "as_array",
    "as_variable",
    "backward",
    "computed",
    "grad",
    "peek",
    "widened",
]
