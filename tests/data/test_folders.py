"""Folders as data, on disk and in archives."""

import gzip
import io
import os
import shutil
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest

from gatework.base.errors import InputError
from gatework.base.limits import LIMITS
from gatework.data.formats import unpacking
from gatework.data.labelled.examples import read_examples
from gatework.data.labelled.recordings import read_recordings
from gatework.data.series import read_series
from gatework.data.sources import input_files, open_source
from gatework.data.table import open_table
from gatework.data.text.pairs import PairOptions, read_pairs
from gatework.data.text.running_text import gather_text

REVIEWS = {
    "neg/1.txt": "Dull, slow\nand far too long.\n",
    "neg/2": "I give it 1",
    "pos/2.txt": '"Fine" work',
    "pos/10.txt.gz": gzip.compress("好看".encode()),
}
TEXTS = ["Dull, slow\nand far too long.", "I give it 1", '"Fine" work', "好看"]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


@pytest.fixture(params=["folder", "zip", "gztar"])
def pack(request, tmp_path):
    """Write files into a new folder, and give its path or that of an archive of it."""

    def pack(files, name="data"):
        write(tmp_path / name, files)
        if request.param == "folder":
            return tmp_path / name
        return shutil.make_archive(str(tmp_path / name), request.param, tmp_path, name)

    return pack


def said(notes):
    return " ".join(map(str, notes))


def signal(number, steps=12):
    return np.round(np.sin(np.arange(steps + number)[:, None] * [0.3, 0.7] + number), 3)


def signal_csv(number, **more):
    frame = pd.DataFrame(signal(number), columns=["x", "y"])
    return frame.assign(time=np.arange(len(frame)) / 50, **more).to_csv(index=False)


def day(number, **more):
    times = pd.date_range(f"2024-03-{number:02}", periods=24, freq="h")
    return pd.DataFrame({"when": times, "load": np.arange(24) ** 2 % 11 + 100 * number + 0.5, **more})


def test_a_folder_for_each_class_and_a_file_for_each_text(pack):
    junk = {"README.md": "About", ".DS_Store": b"\0", "pos/._2.txt": b"\0", "pos/cover.png": b"\x89PNG"}
    examples = read_examples([pack(REVIEWS | junk)])
    assert (examples.items, examples.labels.tolist()) == (TEXTS, ["neg", "neg", "pos", "pos"])
    assert "Left out 2 files" in said(examples.notes)
    later = read_examples([pack({"b.txt": "Good, very", "a.txt": "Bad"}, "new")], like=examples.schema)
    assert (later.items, later.labels) == (["Bad", "Good, very"], None)
    assert later.identifiers["file"].tolist() == ["a.txt", "b.txt"]


def test_short_texts_with_numbers_are_not_tables_but_exports_named_txt_are(tmp_path):
    path = write(tmp_path / "a", {"good/1.txt": "Lovely,\nreally 10", "bad/1.txt": "Awful,\nreally 1"})
    assert read_examples([path]).items == ["Awful,\nreally 1", "Lovely,\nreally 10"]
    path = write(tmp_path / "b", {f"{n}.txt": f"text,label\nit was a film,{n}\n" for n in range(2)})
    assert read_examples([path]).labels.tolist() == ["0", "1"]


def test_each_of_several_folders_is_a_class(tmp_path):
    write(tmp_path, REVIEWS)
    assert read_examples([tmp_path / "pos", tmp_path / "neg"]).labels.tolist() == ["pos", "pos", "neg", "neg"]
    with pytest.raises(InputError, match="a subfolder for each class"):
        read_examples([tmp_path / "pos"])


def test_train_and_test_are_not_classes(pack):
    path = pack({f"{part}/{name}": text for part in ("train", "test") for name, text in REVIEWS.items()})
    with pytest.raises(InputError, match=r"'test', 'train', which are not classes.*train\.$"):
        read_examples([path])
    assert read_examples([f"{path}/train"]).items == TEXTS
    with pytest.raises(InputError, match="no file"):
        read_examples([f"{path}/valid"])


