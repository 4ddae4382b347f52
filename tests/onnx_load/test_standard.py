"""The operator cases that the standard itself comes with."""

import warnings

import numpy as np
import onnx
import pytest

import kusari
from kusari.onnx.reading.tensors import is_plain

RANDOM = "bernoulli", "training_dropout", "random"


def is_in_scope(case):
    arrays = [x for part in case.data_sets[0] for x in part]
    return (
        all(isinstance(x, np.ndarray | np.generic) and is_plain(x.dtype) for x in arrays)
        and not any(word in case.name for word in (*RANDOM, "expanded"))
        and not any(node.domain for node in case.model.graph.node)
    )


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="older cases have known errors")
def test_no_case_is_wrong_and_few_are_refused():
    from onnx.backend.test.case.node import collect_testcases

    refused = []
    with warnings.catch_warnings(action="ignore"):
        cases = list(filter(is_in_scope, collect_testcases()))
        for case in cases:
            try:
                link = kusari.onnx.load(case.model)
            except ValueError:
                refused.append(case.name)
                continue
            inputs, outputs = case.data_sets[0]
            ys = link(*map(np.asarray, inputs))
            for y, wanted in zip(ys if isinstance(ys, tuple) else [ys], outputs, strict=True):
                rtol, atol = (1e-2, 1e-3) if wanted.dtype == np.float16 else (case.rtol, 1e-5)
                np.testing.assert_allclose(
                    y.array, wanted, rtol, max(atol, case.atol), err_msg=case.name, strict=True
                )
    assert len(refused) < 0.05 * len(cases), refused
