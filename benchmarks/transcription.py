"""Transcribers: spoken digits, and lines of medieval handwriting.

python -m benchmarks.transcription DATA_FOLDER [ROW...] [--keep FOLDER]

The folder holds clones of Jakobovski/free-spoken-digit-dataset and rescribe/carolineminuscule-groundtruth.
"""

import time

import gatework
from benchmarks.rows import print_table, read_arguments

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def digits(folder):
    """Each is (path, transcript, whether it is for the test): takes 0 to 4, as the data's authors suggest."""
    for path in sorted(folder.glob("free-spoken-digit-dataset/recordings/*.wav")):
        digit, _, take = path.stem.split("_")
        yield path, WORDS[int(digit)], int(take) < 5


def handwriting(folder):
    """Every fifth line that has a transcript is for the test, from the first on."""
    paths = sorted(folder.glob("carolineminuscule-groundtruth/*/*/*.bin.png"))
    pairs = [(path, path.with_name(path.name.replace(".bin.png", ".gt.txt"))) for path in paths]
    for number, (path, text) in enumerate(pair for pair in pairs if pair[1].exists()):
        yield path, text.read_text("utf-8"), number % 5 == 0


SETS = {"digits": digits, "handwriting": handwriting}


def measure(name, folder, keep):
    clips = list(SETS[name](folder))
    training, test = (
        [[clip[column] for clip in clips if clip[2] == is_test] for column in (0, 1)]
        for is_test in (False, True)
    )
    start = time.perf_counter()
    model = gatework.Transcriber().fit(*training)
    trained = time.perf_counter()
    if keep:
        model.save(keep / f"{name}.gw")
    scores = model.evaluate(*test)
    return {
        "Data": name,
        "Training, test clips": f"{len(training[0]):,}, {len(test[0]):,}",
        "Character errors": f"{scores['cer']:.1%}",
        "Word errors": f"{scores['wer']:.1%}",
        "Exact": f"{scores['accuracy']:.1%}",
        "Training, s": f"{trained - start:.0f}",
        "Test, s": f"{time.perf_counter() - trained:.1f}",
    }


if __name__ == "__main__":
    arguments = read_arguments(__doc__, list(SETS))
    print_table(measure(name, arguments.data, arguments.keep) for name in arguments.rows)
