"""Translators: German to English on Multi30k, and English to Chinese on Tatoeba.

python -m benchmarks.translation DATA_FOLDER [ROW...] [--keep FOLDER]
"""

import time
import zlib

import gatework
from benchmarks.rows import print_table, read_arguments
from gatework.data.text.pairs import read_pairs


def multi30k(folder):
    """The published training set, and the 2016 test set."""
    files = [
        [folder / f"multi30k/{part}.{side}.gz" for side in ("de", "en")]
        for part in ("train", "test_2016_flickr")
    ]
    return *files, 20 * 60


def tatoeba(folder):
    """One English sentence in 30 is for the test, with all of its translations."""
    pairs = read_pairs([folder / "cmn.txt"])
    training, test = [], []
    for pair in zip(pairs.sources, pairs.targets, strict=True):
        (training if zlib.crc32(pair[0].casefold().encode()) % 30 else test).append(pair)
    return [training], [test], 3 * 60


ROWS = {"multi30k": multi30k, "tatoeba": tatoeba}


def measure(name, folder, keep):
    training, test, limit = ROWS[name](folder)
    start = time.perf_counter()
    model = gatework.Translator(max_time=limit).fit(*training)
    seconds = time.perf_counter() - start
    if keep:
        model.save(keep / f"{name}.gw")
    start = time.perf_counter()
    scores = model.evaluate(*test)
    return {
        "Data": name,
        "Training, s": f"{seconds:.0f}",
        "Test sentences": f"{scores['sentences']:,}",
        "BLEU": f"{scores['bleu']:.1f}",
        "chrF": f"{scores['chrf']:.1f}",
        "Translated and scored a second": f"{scores['sentences'] / (time.perf_counter() - start):.0f}",
    }


def main():
    arguments = read_arguments(__doc__, list(ROWS))
    print_table(measure(name, arguments.data / "translate", arguments.keep) for name in arguments.rows)


if __name__ == "__main__":
    main()
