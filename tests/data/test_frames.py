"""A DataFrame reads the same whichever back end of pandas holds it."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gatework.base.errors import InputError
from gatework.data.labelled.examples import as_examples, read_examples
from gatework.data.labelled.recordings import read_recordings
from gatework.data.series import read_series
from gatework.data.table import open_table
from gatework.data.text.pairs import read_pairs

FRAME = pd.DataFrame(
    {
        "when": pd.date_range("2024-01-01", periods=24, freq="D"),
        "load": [None if n == 5 else n * n % 7 for n in range(24)],
        "heat": np.arange(24) % 5 + 0.5,
        "open": np.arange(24) % 3 == 0,
        "words": [None if n == 7 else f"a film of kind {n}" for n in range(24)],
        "label": ["up"] * 12 + ["down"] * 11 + [None],
    }
)
BACK_ENDS = {
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow from csv": lambda frame: pd.read_csv(
        io.StringIO(frame.to_csv(index=False)), engine="pyarrow", dtype_backend="pyarrow"
    ),
    "categories": lambda frame: frame.astype("category"),
    "arrow categories": lambda frame: pa.Table.from_pandas(frame.astype({"label": "category"})).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
}


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_every_reader_gives_the_same(back_end):
    def results(frame):
        series, texts = read_series(frame.set_index("when")).series[0], read_examples([frame])
        (recording,) = read_recordings(frame.drop(columns="words"))
        return [
            *(series.values, series.times.to_numpy("M8[s]"), recording.values, recording.labels.codes),
            *(texts.items, texts.labels, read_pairs([frame[["words", "label"]]]).targets),
            *(as_examples(frame["words"]).items, as_examples(frame[["load", "heat"]]).items),
        ]

    for found, expected in zip(results(BACK_ENDS[back_end](FRAME)), results(FRAME), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("form", ["parquet", "csv", "nullable", "objects"])
def test_long_ids_beside_a_blank_stay_apart(tmp_path, form):
    ids = [2**53 + n // 4 for n in range(8)] + [None] * 4
    source = pd.DataFrame({"id": pd.array(ids, "Int64"), "t": [1, 2, 3, 4] * 3, "y": np.arange(12) ** 2})
    if form == "parquet":  # as other programs write it, without pandas' record of the types
        pq.write_table(pa.Table.from_pandas(source).replace_schema_metadata(), source := tmp_path / "a")
    elif form == "csv":
        source.to_csv(source := tmp_path / "a", index=False)
    elif form == "objects":
        source["id"] = pd.Series(ids, dtype=object)
    assert [series.name for series in read_series(source).series][:2] == [str(2**53), str(2**53 + 1)]


def test_lists_in_cells_become_text():
    assert open_table(pd.DataFrame({"a": [1, [2], None]})).frame["a"].dropna().tolist() == ["1", "[2]"]


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(np.arange(6.0).reshape(2, 3), columns=["a", "b", "c"])
    like = as_examples(frame).schema
    shuffled = frame[["c", "a", "b"]].assign(id=[7, 9])
    for examples in (as_examples(shuffled, like), read_examples([shuffled], like=like)):
        np.testing.assert_array_equal(np.array(examples.items)[..., 0], frame)
    with pytest.raises(InputError, match="trained with 'b' too"):
        as_examples(frame.rename(columns={"b": "z"}), like)
    with pytest.raises(InputError, match="trained on the columns"):
        as_examples(frame.add_prefix("z"), like)


def test_numbered_steps_may_go_on_or_stop_sooner():
    frame = pd.DataFrame(np.arange(8.0).reshape(2, 4)).add_prefix("t")
    like = as_examples(frame.iloc[:, :3]).schema
    assert as_examples(frame.iloc[:, ::-1], like).items[0].ravel().tolist() == [0, 1, 2, 3]
    assert as_examples(frame.iloc[:, :2], like).items[0].ravel().tolist() == [0, 1]
