"""Word tagging with the defaults: parts of speech, entities and Chinese word boundaries.

python -m benchmarks.words DATA_FOLDER [ROW...] [--keep FOLDER]

The folder holds partut/ (from UniversalDependencies/UD_English-ParTUT), conll2003/ (dataset/ of
glample/tagger) and sighan/ (gold/ of yuikns/icwb2-data).
"""

import time

import gatework
from benchmarks.rows import print_table, read_arguments
from gatework.data.text.running_text import read_text, split_lines


def last_tenth(path):
    lines = split_lines(read_text(path))
    return lines[: len(lines) * 9 // 10], lines[len(lines) * 9 // 10 :]


SETS = {
    "partut": lambda data: [data / f"partut/en_partut-ud-{part}.conllu" for part in ("train", "test")],
    "conll2003": lambda data: [data / f"conll2003/eng.{part}" for part in ("train", "testb")],
    "pku": lambda data: last_tenth(data / "sighan/pku_test_gold.utf8"),
}


def measure(name, training, test, keep):
    model = gatework.WordTagger()
    start = time.perf_counter()
    model.fit(training)
    seconds = time.perf_counter() - start
    if keep:
        model.save(keep / f"{name}.gw")
    scores, sentences = model.evaluate(test), model.read(test)
    start = time.perf_counter()
    model.predict(sentences)
    speed, metric = scores["words"] / (time.perf_counter() - start), "f1" if "f1" in scores else "accuracy"
    return {
        "Data": name,
        "Score": f"{metric} {scores[metric]:.4f}",
        "Commonest tag": f"{scores['baseline'][metric]:.4f}",
        "Training, s": f"{seconds:.0f}",
        "Tagged a second": f"{speed:,.0f}",
    }


def main():
    arguments = read_arguments(__doc__, [*SETS])
    print_table(measure(name, *SETS[name](arguments.data), arguments.keep) for name in arguments.rows)


if __name__ == "__main__":
    main()