@pytest.mark.parametrize("form", ["table", "bare", "npy", "labelled"])
def test_a_file_for_each_signal(pack, tmp_path, form):
    def content(number):
        if form == "npy":
            np.save(file := io.BytesIO(), signal(number))
            return file.getvalue()
        if form == "bare":
            return "".join(f"{x} {y}\n" for x, y in signal(number))
        return signal_csv(number, **({"label": "ab"[number // 2]} if form == "labelled" else {}))

    suffix = {"npy": "npy", "bare": "txt"}.get(form, "csv")
    folders = [""] * 4 if form == "labelled" else ["a/", "a/", "b/", "b/"]
    examples = read_examples([pack({f"{folders[n]}{n}.{suffix}": content(n) for n in range(4)})])
    assert examples.labels.tolist() == ["a", "a", "b", "b"]
    for number, item in enumerate(examples.items):
        np.testing.assert_allclose(item, signal(number))
    new = {f"{n}.{suffix}": content(n) for n in (1, 3)}
    later = read_examples([pack(new, "new")], like=examples.schema, classes=["a", "b"])
    assert (len(later.items), later.item_of_row, later.identifiers["file"].tolist()) == (2, None, list(new))
    alone = read_examples([tmp_path / "new" / f"3.{suffix}"], like=examples.schema, classes=["a", "b"])
    assert alone.item_of_row is None
    np.testing.assert_allclose(alone.items, [signal(3)])


def test_exports_of_reviews_form_one_table(pack):
    first, second = "id,text,label\n1,a good film,1\n", "Label;ID;Text\n0;2;a dull film\n"
    path = pack({"2024-01/a.csv": first, "2024-02/a.csv": second})
    examples = read_examples([path])
    assert (examples.items, examples.labels.tolist()) == (["a good film", "a dull film"], ["1", "0"])
    kept = read_examples([path], like=examples.schema, classes=[0, 1]).identifiers
    assert kept.astype(str).to_numpy().tolist() == [["2024-01/a.csv", "1"], ["2024-02/a.csv", "2"]]


def test_daily_exports_form_one_series(pack, tmp_path):
    day(11).to_excel(workbook := io.BytesIO(), index=False)
    files = {f"day{n}.csv": day(n).to_csv(index=False) + "Total,9\n" for n in range(1, 10)}
    files["day10.csv"] = "Export\n\n" + day(10).iloc[:, ::-1].to_csv(index=False, sep=";", decimal=",")
    files |= {"day11.xlsx": workbook.getvalue(), "day12.csv": "when,load\n", "notes.txt": "To do"}
    data = read_series(pack(files))
    whole = pd.concat(map(day, range(1, 12)))
    assert data.series[0].values[:, 0].tolist() == whole["load"].tolist()
    assert list(data.series[0].times) == whole["when"].tolist()
    for part in ("Joined 11 files", "9 total rows", "'notes.txt'", "no rows in 1 file: 'day12.csv'"):
        assert part in said(data.notes)


def test_a_date_that_is_only_in_the_names_of_the_files(tmp_path):
    write(tmp_path, {f"sales_2024030{n}.csv": f"shop,sales\na,{n}\nb,{n * n}\n" for n in range(1, 8)})
    first, second = read_series(tmp_path).series
    assert (second.values[:, 0].tolist(), str(first.times[0].date())) == (
        [1, 4, 9, 16, 25, 36, 49],
        "2024-03-01",
    )


def test_a_message_names_the_file_and_its_line(tmp_path):
    write(tmp_path, {f"{n}.csv": day(n).to_csv(index=False) for n in (1, 2, 3)})
    for content, message in [
        (day(2).to_csv(index=False).replace("201.5", "oops", 1), r"Row 3 \(2\.csv\) .*'oops'"),
        (day(2).to_csv(index=False).replace("201.5", "201,5", 1), r"Line 3 of .*2\.csv has more cells"),
        ("shop,town\na,b\n", r"do not form one table: '2\.csv'"),
    ]:
        with pytest.raises(InputError, match=message):
            read_series(write(tmp_path, {"2.csv": content}))


def test_a_column_that_later_exports_add(tmp_path):
    table = open_table(write(tmp_path, {"1.csv": "id,y\n1.10,2\n", "2.csv": "id,y,z\n1.1,3,4\n"}))
    assert table.as_written("id").tolist() == ["1.10", "1.1"]
    assert table.frame["z"].fillna(0).tolist() == [0, 4]
    assert "'1.csv' lacks 'z'" in said(table.notes)


def test_files_are_recordings_unless_their_times_follow_on(pack):
    state = ["off"] * 12 + ["on"] * 12
    path = pack({f"{n}.csv": day(n, state=state).to_csv(index=False) for n in (1, 2, 3, 7)})
    first, second = read_recordings(path)
    assert (len(first.values), first.name, len(second.values), second.name) == (72, "1.csv", 24, "7.csv")
    later = read_recordings(path, like=first.schema, labelled=False)[1]
    assert later.identifiers.iloc[0].tolist() == ["7.csv", "2024-03-07 00:00:00"]
    assert later.rows.tolist() == list(range(72, 96))


def test_a_folder_names_the_label_of_its_recordings(pack):
    recordings = read_recordings(
        pack({f"{['sit', 'walk'][n // 2]}/{n}.csv": signal_csv(n) for n in range(4)})
    )
    assert [set(each.labels) for each in recordings] == [{"sit"}, {"sit"}, {"walk"}, {"walk"}]
    np.testing.assert_allclose(recordings[3].values, signal(3))


def test_running_text_is_joined_in_natural_order(pack):
    notes = []
    path = pack({"ch10.txt": "ten", "ch2.md": "two\r\n", "cover.jpg": b"\xff\xd8"})
    assert gather_text(str(path), notes=notes) == "two\nten"
    assert "'cover.jpg'" in said(notes).replace("data/", "")


@pytest.mark.parametrize("pattern", ["{part}.{side}", "{side}/{part}.txt", "{part}_{side}.txt"])
def test_matching_files_need_a_direction(pack, pattern):
    path = pack({pattern.format(part=p, side=s): f"{s} {p}, too\n" for p in "ab" for s in ("de", "en")})
    with pytest.raises(InputError, match=r"'de' and 'en'.*--source"):
        read_pairs([path])
    pairs = read_pairs([path], PairOptions(source="en"))
    assert (pairs.sources, pairs.targets) == (["en a, too", "en b, too"], ["de a, too", "de b, too"])
    assert read_pairs([path], like=pairs.names).sources == pairs.sources


@pytest.mark.parametrize("kind", ["tar", "bztar", "xztar"])
def test_other_tars_and_one_that_is_cut_short(tmp_path, kind):
    path = shutil.make_archive(str(tmp_path / "a"), kind, write(tmp_path / "data", REVIEWS))
    assert read_examples([path]).items == TEXTS
    os.truncate(path, 3072 if kind == "tar" else 100)
    with pytest.raises(InputError, match="Cannot unpack"):
        read_examples([path])


def test_links_in_a_tar_are_counted_and_not_followed(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(write(tmp_path / "data", REVIEWS), "")
        link = tarfile.TarInfo("pos/3.txt")
        link.type, link.linkname = tarfile.SYMTYPE, "2.txt"
        archive.addfile(link)
    examples = read_examples([tmp_path / "a.tar"])
    assert examples.items == TEXTS
    assert "'pos/3.txt'" in said(examples.notes)


def test_nothing_is_unpacked_outside_its_temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../r.dat", "")
        archive.writestr("r.hea", "")
    with pytest.raises(InputError, match="Cannot unpack"), open_source(tmp_path / "a.zip").on_disk():
        pass
    assert not list((tmp_path / "temporary").iterdir())


def test_the_limits_hold_for_a_folder_as_a_whole(pack, monkeypatch):
    path = pack({f"{n}.csv.gz": gzip.compress(b"y\n" + b"1\n" * 20_000) for n in range(3)})
    assert len(open_table(path).frame) == 60_000
    for limits, name, value in [
        (LIMITS, "bytes", 100_000),
        (LIMITS, "rows", 50_000),
        (vars(unpacking), "MOST_FILES", 2),
    ]:
        with monkeypatch.context() as patch:
            patch.setitem(limits, name, value)
            with pytest.raises(InputError, match=f"more than {value:,}"):
                open_table(path)


def test_input_files_are_all_that_reading_reads(tmp_path):
    write(tmp_path, {"data/a/1.csv": "", "a.zip": "", "r.hea": "# A note\nr 1 360\nleads.bin 16\n"})
    found = input_files([tmp_path / "data", tmp_path / "a.zip" / "train", tmp_path / "r"])
    assert {tmp_path / name for name in ("data/a/1.csv", "a.zip", "r.hea", "leads.bin")} <= {*found}


@pytest.mark.parametrize("listing", ["file,kind\n{0}.{2},a\n{1}.{2},b\ngone,b\n", "{0},a\n{1},b\ngone,b\n"])
@pytest.mark.parametrize("suffix", ["txt", "csv"])
def test_a_table_in_the_folder_may_give_the_labels(tmp_path, listing, suffix):
    contents = ["A good one", "A bad one"] if suffix == "txt" else [signal_csv(0), signal_csv(1)]
    files = {f"all/r{n}.{suffix}": content for n, content in enumerate(contents)}
    examples = read_examples([write(tmp_path, files | {"labels.csv": listing.format("r0", "r1", suffix)})])
    assert (len(examples.items), examples.labels.tolist()) == (2, ["a", "b"])
    assert "no file for 1 row" in said(examples.notes)


def test_folders_of_months_are_not_classes(tmp_path):
    content = "opinion,liked\nit was a good film,yes\nit was a bad film,no\n"
    path = write(tmp_path, {"2024-01/a.csv": content, "2024-02/a.csv": content})
    assert read_examples([path]).labels.tolist() == ["yes", "no"] * 2


def test_a_file_for_each_series(tmp_path):
    files = {
        f"{name}.csv": day(1).assign(load=lambda rows, n=n: rows["load"] + n) for n, name in enumerate("ab")
    }
    data = read_series(write(tmp_path, {name: rows.to_csv(index=False) for name, rows in files.items()}))
    assert [series.values[0, 0] for series in data.series] == [100.5, 101.5]


@pytest.mark.parametrize(
    "form",
    [
        *("%d.%m.%Y", "%d.%m.%y", "%m-%d-%Y", "%d_%m_%Y", "%d%m%Y", "%d %b %Y", "%B %d, %Y", "%Y-%m-%d"),
        *("%B %Y", "%m-%Y", "%Y-%m", "%Y%b", "%b"),
    ],
)
def test_exports_are_in_order_of_the_dates_in_their_names(tmp_path, form):
    days = pd.date_range("2024-01-26", periods=10)
    days = days if "%d" in form else pd.date_range("2024", periods=10, freq="MS")
    write(tmp_path, {f"sales {day:{form}}.csv": f"sales\n{n * n + 3}\n" for n, day in enumerate(days)})
    data = read_series(tmp_path)
    assert data.series[0].values[:, 0].tolist() == [n * n + 3 for n in range(10)]
    assert form == "%b" or f"from {days[0]:%Y-%m-%d} to {days[-1]:%Y-%m-%d}" in said(data.notes)


def test_monthly_exports_may_number_their_days(tmp_path):
    for month, days in (("December 2023", 31), ("January 2024", 31), ("February 2024", 29)):
        write(tmp_path, {f"{month}.csv": "Day,sales\n" + "".join(f"{n + 1},{n % 7}\n" for n in range(days))})
    assert "91 steps, daily, from 2023-12-01 to 2024-02-29" in said(read_series(tmp_path).notes)


def test_a_file_without_a_date_among_dated_ones_is_named(tmp_path):
    write(tmp_path, {f"{name}.csv": "sales\n4\n" for name in ("2024-01-01", "2024-01-02", "latest")})
    assert "none in 'latest.csv'" in said(open_table(tmp_path).notes)


@pytest.mark.parametrize("copy", ["a (1)", "a - Copy", "a copy 2", "Copy of a", "a - Copy (2)"])
def test_an_export_that_was_saved_twice_counts_once(pack, copy):
    first, second = "date,amount\n2024-01-01,5\n", "date,amount\n2024-01-02,7\n"
    table = open_table(pack({"a.csv": first, f"{copy}.csv": first, "a (7).csv": second}))
    assert table.frame["amount"].sum() == 12
    assert f"copies of other files: '{copy}.csv'" in said(table.notes)


def test_earlier_predictions_are_not_labels(pack):
    wrong = "".join(f"{name},pos,0.9,words\n" for name in REVIEWS)
    examples = read_examples([pack(REVIEWS | {"out.csv": "file,prediction,confidence,text\n" + wrong})])
    assert list(examples.labels) == ["neg", "neg", "pos", "pos"]
    assert "earlier results" in said(examples.notes)


def test_an_earlier_forecast_is_not_an_input(tmp_path):
    write(tmp_path, {"a.csv": "v\n1\n2\n", "out.csv": "time,target,forecast,lower,upper\n3,v,3,2,4\n"})
    assert open_table(tmp_path).frame["v"].tolist() == [1, 2]
    assert tmp_path / "a.csv" in input_files([tmp_path])
    assert tmp_path / "out.csv" not in input_files([tmp_path])


def test_tables_that_all_have_a_prediction_are_data(tmp_path):
    write(tmp_path, {"a.csv": "v,prediction\n1,2\n", "b.csv": "v,prediction\n3,4\n"})
    assert len(open_table(tmp_path).frame) == 2
    assert tmp_path / "a.csv" in input_files([tmp_path])


def test_empty_texts_in_class_folders_are_named(tmp_path):
    notes = read_examples([write(tmp_path, REVIEWS | {"pos/3.txt": "", "neg/4.txt": " \n"})]).notes
    assert any("no text in 2 files: 'neg/4.txt'" in note.text and note.level == "warning" for note in notes)
