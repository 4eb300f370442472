"""Time the readers on generated files and folders, each in a new process.

python benchmarks/reading.py [FOLDER]    # keeps the generated data in FOLDER, to use it again
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from gatework.data.labelled.examples import read_examples
from gatework.data.labelled.recordings import read_recordings
from gatework.data.table import open_table

ROWS = 1_000_000
CASES = {
    "table.csv": ("1,000,000 rows of a time and 3 numbers, CSV (40 MB)", open_table),
    "table.parquet": ("The same as Parquet", open_table),
    "days": ("The same as 695 daily files", open_table),
    "steps.csv": ("The same with a label, as a recording", read_recordings),
    "reviews.csv": ("200,000 labelled texts of several lines, CSV", lambda path: read_examples([path])),
    "texts": ("10,000 text files in two folders", lambda path: read_examples([path])),
    "signals": ("2,000 tables of 200 steps in two folders", lambda path: read_examples([path])),
}


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def generate(folder: Path) -> None:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(50, 9, (ROWS, 3)).round(3), columns=["a", "b", "c"])
    frame.insert(0, "time", pd.date_range("2000-01-01", periods=ROWS, freq="min"))
    header, *lines = frame.to_csv(index=False).splitlines()
    write(folder / "table.csv", "\n".join([header, *lines]))
    frame.to_parquet(folder / "table.parquet")
    labelled = [f"{line},{row // 500 % 2}" for row, line in enumerate(lines)]
    write(folder / "steps.csv", "\n".join([f"{header},label", *labelled]))
    for day, start in enumerate(range(0, ROWS, 1440)):
        write(folder / f"days/{day}.csv", "\n".join([header, *lines[start : start + 1440]]))
    for n in range(2000):
        write(folder / f"signals/{'ab'[n % 2]}/{n}.csv", "\n".join([header, *lines[200 * n : 200 * n + 200]]))
    words = ["the", "film", "was", "good,", "dull", "and", "long.\n", "story", "acting", "rather"]
    prose = " ".join(random.choice(words, 300_000))
    reviews = pd.DataFrame({"text": [prose[4 * n : 4 * n + 150] for n in range(200_000)]})
    reviews.assign(label=reviews.index % 2).to_csv(folder / "reviews.csv", index=False)
    for n in range(10_000):
        write(folder / f"texts/{'ab'[n % 2]}/{n}.txt", prose[100 * n : 100 * n + 1000])


def measure(path: Path) -> None:
    title, read = CASES[path.name]
    start = time.process_time()
    read(path)
    seconds, kilobytes = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"| {title} | {seconds:.1f} | {round(kilobytes / 1024, -1):.0f} |")


def main(folder: Path) -> None:
    # A child starts with its parent's peak memory, so the data is generated in a process of its own.
    if not (folder / "texts").exists():
        subprocess.run([sys.executable, __file__, "generate", folder], check=True)
    print("| Input | Seconds | MB |\n|---|---|---|", flush=True)
    for name in CASES:
        subprocess.run([sys.executable, __file__, "measure", folder / name], check=True)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        {"generate": generate, "measure": measure}[sys.argv[1]](Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            main(Path(sys.argv[1] if sys.argv[1:] else temporary))
