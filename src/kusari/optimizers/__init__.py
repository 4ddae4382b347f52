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
