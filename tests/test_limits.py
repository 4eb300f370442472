"""Past a limit the refusal takes little memory, and a kill loses no model."""

import gzip
import io
import os
import subprocess
import sys
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gatework import InputError, LanguageModel, Translator
from gatework.base.limits import LIMITS
from gatework.base.output import atomic_write
from gatework.data.labelled.examples import read_examples
from gatework.data.labelled.recordings import read_recordings
from gatework.data.series import read_series
from gatework.data.table import open_table
from gatework.tasks import model_file

ROOT = Path(__file__).parents[1]
SHEET = "xl/worksheets/sheet1.xml"
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, or sparse files")


def read_one(path):
    return read_examples([path])


def read_unlabelled(path):
    return read_recordings(path, labelled=False)


def write_zip(path, members, declared=None):
    """With `declared`, the last member claims to end there, and has the checksum to match."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
        if declared:
            last = archive.infolist()[-1]
            last.file_size, last.CRC = declared, zlib.crc32(content[:declared])
    return path


def workbook(rows, **more):
    openpyxl.Workbook().save(empty := io.BytesIO())
    archive = zipfile.ZipFile(empty)
    members = {name: archive.read(name) for name in archive.namelist() if name != SHEET}
    return members | more | {SHEET: f"<worksheet><sheetData>{rows}</sheetData></worksheet>".encode()}


def test_every_limit_of_a_file_is_on_the_page():
    page = (ROOT / "docs/limits.md").read_text("utf-8")
    for limit in (*LIMITS.values(), model_file.MOST_BYTES, model_file.MOST_WEIGHTS):
        assert f"{limit:,}" in page or f"| {limit / 2**30:g} GiB" in page


@pytest.mark.parametrize(
    ("unit", "content", "read"),
    [
        ("rows", "y\n" + "1\n" * 30, open_table),
        ("characters", "t,y\n1,2\n3," + "4" * 19 + "\n5,6\n", open_table),
        ("characters", "@classLabel true a\n@data\n" + "1," * 10 + "1:a\n", read_one),
        ("series", "id,t,y\n" + "".join(f"s{i // 3},{i % 3},{i}\n" for i in range(63)), read_series),
        ("examples", "label,text\n" + "a,very good\nb,very bad\n" * 11, read_one),
        ("examples", "a\t1.5\t2.5\nb\t2.5\t1.5\n" * 11, read_one),
    ],
    ids=range(6),
)
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, unit, content, read):
    (path := tmp_path / "data").write_text(content)
    read(path)
    monkeypatch.setitem(LIMITS, unit, 20)
    with pytest.raises(InputError, match=f"more than 20 {unit}"):
        read(path)


@pytest.mark.parametrize("name", ["a.gz", "a.zip", "a.xlsx", "a.npz"])
@pytest.mark.parametrize("declared", [None, 200])
def test_what_unpacks_past_the_limit_is_never_held(tmp_path, monkeypatch, name, declared):
    monkeypatch.setitem(LIMITS, "bytes", 2**24)
    path, content = tmp_path / name, b"1\n" * (2**23 + 1)
    if name == "a.gz":
        path.write_bytes(gzip.compress(content, 1))
    else:
        write_zip(path, workbook("") | {SHEET: content} if name == "a.xlsx" else {"X.npy": content}, declared)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="unpack|damaged" if declared else "once unpacked"):
            read_one(path)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "rows",
    [
        '<row><c r="A1"><v>1</v></c></row><row><c r="XFD1048576"><v>1</v></c></row>',
        "<row>" + "<c><v>1</v></c>" * 10_000 + '</row><row r="1000000"><c><v>1</v></c></row>',
    ],
    ids=["named", "implied"],
)
def test_a_far_cell_is_found_although_the_sheet_does_not_declare_it(tmp_path, rows):
    with pytest.raises(InputError, match="last cell"):
        open_table(write_zip(tmp_path / "a.xlsx", workbook(rows)))


def test_a_far_cell_that_holds_only_a_style_does_not_count(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["XFD1048576"].number_format = "y", 1, "0.0"
    book.save(tmp_path / "a.xlsx")
    assert open_table(tmp_path / "a.xlsx").frame.shape == (1, 1)


def test_repeats_in_a_workbook_count_in_full(tmp_path):
    shared = {"xl/sharedStrings.xml": f"<sst><si><t>{'a' * 10**6}</t></si></sst>"}
    with pytest.raises(InputError, match="once unpacked"):
        open_table(write_zip(tmp_path / "a", workbook('<row><c t="s"><v>0</v></c></row>' * 2000, **shared)))
    cell = '<table:table-cell table:number-columns-repeated="16000" office:value="1"/>'
    content = f'<table:table><table:table-row table:number-rows-repeated="6000">{cell}'
    with pytest.raises(InputError, match="last cell"):
        open_table(write_zip(tmp_path / "a.ods", {"content.xml": content}))


@pytest.mark.parametrize("nested", [False, True])
def test_repeats_in_parquet_count_in_full(tmp_path, monkeypatch, nested):
    def write(texts):
        column = [[{"text": text}] for text in texts] if nested else texts
        pq.write_table(pa.table({"a": column}), tmp_path / "a")
        return tmp_path / "a"

    monkeypatch.setitem(LIMITS, "bytes", 10**5)
    assert len(open_table(write(["a" * 1000] + ["b"] * 199)).frame) == 200
    with pytest.raises(InputError, match="once unpacked"):
        open_table(write(["a" * 1000] * 200))


@posix
@pytest.mark.parametrize("read", [read_one, read_unlabelled])
@pytest.mark.parametrize(("shape", "size"), [((10**12, 5), 0), ((10**12, 0, 1), 0), ((10**9, 2), 2 * 10**9)])
def test_an_absurd_array_is_refused(tmp_path, read, shape, size):
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "i1", "fortran_order": False, "shape": shape})
        file.truncate(file.tell() + size)
    with pytest.raises(InputError, match=r"damaged|empty|limit"):
        read(tmp_path / "a.npy")


def test_a_network_too_large_to_keep_is_refused():
    with pytest.raises(InputError, match="weights"):
        LanguageModel(hidden_size=4096, layers=8).fit("some text " * 20)
    with pytest.raises(InputError, match="weights"):
        Translator(hidden_size=2048, layers=8).fit(["one", "two"], ["eins", "zwei"])


def test_a_write_in_progress_is_not_taken_for_abandoned(tmp_path):
    with atomic_write(tmp_path / "model") as first:
        first.write(b"first")
        with atomic_write(tmp_path / "model") as second:
            second.write(b"second")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]


@posix
def test_kills_lose_no_model_and_leave_no_drafts(tmp_path):
    command = [sys.executable, "-m", "tests.support.killing", tmp_path, "8", "text", "tag"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.count("'kills': 8") == 2
