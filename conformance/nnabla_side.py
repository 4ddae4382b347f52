"""Runs in NNabla's environment: does the jobs in a pickle, and replaces them with their results."""

import pickle
import sys
import zipfile
from pathlib import Path

import nnabla as nn
import numpy as np
from google.protobuf import text_format
from nnabla.utils import load, nnabla_pb2
from nnabla.utils.nnp_graph import NnpLoader


def run(path, batch_size, inputs, differentiated=(), after=(), binary=False):
    nn.clear_parameters()
    loader = NnpLoader(path)
    network = loader.get_network(loader.get_network_names()[0], batch_size=batch_size)
    held = {**network.variables, **nn.get_parameters(grad_only=False), **network.inputs}
    for name, x in network.inputs.items():
        if x.shape != np.shape(inputs[name]):
            raise ValueError(f"{name} has the shape {x.shape}, not {np.shape(inputs[name])}")
        x.d = np.asarray(inputs[name], np.float32)
    for name in differentiated:
        held[name].need_grad = True
        held[name].grad.zero()
    for name in after:
        held[name].need_grad = False
    nn.forward_all(list(network.outputs.values()))
    found = {f"out/{name}": np.array(y.d) for name, y in network.outputs.items()}
    found.update({f"after/{name}": np.array(held[name].d) for name in after})
    if differentiated:
        first, *others = (network.outputs[name] for name in sorted(network.outputs))
        for y in others:
            y.grad.zero()
        first.backward(np.cos(np.arange(first.size, dtype=np.float32)).reshape(first.shape))
        found.update({f"grad/{name}": np.array(held[name].g) for name in differentiated})
    if binary:
        with zipfile.ZipFile(path) as archive:
            proto = text_format.Merge(archive.read("net.nntxt"), nnabla_pb2.NNablaProtoBuf())
        found["binary"] = proto.SerializeToString()
    else:  # as its command line loads a file
        nn.clear_parameters()
        (executor,) = load.load([path], batch_size=batch_size).executors.values()
        found["executor"] = sorted(name for _, name in executor.output_assign.values())
    return found


def attempt(job):
    try:
        found = run(**job)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"
    return {
        key: (x.tolist(), x.shape) if isinstance(x, np.ndarray) else x for key, x in found.items()
    }


if __name__ == "__main__":
    exchange = Path(sys.argv[1])
    jobs = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps({name: attempt(job) for name, job in jobs.items()}))
