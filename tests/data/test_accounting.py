"""Every line of a file ends up in the data, or in a count that the user is shown."""

import csv
import io
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatework.base.errors import InputError
from gatework.data.labelled.examples import ExampleSchema, read_examples
from gatework.data.labelled.labels import LabelOptions
from gatework.data.labelled.recordings import read_recordings
from gatework.data.table import open_table
from gatework.data.text.pairs import read_pairs, read_sentences

COUNTED = re.compile(
    r"([\d,]+) (?:title row|unit row|empty row|total row|repeated header|footnote"
    r"|line break|rows? with|rows? above)"
)
WORDS = st.lists(st.sampled_from(["fine", "dull", '"', '"so', '5"', '""', "#", "7", "好"]), max_size=3)
CLUTTER = st.sampled_from(["", "  ", "{0}{0}", "id{0}text{0}label", "Total{0}{0}9", "Source: a survey"])


def counted(notes):
    return sum(int(number.replace(",", "")) for note in notes for number in COUNTED.findall(note.text))


@settings(max_examples=100)
@given(
    separator=st.sampled_from(",;\t|"),
    texts=st.lists(WORDS, min_size=6, max_size=12),
    title=st.sampled_from([[], ["Reviews"], ["", "# exported today", ""]]),
    clutter=st.lists(st.tuples(st.integers(3, 14), CLUTTER), max_size=3),
)
def test_each_line_is_a_row_a_header_or_counted(save, separator, texts, title, clutter):
    lines = [separator.join([str(10 + n), " ".join(text), str(n % 2)]) for n, text in enumerate(texts)]
    for position, line in clutter:
        lines.insert(position, line.format(separator))
    content = "\n".join([*title, separator.join(["id", "text", "label"]), *lines]).rstrip("\n")
    try:
        table = open_table(save(content + "\n"))
    except InputError as error:
        assert re.search(r"Line \d+ .*(quote|more cells)", str(error))  # noqa: PT017
        assert separator != "\t"
        return
    assert len(table.frame) + table.dialect.header_rows + counted(table.notes) == content.count("\n") + 1
    if not clutter:
        assert table.frame["id"].tolist() == list(range(10, 10 + len(texts)))


@settings(max_examples=60)
@given(
    separator=st.sampled_from(",;\t"),
    texts=st.lists(
        st.lists(st.sampled_from(["ab", ", c", "\n", '"', " d"]), max_size=6), min_size=3, max_size=8
    ),
    label_first=st.booleans(),
)
def test_what_a_csv_writer_quotes_reads_back(save, separator, texts, label_first):
    rows = [["text", "label"], *(["x" + "".join(text) + ".", n % 2] for n, text in enumerate(texts))]
    content = io.StringIO()
    csv.writer(content, delimiter=separator).writerows(row[:: -1 if label_first else 1] for row in rows)
    table = open_table(save(content.getvalue()))
    assert table.frame["text"].tolist() == [text for text, _ in rows[1:]]
    assert len(rows) + counted(table.notes) == content.getvalue().count("\n")


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from(["", "Hi.\t", '"Go\t走', 'It is 5"\t五', "en\tzh", "Yes, sir.\t是"]), max_size=8)
)
def test_each_line_is_a_pair_or_counted(save, lines):
    lines = ["en\tzh", *(f"Number {n}.\t第{n}" for n in range(9)), *lines, "Last.\t完"]
    pairs = read_pairs([save("\n".join(lines))])
    assert 1 + len(pairs.sources) + counted(pairs.notes) == len(lines)


@settings(max_examples=50)
@given(
    st.lists(st.text("ab 12,;|\"'.", max_size=8), min_size=1, max_size=8),
    st.sampled_from([", it", "; it", " 4"]),
)
def test_each_line_of_prose_is_one_whole_text(tmp_path, parts, ending):
    lines = [f"We had {part} then{ending}" for part in parts]
    lines = [re.sub(r"([,;|])(?! )", r"\1 ", line) for line in lines]
    (path := tmp_path / "new.txt").write_text("\n".join(lines) + "\n")
    assert (
        read_examples([path], None, ExampleSchema("text", "label", ("text",)), ["good", "bad"]).items == lines
    )
    assert read_sentences(path) == [" ".join(line.split()) for line in lines]


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("labels", [(0, 1), ("good", "bad")])
@pytest.mark.parametrize("label_first", [False, True])
def test_rows_between_two_stray_quotes_are_kept(save, separator, labels, label_first):
    texts = [f"the film number {n}" for n in range(20)]
    texts[3], texts[15] = '"Classic is the word', 'a screen of 5"'
    rows = [["text", "label"], *([text, str(labels[n % 2])] for n, text in enumerate(texts))]
    content = "".join(separator.join(row[:: -1 if label_first else 1]) + "\n" for row in rows)
    assert read_examples([save(content)]).items == texts


@pytest.mark.parametrize("line", ["{} O 0", "{} NN I-NP O", "{}\tO"])
def test_a_quote_that_is_a_word_swallows_no_words(save, line):
    sentence = "".join(line.format(word) + "\n" for word in ["Ana", '"', "hello", "Oslo", '"', "."])
    frame = open_table(save((sentence + "\n") * 9), header=False).frame
    assert frame.iloc[:, 0].count() == 54


def test_line_breaks_within_cells_are_counted_and_lines_keep_their_numbers(save):
    table = open_table(save('n,text\n1,"two\n\nparts, here"\n\n2,b\n'))
    assert list(table.frame.index) == [2, 6]
    assert "2 line breaks" in table.notes[0].text


@pytest.mark.parametrize(
    ("position", "line", "reason"),
    [
        (1, ",-,-,", "1 unit row"),
        (1, "s,m/s2,kg,", "1 unit row"),
        (21, "Total,190,4.5,", "1 total row"),
        (21, "Average,9.5,0.2,", "1 total row"),
        (11, "Subtotal,45,4.5,", "1 total row"),
        (21, "\nSource: lab 4, room 2, by day, by night, all", "1 footnote"),
        (11, "time,x,y,activity", "1 repeated header"),
    ],
)
def test_a_row_that_is_no_step_is_left_out_of_a_recording(save, position, line, reason):
    lines = ["time,x,y,activity"]
    lines += [
        f"2024-03-01 10:00:{n:02},{n * n % 7},{n % 3}.5,{'walk' if n < 9 else 'sit'}" for n in range(20)
    ]
    lines.insert(position, line)
    (recording,) = read_recordings(save("\n".join(lines)))
    assert recording.values[:, 0].tolist() == [n * n % 7 for n in range(20)]
    assert reason in recording.notes[0].text


@pytest.mark.parametrize("last", ["average,1", "total,0", "#1 film ever,1", "mean,"])
def test_a_last_review_is_not_a_total(save, last):
    assert len(read_examples([save(f"text,label\ngood film,1\nbad film,0\n{last}\n")]).items) == 3


def test_every_row_of_a_dataframe_gets_a_prediction():
    frame = pd.DataFrame({"id": [7, 8, None], "text": ["good", None, None]})
    assert read_examples([frame], LabelOptions(), ExampleSchema("text", values=("text",))).items == [
        "good",
        "",
        "",
    ]


def test_verse_that_a_csv_writer_quoted_is_not_taken_for_rows(save):
    texts = ["One,\ntwo,\nthree,\nfour", "a,b\nc,d\ne,f\ng", "No\nrow", "Nor\nthis", "Or\nthat"]
    for part in (texts[:1], texts):
        content = pd.DataFrame({"text": part, "label": "good"}).to_csv(index=False)
        assert open_table(save(content), header=True).frame["text"].tolist() == part
