"""The part of ``nvidia-cudnn-frontend`` that Kusari uses, reading memory through pointers.

It checks what Kusari says about shapes, strides and padding. It is no evidence about cuDNN.
"""

import ctypes
import enum
from types import SimpleNamespace

import numpy as np
import scipy.special

from tests.device.standin.rules import state

data_type = SimpleNamespace(HALF=np.float16, FLOAT=np.float32, DOUBLE=np.float64)
heur_mode = enum.Enum("heur_mode", "A FALLBACK")
numerical_note = enum.Enum(
    "numerical_note", "TENSOR_CORE DOWN_CONVERT_INPUTS NONDETERMINISTIC FFT WINOGRAD"
)
__version__ = "mock"
pathfinder = SimpleNamespace(loaded=set())
pathfinder.load_nvidia_dynamic_lib = pathfinder.loaded.add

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


def backend_version():
    return 0


def create_handle():
    assert "cudart" in pathfinder.loaded
    return SimpleNamespace(gpu=state.current)


def set_stream(handle, stream):
    handle.stream = stream


class tensor:
    def __init__(self, dim=None, stride=None, data_type=None):
        self.dim, self.stride, self.data_type = dim, stride, data_type

    def set_data_type(self, data_type):
        self.data_type = data_type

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
        dtype = np.dtype(self.data_type or dtype)
        size, span = dtype.itemsize, 1 + np.dot(np.array(self.dim) - 1, self.stride)
        memory = (ctypes.c_char * int(span * size)).from_address(pointer)
        return np.ndarray(self.dim, dtype, memory, strides=[n * size for n in self.stride])


class pygraph:
    tensor = tensor

    def __init__(self, *, io_data_type, intermediate_data_type, compute_data_type, handle):
        self._dtype, self._built = io_data_type, set()
        graphs.append(self)

    def _convolution(self, unknown, pre_padding, post_padding, stride, dilation, **known):
        self._geometry = pre_padding, post_padding, stride, dilation
        self._unknown, self._tensors = unknown, known | {unknown: tensor()}
        self._compute = self._convolve
        return self._tensors[unknown]

    def _attention(
        self, results, attn_scale, bias=None, use_causal_mask=False,
        use_causal_mask_bottom_right=False, **known,
    ):  # fmt: skip
        self._unknown, self._compute, self._scale = None, self._attend, attn_scale
        queries, keys = known["q"].dim[2], known["k"].dim[2]
        reach = 0 if use_causal_mask else keys - queries if use_causal_mask_bottom_right else keys
        self._visible = np.tri(queries, keys, reach, bool)
        self._tensors = (
            known | {name: tensor() for name in results} | ({"bias": bias} if bias else {})
        )
        return [self._tensors[name] for name in results]

    def sdpa(self, q, k, v, generate_stats, **options):
        return self._attention(("o", "stats"), q=q, k=k, v=v, **options)

    def sdpa_backward(self, q, k, v, o, dO, stats, use_deterministic_algorithm, **options):
        return self._attention(
            ("dq", "dk", "dv"), q=q, k=k, v=v, o=o, do=dO, stats=stats, **options
        )

    def conv_fprop(self, image, weight, **geometry):
        return self._convolution("y", x=image, w=weight, **geometry)

    def conv_dgrad(self, loss, filter, **geometry):
        return self._convolution("x", y=loss, w=filter, **geometry)

    def conv_wgrad(self, image, loss, **geometry):
        return self._convolution("w", x=image, y=loss, **geometry)

    def validate(self):
        if self._unknown is None:
            assert all(t.stride[3] == 1 and len(t.dim) == 4 for t in self._tensors.values())
            return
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
        self._compute({name: t.at(pointers[t], self._dtype) for name, t in self._tensors.items()})

    def _attend(self, arrays):
        q, k, v = (arrays[name].astype(np.float64) for name in "qkv")
        scores = self._scale * np.einsum("bhqd,bhkd->bhqk", q, k) + arrays.get("bias", 0)
        scores = np.where(self._visible, scores, -np.inf)
        if "do" not in arrays:
            arrays["stats"][...] = scipy.special.logsumexp(scores, 3, keepdims=True)
            arrays["o"][...] = np.exp(scores - arrays["stats"]) @ v
            return
        weights, g = np.exp(scores - arrays["stats"]), arrays["do"].astype(np.float64)
        slopes = np.einsum("bhqd,bhkd->bhqk", g, v) - (g * arrays["o"]).sum(3, keepdims=True)
        slopes *= self._scale * weights
        arrays["dq"][...], arrays["dk"][...] = slopes @ k, slopes.mT @ q
        arrays["dv"][...] = weights.mT @ g

    def _convolve(self, arrays):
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
