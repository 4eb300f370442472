"""Times every command whole, start-up included. Training is cut to one second, so the rest shows."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rows import print_table, read_arguments

# task: (training data, data to use the model on, options)
TASKS = {
    "forecast": ("forecast/daily-min-temperatures.csv", None, ["--horizon", "7"]),
    "classify": ("reviews/imdb_labelled.txt", None, []),
    "tag": ("ecg/208", None, []),
    "text": ("text/tinyshakespeare.txt", "lines.txt", []),
    "translate": ("translate/cmn.txt", "pairs.tsv", []),
}


def seconds(folder, *arguments):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "gatework", *arguments], cwd=folder, check=True, capture_output=True
    )
    return f"{time.perf_counter() - start:.1f}"


def task_row(task, data, folder):
    training, small, options = TASKS[task]
    training = str(data.resolve() / training)
    used, model = small or training, f"{task}.gw"
    return {
        "Task": task,
        "`train --max-time 1`": seconds(
            folder, "train", task, training, *options, "--model", model, "--max-time", "1"
        ),
        "`predict`": seconds(folder, "predict", model, used),
        "`evaluate`": seconds(folder, "evaluate", model, used),
        "`inspect`": seconds(folder, "inspect", model, used, "--out", "page.html"),
        "`export`": "" if task == "translate" else seconds(folder, "export", model, "--out", "model.onnx"),
    }


def main():
    arguments = read_arguments(__doc__, list(TASKS))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lines.txt").write_text("To be, or not to\n" * 20)
        Path(folder, "pairs.tsv").write_text(
            "".join(f"I have {n} books.\t我有{n}本书。\n" for n in range(20)), "utf-8"
        )
        print_table(task_row(task, arguments.data, folder) for task in arguments.rows)
        others = [["--help"], ["gradients"]]
        others += [["generate", "text.gw"], ["suggest", "text.gw", "To b"]] * ("text" in arguments.rows)
        print_table([{f"`{command[0]}`": seconds(folder, *command) for command in others}])


if __name__ == "__main__":
    main()
