"""CoNLL files and their relatives, as people save them."""

import gzip
import json

import pandas as pd
import pytest

from gatework import InputError
from gatework.data.text import tagged
from gatework.data.text.tagged import WordOptions, holds_tagged_words, read_tagged, read_untagged

WORDS = [["Ana", "said", '"', "hello", "#", "NA"], ["#tag", "'", "Oslo", "2.5"]]
TAGS = [["B-PER", "O", "O", "O", "O", "O"], ["O", "O", "B-LOC", "O"]]


def rows(pattern, before="", after="\n"):
    return "".join(
        before
        + "".join(pattern.format(n=n, w=w, t=t) + "\n" for n, (w, t) in enumerate(zip(*each, strict=True), 1))
        + after
        for each in zip(WORDS, TAGS, strict=True)
    )


CONLLU = rows(
    "{n}\t{w}\t_\t{t}\tX{n}" + "\t_" * 5, "# sent_id = 1\n# any remark\n1-2\tboth" + "\t_" * 8 + "\n"
)
FILES = {
    "spaces": rows("{w} {t}"),
    "aligned": rows("  {w:12} NN   {t}  "),
    "tabs": rows("{w}\t{t}\t", after="\t\t\n\n"),
    "documents": rows("{w} NN {t}", "-DOCSTART- -X- O\n\n").rstrip(),
    "constant last column": rows("{w} {t} 0"),
    "numbered": rows("{n} {w} {t}", "# text = a b\n"),
    "header": "Word\tTag\n" + rows("{w}\t{t}"),
    "windows": "\ufeff" + rows("{w} {t}").replace("\n", "\r\n"),
    "tag first": rows("{t}\t{w}"),
    "tag first, with a header": "tag word\n" + rows("{t} {w}"),
    "conllu": CONLLU,
    "slashes": rows("{w}/{t}", after="|").replace("\n", " ").replace("|", "\n"),
}


@pytest.fixture
def write(tmp_path):
    def written(text, name="data.txt"):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
        return tmp_path / name

    return written


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("file", ["eng.train", "a.tsv.gz"])
def test_each_layout_gives_every_word(write, name, file):
    path = write(FILES[name], file)
    assert holds_tagged_words(path)
    read = read_tagged(path, None, WordOptions())
    assert (read.words, read.tags) == (WORDS, TAGS)
    assert read_untagged(path, WordOptions(), {"O"}, str.split).words == WORDS


@pytest.mark.parametrize("label", ["XPOS", "5", 5])
def test_the_column_of_tags_can_be_named(write, label):
    assert read_tagged(write(CONLLU), None, WordOptions(label=label)).tags[1] == ["X1", "X2", "X3", "X4"]


def test_a_test_file_without_entities_keeps_its_last_column(write):
    assert read_tagged(write("a DT O\ncat NN O\n\nok UH O\n"), None, WordOptions(), {"O"}).tags[1] == ["O"]


@pytest.mark.parametrize("space", [" ", "  ", "\u3000"])
def test_segmented_text(write, space):
    path = write("大学生 的 书\n\n我们 去 北京\n".replace(" ", space))
    read = read_tagged(path, None, WordOptions())
    assert holds_tagged_words(path)
    assert (read.segmented, read.words[0], read.tags) == (True, [*"大学生的书"], [[*"BMESS"], [*"BESBE"]])


@pytest.mark.parametrize(
    "text",
    [
        "x\ty\tlabel\n" + "0.5\t1.5\twalk\n\n" * 9,
        "".join(f"s{n // 3} {n} walk\n" for n in range(30)),
        "".join(f"2020-01-{n:02} 00:00,{n},walk\n" for n in range(1, 30)),
        "".join(f"step{n} {n}.5 walk\n\n" for n in range(30)),
    ],
)
def test_recordings_are_left_to_their_own_reader(write, text):
    assert not holds_tagged_words(write(text))


def test_plain_sentences_of_one_length_are_not_columns(write):
    read = read_untagged(write("Ana likes Oslo\n\nBen likes Rome\n"), WordOptions(), {"O"}, str.split)
    assert read.words == [["Ana", "likes", "Oslo"], [], ["Ben", "likes", "Rome"]]
    assert read_untagged(write("Ana\nsings\n\nBen\n"), WordOptions(), {"O"}, str.split).words[0] == [
        "Ana",
        "sings",
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (rows("{w} {t}") + "New York B-LOC\n", {}, "Line 13 of .*data.txt, 'New York B-LOC', has 3 columns"),
        (rows("{w} {t}") + "alone\n", {}, "Line 13 .* has 1 column"),
        (CONLLU.replace("B-LOC", "_"), {}, "Line 16 .* has no tag in column 4"),
        (CONLLU, {"label": "ner"}, "no column 'ner'.*'upos'"),
        (CONLLU, {"label": "form"}, "holds the words"),
        (CONLLU, {"format": "csv"}, "cannot be 'csv'"),
        ("Only plain words here.\nAnd here.\n", {}, "Found no tags"),
        ("我们去北京\n大学生的书\n", {}, "no word boundaries"),
        ("\n\n", {}, "no words"),
    ],
)
def test_a_fault_is_named(write, text, options, message):
    with pytest.raises(InputError, match=message):
        read_tagged(write(text), None, WordOptions(**options))


