import json
from pathlib import Path

import pytest

from tests.support.tasks import GOLDEN

WRITER, TRANSLATOR = GOLDEN / "text.gw", GOLDEN / "translate.gw"


def test_train_text_and_evaluate(run):
    Path("book.txt").write_bytes("春眠不觉晓。\r\n".encode("gb18030") * 50)
    assert run("train", "text", "book.txt", "--model", "m", "--hidden-size", 16, "--epochs", 30) == ""
    assert sorted(path.name for path in Path().iterdir()) == ["book.txt", "m"]
    scores = json.loads(run("evaluate", "m", "book.txt", "--json"))
    assert scores["characters"] == 350
    assert scores["loss"] < scores["baseline_loss"]
    assert f"{scores['loss']:.3f}" in run("evaluate", "m", "book.txt")


def test_generate_prints_the_prompt_and_what_follows(run):
    assert (
        run("generate", WRITER, "--prompt", "\n春眠", "--length", 3, "--temperature", 0) == "\n春眠不觉晓\n"
    )
    command = "generate", WRITER, "--temperature", 3, "--top-p", 0.9, "--seed", 4
    assert run(*command) == run(*command)
    assert len(run(*command)) == 501


def test_suggest_makes_white_space_visible(run):
    rows = [line.split("\t") for line in run("suggest", WRITER, "\nthe cat", "--top", 3).splitlines()]
    assert (len(rows), rows[0][0]) == (3, "␣")
    [best] = json.loads(run("suggest", WRITER, "\nthe cat", "--top", 1, "--json"))
    assert best == {"text": " ", "probability": pytest.approx(float(rows[0][1]), abs=1e-4)}


def test_predict_gives_a_line_for_each_line(run):
    Path("in.txt").write_text("two five one.\n\ntwo five one.\n")
    assert run("predict", TRANSLATOR, "in.txt", "--beam", 1) == "二，五，一。\n\n二，五，一。\n"
    assert run("predict", WRITER, "in.txt", "--out", "out.txt") == ""
    assert Path("out.txt").read_bytes().count(b"\n") == 3


def test_train_translate_backwards_and_evaluate(run):
    Path("pairs.txt").write_text("two five one.\t二，五，一。\tcredit\n", "utf-8")
    Path("a.en").write_text("two five one.\n")
    Path("a.zh").write_text("二，五，一。\n", "utf-8")
    assert json.loads(run("evaluate", TRANSLATOR, "a.en", "a.zh", "--json"))["bleu"] == pytest.approx(100)
    run(
        "train",
        "translate",
        "pairs.txt",
        "--model",
        "m",
        "--source",
        2,
        "--hidden-size",
        32,
        "--max-time",
        600,
    )
    assert json.loads(run("evaluate", "m", "pairs.txt", "--json"))["chrf"] == 100
    assert run("predict", "m", "a.zh") == "two five one.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", TRANSLATOR], "train text"),
        (["generate", WRITER, "--top-p", 2], "--top-p"),
        (["predict", WRITER, "in.txt", "--beam", 2], "--beam does not apply"),
        (["predict", TRANSLATOR, "in.txt", "--out", "in.txt"], "is an input"),
        (["evaluate", TRANSLATOR, "in.txt"], "does not hold pairs"),
        (["train", "text", "in.txt", "--model", "in.txt"], "is an input"),
        (["train", "text", "missing", "--model", "m"], "no file"),
    ],
)
def test_mistakes_end_with_status_2(run, arguments, message):
    Path("in.txt").write_text("one.\n")
    assert message in run(*arguments, status=2)
