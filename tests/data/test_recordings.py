import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import wfdb

from gatework.base.errors import InputError
from gatework.data.labelled.examples import read_examples
from gatework.data.labelled.labels import LabelOptions
from gatework.data.labelled.recordings import as_recordings, read_recordings
from gatework.data.series import SeriesOptions, read_series

VALUES = np.round(np.sin(np.arange(40)[:, None] * [0.3, 0.7]), 3)
STATES = ["rest"] * 25 + ["walk"] * 15
FRAME = pd.DataFrame({"x": VALUES[:, 0], "y": VALUES[:, 1], "state": STATES})


def write_record(folder, name="r", channels=("II", "V1"), rate=10):
    """Format 16, with a gain of 1,000."""
    (folder / f"{name}.dat").write_bytes(np.round(1000 * VALUES).astype("<i2").tobytes())
    lines = [f"{name} 2 {rate} 40", *(f"{name}.dat 16 1000/mV 16 0 0 0 0 {channel}" for channel in channels)]
    (folder / f"{name}.hea").write_text("\n".join(lines) + "\n")
    annotations = wfdb.Annotation(name, "atr", np.array([1, 5, 20, 33]), ["+", "N", "V", "N"])
    annotations.write(folder / f"{name}.atr")
    return folder / name


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.assign(sample=range(40), note="ok"),
        FRAME.assign(time=np.arange(40) / 50)[::-1],
        FRAME.assign(when=pd.date_range("2024-01-31 23:59:50", periods=40, freq="s")).sample(
            frac=1, random_state=0
        ),
    ],
)
def test_a_table_gives_its_channels_in_order_of_time(save, frame):
    (recording,) = read_recordings(save(frame.to_csv(index=False)))
    np.testing.assert_allclose(recording.values, VALUES)
    assert list(recording.labels) == STATES
    np.testing.assert_allclose(frame["x"].iloc[recording.rows], VALUES[:, 0])


def test_a_time_that_starts_again_does_not_shuffle_the_rows():
    (recording,) = read_recordings(FRAME.assign(time=[*range(20)] * 2))
    np.testing.assert_allclose(recording.values, VALUES)


def test_several_recordings_in_a_table():
    first, second = read_recordings(FRAME.assign(subject=[7] * 30 + [3] * 10), start=2)
    assert (first.name, len(first.values), second.name, second.first) == ("7", 28, "3", 2)
    np.testing.assert_allclose(second.values, VALUES[32:])


@pytest.mark.parametrize("header", [True, False])
def test_later_tables_are_read_like_the_first(save, header):
    def read(frame, **options):
        return read_recordings(save(frame.to_csv(index=False, header=header)), **options)[0]

    like = read(FRAME.assign(state=[0, 1] * 20)).schema
    for frame in (FRAME.assign(state=0), FRAME[["y", "x"] if header else ["x", "y"]]):
        np.testing.assert_allclose(read(frame, like=like, labelled=False).values, VALUES)


def test_a_missing_channel_and_a_stray_cell_are_named():
    with pytest.raises(InputError, match="no column 'y'"):
        read_recordings(FRAME.rename(columns={"y": "z"}), like=read_recordings(FRAME)[0].schema)
    frame = FRAME.astype({"x": str})
    frame.loc[4, "x"] = "fault"
    with pytest.raises(InputError, match=r"Row 5 .* 'fault'"):
        read_recordings(frame)
    assert np.isnan(read_recordings(frame, LabelOptions(missing="fault"))[0].values[4, 0])


@pytest.mark.parametrize("suffix", ["", ".hea", ".dat"])
def test_a_wfdb_record_gives_its_beats(tmp_path, suffix):
    (recording,) = read_recordings(f"{write_record(tmp_path)}{suffix}", start=1, stop="3s")
    np.testing.assert_allclose(recording.values, VALUES[1:30], atol=1e-6)
    assert pd.Series(recording.labels).dropna().to_dict() == {4: "N", 19: "V"}


def test_leads_are_matched_by_name(tmp_path):
    like = read_recordings(write_record(tmp_path))[0].schema
    (other,) = read_recordings(write_record(tmp_path, "other", ("V5", "II")), like=like)
    np.testing.assert_allclose(other.values, VALUES[:, ::-1], atol=1e-6)
    assert "'II', 'V5'" in other.notes[0].text
    with pytest.raises(InputError, match="250 samples a second"):
        read_recordings(write_record(tmp_path, "quick", rate=250), like=like)


