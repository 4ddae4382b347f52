import io
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.onnx import (
    CaptureError,
    ExportError,
    UnverifiedWarning,
    as_funcnode,
    assembly,
    export,
    export_testcase,
    onnx_helper,
)
from tests.graph.models import MODELS, Net, floats, ids, predicted

pytestmark = pytest.mark.filterwarnings("error")


def run(source, *args):
    session = onnxruntime.InferenceSession(
        source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    )
    return session.run(None, {x.name: a for x, a in zip(session.get_inputs(), args, strict=True)})


def assert_matches(source, model, *args):
    for y, wanted in zip(run(source, *args), predicted(model, args), strict=True):
        np.testing.assert_allclose(y, wanted, 1e-4, 1e-4, strict=True)


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def small():
    return kusari.Sequential(L.Linear(3, 4), L.BatchNormalization(4), F.relu, L.Linear(4, 2))


@pytest.mark.parametrize("opset", [11, None, 23])
@pytest.mark.parametrize("name", MODELS)
def test_another_batch_size(name, opset):
    make, arguments, _ = MODELS[name]
    model = make()
    proto = export(model, arguments(4), opset_version=opset)
    onnx.checker.check_model(proto, full_check=True)
    for size in 1, 7:
        assert_matches(proto, model, *arguments(size))


def test_free_sequence_length():
    model = MODELS["tagger"][0]()
    proto = export(model, ids(2, 6), input_shapes=("n", "time"))
    assert dims(proto.graph.output[0]) == ["n", "time", 5]
    assert [node.op_type for node in proto.graph.node].count("LSTM") == 4
    assert_matches(proto, model, ids(3, 11))


def test_free_image_size():
    def body(m, x):
        h = F.max_pooling_2d(m.conv(x), 2)
        gate = F.average_pooling_2d(h, h.shape[2:])
        return F.resize_images(F.unpooling_2d(h * gate, 2), x.shape[2:]), h.reshape(len(h), -1)

    model = Net(body, conv=L.Convolution2D(2, 3, 3, 2))
    proto = export(model, floats(1, 2, 16, 16), input_shapes=("n", 2, "h", "w"))
    assert_matches(proto, model, floats(2, 2, 11, 30))


def test_sequences_of_unequal_length():
    model = Net(lambda m, *xs: F.concat(m.gru(None, xs)[1], 0), gru=L.NStepBiGRU(1, 3, 2, 0))
    proto = export(model, [floats(n, 3) for n in (2, 5, 3)], variable_batch_size=False)
    assert_matches(proto, model, *(floats(n, 3) for n in (2, 5, 3)))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_dtypes(dtype):
    with kusari.using_config("dtype", dtype):
        model = small()
    x = floats(2, 3).astype(dtype)
    np.testing.assert_allclose(run(export(model, x), x)[0], predicted(model, [x])[0], 0, 1e-2)


def test_names_and_files(tmp_path):
    x, path = floats(2, 3), tmp_path / "net.onnx"
    proto, inputs, outputs = export(small(), x, path, save_text=True, return_named_inout=True)
    assert onnx.load(path) == proto and "Gemm" in (tmp_path / "net.onnx.txt").read_text()
    assert (list(inputs), list(outputs)) == (["Input_0"], ["LinearFunction_1"])
    assert "param_0_W" in {tensor.name for tensor in proto.graph.initializer}
    np.testing.assert_allclose(run(path, x)[0], outputs["LinearFunction_1"].array, 1e-4, 1e-6)
    stream = io.BytesIO()
    assert export(small(), x, stream).SerializeToString() == stream.getvalue()


def test_dicts():
    def model(a, b):
        return {"sum": a + b, "first": a}

    args = {"a": floats(2), "b": floats(2)}
    graph = export(
        model,
        args,
        input_names={"b": "B", "a": "A"},
        input_shapes={"a": ("n",), "b": ("n",)},
    ).graph
    assert [v.name for v in (*graph.input, *graph.output)] == ["A", "B", "sum", "first"]


def test_weights_as_inputs():
    proto = export(L.Linear(3, 2), floats(2, 3), export_params=False)
    assert [x.name for x in proto.graph.input] == ["Input_0", "param_W", "param_b"]
    (y,) = run(proto, np.ones((1, 3), "f"), np.ones((2, 3), "f"), np.ones(2, "f"))
    assert y.tolist() == [[4, 4]]


@pytest.mark.parametrize("opset", [11, 17])
def test_training_mode(opset):
    model = kusari.Sequential(L.BatchNormalization(50), F.dropout)
    x = np.tile(np.float32([[-3], [3]]), (10, 50))
    (y,) = run(export(model, floats(4, 50), train=True, opset_version=opset), x)
    assert set(np.round(y, 2).ravel()) == {-2, 0, 2} and 0.4 < (y == 0).mean() < 0.6
    assert not model[0].avg_mean.any()


