"""Tagging with the defaults: `python -m benchmarks.tagging DATA_FOLDER [ROW...]`.

The folder holds records 100 and 208 of the MIT-BIH Arrhythmia Database in `ecg/`. One model is trained on
their first 20 minutes, and finds and labels the beats in the rest. Here wfdb's own code pairs the beats.
"""

import time
import tracemalloc

import numpy as np
import wfdb
from wfdb.processing import compare_annotations

import gatework
from benchmarks.rows import print_table, read_arguments
from gatework.data.formats.physionet import BEATS

RECORDS, CUT, RATE = ["100", "208"], "20min", 360
TOLERANCE = round(0.15 * RATE)


def counts(tagger, record):
    """For beats and for V: how many are true, paired and found."""
    found = tagger.find(record, start=CUT)
    annotations = wfdb.read_annotations(record, annotator="atr", start=20 * 60 * RATE)
    beats = np.isin(annotations.symbols, list(BEATS))
    steps, symbols = annotations.sample_indices[beats], np.array(annotations.symbols)[beats]
    pairs = compare_annotations(steps, found["step"].to_numpy(), TOLERANCE)
    predicted = found["prediction"].to_numpy()
    both = (symbols[pairs.matched_ref_inds] == "V") & (predicted[pairs.matched_test_inds] == "V")
    true_v = (symbols == "V").sum()
    return np.array([[len(steps), pairs.tp, len(found)], [true_v, both.sum(), (predicted == "V").sum()]])


def scores(name, table):
    (beats, v), (beats_f1, v_f1) = table[:, 0], 2 * table[:, 1] / (table[:, 0] + table[:, 2])
    return {
        "Record": name,
        "Beats": f"{beats:,}",
        "F1": f"{beats_f1:.4f}",
        "V beats": v,
        "F1 for V": f"{v_f1:.3f}",
    }


def streaming(tagger, values, repeats):
    """The record over and over, in blocks of a minute. Memory is NumPy's peak, which holds each result."""
    blocks = np.array_split(values, len(values) // (60 * RATE)) * repeats
    began = time.perf_counter()
    steps = sum(map(len, tagger.stream(blocks)))
    seconds = time.perf_counter() - began
    tracemalloc.start()
    sum(map(len, tagger.stream(blocks)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "Hours": f"{steps / RATE / 3600:.1f}",
        "Seconds": f"{seconds:.2f}",
        "Peak, MB": f"{peak / 1e6:.1f}",
    }


def main():
    arguments = read_arguments(__doc__, ["beats", "streaming"])
    records = [arguments.data / "ecg" / name for name in RECORDS]
    began = time.perf_counter()
    tagger = gatework.Tagger().fit(records, stop=CUT)
    print(f"Training took {time.perf_counter() - began:.0f} s.")
    if arguments.keep:
        tagger.save(arguments.keep / "beats.gw")
    if "beats" in arguments.rows:
        tables = {record.name: counts(tagger, record) for record in records}
        print_table(scores(name, table) for name, table in (tables | {"both": sum(tables.values())}).items())
    if "streaming" in arguments.rows:
        values = tagger.read(records[0])[0].values
        print_table(streaming(tagger, values, repeats) for repeats in (1, 48))


if __name__ == "__main__":
    main()
