import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatework.base.errors import InputError
from gatework.data.labelled.examples import as_examples, read_examples
from gatework.data.labelled.labels import LabelOptions, encode_labels, match_labels

TEXTS = [
    "a fine, warm film",
    "dull and far too long",
    "好吃，送得很快",
    "not worth the money",
    "I loved it",
    "太难吃了",
]
LABELS = ["1", "0", "1", "0", "1", "0"]
WAVES = np.round(np.sin(np.arange(20) * np.arange(1, 7)[:, None]) + 0.123, 3)
TS = "# A comment\n@problemName Test\n@classLabel true a b\n@data\n"


@pytest.fixture
def read(save):
    return lambda content, like=None, **options: read_examples(
        [save(content)], LabelOptions(**options), like, [0, 1] * bool(like)
    )


def table(separator=",", header=True, **columns):
    return pd.DataFrame(columns).to_csv(sep=separator, header=header, index=False)


@pytest.mark.parametrize(
    "content",
    [
        table(label=LABELS, review=TEXTS),
        table(";", Review=TEXTS, LABEL=LABELS).encode("gb18030"),
        table("\t", False, text=TEXTS, label=LABELS),
        table(",", False, label=LABELS, text=TEXTS),
        table(id=range(6), category=list("aaabbb"), label=LABELS, words=TEXTS),
        table(number=range(6), liked=[f"{label}.0" for label in LABELS], opinion=TEXTS),
        table(label=LABELS[:3], review=TEXTS[:3]) + ",\n\n" + table(label=LABELS[3:], review=TEXTS[3:]),
    ],
)
def test_texts_and_labels_are_found(read, content):
    examples = read(content)
    assert (examples.items, examples.labels.tolist()) == (TEXTS, LABELS)


def test_a_first_row_of_words_is_not_taken_for_a_header(read):
    labels = ["spam", "ham"] * 3
    examples = read(table("\t", False, label=labels, text=TEXTS))
    assert (examples.items, examples.labels.tolist()) == (TEXTS, labels)


def test_empty_reviews_and_unbalanced_quotes_drop_no_row(read):
    texts = ['"The acting is poor', "", 'he said "no', "a good film", 'the end"', "one more line"]
    examples = read("".join(f"{text}\t{label}\n" for text, label in zip(texts, LABELS, strict=True)))
    assert (examples.items, examples.labels.tolist()) == (texts, LABELS)


def test_a_doubtful_label_column_is_asked_for(read):
    content = table(shop=list("aaabbb"), liked=LABELS, review=TEXTS)
    with pytest.raises(InputError, match=r"'shop', 'liked'.*--label"):
        read(content)
    assert read(content, label="Liked").labels.tolist() == read(content, label="2").labels.tolist() == LABELS
    assert read(content, label="liked", text="shop,review").items[0] == f"a {TEXTS[0]}"


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(TEXTS),
        "Review\r\n" + "\r\n".join(TEXTS) + "\r\n",
        table(review=TEXTS),
        table(id=range(6), other_name=TEXTS),
        table("\t", False, text=TEXTS, label=LABELS),
    ],
)
def test_texts_to_classify_need_no_label_or_header(read, content):
    assert read(content, like=read(table(label=LABELS, review=TEXTS)).schema).items == TEXTS


def test_a_blank_line_among_texts_is_a_text(read):
    like = read(table(label=LABELS, review=TEXTS)).schema
    assert read("good, very good\n\nbad, very bad\n", like).items == ["good, very good", "", "bad, very bad"]


@pytest.mark.parametrize("separator", ["\t", ",", " "])
@pytest.mark.parametrize("position", [0, 20])
def test_a_signal_in_each_row(read, separator, position):
    frame = pd.DataFrame(WAVES)
    bare = frame.to_csv(sep=separator, header=False, index=False)
    frame.insert(position, "label", [f"{int(label):.7e}" for label in LABELS])
    content = frame.to_csv(sep=separator, header=False, index=False)
    examples = read(content)
    assert examples.labels.tolist() == LABELS
    for later in (examples, read(content, examples.schema), read(bare, examples.schema)):
        np.testing.assert_allclose(np.array(later.items)[..., 0], WAVES)
    assert read(bare, examples.schema).labels is None


