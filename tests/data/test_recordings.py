import numpy as np
import pandas as pd
import pytest
import wfdb

from gatework.base.errors import InputError
from gatework.data.labelled.labels import LabelOptions
from gatework.data.labelled.recordings import as_recordings, read_recordings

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
