"""Kusari's cases on the first GPU. A step ends when the GPU has finished it."""

import os

import kusari
from benchmarks import kusari_side
from kusari.backend.clock import finished_at


def __getattr__(name):
    builder = getattr(kusari_side, name)

    def build(**sizes):
        gpu = kusari_side.device = kusari.get_device(0)
        kusari.global_config.autotune = True
        if os.environ.get("CUPY_TF32") == "1":  # which is cuBLAS's switch
            kusari.global_config.use_cudnn_tensor_core = "always"
        step = builder(**sizes)
        return lambda: (step(), finished_at(gpu))

    return build
