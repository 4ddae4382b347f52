"""Short runs of each optimizer and hook. Run this file with Chainer to record its results."""

import json
from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("chainer_trajectories.json")
OPTIMIZERS = [
    *("SGD", "MomentumSGD", "CorrectedMomentumSGD", "NesterovAG", "AdaGrad", "AdaDelta"),
    *("RMSprop", "RMSpropGraves", "SMORMS3", "MSVAG"),
    *("Adam", "AdamW", "AMSGrad", "AdaBound", "AMSBound"),
]
HOOKS = [
    ("WeightDecay", 0.1),
    ("Lasso", 0.1),
    ("GradientClipping", 1.5),
    ("GradientHardClipping", -0.3, 0.5),
    ("GradientNoise", 0.3),
    ("GradientLARS",),
    ("GradientLARS", 1.0, 0.1, 0.01),
]
CASES = [
    *((name, {}, None) for name in OPTIMIZERS),
    ("RMSprop", {"eps_inside_sqrt": True, "eps": 0.1}, None),
    ("MSVAG", {"eta": 0.5, "weight_decay_rate": 0.1, "beta": 0.7}, None),
    ("AdamW", {"eta": 0.5, "weight_decay_rate": 0.1, "eps": 0.1}, None),
    ("AMSGrad", {"eta": 0.5, "beta2": 0.5}, None),
    ("AdaBound", {"gamma": 0.9, "alpha": 0.3}, None),
    ("SMORMS3", {"lr": 0.3, "eps": 0.01}, None),
    ("AdaGrad", {"eps": 0.3}, None),
    *(("MomentumSGD", {}, hook) for hook in HOOKS),
]


def run(framework, case, dtype):
    """Return the weights and state after steps that include a missing gradient and a new rate."""
    name, options, hook = case
    np.random.seed(1)
    rng, model = np.random.RandomState(0), framework.Link()
    with model.init_scope():
        model.a = framework.Parameter(rng.randn(1, 3).astype(dtype))
        model.b = framework.Parameter(np.array([0.3], dtype))
        model.lazy = framework.Parameter()
    optimizer = getattr(framework.optimizers, name)(**options).setup(model)
    if hook:
        optimizer.add_hook(getattr(framework.optimizer_hooks, hook[0])(*hook[1:]))
    for step in range(25):
        model.cleargrads()
        if step != 5:
            model.a.grad = ((rng.randn(1, 3) + model.a.array) * [1, 0, 1]).astype(dtype)
            model.b.grad = rng.randn(1).astype(dtype)
        for rate in {"lr", "alpha"} & set(optimizer.hyperparam.get_dict()) if step == 10 else ():
            setattr(optimizer, rate, getattr(optimizer, rate) / 2)
        optimizer.update()
    arrays = {"a": model.a.array, "b": model.b.array, **model.b.update_rule.state}
    return {key: array.ravel().tolist() for key, array in arrays.items()}


if __name__ == "__main__":
    import chainer

    rows = (f'"{case}": {json.dumps(run(chainer, case, np.float64))}' for case in CASES)
    RECORD.write_text("{\n" + ",\n".join(rows) + "\n}\n")
