"""The part of ``nvidia-cudnn-frontend`` that convolutions use, reading memory through pointers.

It checks what Kusari says about shapes, strides and padding. It is no evidence about cuDNN.
"""

import ctypes
import enum
from types import SimpleNamespace

import numpy as np

from tests.device.standin.rules import state

data_type = SimpleNamespace(HALF=np.float16, FLOAT=np.float32, DOUBLE=np.float64)
heur_mode = enum.Enum("heur_mode", "A FALLBACK")
numerical_note = enum.Enum("numerical_note", "TENSOR_CORE DOWN_CONVERT_INPUTS NONDETERMINISTIC")

# Each engine's notes, bytes of workspace and milliseconds, in the order of the heuristic.
ENGINES = [
    ({numerical_note.DOWN_CONVERT_INPUTS}, 0, 1),
    ({numerical_note.TENSOR_CORE}, 0, 2),
    ({numerical_note.NONDETERMINISTIC}, 0, 5),
    (set(), 4096, 4),
    (set(), 64, 6),
]
executed = []
graphs = []


class cudnnGraphNotSupportedError(Exception):
    pass


def create_handle():
    return SimpleNamespace(gpu=state.current)


def set_stream(handle, stream):
    handle.stream = stream


class tensor:
    def __init__(self, dim=None, stride=None):
        self.dim, self.stride = dim, stride

    def set_output(self, is_output):
        return self

    def set_dim(self, dim):
        self.dim = dim
        return self

    def set_stride(self, stride):
        self.stride = stride
        return self

    def at(self, pointer, dtype):
        assert pointer % 16 == 0 and len(self.dim) in (4, 5)
        size = np.dtype(dtype).itemsize
        memory = (ctypes.c_char * int(np.prod(self.dim) * size)).from_address(pointer)
        return np.ndarray(self.dim, dtype, memory, strides=[n * size for n in self.stride])


class pygraph:
    tensor = tensor

    def __init__(self, *, io_data_type, compute_data_type, handle):
        self._dtype, self._built = io_data_type, set()
        graphs.append(self)

    def _convolution(self, unknown, pre_padding, post_padding, stride, dilation, **known):
        self._geometry = pre_padding, post_padding, stride, dilation
        self._unknown, self._tensors = unknown, known | {unknown: tensor()}
        return self._tensors[unknown]

    def conv_fprop(self, image, weight, **geometry):
        return self._convolution("y", x=image, w=weight, **geometry)

    def conv_dgrad(self, loss, filter, **geometry):
        return self._convolution("x", y=loss, w=filter, **geometry)

    def conv_wgrad(self, image, loss, **geometry):
        return self._convolution("w", x=image, y=loss, **geometry)

    def validate(self):
        x, w, y = (np.array(self._tensors[name].dim) for name in "xwy")
        before, after, stride, dilation = map(np.array, self._geometry)
        size = (x[2:] + before + after - dilation * (w[2:] - 1) - 1) // stride + 1
        assert y.tolist() == [x[0], w[0], *size] and x[1] % w[1] == 0

    def build_operation_graph(self):
        pass

    def create_execution_plans(self, modes):
        self._barred = set()

    def deselect_numeric_notes(self, notes):
        self._barred |= set(notes)

    def check_support(self):
        pass

    def get_execution_plan_count(self):
        return len(ENGINES)

    def build_plan_at_index(self, index):
        if ENGINES[index][0] & self._barred:
            raise ValueError(f"plan {index} is excluded")
        self._built.add(index)

    def get_workspace_size_plan_at_index(self, index):
        return ENGINES[index][1]

    def execute_plan_at_index(self, pointers, workspace, index, handle):
        assert index in self._built and handle.gpu == state.current
        executed.append(index)
        state.time += ENGINES[index][2]
        arrays = {name: t.at(pointers[t], self._dtype) for name, t in self._tensors.items()}
        result = arrays[self._unknown]
        result[...] = 0
        x, w, y = (arrays[name].astype(np.float64) for name in "xwy")
        before, after, stride, dilation = self._geometry
        inner = tuple(slice(p, p + n) for p, n in zip(before, x.shape[2:], strict=True))
        x = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)])
        groups = x.shape[1] // w.shape[1]
        xs, ys = (a.reshape(len(a), groups, -1, *a.shape[2:]) for a in (x, y))
        ws = w.reshape(groups, -1, *w.shape[1:])
        for tap in np.ndindex(w.shape[2:]):
            axes = zip(tap, dilation, stride, y.shape[2:], strict=True)
            read = xs[(..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in axes))]
            weights = ws[(..., *tap)]
            if self._unknown == "y":
                ys += np.einsum("bgi...,goi->bgo...", read, weights)
            elif self._unknown == "x":
                read += np.einsum("bgo...,goi->bgi...", ys, weights)
            else:
                flat = (a.reshape(*a.shape[:3], -1) for a in (ys, read))
                weights += np.einsum("bgop,bgip->goi", *flat)
        found = {"x": xs.reshape(x.shape)[(..., *inner)], "w": ws, "y": ys}[self._unknown]
        result[...] = found.reshape(result.shape)
