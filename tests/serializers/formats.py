"""The file formats, and small objects to store in them."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import serializers

FORMATS = {
    "npz": (serializers.save_npz, serializers.load_npz),
    "h5": (serializers.save_hdf5, serializers.load_hdf5),
    "safetensors": (serializers.save_safetensors, serializers.load_safetensors),
}
each_format = pytest.mark.parametrize("save, load", FORMATS.values(), ids=FORMATS)


def entries(obj):
    serializer = serializers.DictionarySerializer()
    serializer.save(obj)
    return {key: (a.dtype, a.shape, a.tolist()) for key, a in serializer.target.items()}


def net(inputs=3, outputs=2):
    model = kusari.Sequential(L.Linear(inputs, 4), L.Linear(4, outputs))
    model.add_persistent("count", 0)
    return model


def train(optimizer, steps=1):
    for _ in range(steps):
        optimizer.update(lambda: F.sum(optimizer.target(np.ones((1, 3), np.float32)) ** 2))
    return optimizer


class Fields:
    """Stores its attributes."""

    def __init__(self, **fields):
        vars(self).update(fields)

    def serialize(self, serializer):
        for name, value in list(vars(self).items()):
            setattr(self, name, serializer(name, value))
