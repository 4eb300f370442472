"""Pinyin to characters: the language model beside a unigram and a bigram model of the same text.

python -m benchmarks.pinyin DATA_FOLDER [ROW...] [--keep FOLDER]

The folder holds sighan/ (gold/ of yuikns/icwb2-data) and pinyin/input.csv (eval/ of
Kyubyong/neural_chinese_transliterator). All three models read the letters with the same syllabary.
"""

import csv
import statistics
import time

import numpy as np

import gatework
from benchmarks.rows import print_table, read_arguments
from gatework.data.text.running_text import read_text
from gatework.tasks.text.alphabet import Alphabet
from gatework.tasks.text.bigrams import Bigrams, count_pairs
from gatework.tasks.text.pinyin import Syllabary, normalise
from gatework.tasks.transcribe.scores import error_rate

BEAM = 64


def ngram_table(tokens, size, order):
    """(size, size) log-probabilities of a column after a row."""
    if order == 2:
        return Bigrams(count_pairs(tokens), size).log_probabilities(np.arange(size))
    counts = np.bincount(tokens, minlength=size) + 0.1
    counts[0] = (counts < 2).sum()  # unseen characters are about as frequent as those seen once
    return np.broadcast_to(np.log(counts / counts.sum()), (size, size))


def ngram_converter(text, order):
    """A Viterbi search whose states are the last character."""
    alphabet = Alphabet.of(text)
    table, syllabary = ngram_table(alphabet.encode(text), len(alphabet), order), Syllabary(alphabet)

    def convert(letters):
        letters = normalise(letters).replace("'", "")
        beams = [[(0.0, alphabet.token("\n"), "")]]
        for stop in range(1, len(letters) + 1):
            found = []
            for start, (characters, tokens, weights) in syllabary.endings(
                letters[:stop], stop == len(letters)
            ):
                if beams[start]:
                    before, last, texts = zip(*beams[start], strict=True)
                    scores = table[np.array(last)[:, None], tokens] + weights + np.array(before)[:, None]
                    rows, best = scores.argmax(0), scores.max(0)
                    found += [
                        (best[k], tokens[k], texts[rows[k]] + characters[k]) for k in best.argsort()[-BEAM:]
                    ]
            beams.append(sorted(found, reverse=True)[:BEAM])
        return beams[-1][0][2] if beams[-1] else ""

    return convert


def typed_into(model, keystrokes):
    """It types each letter in turn, and appends the seconds that each takes to `keystrokes`."""

    def convert(letters):
        for stop in range(1, len(letters) + 1):
            start = time.perf_counter()
            try:
                best = model.suggest("", pinyin=letters[:stop])[0].text
            except gatework.InputError:
                best = ""
            keystrokes.append(time.perf_counter() - start)
        return best

    return convert


def measure(name, text, pairs, keep):
    keystrokes = []
    if name == "lstm":
        model = gatework.LanguageModel().fit(text)
        if keep:
            model.save(keep / "pinyin.gw")
        convert = typed_into(model, keystrokes)
    else:
        convert = ngram_converter(text, order=1 if name == "unigram" else 2)
    rate = error_rate([convert(letters) for letters, _ in pairs], [expected for _, expected in pairs])
    cells = {"Model": name, "Character error rate": f"{rate:.3f}"}
    for title, percentile in (("Keystroke: median, ms", 50), ("99th percentile", 99)):
        cells[title] = (
            f"{statistics.quantiles(keystrokes, n=100)[percentile - 1] * 1e3:.2f}" if keystrokes else ""
        )
    return cells


def main():
    arguments = read_arguments(__doc__, ["unigram", "bigram", "lstm"])
    paths = [arguments.data / f"sighan/{name}_test_gold.utf8" for name in ("pku", "msr")]  # simplified script
    text = "".join(map(read_text, paths)).replace(" ", "")
    rows = csv.DictReader(read_text(arguments.data / "pinyin/input.csv").splitlines())
    pairs = [(row["PINYIN"], row["EXPECTED"]) for row in rows]
    print_table(measure(name, text, pairs, arguments.keep) for name in arguments.rows)


if __name__ == "__main__":
    main()
