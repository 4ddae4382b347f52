"""Writes a plan and its weights as an archive."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kusari.nnp import schema
from kusari.nnp.archive import Weight, packed
from kusari.nnp.structure import Plan
from kusari.utils.files import replacing


def archive_of(plan: Plan, weights: Mapping[str, Weight]) -> bytes:
    """Return an NNP file with one network, and one executor of the same name."""

    def named(names: list[str]) -> list[dict[str, str]]:
        return [{"variable_name": n, "data_name": plan.data_names.get(n, n)} for n in names]

    inputs = [variable.name for variable in plan.inputs()]
    network = {
        "name": plan.name,
        "batch_size": plan.batch_size,
        "variable": [variable.to_proto() for variable in plan.variables.values()],
        "function": [step.to_proto() for step in plan.steps],
    }
    executor = {
        "name": plan.name,
        "network_name": plan.name,
        "data_variable": named([name for name in inputs if name not in plan.generators]),
        "generator_variable": [
            {"variable_name": name, **plan.generators[name]._asdict()}
            for name in inputs
            if name in plan.generators
        ],
        "output_variable": named(plan.outputs),
        "parameter_variable": [{"variable_name": name} for name in weights],
        **plan.evaluation,
    }
    return packed(schema.message("NNablaProtoBuf", network=[network], executor=[executor]), weights)


def write(filename: Any, contents: bytes) -> None:
    """Write to a binary file object, or to a path, whole or not at all."""
    if hasattr(filename, "write"):
        filename.write(contents)
        return
    with replacing(filename) as scratch:
        Path(scratch).write_bytes(contents)