def test_faulty_wfdb_records(tmp_path):
    record = write_record(tmp_path)
    with pytest.raises(InputError, match=r"no annotation file r\.qrs"):
        read_recordings(record, LabelOptions(label="qrs"))
    with pytest.raises(InputError, match="--start"):
        read_recordings(record, start="1h")
    (tmp_path / "r.dat").write_bytes(bytes(20))
    with pytest.raises(InputError, match="Cannot read the WFDB record"):
        read_recordings(record)
    (tmp_path / "r.hea").write_text((tmp_path / "r.hea").read_text().replace(" 40\n", " 900000000\n"))
    with pytest.raises(InputError, match=r"limit|Cannot read"):
        read_recordings(record)


def test_arrays():
    assert [each.values.shape for each in as_recordings([VALUES, VALUES[:5]])] == [(40, 2), (5, 2)]
    assert [each.values.shape for each in as_recordings(VALUES.tolist(), STATES)] == [(40, 2)]
    with pytest.raises(InputError, match="one for each step"):
        as_recordings(VALUES, STATES[1:])


def annotate(record, samples, symbols, **more):
    wfdb.Annotation(record.name, "atr", np.array(samples), symbols, **more).write(f"{record}.atr")


def labels_of(recording):
    return pd.Series(recording.labels).dropna().to_dict()


def test_annotations_may_have_a_rate_of_their_own(tmp_path):
    annotate(record := write_record(tmp_path), [20, 80], ["N", "V"], fs=40)
    assert labels_of(read_recordings(record)[0]) == {5: "N", 20: "V"}


def test_rhythms_last_and_take_their_labels_from_their_notes(tmp_path):
    annotate(record := write_record(tmp_path), [2, 10, 30], ["+"] * 3, aux_note=["(N", "(AFIB", "(N"])
    (recording,) = read_recordings(record, start=5)
    assert (list(recording.labels), recording.annotated) == (["N"] * 5 + ["AFIB"] * 20 + ["N"] * 10, False)
    annotate(record, [2, 10], ['"'] * 2, aux_note=["W", "R"])
    assert labels_of(read_recordings(record)[0]) == {2: "W", 10: "R"}


def test_units_are_converted_to_those_of_training(tmp_path):
    like = read_recordings(record := write_record(tmp_path))[0].schema
    header = (tmp_path / "r.hea").read_text()
    (tmp_path / "r.hea").write_text(header.replace("1000/mV", "1/uV"))
    np.testing.assert_allclose(read_recordings(record, like=like)[0].values, VALUES, atol=1e-6)
    assert read_recordings(record, like=replace(like, units=()))[0].notes[0].level == "warning"
    (tmp_path / "r.hea").write_text(header.replace("mV", "mmHg"))
    with pytest.raises(InputError, match="'mmHg', where 'mV' is expected"):
        read_recordings(record, like=like)


