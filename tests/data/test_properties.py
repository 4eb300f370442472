"""Generated files: sound ones read back exactly, and damaged ones never crash."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gatework.base.errors import InputError


@settings(max_examples=60)
@given(
    start=st.dates(pd.Timestamp("1900").date(), pd.Timestamp("2100").date()),
    step=st.sampled_from(["5min", "h", "D", "B", "W", "MS", "ME", "QS"]),
    spelling=st.sampled_from(["%Y-%m-%d %H:%M", "%Y/%m/%d %H:%M:%S", "%d %b %Y %I:%M %p"]),
    marks=st.sampled_from(
        [(",", ".", ""), (",", ".", ","), (";", ",", "."), ("\t", ",", " "), ("|", ".", "'")]
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Température\n\n"]),
    cents=st.lists(st.integers(-(10**9), 10**9), min_size=25, max_size=40),
    shuffle=st.integers(0, 100),
)
def test_a_saved_series_reads_back(read, save, start, step, spelling, marks, encoding, title, cents, shuffle):
    separator, decimal, thousands = marks
    times, values = pd.date_range(start, periods=len(cents) + 3, freq=step), np.array(cents) / 100
    texts = [f"{value:,.2f}".translate({ord(","): thousands, ord("."): decimal}) for value in values]
    rows = pd.DataFrame({"when": times[:-3].strftime(spelling), "y": texts}).sample(
        frac=1, random_state=shuffle
    )
    series = read(save((title + rows.to_csv(index=False, sep=separator)).encode(encoding))).series[0]
    assert [*series.times, *series.future_times(3)] == list(times)
    assert_allclose(series.values[:, 0], values, rtol=1e-14)


SOUND = [
    "id,date,y,sky\n" + "".join(f"{k},2024-01-{d:02} 10:00,{d * d}.5,a\n" for k in "pq" for d in range(1, 9)),
    "Date;Time;y\n" + "".join(f"13/01/2024;{h:02}.00.00;1.{h}00,5\n" for h in range(9)),
    "year,month,y\n" + "".join(f"2024,{m},{m % 3}\n" for m in range(1, 9)),
    "name,2020,2021,2022\na,1,5,2\nb,4,,6\n",
    "t y\n1 5\n2 6\n3 4\n",
]
DAMAGE = st.sampled_from([*'",;\t\n\r\0 -+.:/eZ0٣²', "", "9" * 20, "1e999", "NA", "+99:99", "\n\n", "date"])


@settings(max_examples=150)
@given(
    text=st.sampled_from(SOUND),
    edits=st.lists(st.tuples(st.integers(0, 500), st.sampled_from([0, 1, 3, 500]), DAMAGE), max_size=4),
)
def test_damage_gives_series_or_a_message(read, text, edits):
    for place, cut, insert in edits:
        place %= len(text) + 1
        text = text[:place] + insert + text[place + cut :]
    try:
        data = read(text)
    except InputError:
        return
    for series in data.series:
        assert series.values.shape == (len(series.times), len(data.schema.columns))
        assert not np.isinf(series.values).any()
        assert series.times.append(series.future_times(2)).is_monotonic_increasing
