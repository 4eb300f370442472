"""Any bytes give a result or an InputError. `GATEWORK_FUZZ=100` tries a hundred times as many."""

import gzip
import io
import os
import tarfile
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatework.base.errors import InputError
from gatework.data.labelled.examples import ExampleSchema, read_examples
from gatework.data.labelled.recordings import read_recordings
from gatework.data.series import read_series
from gatework.data.text.pairs import PairOptions, read_pairs, read_sentences
from gatework.data.text.running_text import read_text
from gatework.data.time.dates import read_dates
from gatework.data.values.numbers import read_numbers

EFFORT = int(os.environ.get("GATEWORK_FUZZ", 1))


def lines(head, row, count=12):
    return (head + "".join(f"{row(i)}\n" for i in range(1, count + 1))).encode()


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.csv"), SERIES[0], zipfile.ZIP_DEFLATED)


def tarred(*files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for number, content in enumerate(files):
            member = tarfile.TarInfo(f"{'ab'[number % 2]}/{number}.csv")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()[: 1024 * len(files) + 1024]


SERIES = [
    lines("id,date,y,sky\n", lambda i: f'{"pq"[i % 2]},2024-01-{i // 2 + 1:02}T10:00+01:00,{i * i}.5,"a, b"'),
    lines("Sales\n\nDate;Time;y\n;;[kg]\n", lambda i: f"13/01/2024;{i:02}.00.00;1.{i % 10}00,5 €"),
    lines("year\tweek\thour\ty\n", lambda i: f"2024\t{i}\t0\t({i % 3})"),
    lines("when|y\n", lambda i: f"Mon, {i}th March 24 6:30 pm|${i},200"),
    lines("name,2020,2021,2022\n", lambda i: f"s{i},1,{i},2", 3),
    lines("id,V1,V2,V3,V4,V5,V6\n", lambda i: f"s{i},1,{i},2,3,5,4", 2),
    lines("timestamp y\n", lambda i: f"{1_700_000_000 + 60 * i}  {i % 5}e3"),
    lines("period,y\n", lambda i: f"{2000 + i // 4}-Q{i % 4 + 1},{i % 5}%"),
    lines("t,y\n", lambda i: f"{i / 10},{i % 5}"),
    lines("", lambda i: i % 5),
]
PACKED = [
    gzip.compress(SERIES[0], mtime=0),
    written(zipped),
    written(pd.DataFrame({"t": range(9), "y": [1.5, 2, 4] * 3, "k": "a"}).to_parquet),
]
LABELLED = [
    lines("@problemName x\n@classLabel true a b\n@data\n", lambda i: f"1,?,{i}:4,5.5,6:{'ab'[i % 2]}", 3),
    lines("@timeStamps true\n@classLabel true 1\n@data\n", lambda i: f"(0,1),(1,{i}):{i}", 3),
    lines("", lambda i: f"{i % 2}\t0.{i}\t-1.5\t{i}.25"),
    lines("label,review\n", lambda i: f'{i % 2},"very good, {i} 好"'),
    lines("", lambda i: f'It is "fine {i} and all\t{"yn"[i % 2]}'),
    lines("subject,time,x,y,activity\n", lambda i: f"{i // 7},{i},0.{i},{i % 3}.5,{'ab'[i // 7]}"),
]
PAIRS = [
    lines("", lambda i: f"Hi {i}.\t你好 {i}。\tCC-BY", 4),
    lines("id,English,German\n", lambda i: f'{i},"Yes, {i}",Ja {i}', 4),
]
ARRAYS = [
    written(lambda file: np.save(file, np.ones((3, 4, 2), "f2"))),
    written(lambda file: np.savez(file, X=np.ones((3, 4), "i1"), y=["a", "b", "a"])),
]
TEXTS = ExampleSchema("text", "label", ("review",))
FOLDERS = [tarred(each, each) for each in (SERIES[1], SERIES[8], LABELLED[3], LABELLED[5])]
READERS = {
    "series": (".csv", SERIES + PACKED, read_series),
    "examples": (".txt", LABELLED, lambda path: read_examples([path])),
    "recordings": (".csv", LABELLED[2:] + SERIES[:1], read_recordings),
    "new texts": (".csv", LABELLED[3:] + PAIRS, lambda path: read_examples([path], None, TEXTS, [0, 1])),
    "folders of examples": (".tar", FOLDERS, lambda path: read_examples([path])),
    "folders of recordings": (".tar", FOLDERS, read_recordings),
    "folders of series": (".tar", FOLDERS, read_series),
    "pairs": (".csv", PAIRS, lambda path: read_pairs([path], PairOptions())),
    "sentences": (".tsv", PAIRS, lambda path: read_sentences(path, PairOptions())),
    "text": (".txt", PAIRS + PACKED, read_text),
    "arrays of examples": (".npz", ARRAYS, lambda path: read_examples([path])),
    "arrays of recordings": (".npz", ARRAYS, lambda path: read_recordings(path, labelled=False)),
}

WORDS = [
    "",
    "9" * 20,
    "9" * 400,
    "1e999",
    "1e300",
    "-0",
    "nan",
    "inf",
    "NA",
    "True",
    "0000",
    "9999",
    "+99:99",
]
WORDS += ["24:00", "\n\n", '""', "sep=", 'sep="\n', "```", "date", "label", "total", "year", "Feb", "@data\n"]
PIECES = [
    piece.encode() for piece in [*WORDS, *'",;:|\t\n\r\0\x1a\x1f\x0c -+.()/?#eZW019٣²−\xa0\ufeff\u2028']
]
PIECES += [b"\xff", b"\xff\xfe", b"\xff\xff\xff\x7f", b"\x81"]
EDITS = st.lists(
    st.tuples(
        st.sampled_from(["splice", "overwrite", "everywhere", "repeat"]),
        st.integers(0, 3000),
        st.sampled_from([0, 1, 2, 4, 30, 3000]),
        st.sampled_from(PIECES),
    ),
    min_size=1,
    max_size=4,
)


def damaged(data, edits):
    for kind, place, size, piece in edits:
        place %= len(data) + 1
        before, part, after = data[:place], data[place : place + size], data[place + size :]
        data = {
            "splice": before + piece + after,
            "overwrite": before + piece + data[place + len(piece) :],
            "everywhere": data.replace(part or b"\n", piece),
            "repeat": before + 3 * part + after,
        }[kind][:20_000]
    return data


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("reader", READERS)
@settings(max_examples=40 * EFFORT)
@given(data=st.data(), edits=EDITS)
def test_a_damaged_file_is_read_or_refused(tmp_path, reader, data, edits):
    suffix, sound, read = READERS[reader]
    path = tmp_path / f"data{suffix}"
    path.unlink(missing_ok=True)  # an array may still be mapped to it
    path.write_bytes(damaged(sound[data.draw(st.integers(0, len(sound) - 1))], edits))
    with suppress(InputError):
        assert read(path) is not None


@pytest.mark.parametrize(
    "content",
    [
        lines("y\n", lambda i: "9" * 400 if i == 5 else i % 5),
        lines("y,note\n", lambda i: f'{i % 5},"{"word, " * 30_000 * (i == 5)}"'),
    ],
    ids=["a number past every float", "a long quoted cell"],
)
def test_a_huge_cell_costs_no_row(save, content):
    assert len(read_series(save(content)).series[0].values) == 12


@pytest.mark.parametrize("cell", ["x 1:00" + " " * 10**6 + "!", "1" * 10**6 + "x"], ids=["spaces", "digits"])
def test_a_long_cell_does_not_hang_the_search_for_times(save, cell):
    for content in (lines("t,y\n", lambda i: f"{cell},{i}", 2), SERIES[3] + f"{cell}|1".encode()):
        with suppress(InputError):
            assert read_series(save(content)).series


def cells(*parts):
    return st.lists(st.lists(st.sampled_from(parts), max_size=7).map("".join), min_size=1, max_size=4)


@settings(max_examples=100 * EFFORT)
@given(cells(*"019.,'’ -−+()eE%$€k٣²½\0\n", "000", "1e999", "NA"), st.sampled_from([None, ".", ","]))
def test_any_cells_are_numbers_or_not(texts, decimal):
    with suppress(InputError):
        for numbers in read_numbers({"y": pd.Series(texts)}, decimal=decimal)[0].values():
            assert numbers.values.shape == (len(texts),)
            assert not np.isinf(numbers.values).any()


@settings(max_examples=50 * EFFORT)
@given(
    cells(
        *"-/.: TZWQ+1٣年", "2024", "0000", "9999", "02", "31", "Feb", "pm", "2024-02-29", " 10:00", "+05:30"
    )
)
def test_any_cells_are_dates_or_not(texts):
    for stamps in read_dates(texts).values():
        assert stamps.wall.shape == (len(texts),)
        assert not np.isinf(stamps.wall).any()