def test_a_record_with_several_rates_is_read_at_the_fastest(tmp_path):
    frames = np.c_[np.arange(40).reshape(10, 4), -np.arange(10)]
    (tmp_path / "r.dat").write_bytes(frames.astype("<i2").tobytes())
    lines = ["r 2 62.5 10", "r.dat 16x4 1/mV 16 0 0 0 0 II", "r.dat 16 1/mmHg 16 0 0 0 0 ABP"]
    (tmp_path / "r.hea").write_text("\n".join(lines) + "\n")
    annotate(tmp_path / "r", [3], ["N"])
    (recording,) = read_recordings(tmp_path / "r", start=2, stop=37)
    assert recording.values.tolist() == [[step, -(step // 4)] for step in range(2, 37)]
    assert (recording.schema.rate, labels_of(recording)) == (250, {10: "N"})
    (slow,) = read_recordings(tmp_path / "r", LabelOptions(channels="ABP"))
    assert (slow.schema.rate, len(slow.values), labels_of(slow)) == (62.5, 10, {3: "N"})
    (averaged,) = read_recordings(tmp_path / "r", like=replace(recording.schema, rate=62.5))
    assert len(averaged.values) == 10


@pytest.mark.parametrize("packed", [False, True])
def test_a_folder_of_records(tmp_path, packed):
    (folder := tmp_path / "db").mkdir()
    write_record(folder, "100"), write_record(folder, "101", ("V1", "II"))
    first, second = read_recordings(
        shutil.make_archive(str(folder), "zip", tmp_path, "db") if packed else folder
    )
    assert (first.name, second.name, labels_of(second)) == ("100", "101", {5: "N", 20: "V", 33: "N"})
    np.testing.assert_allclose(second.values, first.values[:, ::-1])


@pytest.mark.parametrize(
    "columns", [["engine", "x", "sensor"], ["engine", "x"], ["x", "sensor"], ["x", "slow"]]
)
def test_a_sensor_or_an_id_is_not_taken_for_the_label(save, columns):
    steps = np.arange(400)
    frame = pd.DataFrame({"engine": steps // 25 + 1, "x": np.sin(steps), "sensor": 391 + steps % 3})
    content = frame.assign(slow=20 + steps // 50 % 3)[columns].to_csv(sep=" ", header=False, index=False)
    with pytest.raises(InputError, match="--label"):
        read_recordings(save(content))


@pytest.mark.parametrize("channel", [{"x": 1.5}, {"x": np.nan}, {"sample": range(40)}])
def test_a_table_without_a_usable_channel_is_refused(channel):
    with pytest.raises(InputError, match=r"no channel.*--channels"):
        read_recordings(FRAME[["state"]].assign(**channel))


def test_every_task_reads_a_mark_alike(save):
    cells = [f"{n % 3 + 1}.{n * 37:03}" for n in range(12)]
    path = save("load\tlabel\n" + "".join(f"{cell}\t{'ab'[n // 6]}\n" for n, cell in enumerate(cells)))
    for decimal, scale in ((",", 1000), (".", 1)):
        options, expected = LabelOptions(decimal=decimal), np.array(cells, float) * scale
        np.testing.assert_allclose(read_recordings(path, options)[0].values.ravel(), expected)
        np.testing.assert_allclose(
            np.ravel(read_examples([path], replace(options, series="none")).items), expected
        )
        np.testing.assert_allclose(
            read_series(path, SeriesOptions(decimal=decimal)).series[0].values[:, 0], expected
        )


def test_a_row_counter_is_no_channel_beside_decimal_commas(save):
    content = FRAME.assign(sample=np.arange(40) / 4).to_csv(index=False, sep=";", decimal=",")
    assert read_recordings(save(content))[0].schema.channels == ("x", "y")


@pytest.mark.parametrize(
    ("name", "months", "cause"),
    [
        (
            "Monat",
            ["Dezember {}", "Oktober {}", "Juli {}", "März {}"],
            "'Dezember 1969', which is not a date",
        ),
        ("when", ["Decmber {}", "Octobre {}", "Jully {}", "Mrach {}"], "'Decmber 1969', which is not a date"),
        ("season", ["Dec", "Oct", "Jully", "Mar"], "'Jully', which is not a month"),
    ],
)
def test_months_that_cannot_be_read_are_not_taken_for_row_order(save, name, months, cause):
    frame = FRAME.assign(**{name: [month.format(year) for year in range(1969, 1959, -1) for month in months]})
    recording = save(frame.to_csv(index=False))
    with pytest.raises(InputError, match=cause):
        read_recordings(recording, LabelOptions(label="state"))
    np.testing.assert_allclose(
        read_recordings(recording, LabelOptions(label="state", time="none"))[0].values, VALUES
    )
    signals = [save(frame.assign(id=[1] * 25 + [2] * 15).to_csv(index=False))]
    with pytest.raises(InputError, match=cause):
        read_examples(signals, LabelOptions(label="state"))
    assert len(read_examples(signals, LabelOptions(label="state", time="none")).items) == 2


def test_an_unreadable_date_that_is_the_same_throughout_a_recording_does_no_harm(save):
    frame = FRAME.assign(subject=[1] * 25 + [2] * 15, month=["März 2020"] * 25 + ["Juli 2020"] * 15)
    recordings = read_recordings(save(frame.to_csv(index=False)), LabelOptions(label="state"))
    np.testing.assert_allclose(np.concatenate([each.values for each in recordings]), VALUES)