@pytest.mark.parametrize("limit", ["MOST_WORDS", "LONGEST_SENTENCE"])
def test_limits(write, monkeypatch, limit):
    monkeypatch.setattr(tagged, limit, 5)
    with pytest.raises(InputError, match="limit"):
        read_tagged(write(FILES["spaces"]), None, WordOptions())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'id,note\n1,"Ana sings, too"\n2,Ben left\n'),
        ("a.tsv", "id\ttext\n1\tAna sings, too\n2\tBen left\n"),
    ],
)
def test_a_table_gives_a_sentence_for_each_row(write, name, text):
    read = read_untagged(write(text, name), WordOptions(), {"O"}, str.split)
    assert read.words == [["Ana", "sings,", "too"], ["Ben", "left"]]
    with pytest.raises(InputError, match="no column 'body'"):
        read_untagged(write(text, name), WordOptions(text="body"), {"O"}, str.split)


def test_sentences_from_python():
    pairs = [[*zip(*each, strict=True)] for each in zip(WORDS, TAGS, strict=True)]
    for data, tags in ((pairs, None), (WORDS, TAGS), ([*map(" ".join, WORDS)], [*map(" ".join, TAGS)])):
        read = read_tagged(data, tags, WordOptions())
        assert (read.words, read.tags) == (WORDS, TAGS)
    for tags, message in (
        (None, "no tags"),
        (TAGS[:1], "tags for 1"),
        (TAGS[::-1], "Sentence 1 has 6 words"),
    ):
        with pytest.raises(InputError, match=message):
            read_tagged(WORDS, tags, WordOptions())
    with pytest.raises(InputError, match="no file"):
        read_tagged("mistyped.conll", None, WordOptions())


def word_table(separator=",", repeat_ids=False):
    rows = [
        [f"Sentence: {number}" if repeat_ids or not at else "", word, "NN", tag]
        for number, pairs in enumerate(map(zip, WORDS, TAGS), 1)
        for at, (word, tag) in enumerate(pairs)
    ]
    table = pd.DataFrame(rows, columns=["Sentence #", "Word", "POS", "Tag"])
    return table.to_csv(index=False, sep=separator) if separator else table


RECORDS = [
    {"id": "1", "tokens": w, "pos_tags": [0] * len(w), "ner_tags": t}
    for w, t in zip(WORDS, TAGS, strict=True)
]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", word_table()),
        ("a.csv.gz", word_table(";", repeat_ids=True)),
        ("a.tsv", word_table("\t")),
        ("a.csv", "word,tag\n" + rows('"{w}",{t}').replace('"""', '""""')),
        ("a.jsonl", "\n".join(map(json.dumps, RECORDS)) + "\n\n"),
        ("a.json", json.dumps(RECORDS, indent=2)),
    ],
)
def test_tables_and_json_of_words(write, name, text):
    path = write(text, name)
    assert holds_tagged_words(path)
    read = read_tagged(path, None, WordOptions())
    assert (read.words, read.tags) == (WORDS, TAGS)
    assert read_untagged(path, WordOptions(), {"O"}, str.split).words == WORDS
    with pytest.raises(InputError, match="no column 'kind'"):
        read_tagged(path, None, WordOptions(label="kind"))


def test_a_data_frame_of_words():
    read = read_tagged(word_table(None), None, WordOptions())
    assert (read.words, read.tags) == (WORDS, TAGS)
    assert (
        "one sentence" in read_tagged(word_table(None)[["Word", "Tag"]], None, WordOptions()).notes[-1].text
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", word_table().replace("B-LOC", ""), "Row 10 .* has no tag"),
        ("a.jsonl", json.dumps(RECORDS[0]) + "\n{", "Line 2 .* not valid JSON"),
        ("a.jsonl", json.dumps(RECORDS[0]) + "\n{}", "Record 2"),
        ("a.jsonl", '{"tokens": ["a"], "spans": []}', "Found no tags"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', "Sentence 1 has 2 words"),
        ("a.txt", "我们今天一起去北京的图书馆看书 大学生的书都放在图书馆的三楼\n", "no word boundaries"),
    ],
)
def test_a_fault_in_a_record_is_named(write, name, text, message):
    with pytest.raises(InputError, match=message):
        read_tagged(write(text, name), None, WordOptions())
