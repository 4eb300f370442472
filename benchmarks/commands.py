"""Times every command whole, start-up included, on data of a usual size and on ten times as much.

python -m benchmarks.commands DATA_FOLDER [ROW...]

Training is cut to one second, so that the rest shows.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.rows import print_table, read_arguments
from tests.tasks.transcribe.samples import write_sounds
from tests.tasks.words.samples import conll, entities


def first_lines(name, count, header=0):
    def write(data, path, factor):
        lines = (data / name).read_text("utf-8-sig").splitlines(keepends=True)
        path.write_text("".join(lines[: header + count * factor]), "utf-8")

    return write


def weather(data, path, factor):
    table = pd.read_csv(data / "forecast/weather_2012.csv").iloc[: 870 * factor]
    table.assign(Weather=table["Weather"].str.partition(",")[0]).to_csv(path, index=False)


def reviews(data, path, factor):
    pd.read_csv(data / "reviews/waimai_10k.csv").sample(1000 * factor, random_state=0).to_csv(
        path, index=False
    )


def sentences(data, path, factor):
    path.write_text(conll(entities(0, 2000 * factor)))


def sounds(data, path, factor):
    path.mkdir()
    write_sounds(0, path, 300 * factor)


# row: (the usual size, its file's suffix, what writes it, the training command)
ROWS = {
    "forecast": (
        "1,700 rows of 7 targets",
        ".csv",
        first_lines("forecast/ETTh1.csv", 1700, 1),
        "forecast --horizon 24",
    ),
    "classify": ("1,000 reviews", ".csv", reviews, "classify"),
    "regress": ("730 days", ".csv", first_lines("regress/A273011002.csv", 730, 1), "regress --target flow"),
    "tag": ("870 hours", ".csv", weather, "tag --label Weather"),
    "words": ("2,000 sentences", ".conll", sentences, "tag"),
    "transcribe": ("300 sounds", "", sounds, "transcribe"),
    "text": ("1,000 lines", ".txt", first_lines("text/tinyshakespeare.txt", 1000), "text"),
    "translate": ("200 pairs", ".txt", first_lines("translate/cmn.txt", 200), "translate"),
}


def seconds(folder, *arguments):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "gatework", *arguments], cwd=folder, check=True, capture_output=True
    )
    return f"{time.perf_counter() - start:.1f}"


def task_row(name, data, folder):
    size, suffix, write, command = ROWS[name]
    model, times = f"{name}.gw", {}
    for factor in (1, 10):
        write(data, path := Path(folder, f"{name}-{factor}{suffix}"), factor)
        commands = {
            "train --max-time 1": ["train", *command.split(), path, "--model", model, "--max-time", "1"],
            "predict": ["predict", model, path],
            "evaluate": ["evaluate", model, path],
            "inspect": ["inspect", model, path, "--out", "page.html"],
        }
        for title, arguments in commands.items():
            times.setdefault(f"`{title}`", []).append(seconds(folder, *arguments))
    cells = {title: ", ".join(pair) for title, pair in times.items()}
    return {
        "Task and usual size": f"{name}: {size}",
        **cells,
        "`export`": seconds(folder, "export", model, "--out", f"{name}.onnx"),
    }


def main():
    arguments = read_arguments(__doc__, list(ROWS))
    with tempfile.TemporaryDirectory() as folder:
        print_table(task_row(name, arguments.data, folder) for name in arguments.rows)
        if "text" in arguments.rows:
            others = [["--help"], ["gradients"], ["generate", "text.gw"], ["suggest", "text.gw", "To b"]]
            print_table([{f"`{command[0]}`": seconds(folder, *command) for command in others}])


if __name__ == "__main__":
    main()