def test_a_row_number_is_not_a_step(read):
    frame = pd.DataFrame(np.tile(WAVES, (2, 1))).add_prefix("x").assign(kind=["up", "down"] * 6)
    np.testing.assert_allclose(read(frame.to_csv()).items[3][:, 0], WAVES[3])


def test_a_step_in_each_row(read):
    rows = [
        (f"s{n}", t, WAVES[n, t], -t, LABELS[n]) for t in reversed(range(9)) for n in range(6) if t < 4 + n
    ]
    frame = pd.DataFrame(rows, columns=["id", "time", "x", "y", "label"])
    examples = read(frame.to_csv(index=False))
    number = examples.names.index("s2")
    np.testing.assert_allclose(examples.items[number], np.c_[WAVES[2, :6], -np.arange(6)])
    assert examples.labels[number] == "1"
    assert [examples.names[item] for item in examples.item_of_row] == frame["id"].tolist()
    shuffled = read(frame[["y", "x", "time", "id"]].to_csv(index=False), examples.schema)
    np.testing.assert_array_equal(shuffled.items[number], examples.items[number])
    frame.loc[0, "label"] = "1"
    with pytest.raises(InputError, match="'s5' has the labels '0', '1'"):
        read(frame.to_csv(index=False))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_ts_files(read, end):
    examples = read((TS + "1,2,?,4:5,6:a\n\n7:8:b\n").replace("\n", end))
    np.testing.assert_array_equal(examples.items[0].T, [[1, 2, np.nan, 4], [5, 6, np.nan, np.nan]])
    assert (examples.items[1].tolist(), examples.labels.tolist()) == ([[7, 8]], ["a", "b"])
    stamped = read("@timeStamps true\n" + TS + "(2007-01-01 00:00:00,1.5),(2007-01-01 00:01:00,2):a\n")
    assert stamped.items[0].tolist() == [[1.5], [2]]


@pytest.mark.parametrize(
    ("body", "message"),
    [("1,2:a\n1,x:b", "Line 6"), ("1,2:a\n1:2:b", "2 channels"), ("", "no signals"), ("1,2", "no colon")],
)
def test_faulty_ts_files(read, body, message):
    with pytest.raises(InputError, match=message):
        read(TS + body)


@given(st.text("0123456789,:?.-e()ab \n@#", max_size=40))
def test_any_ts_body_is_read_or_refused(tmp_path, body):
    (tmp_path / "a.ts").write_text(TS + body)
    try:
        examples = read_examples([tmp_path / "a.ts"])
    except InputError:
        return
    assert len(examples.items) == len(examples.labels) > 0


def test_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", X=WAVES.reshape(6, 10, 2), y=np.array(LABELS, float))
    examples = read_examples([tmp_path / "a.npz", tmp_path / "a.npz"])
    assert (examples.items[7].shape, examples.labels.tolist()) == ((10, 2), LABELS * 2)
    np.savez(tmp_path / "pickled.npz", X=np.array([[1], [1, 2]], object), y=[0, 1])
    np.savez(tmp_path / "short.npz", X=WAVES, y=[0, 1])
    np.save(tmp_path / "bare.npy", WAVES)
    with zipfile.ZipFile(tmp_path / "text.npz", "w") as archive:
        archive.writestr("X.npy", "not an array")
    faults = {
        "pickled.npz": "objects",
        "short.npz": "one label for each",
        "bare.npy": "no labels",
        "text.npz": "damaged",
    }
    for name, message in faults.items():
        with pytest.raises(InputError, match=message):
            read_examples([tmp_path / name])


@pytest.mark.parametrize(
    "values", ["one text", [], [1.0, 2.0], [[1, 2], "a"], [np.ones((2, 2)), np.ones(2)], [[]], 3]
)
def test_values_that_are_neither_texts_nor_signals(values):
    with pytest.raises(InputError):
        as_examples(values)


