"""Classification with the defaults: `python -m benchmarks.classification DATA_FOLDER [ROW...]`.

The folder holds the UCR and UEA files in `classify/` and the reviews in `reviews/`. Each set is trained on
once, and its test examples are used for the final scores alone.
"""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

import gatework
from benchmarks.rows import print_table, read_arguments
from gatework.data.labelled.examples import read_examples
from gatework.tasks.classify.ngrams import NGrams

SIGNALS = ["ECG5000", "ECG200", "GunPoint", "BasicMotions", "JapaneseVowels"]
REVIEWS = {"waimai": "waimai_10k.csv", "shopping": "online_shopping_10_cats.zip", "SST-2": "SST2/train.tsv"}


def trained(name, examples, labels, keep):
    began = time.perf_counter()
    classifier = gatework.Classifier().fit(examples, labels)
    seconds = time.perf_counter() - began
    if keep:
        classifier.save(keep / f"{name}.gw")
    return classifier, f"{seconds:.0f}"


def signal_row(name, folder, keep, accuracies):
    """The archive's own division into training and test signals."""
    train, test = (read_examples([next(folder.glob(f"{name}_{part}.*"))]) for part in ("TRAIN", "TEST"))
    classifier, seconds = trained(name, train.items, train.labels, keep)
    predicted = classifier.predict(test.items)
    accuracies.append(accuracy_score(test.labels, predicted))
    return {
        "Data": name,
        "Train / test": f"{len(train.items):,} / {len(test.items):,}",
        "Accuracy": f"{accuracies[-1]:.3f}",
        "Balanced": f"{balanced_accuracy_score(test.labels, predicted):.3f}",
        "Training, s": seconds,
    }


def divided_reviews(name, folder):
    """SST-2 is scored on its dev file, and the others on every fifth row."""
    examples = read_examples([folder / REVIEWS[name]])
    texts, labels = np.array(examples.items, object), examples.labels
    if name == "SST-2":
        dev = read_examples([folder / "SST2/dev.tsv"])
        return texts, labels, dev.items, dev.labels
    test = np.arange(len(texts)) % 5 == 4
    return texts[~test], labels[~test], texts[test], labels[test]


def review_row(name, folder, keep):
    texts, labels, test, truth = divided_reviews(name, folder)
    classifier, seconds = trained(name, texts, labels, keep)
    model, classes = classifier.model_, classifier.classes_
    silenced = NGrams(model.ngrams.keys, np.zeros_like(model.ngrams.weight))
    features = TfidfVectorizer(
        analyzer="word" if name == "SST-2" else "char", ngram_range=(1, 2), sublinear_tf=True
    )
    peer = make_pipeline(features, LogisticRegression(C=10, solver="liblinear")).fit(texts, labels)
    predictions = {
        "Accuracy": classifier.predict(test),
        "Networks alone": classes[replace(model, ngrams=silenced).probabilities(test).argmax(1)],
        "N-grams alone": classes[model.ngrams.logits(model.encoder.encode(test)).argmax(1)],
        "TF-IDF and logistic regression": peer.predict(test),
    }
    scores = {title: f"{accuracy_score(truth, predicted):.3f}" for title, predicted in predictions.items()}
    return {"Data": name, "Train / test": f"{len(texts):,} / {len(test):,}", **scores, "Training, s": seconds}


def several_labels_row(folder, keep):
    """Each shop review has two labels among twelve: its category and its sentiment."""
    table = pd.read_csv(folder / REVIEWS["shopping"]).dropna()
    texts, test = table["review"].to_numpy(object), np.arange(len(table)) % 5 == 4
    labels = pd.get_dummies(table[["cat", "label"]].astype(str)).to_numpy(int)
    classifier, _ = trained("several", texts[~test], labels[~test], keep)
    peer = make_pipeline(
        TfidfVectorizer(analyzer="char", ngram_range=(1, 2), sublinear_tf=True),
        OneVsRestClassifier(LogisticRegression(C=10, solver="liblinear")),
    ).fit(texts[~test], labels[~test])
    return {"Data": "shopping, several labels"} | {
        f"{title}: {average} F1": f"{f1_score(labels[test], predicted, average=average):.3f}"
        for title, model in (("Gatework", classifier), ("TF-IDF", peer))
        for predicted in [model.predict(texts[test])]
        for average in ("micro", "macro")
    }


def main():
    arguments = read_arguments(__doc__, [*SIGNALS, *REVIEWS, "several"])
    data, keep, accuracies = arguments.data, arguments.keep, []
    print_table(
        signal_row(name, data / "classify", keep, accuracies) for name in arguments.rows if name in SIGNALS
    )
    if len(accuracies) > 1:
        print(f"\nMean accuracy: {np.mean(accuracies):.3f}")
    print_table(review_row(name, data / "reviews", keep) for name in arguments.rows if name in REVIEWS)
    print_table(several_labels_row(data / "reviews", keep) for name in arguments.rows if name == "several")


if __name__ == "__main__":
    main()
