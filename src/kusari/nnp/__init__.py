"""NNabla's NNP files: load, run, fine-tune and write them, without NNabla."""

from kusari.nnp.editing import NnpNetworkPass
from kusari.nnp.exporting import export
from kusari.nnp.limits import NnpError
from kusari.nnp.loader import NnpExecutor, NnpLoader
from kusari.nnp.network import NnpNetwork, NnpVariable

__all__ = [
    "NnpError",
    "NnpExecutor",
    "NnpLoader",
    "NnpNetwork",
    "NnpNetworkPass",
    "NnpVariable",
    "export",
]
