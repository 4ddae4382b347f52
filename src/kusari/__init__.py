"""Kusari: define-by-run deep learning with Chainer's API, on native kernels."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from kusari import _lent as _lent
from kusari import backend, configuration, functions, initializers, links, utils
from kusari.autograd import (
    Function,
    FunctionAdapter,
    FunctionHook,
    FunctionNode,
    Parameter,
    Variable,
    as_array,
    as_variable,
    backward,
    grad,
)
from kusari.backend import get_array_types, get_device, using_device
from kusari.configuration import (
    config,
    force_backprop_mode,
    get_dtype,
    global_config,
    is_debug,
    mixed16,
    no_backprop_mode,
    set_debug,
    using_config,
)
from kusari.device_resident import DeviceResident
from kusari.initializers import Initializer
from kusari.kernels.native import get_num_threads, set_num_threads
from kusari.links.chain import Chain, ChainList
from kusari.links.link import Link
from kusari.links.link_hook import LinkHook
from kusari.links.sequential import Sequential

if TYPE_CHECKING:  # the commonest of the names that load late
    from kusari.inspection import pick as pick
    from kusari.inspection import summary as summary
    from kusari.optimizers import Optimizer as Optimizer
    from kusari.reporter import report as report

__version__ = "0.1.0"

disable_experimental_feature_warning = False

# Names whose modules load on first use, which keeps `import kusari` quick.
_LATE = {
    "Distribution": "distributions",
    "cross_entropy": "distributions",
    "kl_divergence": "distributions",
    "register_kl": "distributions",
    "AbstractSerializer": "serializers",
    "Deserializer": "serializers",
    "Serializer": "serializers",
    "GradientMethod": "optimizers",
    "Optimizer": "optimizers",
    "UpdateRule": "optimizers",
    "as_funcnode": "graph",
    "fake_as_funcnode": "graph",
    "compile": "compiler",
    "pick": "inspection",
    "summary": "inspection",
    "DictSummary": "reporter",
    "Reporter": "reporter",
    "Summary": "reporter",
    "get_current_reporter": "reporter",
    "report": "reporter",
    "report_scope": "reporter",
    "cuda": "backends",
    "print_runtime_info": "runtime_info",
    "should_use_cudnn": "backends.cuda",
    "should_use_cudnn_tensor_core": "backends.cuda",
    "static_code": "static",
    "static_graph": "static",
}

__all__ = [
    "Chain",
    "ChainList",
    "DeviceResident",
    "Function",
    "FunctionAdapter",
    "FunctionHook",
    "FunctionNode",
    "Initializer",
    "Link",
    "LinkHook",
    "Parameter",
    "Sequential",
    "Variable",
    "as_array",
    "as_variable",
    "backend",
    "backward",
    "config",
    "configuration",
    "force_backprop_mode",
    "functions",
    "get_array_types",
    "get_device",
    "get_dtype",
    "get_num_threads",
    "global_config",
    "grad",
    "initializers",
    "is_debug",
    "links",
    "mixed16",
    "no_backprop_mode",
    "set_debug",
    "set_num_threads",
    "using_config",
    "using_device",
    "utils",
]
__all__ += _LATE


def __getattr__(name: str) -> Any:
    if name in _LATE:
        value = globals()[name] = getattr(importlib.import_module(f"kusari.{_LATE[name]}"), name)
        return value
    if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"kusari.{name}"):
        return importlib.import_module(f"kusari.{name}")
    raise AttributeError(f"module 'kusari' has no attribute {name!r}")
