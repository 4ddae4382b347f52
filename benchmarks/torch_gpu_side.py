"""PyTorch's cases on the first GPU, with TF32 exactly where Kusari has it."""

import os

import torch

from benchmarks import torch_side


def __getattr__(name):
    builder = getattr(torch_side, name)

    def build(**sizes):
        has_tf32 = os.environ.get("CUPY_TF32") == "1"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = has_tf32
        torch.backends.cudnn.benchmark = True
        with torch.device("cuda"):  # not around the steps, where it would slow every call
            step = builder(**sizes)
        return lambda: (step(), torch.cuda.synchronize())

    return build
