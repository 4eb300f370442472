import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.data.test_recordings import write_record
from tests.support.tasks import GOLDEN
from tests.tasks.classify.samples import signals
from tests.tasks.tag.samples import beats

FOR_TEXT, FOR_SIGNALS = GOLDEN / "classify-text.gw", GOLDEN / "classify-signal.gw"
FOR_BEATS = GOLDEN / "tag.gw"


def parsed(output):
    return pd.read_csv(io.StringIO(output), keep_default_na=False)


def test_classify_text_and_keep_it_text(run):
    labels = ["=1+1", "[bold]<script>"] * 10
    texts = [f"{word} 第{n}次" for n, word in enumerate(["=很好", "太差"] * 10)]
    pd.DataFrame({"label": labels, "review": texts}).to_csv("reviews.csv", index=False, encoding="gb18030")
    assert run("train", "classify", "reviews.csv", "--model", "m", "--epochs", 5, "--members", 1) == ""
    assert sorted(path.name for path in Path().iterdir()) == ["m", "reviews.csv"]
    Path("new.txt").write_text("=很好, really\n\n太差\n", encoding="utf-8")
    table = parsed(run("predict", "m", "new.txt", "--probabilities"))
    assert table["text"].tolist() == ["'=很好, really", "", "太差"]
    assert table["prediction"][[0, 2]].tolist() == ["'=1+1", "[bold]<script>"]
    np.testing.assert_allclose(table["p(=1+1)"] + table["p([bold]<script>)"], 1, atol=1e-3)
    scores = json.loads(run("evaluate", "m", "reviews.csv", "--json"))
    assert (scores["accuracy"], scores["baseline"]["accuracy"]) == (1, 0.5)
    assert run("evaluate", "m", "reviews.csv").count("[bold]<script>") == 3


def test_signals_in_a_long_table_get_a_row_for_each_row(run):
    items, labels = signals(4, seed=6)
    frames = [pd.DataFrame(x, columns=["a", "b"]).assign(take=n) for n, x in enumerate(items)]
    pd.concat(frames).to_csv("long.csv", index=False)
    assert run("predict", FOR_SIGNALS, "long.csv", "--series", "take", "--out", "out.csv") == ""
    assert pd.read_csv("out.csv")["prediction"].tolist() == labels.repeat([*map(len, items)]).tolist()


def test_tag_a_table(run):
    x, labels = beats(600, seed=5)
    pd.DataFrame({"time": np.arange(600) / 100, "x": x, "beat": labels})[::-1].to_csv("ecg.csv", index=False)
    table = parsed(run("predict", FOR_BEATS, "ecg.csv"))
    assert table["step"].tolist() == list(reversed(range(600)))
    events = parsed(run("predict", FOR_BEATS, "ecg.csv", "--summary"))
    assert events["prediction"].tolist() == labels[labels != ""].tolist()
    assert table["prediction"][599 - events["step"]].tolist() == events["prediction"].tolist()
    assert json.loads(run("evaluate", FOR_BEATS, "ecg.csv", "--json", "--tolerance", 2))["events"]["f1"] == 1
    assert "(any event)" in run("evaluate", FOR_BEATS, "ecg.csv")


def test_tag_a_wfdb_record_and_keep_its_files(run):
    write_record(Path())
    run("train", "tag", "r", "--model", "m", "--stop", "3s", "--epochs", 1)
    assert parsed(run("predict", "m", "r.hea", "--start", "3s"))["step"].tolist() == list(range(30, 40))
    assert json.loads(run("evaluate", "m", "r", "--start", "3s", "--json"))["events"]["count"] == 1
    assert "is an input" in run("predict", "m", "r.hea", "--out", "r.atr", status=2)
    assert "is an input" in run("train", "tag", "r", "--model", "r.dat", status=2)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("train", "classify", "absent.csv", "--model", "m"), "no file absent.csv"),
        (("train", "classify", "a.csv", "--model", "m", "--label", "lable"), "Did you mean 'label'"),
        (("train", "tag", "a.csv", "--model", "m"), "no column of numbers"),
        (("predict", FOR_TEXT, "a.csv", "--start", 5), "--start does not apply"),
        (("predict", FOR_SIGNALS, "a.csv"), "no column of numbers"),
    ],
)
def test_mistakes(run, command, message):
    Path("a.csv").write_text("label,review\n1,a fine film\n0,a dull film\n")
    assert message in run(*command, status=2)
