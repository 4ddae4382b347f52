"""Time loading NNP files of growing length, in which every other function has weights.

python -m benchmarks.nnp_loading
"""

import io
import time

import numpy as np

from kusari.nnp import NnpLoader
from tests.nnp.files import AFFINE, archive, buffer, layer, network, parameter


def chain(functions: int) -> bytes:
    parts, weights = [buffer("h0", -1, 4)], {}
    for i in range(functions // 2):
        weights.update({f"fc{i}/W": np.eye(4), f"fc{i}/b": np.zeros(4)})
        parts += parameter(f"fc{i}/W", 4, 4), parameter(f"fc{i}/b", 4)
        parts.append(layer("Affine", f"h{i} fc{i}/W fc{i}/b", f"a{i}", AFFINE))
        parts.append(layer("Tanh", f"a{i}", f"h{i + 1}"))
    return archive(network(*parts), weights).getvalue()


def seconds(contents: bytes) -> float:
    start = time.process_time()
    NnpLoader(io.BytesIO(contents)).get_network()
    return time.process_time() - start


if __name__ == "__main__":
    seconds(chain(10))
    for functions in 1000, 3000, 10_000:
        taken = seconds(chain(functions))
        print(f"{functions:6} functions: {taken:5.2f} s, {taken / functions * 1e3:.2f} ms each")
