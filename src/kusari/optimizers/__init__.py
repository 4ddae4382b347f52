"""Methods that change a model's parameters along their gradients."""

from kusari.optimizers.adam import AdaBound, Adam, AdamRule, AdamW, AMSBound, AMSGrad
from kusari.optimizers.adaptive import (
    MSVAG,
    SMORMS3,
    AdaDelta,
    AdaDeltaRule,
    AdaGrad,
    AdaGradRule,
    MSVAGRule,
    RMSprop,
    RMSpropGraves,
    RMSpropGravesRule,
    RMSpropRule,
    SMORMS3Rule,
)
from kusari.optimizers.descent import (
    SGD,
    CorrectedMomentumSGD,
    CorrectedMomentumSGDRule,
    MomentumSGD,
    MomentumSGDRule,
    NesterovAG,
    NesterovAGRule,
    SGDRule,
)
from kusari.optimizers.hyperparameter import Hyperparameter, HyperparameterProxy
from kusari.optimizers.optimizer import GradientMethod, Optimizer
from kusari.optimizers.update_rule import UpdateRule
from kusari.utils.docstrings import shares as _shares

__all__ = [
    "MSVAG",
    "SGD",
    "SMORMS3",
    "AMSBound",
    "AMSGrad",
    "AdaBound",
    "AdaDelta",
    "AdaDeltaRule",
    "AdaGrad",
    "AdaGradRule",
    "Adam",
    "AdamRule",
    "AdamW",
    "CorrectedMomentumSGD",
    "CorrectedMomentumSGDRule",
    "GradientMethod",
    "Hyperparameter",
    "HyperparameterProxy",
    "MSVAGRule",
    "MomentumSGD",
    "MomentumSGDRule",
    "NesterovAG",
    "NesterovAGRule",
    "Optimizer",
    "RMSprop",
    "RMSpropGraves",
    "RMSpropGravesRule",
    "RMSpropRule",
    "SGDRule",
    "SMORMS3Rule",
    "UpdateRule",
]

_RULE = """The update of one parameter by `{}`. An argument of None takes the parent's value.

Args:
    parent_hyperparam: The optimizer's `Hyperparameter`; by default its default values.
"""
for _name in __all__:
    if (_method := _name.removesuffix("Rule")) != _name and _method in __all__:
        vars()[_name].__doc__ = _RULE.format(_method)
        _shares(vars()[_method].__doc__ or "")(vars()[_name])
