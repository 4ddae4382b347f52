"""The table of operations: outputs in each dtype, both derivatives, and the errors."""

import re
from functools import partial

import chainer
import chainer.functions as F

from conformance.suites import Case, flattened, gradients, numbered, projection
from tests.table import all_rows
from tests.table.row import make

TOLERANCE = {"float16": 2e-2, "float32": 2e-5, "float64": 1e-7}


def run(row, inputs, dtype, order):
    operands = [chainer.Variable(x) if x.dtype.kind == "f" else x for x in make(inputs, dtype)]
    variables = [x for x in operands if isinstance(x, chainer.Variable)]
    results = flattened(row.call(F, *operands))
    yield from numbered("output", results)
    for step in range(1, order + 1):
        total = projection(results)
        for x in variables:
            x.cleargrad()
        if isinstance(total, chainer.Variable):
            total.backward(enable_double_backprop=step < order)
        results = gradients(variables)
        yield from numbered(f"derivative {step} for input", results)


def cases(folder):
    for row in all_rows():
        excuse = row.unlike_chainer
        for dtype in row.dtypes:
            order = min(row.order, {"float16": 0, "float32": 1, "float64": 2}[dtype])
            program = partial(run, row, row.inputs, dtype, order)
            yield Case(f"{row.name} {dtype}", program, TOLERANCE[dtype] * row.slack, excuse)
        for i, inputs in enumerate(row.wrong):
            program = partial(run, row, inputs, "float32", 0)
            name = f"{row.name} wrong {i}"
            unchecked = "Chainer takes a growing batch" if re.match("n_step.* 1$", name) else ""
            yield Case(name, program, unlike_chainer=excuse or unchecked, raises=True)
