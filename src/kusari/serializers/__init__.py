"""Saving and loading of models, optimizers, trainers and whatever else has ``serialize``."""

from kusari.serializers.base import AbstractSerializer, Deserializer, Serializer
from kusari.serializers.entries import DictionarySerializer
from kusari.serializers.hdf5 import HDF5Deserializer, HDF5Serializer, load_hdf5, save_hdf5
from kusari.serializers.npz import NpzDeserializer, load_npz, save_npz
from kusari.serializers.pytorch import load_pytorch
from kusari.serializers.safetensors import load_safetensors, save_safetensors

__all__ = [
    "AbstractSerializer",
    "Deserializer",
    "DictionarySerializer",
    "HDF5Deserializer",
    "HDF5Serializer",
    "NpzDeserializer",
    "Serializer",
    "load_hdf5",
    "load_npz",
    "load_pytorch",
    "load_safetensors",
    "save_hdf5",
    "save_npz",
    "save_safetensors",
]
