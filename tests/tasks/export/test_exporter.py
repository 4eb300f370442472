import shutil
import sys
from pathlib import Path

import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import gatework
from gatework.tasks.export import exporter, tracing
from tests.support.tasks import GOLDEN
from tests.tasks.export.samples import WRITER


def test_the_command_writes_one_file(run):
    assert run("export", WRITER, "--out", "m.onnx", "--int8") == ""
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]
    assert [each.name for each in onnxruntime.InferenceSession("m.onnx").get_inputs()] == [
        "characters",
        "state",
    ]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([GOLDEN / "translate.gw", "--out", "t", "--native"], "takes a model that streams"),
        (["m.gw", "--out", "m.onnx", "--native"], "only letters, digits"),
        (["m.gw", "--out", "m", "--native", "--target", "riscv64"], "no native code for the target"),
        (["m.gw", "--out", "m.onnx", "--target", "wasm32"], "goes with --native"),
        (["m.gw", "--out", "m.gw"], "is an input"),
        (["m.gw", "--out", "link"], "is an input"),
        ([WRITER, "--out", "m.gw"], "is a Gatework model"),
        (["m.gw", "--out", "nowhere/m.onnx"], "its folder does not exist"),
        (["none.gw", "--out", "m.onnx"], "There is no model file"),
        (["m.gw", "--out", "m.onnx", "--level", 90], "--level does not apply"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(run, arguments, named):
    Path("link").symlink_to(shutil.copy(WRITER, "m.gw"))
    assert named in run("export", *arguments, status=2)
    assert sorted(path.name for path in Path().iterdir()) == ["link", "m.gw"]
    assert Path("m.gw").read_bytes() == WRITER.read_bytes()


def test_mistakes_in_python(tmp_path, monkeypatch):
    def refused(model, named, path=tmp_path / "m.onnx"):
        with pytest.raises(gatework.InputError, match=named):
            gatework.export(model, path)

    refused(gatework.LSTM(2, 3), r"torch\.onnx\.export")
    refused(gatework.Tagger(), "not trained")
    own = shutil.copy(WRITER, tmp_path)
    refused(own, "would destroy it", own)
    refused(gatework.load(own), "would destroy it", own)
    monkeypatch.setattr(exporter, "MOST_BYTES", 100)
    refused(WRITER, "do not fit")
    monkeypatch.undo()
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    refused(WRITER, "export extra")


def test_a_result_that_differs_leaves_the_old_file(tmp_path, monkeypatch):
    def faulty(graph, trace=tracing.trace):
        proto = trace(graph)
        weight = max(proto.graph.initializer, key=onnx.TensorProto.ByteSize)
        weight.CopyFrom(numpy_helper.from_array(0.9 * numpy_helper.to_array(weight), weight.name))
        return proto

    monkeypatch.setattr(tracing, "trace", faulty)
    old = onnx.ModelProto(ir_version=10, producer_name="gatework").SerializeToString()
    (path := tmp_path / "m.onnx").write_bytes(old)
    with pytest.raises(gatework.InputError, match="differs from the model"):
        gatework.export(WRITER, path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [old]