def test_large_weights_go_to_a_second_file(tmp_path, monkeypatch):
    monkeypatch.setattr(assembly, "LARGEST_MESSAGE", 1000)
    model, path = kusari.Sequential(L.Linear(30, 40), L.Linear(40, 30)), tmp_path / "big.onnx"
    export(model, floats(2, 30), path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["big.onnx", "big.onnx.data"]
    assert path.stat().st_size < 2000
    assert_matches(path, model, floats(3, 30))
    with pytest.raises(ExportError, match="give a path"):
        export(model, floats(2, 30))


def test_testcase(tmp_path):
    model, x = L.Linear(3, 2), floats(4, 3)
    export_testcase(model, x, tmp_path / "case", output_grad=True)
    files = (tmp_path / "case/test_data_set_0").iterdir()
    arrays = {file.stem: onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files}
    (y,) = run(tmp_path / "case/model.onnx", arrays["input_0"])
    np.testing.assert_allclose(y, arrays["output_0"], 1e-4, 1e-6)
    np.testing.assert_allclose(arrays["gradient_0"], [x.sum(0)] * 2, 1e-4, 1e-6)
    assert arrays["gradient_1"].tolist() == [4, 4]


@as_funcnode("Lift", [(1, "height")])
def lift(x, height):
    return x.array + np.float32(height)


def lifted():
    return Net(
        lambda m, x: m.last(m.inner(x)), inner=Net(lambda m, x: lift(x, 2)), last=L.Linear(3, 2)
    )


def adding(extra=0):
    def convert(params):
        assert (
            params.context.get_name(params.func.inputs[0].get_variable()) == params.input_names[0]
        )
        nodes = onnx_helper.GraphBuilder()
        height = params.context.add_const(np.float32(params.func.height + extra), "height")
        nodes.op("Identity", [nodes.op("Add", [params.input_names[0], height])])
        return nodes.nodes(params.output_names)

    return {"Lift": convert}


def test_external_converter():
    model = lifted()
    assert_matches(export(model, floats(2, 3), external_converters=adding()), model, floats(5, 3))


@pytest.mark.parametrize("base", [kusari.Function, kusari.FunctionNode])
def test_external_converter_after_a_channels_last_layer(base):
    class Negate(base):
        def forward(self, inputs):
            assert inputs[0].flags.c_contiguous
            return (-inputs[0],)

    def forward(model, x):
        h = model.conv(x)
        return Negate()(h) if base is kusari.Function else Negate().apply((h,))[0]

    def convert(params):
        return [onnx_helper.make_node("Neg", params.input_names, params.output_names)]

    model = Net(forward, conv=L.Convolution2D(3, 4, 3))
    proto = export(model, floats(2, 3, 6, 6), external_converters={"Negate": convert})
    assert_matches(proto, model, floats(5, 3, 6, 6))


def test_external_converter_replaces_a_built_in_one():
    def convert(params):
        return [
            onnx_helper.make_node("LeakyRelu", params.input_names, params.output_names, alpha=0.0)
        ]

    proto = export(small(), floats(2, 3), external_converters={"ReLU": convert})
    assert "LeakyRelu" in [node.op_type for node in proto.graph.node]


def test_a_converter_can_read_weights_that_are_no_inputs():
    link = L.Linear(3, 2, nobias=True)
    model = Net(lambda m, x: kusari.fake_as_funcnode(m.fc, "Dense")(x), fc=link)

    def convert(params):
        inputs = [*params.input_names, params.context.get_name(link.W)]
        return [onnx_helper.make_node("Gemm", inputs, params.output_names, transB=1)]

    assert_matches(
        export(model, floats(2, 3), external_converters={"Dense": convert}), model, floats(5, 3)
    )


@pytest.mark.parametrize(
    "model, options, error, message",
    [
        (lifted, {}, ExportError, "Lift in link /inner .*external_converters"),
        (
            lifted,
            {"external_converters": adding(0.1)},
            ExportError,
            "first layer .* Lift in link /inner",
        ),
        (lifted, {"external_converters": {"Lift": lambda params: ()}}, ExportError, "must return"),
        (lambda: lambda x: x - x.array.max(), {}, CaptureError, "would freeze"),
        (lambda: lambda x: x.reshape(6), {"input_shapes": ("n", 3)}, CaptureError, "fixed length"),
        (small, {"input_shapes": ("n", 4)}, ValueError, r"has the shape \(2, 3\)"),
        (small, {"opset_version": 9}, ValueError, "from 11 to"),
        (small, {"input_names": ["a", "b"]}, ValueError, "needs 1"),
        (small, {"input_names": "a", "output_names": "a"}, ValueError, "name of its own"),
    ],
)
def test_a_failure_leaves_the_old_file(model, options, error, message, tmp_path):
    (path := tmp_path / "net.onnx").write_text("old")
    with pytest.raises(error, match=message):
        export(model(), floats(2, 3), path, **options)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_converter_that_freezes_the_batch_size_is_caught():
    def convert(params):
        shape = params.context.add_const(np.int64(params.func.inputs[0].shape), "shape")
        return [onnx_helper.make_node("Reshape", [*params.input_names, shape], params.output_names)]

    with pytest.raises(ExportError, match="onnxruntime"):
        export(F.identity, floats(2, 3), external_converters={"Identity": convert})


@pytest.mark.parametrize("domain", ["", "example"])
def test_a_custom_operator_cannot_be_verified(domain):
    def convert(params):
        return [
            onnx_helper.make_node("Lift", params.input_names, params.output_names, domain=domain)
        ]

    with pytest.warns(UnverifiedWarning, match="Lift"):
        export(lifted(), floats(2, 3), external_converters={"Lift": convert})


@pytest.mark.parametrize("cell", [L.NStepGRU, L.NStepRNNTanh])
def test_float64_without_a_kernel_cannot_be_verified(cell):
    with kusari.using_config("dtype", "float64"):
        model = Net(lambda m, x: m.rnn(None, list(x))[0], rnn=cell(1, 3, 2, 0))
    with pytest.warns(UnverifiedWarning, match="not verified"):
        export(model, np.ones((2, 4, 3)))


def test_rounding_that_adds_up_is_no_error():
    def chaotic(x):
        for _ in range(40):
            x = F.sin(x * 9)
        return x

    with pytest.warns(UnverifiedWarning, match="magnifies rounding"):
        export(chaotic, floats(2, 50))


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.warns(UnverifiedWarning, match="needs onnxruntime"):
        export(small(), floats(2, 3))
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="'onnx' extra"):
        export(small(), floats(2, 3))
