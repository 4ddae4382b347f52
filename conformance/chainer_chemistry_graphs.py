"""chainer-chemistry's graph models must learn: kusari run conformance/chainer_chemistry_graphs.py

The molecules are random graphs. The target, the number of bonds between two oxygen atoms, cannot
be told from the atoms alone.
"""

import sys
import tempfile

import chainer
import chainer.functions as F
import numpy as np
from chainer import training
from chainer_chemistry.dataset.converters import concat_mols
from chainer_chemistry.datasets import NumpyTupleDataset
from chainer_chemistry.models import GGNN, MLP, NFP, Regressor
from chainer_chemistry.models.prediction import GraphConvPredictor

ATOMS, OXYGEN = 8, 8


def molecules(count, bond_types):
    atoms = np.random.choice([6, 7, OXYGEN], (count, ATOMS), p=[0.3, 0.2, 0.5]).astype(np.int32)
    bonds = np.triu(np.random.rand(count, ATOMS, ATOMS) < 0.25, 1).astype(np.float32)
    is_oxygen = (atoms == OXYGEN).astype(np.float32)
    target = np.einsum("ni,nij,nj->n", is_oxygen, bonds, is_oxygen)[:, None]
    bonds += bonds.transpose(0, 2, 1)
    if bond_types:  # all are single bonds, the first of four types
        bonds = bonds[:, None] * np.eye(4, dtype=np.float32)[0, :, None, None]
    else:
        bonds += np.eye(ATOMS, dtype=np.float32)
    return NumpyTupleDataset(atoms, bonds, target)


def explained_variance(graph_model, bond_types):
    train, test = molecules(1000, bond_types), molecules(200, bond_types)
    model = Regressor(GraphConvPredictor(graph_model, MLP(1, 16)), lossfun=F.mean_squared_error)
    updater = training.StandardUpdater(
        chainer.iterators.SerialIterator(train, 32),
        chainer.optimizers.Adam(0.005).setup(model),
        converter=concat_mols,
    )
    with tempfile.TemporaryDirectory() as folder:
        training.Trainer(updater, (20, "epoch"), out=folder).run()
    *inputs, target = test.get_datasets()
    predicted = model.predict(NumpyTupleDataset(*inputs), converter=concat_mols)
    return 1 - np.mean((predicted - target) ** 2) / target.var()


def main():
    np.random.seed(0)
    scores = {
        "NFP": explained_variance(NFP(16, 16, 2, max_degree=ATOMS), bond_types=False),
        "GGNN": explained_variance(GGNN(16, 16, 2), bond_types=True),
    }
    for name, score in scores.items():
        print(f"{name} explains {score:.1%} of the variance on new molecules.")
    return int(min(scores.values()) < 0.9)


if __name__ == "__main__":
    sys.exit(main())