def test_spellings_of_one_label_are_merged():
    codes, classes, notes = encode_labels(["Spam.", "spam", "spam", "a ", "A"])
    assert (codes.tolist(), classes, len(notes)) == ([2, 2, 2, 1, 0], ["A", "a", "spam"], 1)
    assert encode_labels(["10", "2.0", "-1"])[1] == [-1, 2, 10]
    assert encode_labels(["007", "7", "1.5"])[1] == ["007", "1.5", "7"]
    codes, classes = match_labels(["1.0", "SPAM", "new", "true"], [True, "spam", "1"])
    assert (codes.tolist(), classes[3:]) == ([2, 1, 3, 0], ["new"])


@pytest.mark.parametrize("separator", ",;\t")
def test_labels_that_are_equal_as_numbers_stay_apart(read, separator):
    labels = ["1.1", "1.10", "1.2"] * 2
    examples = read(table(separator, review=TEXTS, label=labels))
    assert encode_labels(examples.labels)[1] == ["1.1", "1.10", "1.2"]


def test_a_label_may_gain_a_zero_where_that_is_not_ambiguous():
    assert match_labels(["0.50", "1.1", "1.10"], ["0.5", "1.1"])[1] == ["0.5", "1.1", "1.10"]


@pytest.mark.parametrize("padding", ["NaN", "", "?"])
def test_the_last_step_of_padded_signals_is_not_the_label(read, padding):
    rows = [[n % 12, *WAVES[n % 6, : 20 if n == 3 else 9 + n % 9]] for n in range(36)]
    rows[3][-1] = 2
    examples = read(
        pd.DataFrame(map(pd.Series, rows)).to_csv(sep="\t", header=False, index=False, na_rep=padding)
    )
    assert examples.labels.tolist() == [str(n % 12) for n in range(36)]


def test_signals_padded_with_zeros_leave_doubt(read):
    rows = [[n % 12, *WAVES[n % 6, :9], 0, 2 * (n == 3)] for n in range(36)]
    with pytest.raises(InputError, match="--label"):
        read(pd.DataFrame(rows).to_csv(header=False, index=False))


@pytest.mark.parametrize(
    ("lines", "texts"),
    [
        (["It cost 1,200 in all", "We paid 3,400"] * 3, None),
        (["Bad, I give it 0", "Fine so 1"], None),
        (["好吃,很快,不错", "难吃,慢", "还行,一般"] * 2, None),
        (["review", "Good, really", "Bad, sadly"] * 1, ["Good, really", "Bad, sadly"]),
        (['"Good, really"', "Bad", '""', '"A ""fine"" one"'], ["Good, really", "Bad", "", 'A "fine" one']),
        (
            ["T1,a good film", "T2,a bad film", "T3,a film", "T4,so so", "T5,no"],
            ["a good film", "a bad film", "a film", "so so", "no"],
        ),
        (
            ["Ann\tIt was a good film.", "Bob\tIt was a dull one."],
            ["It was a good film.", "It was a dull one."],
        ),
    ],
)
def test_no_text_to_classify_is_cut_or_lost(read, lines, texts):
    like = read(table(label=LABELS, review=TEXTS)).schema
    assert read("\n".join(lines), like).items == (texts or lines)


def test_ids_and_times_are_kept_as_written(read):
    like = read(table(label=LABELS, review=TEXTS)).schema
    ids, dates = ["007", "1.10", "1.1", "8", "9", "10"], ["01/02/2024"] * 6
    kept = read(
        table(ticket_id=ids, review=TEXTS, price=[1.5] * 6, sent=dates, label=LABELS), like
    ).identifiers
    assert kept.to_dict("list") == {"ticket_id": ids, "sent": dates}


def test_a_shuffled_row_index_is_not_a_step(read):
    frame = pd.DataFrame(WAVES, [40, 3, 17, 8, 0, 25]).add_prefix("x").assign(label=LABELS)
    np.testing.assert_allclose(np.array(read(frame.to_csv()).items)[..., 0], WAVES)
