"""A table reads the same however it was saved."""

import datetime
import gzip
import re
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gatework.base import limits
from gatework.base.errors import InputError
from gatework.data.table import TableOptions, open_table

CLEAN = "city,count,note\nCôte,1,a b\nNA,2,c\nOrléans,3,None\n"
ROWS = [["Côte", 1, "a b"], ["NA", 2, "c"], ["Orléans", 3, "None"]]


def assert_clean(path, **options):
    frame = open_table(path, **options).frame
    assert list(frame.columns) == ["city", "count", "note"]
    assert frame.astype({"count": int}).to_numpy().tolist() == ROWS


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "padded": CLEAN.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "blank lines": "\n" + CLEAN.replace("c\n", "c\n\n  \n") + "\n\n",
    "separator rows": CLEAN + ",,\n,,\n",
    "title": "Counts by city, 2024\n\n" + CLEAN,
    "padded title": "Counts by city,,\n,,\n" + CLEAN,
    "metadata": "Source,Town hall\nExported,2024-01-31\n\n" + CLEAN,
    "comments": "# made by hand\n# for a test\n" + CLEAN,
    "group row": "place,data,\n" + CLEAN,
    "units row": CLEAN.replace("note\n", "note\n,[kg],\n"),
    "three header rows": CLEAN.replace("note\n", "note\n,(all),\n,[kg],\n"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "code fence": "```csv\n" + CLEAN + "```\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dialects(save, spelling):
    assert_clean(save(SPELLINGS[spelling]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings(save, encoding):
    assert_clean(save(CLEAN.encode(encoding)))


def test_chinese_in_gbk(save):
    frame = open_table(save("名称,收盘价\n贵州茅台,1\n五粮液,2\n".encode("gbk"))).frame
    assert frame.to_dict("list") == {"名称": ["贵州茅台", "五粮液"], "收盘价": [1, 2]}


def test_an_accent_far_down_decides_the_encoding(save):
    frame = open_table(save(("name,n\n" + "plain,1\n" * 40_000 + "café,2\n").encode("cp1252"))).frame
    assert frame["name"].iloc[-1] == "café"


@pytest.mark.parametrize(
    ("text", "width"),
    [
        ("Title\n\nwhen\ty\n" + "1 Jan 2000\t0,00\n" * 20 + "2 Jan 2000\t1 000,00\n", 2),
        ("Made, today\nBy me, myself\nwhen;y\n" + "2000-01-01;0,5\n" * 9, 2),
        ("1,5;2,5;3,5\n" * 9, 3),
        ("n,film,genres\n" + "1,Up,comedy|family\n" * 9, 3),
        ("n,text\n" + '1,"a;b;c"\n' * 9, 2),
        ("text\ngood, very good\nbad\nfine\nso so\n", 1),
        ("sales 2024\n1 234,5\n987\n", 1),
    ],
    ids=range(7),
)
def test_other_marks_in_the_values_are_not_the_separator(save, text, width):
    assert open_table(save(text)).frame.shape[1] == width


def test_aligned_columns(save):
    frame = open_table(save("  t    x\n  1  2.5\n 10   -3\n")).frame
    assert frame.to_dict("list") == {"t": [1, 10], "x": [2.5, -3]}


def test_gzip(save):
    assert_clean(save(gzip.compress(CLEAN.encode())))


def test_zip_holds_one_file_beside_what_macos_adds(tmp_path):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("folder/", "")
        archive.writestr("folder/a.csv", CLEAN)
        archive.writestr("__MACOSX/folder/._a.csv", "junk")
    assert_clean(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", CLEAN)
    assert open_table(path).files.tolist() == ["b.csv"] * 3 + ["folder/a.csv"] * 3


def test_parquet(tmp_path):
    pd.DataFrame(ROWS, columns=["city", "count", "note"]).set_index("city").to_parquet(tmp_path / "a")
    assert_clean(tmp_path / "a")


def test_workbook_takes_the_longest_or_the_named_sheet(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    book.active.title = "About"
    book.active.append(["version"])
    book.active.append([3])
    sheet = book.create_sheet("Data")
    for row in [["Counts"], [], ["city", "count", "note"], *ROWS]:
        sheet.append(row)
    book.save(path)
    assert_clean(path)
    assert list(open_table(path).frame.index) == [4, 5, 6]
    assert open_table(path, TableOptions(sheet="about")).frame.to_dict("list") == {"version": [3]}
    with pytest.raises(InputError, match="'About', 'Data' with --sheet"):
        open_table(path, TableOptions(sheet="Sales"))


def test_a_missing_extra_gives_the_command_that_installs_it(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InputError, match=re.escape('pip install "pyarrow')):
        open_table(save(b"PAR1"))


def test_a_frame_is_left_as_it_was():
    frame = pd.DataFrame([[1, 2]], columns=["a", "a"], index=pd.to_datetime(["2024-01-01"]))
    before = frame.copy()
    assert list(open_table(frame).frame.columns) == ["time", "a", "a (2)"]
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1,2.5\n3,4\n5,6\n", ["column 1", "column 2"], 3),
        ("2024-01-01,1\n2024-01-02,2\n", ["column 1", "column 2"], 2),
        ("good film\t1\nbad, very bad\t0\n", ["column 1", "column 2"], 2),
        ("7\n8\n9\n", ["column 1"], 3),
        ("0,1\n5.5,6\n7,8\n", ["0", "1"], 2),
        ("land,1990,1991,1992\nA,5,6,9\nB,1,4,2\n", ["land", "1990", "1991", "1992"], 2),
        ("en,de\ncat,Katze\ndog,Hund\n", ["en", "de"], 2),
        ("date,x\n2024-01-01,oops\n2024-01-02,2\n2024-01-03,3\n", ["date", "x"], 3),
        ("name,x\na,oops\nb,2\nc,3\nd,4\n", ["name", "x"], 4),
        ("x\noops\n2\n3\n4\n", ["x"], 4),
        ("date,101,102\n2024-01-01,1,5\n2024-01-02,2,6\n", ["date", "101", "102"], 2),
        (",101,102\n2024-01-01,1,5\n2024-01-02,2,6\n", ["column 1", "101", "102"], 2),
        (",0\n0,5\n1,7\n", ["column 1", "0"], 2),
        ("0,1\n1,5\n2,7\n", ["column 1", "column 2"], 3),
        ("# Made: today\n# By: me\nx\n1\n2\n", ["x"], 2),
        ("x\n1,5\n2\n3,25\n", ["x"], 3),
        ("x\n1\n\n3\n", ["x"], 3),
    ],
)
def test_headers_and_no_row_lost(save, text, names, rows):
    frame = open_table(save(text)).frame
    assert (list(frame.columns), len(frame)) == (names, rows)


def test_the_caller_can_say_that_there_is_no_header(save):
    assert len(open_table(save("cat\tKatze\ndog\tHund\n"), header=False).frame) == 2


def test_text_survives(save):
    frame = open_table(save('id,text\n007,"two\nlines, ""quoted"""\n010,\n011,5" nail\n')).frame
    assert frame["id"].tolist() == ["007", "010", "011"]
    assert frame["text"].fillna("").tolist() == ['two\nlines, "quoted"', "", '5" nail']


def test_unbalanced_quotes_between_tabs_drop_no_row(save):
    texts = ['"Great film', "plain", 'he said "no" twice', '"So" bad', "fine"]
    frame = open_table(save("".join(f"{text}\t1\n" for text in texts))).frame
    assert frame["column 1"].tolist() == texts


def test_the_index_holds_line_numbers(save):
    assert list(open_table(save("Title\n\na,b\n1,2\n\n3,4\n")).frame.index) == [4, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows of data"),
        ("a,b\n", "no rows of data"),
        ('a,b\n1,2\n3,"4\n5,6\n7,"8\n', "Line 3 .* quote"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 .* more cells"),
        ("a,b\n" + "1,2\n" * 200 + "3,4,5\n", "Line 202 .* more cells"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
        (gzip.compress(CLEAN.encode())[:-9], "Cannot unpack"),
        (b"PK\x03\x04 cut short", "Cannot unpack"),
        (b"PAR1 cut short", "Parquet"),
        (b"\xd0\xcf\x11\xe0 cut short", "workbook"),
    ],
    ids=range(10),
)
def test_broken_files_name_the_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        open_table(save(content))


def test_wrong_sources(tmp_path):
    for source, message in [
        (tmp_path / "no.csv", "no file"),
        (tmp_path, "no file of data"),
        (np.ones(3), "path"),
    ]:
        with pytest.raises(InputError, match=message):
            open_table(source)


@pytest.mark.parametrize(
    ("unit", "limit", "content"),
    [
        ("bytes", 20, CLEAN),
        ("bytes", 1000, gzip.compress(b"1\n" * 10_000)),
        ("columns", 2, CLEAN),
        ("cells", 5, CLEAN),
    ],
    ids=range(4),
)
def test_limits(save, monkeypatch, unit, limit, content):
    monkeypatch.setitem(limits.LIMITS, unit, limit)
    with pytest.raises(InputError, match=f"more than {limit:,} {unit}"):
        open_table(save(content))


def test_a_stray_cell_in_a_sheets_far_corner_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD100000"] = 1, 2
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="last cell"):
        open_table(tmp_path / "a.xlsx")


def test_a_detected_encoding_is_shown_and_can_be_overruled(save):
    path = save("Datum,Größe\n2024-01-01,1\n".encode("cp1252"))
    (note,) = open_table(path).notes
    assert note.level == "warning"
    assert re.search(r"as (gb18030|windows-1252): 'Datum,Gr.*--encoding", note.text)
    table = open_table(path, TableOptions(encoding="cp1252"))
    assert (table.frame.columns[1], table.notes, table.dialect.encoding) == ("Größe", (), "cp1252")
    assert (
        open_table(save("город\n1\n".encode("koi8-r")), TableOptions(encoding="koi8-r")).frame.columns[0]
        == "город"
    )
    assert open_table(save(CLEAN)).notes == ()


def test_a_stray_byte_in_utf_8_is_not_silent(save):
    path = save(CLEAN.encode() + b"N\xeemes,4,d\n")
    assert open_table(path).notes[0].level == "warning"
    with pytest.raises(InputError, match=r"Line 5 .* not valid utf-8"):
        open_table(path, TableOptions(encoding="utf-8"))
    for name in ("klingon", "base64"):
        with pytest.raises(InputError, match="--encoding"):
            TableOptions(encoding=name)


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    for row in [["city", "count", "note"], *ROWS, ["Total", 6]]:
        book.active.append(row)
    hidden = book.create_sheet("Lists")
    hidden.sheet_state = "hidden"
    for number in range(20):
        hidden.append([number])
    book.save(path)
    assert_clean(path)
    assert len(open_table(path, TableOptions(sheet="Lists")).frame) == 20


def test_durations_in_a_sheet_are_durations(tmp_path):
    book = openpyxl.Workbook()
    for row in [["hour", "y"], [datetime.time(23), 1], [datetime.timedelta(hours=24), 2]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert open_table(tmp_path / "a.xlsx").frame["hour"].dt.total_seconds().tolist() == [23 * 3600, 24 * 3600]


@pytest.mark.parametrize(
    "text",
    [
        '"day","y"\n"1","2024-01-01",5\n"2","2024-01-02",7\n',
        '"day" "y"\n"1" "2024-01-01" 5\n"2" "2024-01-02" 7\n',
        '"day";"y"\n"Ann";"2024-01-01";5\n"Bob";"2024-01-02";7\n',
        "day\ty\n140\t2024-01-01\t5\n141\t2024-01-02\t7\n",
    ],
)
def test_the_row_names_of_r(save, text):
    frame = open_table(save(text)).frame
    assert (list(frame.columns), frame["y"].tolist()) == (["column 1", "day", "y"], [5, 7])


def test_a_decimal_comma_is_not_taken_for_row_names(save):
    with pytest.raises(InputError, match=r"Line 2 .* more cells"):
        open_table(save("t,y\n1,2,5\n2,3,5\n"))


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Price,Close,Close,Vol,Vol\nTicker,A,B,A,B\nDate,,,,", "Date,Close A,Close B,Vol A,Vol B"),
        (",Close,Close,Vol,Vol\n,A,B,A,B\nDate,,,,", "Date,Close A,Close B,Vol A,Vol B"),
        ("Date,Close,,Vol,\n,A,B,A,B", "Date,Close A,Close B,Vol A,Vol B"),
        ("Price,Close,High,Low,Vol\nTicker,A,A,A,A\nDate,,,,", "Date,Close,High,Low,Vol"),
        ("Date,Sales,,,\n,N,S,E,W", "Date,N,S,E,W"),
    ],
)
def test_a_header_of_several_rows(save, header, names):
    frame = open_table(save(header + "\n2024-01-01,1,2,3,4\n2024-01-02,5,6,7,8\n")).frame
    assert (",".join(frame.columns), len(frame)) == (names, 2)


def test_labels_and_ids_can_be_had_as_written(save):
    table = open_table(save("a,b,c\n" + "1.1,7,1\n" * 150 + "\n1.10,007,2\n"))
    assert [table.as_written(name).iloc[-1] for name in "ab"] == ["1.10", "007"]


@pytest.mark.parametrize("last", ["Total (9 rows),45,", "Subtotal January,45,", "2024 Total,45,", ",45,"])
def test_a_sum_is_left_out_whatever_its_title(save, last):
    rows = "".join(f"2024-01-0{day},{day},a\n" for day in range(1, 10))
    table = open_table(save(f"date,x,label\n{rows}{last}\n"))
    assert table.frame["x"].tolist() == [*range(1, 10)]
    assert table.skipped["total row"] == 1


def test_a_titled_subtotal_is_left_out_and_an_undated_row_is_kept(save):
    rows = "".join(f"2024-01-0{day},{day}\n" for day in range(1, 10))
    assert open_table(save(f"date,x\n{rows}January Total,45\n{rows},7\n")).frame["x"].sum() == 97


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.jsonl", '{"text":"good, very","label":1}\n' * 3, "JSON"),
        ("a.json", '[\n {\n "x": 1}]', "JSON"),
        ("a.xls", "<html><table>\n<tr><td>1</td></tr></table></html>", "HTML"),
    ],
)
def test_markup_is_not_cut_at_its_commas(tmp_path, name, content, kind):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"holds {kind}"):
        open_table(tmp_path / name)


def test_sheets_that_go_on_from_the_one_read_get_a_warning(tmp_path):
    with pd.ExcelWriter(tmp_path / "years.xlsx") as book:
        for year, rows in ((2023, 12), (2024, 5)):
            pd.DataFrame({"year": year, "x": range(rows)}).to_excel(book, sheet_name=str(year), index=False)
    (note,) = open_table(tmp_path / "years.xlsx").notes
    assert note.level == "warning"
    assert "not '2024'" in note.text
