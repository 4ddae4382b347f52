"""Every row of the table that has an ONNX form, in onnxruntime at the lowest and highest opset."""

import numpy as np
import onnx
import onnxruntime
import pytest

import kusari.functions as F
import kusari.onnx
from kusari.graph import capture
from tests.table import all_rows
from tests.table.row import make

NO_FORM = """
    accuracy binary_accuracy r2_score argmax_crf1d crf1d connectionist_temporal_classification
    gram_ctc black_out contrastive discriminative_margin_based_clustering_loss hinge huber_loss
    negative_sampling sigmoid_cross_entropy batch_renormalization decorrelated_batch_normalization
    batch_det batch_inv cholesky det inv fft ifft sparse_matmul cumprod as_strided scatter_add
    digamma erfcinv erfcx erfinv lgamma log_ndtr ndtri polygamma zeta shift upsampling_2d
    roi_average_align_2d roi_average_pooling_2d roi_max_align_2d roi_max_pooling_2d
    deformable_convolution_2d_sampler spatial_transformer_sampler
    gumbel_softmax rrelu simplified_dropconnect
"""  # those in the last line only in training, where they draw noise
ROWS_WITHOUT = ("pad-median", "spatial_pyramid_pooling_2d-small")
OPTIONS = onnxruntime.SessionOptions()
OPTIONS.intra_op_num_threads = 1


def function_of(row):
    return row.name.partition("-")[0]


ROWS = [row for row in all_rows() if row.inputs and "float32" in row.dtypes]
ROWS = [row for row in ROWS if function_of(row)[0].islower()]  # the others are distributions


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_exported(row):
    def model(*xs):
        return row.call(F, *(x if x.dtype.kind == "f" else x.array for x in xs))

    arrays = make(row.inputs, "float32")
    # onnxruntime has no MaxRoiPool in the latest opsets.
    highest = 21 if function_of(row) == "roi_pooling_2d" else kusari.onnx.MAXIMUM_OPSET_VERSION
    try:
        graph = capture(model, arrays, variable_batch_size=False, train=True).without_noise()
        protos = [
            kusari.onnx.export_graph(graph, opset_version=n, verify=False) for n in (11, highest)
        ]
    except (kusari.onnx.CaptureError, kusari.onnx.ExportError):
        if function_of(row) in NO_FORM.split() or row.name.startswith(ROWS_WITHOUT):
            return
        raise
    noisy = any(node.origin[0] in ("Dropout", "Zoneout", "gaussian") for node in graph.nodes)
    wanted = [y.array for y in graph.run(arrays)] if noisy else row.reference(*make(row.inputs))
    wanted = wanted if isinstance(wanted, tuple | list) else [wanted]
    for proto in protos:
        onnx.checker.check_model(proto, full_check=True)
        session = onnxruntime.InferenceSession(proto.SerializeToString(), OPTIONS)
        found = session.run(None, {f"Input_{i}": x for i, x in enumerate(arrays)})
        for y, want in zip(found, map(np.asarray, wanted), strict=True):
            tolerance = 2e-5 * row.slack * max(1, np.abs(want[np.isfinite(want)]).max(initial=0))
            assert y.shape == want.shape
            np.testing.assert_allclose(y, want, 0, tolerance)
