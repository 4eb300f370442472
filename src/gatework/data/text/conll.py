"""CoNLL and CoNLL-U: a word on each line with its tags beside it, and a blank line after each sentence."""

import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import count, listing, option, quote

SUFFIXES = frozenset({".conll", ".conllu", ".conllx", ".conll03", ".iob", ".iob2", ".bio", ".bioes", ".bmes"})
_CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
WORD_TITLES = {"word", "words", "token", "tokens", "form", "text", "char"}
_TITLES = {*WORD_TITLES, *_CONLLU, "tag", "tags", "label", "labels", "pos", "chunk", "ner", "ne", "ner_tags"}
_COMMENT = re.compile(r"# ?(newdoc|newpar|[\w.\[\]-]+( id)? ?=( |\S{4}))")
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # the ids of CoNLL-U's multiword tokens and empty nodes
_DECIMAL = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?[,;]?", re.IGNORECASE)
_SPAN_TAG = re.compile(r"O|[BIESLUM][-_]\S+")
_SAMPLE = 2000  # lines that decide the layout


@dataclass(frozen=True)
class Layout:
    """What the first lines of a file show.

    Attributes:
        rows: Their cells, without comments, a header and rows of another width than most have.
        titles: The names of the columns, or their numbers from 1.
        has_header: Whether the first row holds those names.
        numbered: Whether the first column counts the words of each sentence.
        is_regular: Whether nearly all rows have one width, and cells without spaces.
        has_breaks: Whether blank lines part the rows.
    """

    rows: list[list[str]]
    titles: list[str]
    has_header: bool
    numbered: bool
    is_regular: bool
    has_breaks: bool

    @classmethod
    def of(cls, text: str) -> "Layout":
        lines = text[: 200 * _SAMPLE].strip().split("\n")[:_SAMPLE]
        every = [_cells(line) for line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-"))]
        width = Counter(map(len, every)).most_common(1)[0][0] if every else 1
        rows = [row for row in every if len(row) == width]
        titles = [cell.lower() for cell in rows[0]] if rows else []
        has_header = width > 1 and {*titles} <= _TITLES and not WORD_TITLES.isdisjoint(titles)
        is_regular = sum(" " not in "".join(row[:2]) for row in rows) >= 0.9 * len(every)
        rows = rows[has_header:]
        ids = [int(row[0]) for row in rows if row[0].isdecimal() and len(row[0]) < 9]
        counting = sum(now in (0, 1, before + 1) for before, now in zip([0, *ids], ids, strict=False))
        numbered = width > 2 and counting > 0.7 * len(rows)
        if not has_header:
            titles = _CONLLU if numbered and width == 10 else [str(number + 1) for number in range(width)]
        return cls(rows, titles, has_header, numbered, is_regular, not all(map(str.strip, lines)))

    @property
    def word_column(self) -> int:
        usual = 1 if self.numbered else len(self.titles) - 1 if self._tags_come_first else 0
        return next((at for at, title in enumerate(self.titles) if title in WORD_TITLES), usual)

    @property
    def _tags_come_first(self) -> bool:
        """The first column holds spans' tags, or a few in capitals, and the last does not."""
        first, last = ({row[at] for row in self.rows} for at in (0, -1))
        if all(map(_SPAN_TAG.fullmatch, first)):
            return not all(map(_SPAN_TAG.fullmatch, last))
        return (
            3 * len(first) < len(last)
            and all(cell == cell.upper() for cell in first)
            and any(map(str.isupper, first))
        )

    @property
    def holds_tagged_words(self) -> bool:
        """Unlike a table of measurements, or plain sentences."""
        if not (self.rows and self.is_regular and len(self.titles) > 1):
            return False
        words, *others = [*zip(*self.rows, strict=True)][self.word_column :]
        half = len(self.rows) / 2
        return (
            sum(word[:1].isalpha() for word in words) > half / 2
            and sum(map(str.__eq__, words, words[1:])) < half
            and not any(sum(bool(_DECIMAL.fullmatch(cell)) for cell in column) > half for column in others)
            and (self.has_breaks or not any(sum(map(str.isdecimal, column)) > half for column in others))
        )

    def column(self, wanted: str | int, flag: str, name: str) -> int:
        """By its name, its number from 1, "first" or "last"."""
        places = {"first": 0, "last": len(self.titles) - 1}
        for at, title in enumerate(self.titles):
            places[title] = places[str(at + 1)] = at
        if (key := str(wanted).strip().lower()) not in places:
            raise InputError(
                f"{name} has no column {quote(wanted)}. "
                f"Give {option(flag)} one of {listing(self.titles, 10)}."
            )
        return places[key]


def read_words(text: str, name: str, layout: Layout, column: str | int | None) -> list[list[str]]:
    """The words of each sentence."""
    word = layout.word_column if column is None else layout.column(column, "text", name)
    return [[sys.intern(row[word]) for row in rows] for rows in _sentences(text, name, layout)]


def read_tagged_words(
    text: str,
    name: str,
    layout: Layout,
    columns: tuple[str | int | None, str | int | None],
    known: Collection[str],
    notes: list[Note],
) -> tuple[list[list[str]], list[list[str]]]:
    """The words and the tags of each sentence.

    Args:
        text: The file, with line feeds.
        name: What messages call it.
        layout: That of the text.
        columns: Those of the words and of the tags, or None for the usual ones.
        known: The tags of the model, if there is one yet.
        notes: What the user should be told is appended to this list.
    """
    word = layout.word_column if columns[0] is None else layout.column(columns[0], "text", name)
    if columns[1] is None:
        tag = _tag_column(text, name, layout, word, known, notes)
    else:
        tag = layout.column(columns[1], "label", name)
    if tag == word:
        raise InputError(
            f"Column {word + 1} of {name} holds the words, so it cannot hold the tags too. "
            f"Put a tag after each word, or name the columns with {option('label')} and {option('text')}."
        )
    words, tags = [], []
    for rows in _sentences(text, name, layout, tag):
        words.append([sys.intern(row[word]) for row in rows])
        tags.append([sys.intern(row[tag]) for row in rows])
    title = tag + 1 if layout.titles[tag].isdecimal() else layout.titles[tag].upper()
    notes.append(Note(f"Took the words from column {word + 1}, and the tags from column {title}."))
    return words, tags


def _tag_column(
    text: str, name: str, layout: Layout, word: int, known: Collection[str], notes: list[Note]
) -> int:
    """UPOS, or else the last column, passing over any that holds one value and so nothing to learn.

    Where the words come last, it is the first.
    """
    if layout.titles == _CONLLU:
        return _CONLLU.index("upos")
    last = len(layout.titles) - 1
    if word == last > layout.numbered:
        return int(layout.numbered)
    for column in range(last, word, -1):
        value = layout.rows[0][column] if layout.rows else ""
        rows = (row for sentence in _sentences(text, name, layout) for row in sentence)
        if value in known or any(row[column] != value for row in rows):
            if column < last:
                notes.append(
                    Note(f"The last column of {name} holds one value throughout, so it is not used.")
                )
            return column
    return last


def _sentences(text: str, name: str, layout: Layout, tag: int | None = None) -> Iterator[list[list[str]]]:
    width, header_is_due = len(layout.titles), layout.has_header
    missing = ("", "_") if tag is not None and layout.titles[tag] == "upos" else ("",)
    rows: list[list[str]] = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.startswith("-DOCSTART-"):
            if rows:
                yield rows
            rows = []
            continue
        row = _cells(line)
        # "#" is also a word, and hashtags are.
        if line[0] == "#" and (layout.numbered or (len(row) != width and not rows) or _COMMENT.match(line)):
            continue
        if len(row) != width:
            raise InputError(
                f"Line {number} of {name}, {quote(line)}, has {count(len(row), 'column')}, and most have "
                f"{width}. Give every word the same columns, with tabs between them if a word holds a space."
            )
        if header_is_due:
            header_is_due = False
        elif not (layout.numbered and _NOT_A_WORD.fullmatch(row[0])):
            if tag is not None and row[tag] in missing:
                raise InputError(
                    f"Line {number} of {name} has no tag in column {tag + 1}. "
                    f"Fill it in, or name another column with {option('label')}."
                )
            rows.append(row)
    if rows:
        yield rows


def _cells(line: str) -> list[str]:
    """Quotes are words like any other. So are the no-break and the ideographic space."""
    if "\t" in (line := line.rstrip(" \t")):
        return [cell.strip(" ") for cell in line.split("\t")] if " " in line else line.split("\t")
    return [cell for cell in line.split(" ") if cell]
