import onnx

import gatework
from examples.translate_onnx import Translator
from tests.support.tasks import GOLDEN


def test_the_numpy_example_translates_as_the_model_does(tmp_path):
    model = gatework.load(GOLDEN / "translate.gw")
    written = gatework.export(model, tmp_path / "pairs.onnx")
    assert written.difference < 1e-5
    assert [*written.companions] == [tmp_path / "pairs.decoder.onnx"]
    for path in tmp_path.iterdir():
        onnx.checker.check_model(path, full_check=True)
    words = "".join(model.source_subwords_.pieces(range(4, 40))).replace("▁", " ")
    example = Translator(tmp_path / "pairs.onnx")
    for beam in (1, 5):
        sentences = ["", words[:9], words, f"“{words[20:].upper()}”  🙂"]
        assert [example.translate(each, beam) for each in sentences] == model.predict(sentences, beam=beam)
