import gzip

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatework.base.errors import InputError
from gatework.data.text.pairs import PairOptions, read_pairs, read_sentences, tidy

PAIRS = [
    ("Hi, Tom.", "你好，汤姆。"),
    ('"Run", he said.', "他说快跑。"),
    ("None", "没有"),
    ("I'm 7; go.", "我七岁。"),
]
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
FRAME = pd.DataFrame(PAIRS, columns=["English", "Chinese"])


def lines(pattern):
    return "".join(pattern.format(a, b, n) + "\n" for n, (a, b) in enumerate(PAIRS))


TABS = lines("{0}\t{1}")


def pairs_of(*data, like=(), **columns):
    pairs = read_pairs(data, PairOptions(**columns), like)
    return list(zip(pairs.sources, pairs.targets, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        TABS,
        "\ufeff" + lines("{0}\t{1}\tCC-BY 2.0 #{2} (someone)\r"),
        TABS.encode("gb18030"),
        TABS.encode("utf-16"),
        gzip.compress(TABS.encode()),
        "My sentences\n\nEN\tZH\n" + TABS.replace("\n", "\n\n") + "EN\tZH\n",
        lines("{2}\t{0}\t9{2}\t{1}"),
        (lines("eng\t{0}\tcmn\t{1}") * 3),
        "target\tsource\n" + lines("{1}\t{0}"),
        "english\tchinese\tsource\n" + lines("{0}\t{1}\tbook {2}"),
        FRAME.to_csv(),
        FRAME.to_csv(sep=";", index=False, header=False),
        FRAME.to_csv(sep="\t", index=False),
    ],
    ids=range(13),
)
def test_a_table_as_people_save_it(save, content):
    assert list(dict.fromkeys(pairs_of(save(content)))) == PAIRS


def test_other_forms_of_data(tmp_path):
    FRAME.to_excel(tmp_path / "pairs.xlsx", index=False)
    FRAME.to_parquet(tmp_path / "pairs.parquet")
    for data in (
        [FRAME],
        [PAIRS],
        [SOURCES, TARGETS],
        [tmp_path / "pairs.xlsx"],
        [tmp_path / "pairs.parquet"],
    ):
        assert pairs_of(*data) == PAIRS
    assert pairs_of(FRAME, FRAME[["Chinese", "English"]]) == PAIRS * 2


def test_columns_by_name_or_number(save):
    backwards = [(b, a) for a, b in PAIRS]
    assert pairs_of(save(TABS), source="2") == backwards
    assert pairs_of(save("ours\ttheirs\n" + TABS), target="Ours") == backwards
    assert pairs_of(FRAME, like=("chinese", "english")) == backwards


def test_matching_files_split_only_at_line_ends(tmp_path):
    (first := tmp_path / "a.de").write_bytes("eins\tzwei\r\n\r\ndrei\u2028vier\x0c\r\nfünf\r\n".encode())
    (second := tmp_path / "a.en").write_bytes(b"one two\nlost\nthree four\nfive\n\n\n")
    pairs = read_pairs([first, second], PairOptions())
    assert (pairs.sources, pairs.targets) == (
        ["eins zwei", "drei vier", "fünf"],
        ["one two", "three four", "five"],
    )
    assert [*map(str, pairs.notes)] == ["Skipped 1 row with a blank side."]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", []),
        ("\n", [""]),
        ("Hi, Tom.\n\nYes, go.\n\n", ["Hi, Tom.", "", "Yes, go.", ""]),
        ("text\nHi.", ["text", "Hi."]),
        ("\nHi.\t嗨。\n\nGo.\t走。\n", ["", "Hi.", "", "Go."]),
        ("en\tzh\n" + TABS, SOURCES),
    ],
)
def test_one_sentence_for_each_line(tmp_path, content, expected):
    (path := tmp_path / "input.txt").write_bytes(content.encode())
    assert read_sentences(path, PairOptions()) == expected


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("", {}, "does not hold pairs"),
        ("Hi.\nGo.\n", {}, "does not hold pairs"),
        ("en\tzh\n", {}, "no rows"),
        ("Go.,走。\nHi, Tom.,你好。\n", {}, "Line 2 .* more cells"),
        (TABS, {"source": "French"}, "no column 'French'"),
        (TABS, {"source": 1, "target": 1}, "two different columns"),
    ],
)
def test_mistakes_are_named(save, content, columns, message):
    with pytest.raises(InputError, match=message):
        pairs_of(save(content), **columns)


def test_files_of_unequal_length_are_refused():
    with pytest.raises(InputError, match=r"has 4 lines and .* has 3"):
        pairs_of(SOURCES, TARGETS[:3])


_SENTENCES = st.text("ab 好,;'\"\\|#", max_size=8).map(lambda text: tidy(f"x{text}."))


@settings(max_examples=40)
@given(pairs=st.lists(st.tuples(_SENTENCES, _SENTENCES), min_size=1, max_size=6))
def test_punctuation_never_moves_a_sentence(tmp_path_factory, pairs):
    path = tmp_path_factory.getbasetemp() / "pairs.txt"
    path.write_bytes("".join(f"{a}\t{b}\n" for a, b in pairs).encode("utf-8-sig"))
    assert pairs_of(path) == pairs


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize("header", ["", "English\n", "sentence\n"])
@pytest.mark.parametrize("quote", ["", '"'])
def test_one_column_of_sentences_with_commas(tmp_path, name, header, quote):
    sentences = ["Hi, Tom.", "Yes, it cost 1,200.", "Well, go."]
    (tmp_path / name).write_text(header + "".join(f"{quote}{each}{quote}\n" for each in sentences))
    assert read_sentences(tmp_path / name) == sentences
    assert pairs_of(tmp_path / name, ["a", "b", "c"]) == list(zip(sentences, "abc", strict=True))


def test_a_split_sentence_is_found_on_the_first_line_too(save):
    with pytest.raises(InputError, match=r"Line 1 .* more cells than line 2"):
        pairs_of(save("Hi, Tom.,你好。\nGo.,走。\n"))
