"""Sentences with a tag for each word, or without: from files in several formats, or from Python."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import count, listing, option, quote
from gatework.data.formats.files import with_line_feeds
from gatework.data.sources import File, FilePath, merge_encoding_notes, open_source
from gatework.data.text import conll, word_tables
from gatework.data.text.running_text import is_text, split_lines

MOST_WORDS = 20_000_000
LONGEST_SENTENCE = 100_000
FORMATS = ("conll", "slashes", "segmented", "plain")
# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han, which are written without spaces between words
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")
_SLASHED = re.compile(r"(.+)/([^/\d][^/]*)")
_PATH = re.compile(r"[\w.~:-]*[/\\][\w./\\-]*|[\w.-]+\.[A-Za-z]\w{1,6}", re.ASCII)
_OF_TABLES = (".csv", ".parquet", ".xlsx", ".xls", ".ods")
_OF_RECORDINGS = (*_OF_TABLES, ".npz", ".npy", ".hea", ".dat", ".atr")
_LONGEST_WORDS = 12  # characters on average; longer pieces of segmented text are phrases
_SAMPLE = 20_000  # characters that decide the format


@dataclass(frozen=True)
class WordOptions:
    """How to read the files. `label` and `text` are the columns of tags and words."""

    label: str | int | None = None
    text: str | int | None = None
    format: str | None = None
    encoding: str | None = None


@dataclass
class Sentences:
    """What was read, in order.

    Attributes:
        words: Those of each sentence. A blank line of plain text is a sentence of none.
        tags: Those of each sentence, if they were asked for.
        lines: For each sentence, its text if it came as plain text, and otherwise None.
        segmented: Whether the words are characters, tagged B, M, E or S by their place in a word.
        integers: Whether every tag was given as an integer. They are held as strings.
        notes: What the user should be told.
    """

    words: list[list[str]] = field(default_factory=list)
    tags: list[list[str]] = field(default_factory=list)
    lines: list[str | None] = field(default_factory=list)
    segmented: bool = False
    integers: bool = False
    notes: list[Note] = field(default_factory=list)
    _size: int = 0

    def check_room(self, words: int, name: str) -> None:
        if self._size + words > MOST_WORDS:
            raise InputError(
                f"With {name} there are more than {MOST_WORDS:,} words, which is the limit. "
                "Use a part of the data."
            )

    def add(
        self,
        name: str,
        words: list[list[str]],
        tags: Sequence[list[str]] = (),
        lines: Sequence[str] = (),
        segmented: bool = False,
    ) -> None:
        if self.words and segmented != self.segmented:
            raise InputError(
                f"{name} and the data before it mix tagged words with word boundaries. Give one kind."
            )
        if (longest := max(map(len, words), default=0)) > LONGEST_SENTENCE:
            raise InputError(
                f"A sentence of {name} has {longest:,} words, and the limit is {LONGEST_SENTENCE:,}. "
                "End each sentence with a line break, or with a blank line where each word has a line."
            )
        self.check_room(size := sum(map(len, words)), name)
        self.words += words
        self.integers = False
        self.tags += tags
        self.lines += lines or [None] * len(words)
        self.segmented, self._size = segmented, self._size + size


def holds_tagged_words(path: FilePath) -> bool:
    """Whether `read_tagged` is the reader for this path, rather than that of recordings."""
    place = os.path.expanduser(path)
    if (suffix := os.path.splitext(place)[1].lower()) in conll.SUFFIXES:
        return True
    if suffix in _OF_RECORDINGS[1:] or (
        os.path.exists(place) and not (os.path.isfile(place) or os.path.isdir(place))
    ):
        return False  # a pipe can be read only once
    try:
        opened = open_source(path)
        files = [opened] if isinstance(opened, File) else [*filter(is_text, opened.files)]
        if any(file.suffix in conll.SUFFIXES for file in files):
            return True
        if files and (word_tables.is_word_json(files[0]) or word_tables.is_word_table(files[0])):
            return True
        if not files or any(file.suffix in _OF_RECORDINGS for file in files):
            return False
        text = files[0].decoded().text
    except InputError:  # the other reader will report it
        return False
    return _tagged_format(text, conll.Layout.of(text)) is not None


def read_tagged(data: Any, tags: Any, options: WordOptions, known: Collection[str] = ()) -> Sentences:
    """Sentences and their tags.

    Args:
        data: Paths; a DataFrame with a word in each row; or sentences: lists of words or of (word, tag)
            pairs, or strings with spaces between words. Strings without `tags` show word boundaries.
        tags: Those of each sentence, or None if `data` has them.
        options: For files.
        known: The tags of the model, if there is one yet.
    """
    found, is_frame = Sentences(), hasattr(data, "columns") and tags is None
    items = [] if is_frame else _items(data)
    if is_frame:
        _add_records(found, data, options, True)
    elif tags is not None or not _are_paths(items):
        _add_from_python(found, items, tags, options)
        items = []
    for file in _files(items, options, found.notes):
        if _add_records(found, file, options, True):
            continue
        text = file.decoded(options.encoding).text
        layout = conll.Layout.of(text)
        kind = options.format or ("conll" if file.suffix in conll.SUFFIXES else _tagged_format(text, layout))
        if kind is None and layout.has_breaks and len(layout.titles) in (2, 3, 4):
            kind = "conll"  # with ragged rows, one of which its reader will name
        if kind == "conll":
            found.check_room(text.count("\n") - text.count("\n\n") - text.count("\n#"), file.name)
            columns = options.text, options.label
            found.add(
                file.name, *conll.read_tagged_words(text, file.name, layout, columns, known, found.notes)
            )
        else:
            _add_lines(found, file.name, text, kind)
    if not any(found.words):
        raise InputError(
            f"There are no words in {listing(items, 3) or 'the data'}. Check that it is not empty."
        )
    return found


def read_untagged(
    data: Any, options: WordOptions, known: Collection[str], split: Callable[[str], list[str]]
) -> Sentences:
    """Sentences, without any tags that they have.

    Args:
        data: As for `read_tagged`, or plain sentences.
        options: For files.
        known: The tags of the model, which tell columns from sentences that happen to be of one length.
        split: Cuts a plain sentence into words.
    """
    found = Sentences()
    if hasattr(data, "columns") and _add_records(found, data, options, False):
        return found
    if not _are_paths(items := _items(data)):
        for item in items:
            if isinstance(item, str):
                found.add("the data", [split(item)], lines=[item])
            else:
                found.add(
                    "the data", [[_word(each[0] if _is_pair(each) else each) for each in _listed(item)]]
                )
        return found
    for file in _files(items, options, found.notes):
        names_sentences = str(options.text).lower() in ("text", "sentence")
        if not names_sentences and _add_records(found, file, options, False):
            continue
        if file.suffix in _OF_TABLES and options.format is None:
            _add_table(found, file, options, split)
            continue
        text = file.decoded(options.encoding).text
        layout = conll.Layout.of(text)
        is_conll = file.suffix in conll.SUFFIXES or _has_a_word_a_line(text, layout, known, split)
        if (
            options.format is None
            and not is_conll
            and len(layout.titles) > 1
            and text.count("\t") >= text.count("\n") > 0
        ):
            _add_table(found, file, options, split)
            continue
        kind = options.format or ("conll" if is_conll else "slashes" if _is_slashed(text) else "plain")
        found.check_room(text.count("\n") // 2 if kind == "conll" else text.count(" ") // 2, file.name)
        if kind == "conll":
            remedy = f"If each is a sentence, give {option('format', 'plain')}."
            found.notes.append(Note(f"Read a word from each line of {file.name}. {remedy}"))
            found.add(file.name, conll.read_words(text, file.name, layout, options.text))
        elif kind == "slashes":
            found.add(file.name, _unslashed(text, file.name)[0])
        else:
            found.notes.append(Note(f"Read {file.name} as plain text, with a sentence on each line."))
            for line in split_lines(text):
                found.add(file.name, [split(line)], lines=[line])
    return found


def _add_records(found: Sentences, source: Any, options: WordOptions, tagged: bool) -> bool:
    """Add a DataFrame, or a file of JSON or with a word in each row. False if it is none of them."""
    columns, is_file = (options.text, options.label), isinstance(source, File)
    name = source.name if is_file else "the DataFrame"
    if is_file and options.format is not None:
        return False
    if is_file and (source.suffix in word_tables.JSON_SUFFIXES or word_tables.is_word_json(source)):
        text = source.decoded(options.encoding).text
        words, tags = word_tables.read_word_json(text, name, columns, tagged, found.notes)
    elif not is_file or word_tables.is_word_table(source) or (tagged and source.suffix in _OF_TABLES[1:]):
        words, tags = word_tables.read_word_table(source, options.encoding, columns, tagged, found.notes)
    else:
        return False
    if tagged:
        _add_pairs(found, name, words, tags)
    else:
        found.add(name, [[*map(_word, each)] for each in words])
    return True


def _add_table(found: Sentences, file: File, options: WordOptions, split: Callable[[str], list[str]]) -> None:
    for line in word_tables.read_sentence_table(file, options.encoding, options.text, split, found.notes):
        found.add(file.name, [split(line)], lines=[line])


def _files(paths: list[Any], options: WordOptions, notes: list[Note]) -> Iterable[File]:
    if options.format not in (None, *FORMATS):
        raise InputError(
            f"{option('format')} cannot be {quote(options.format)}. Choose from {listing(FORMATS)}."
        )
    for path in paths:
        opened = open_source(path, options.encoding)
        if not isinstance(opened, File):
            named = any(file.suffix in conll.SUFFIXES for file in opened.files)
            opened = opened.select(
                (lambda file: file.suffix in conll.SUFFIXES) if named else is_text, "text files"
            )
            notes += [
                Note(f"Read {listing(file.path for file in opened.files)} in {opened.name}."),
                *opened.notes,
            ]
        files = [opened] if isinstance(opened, File) else opened.files
        notes += merge_encoding_notes(file.decoded(options.encoding) for file in files if is_text(file))
        yield from files


def _tagged_format(text: str, layout: conll.Layout) -> str | None:
    if _is_slashed(text):
        return "slashes"
    tags_are_words = sum(not row[-1][:1].isascii() for row in layout.rows) > len(layout.rows) / 2
    if layout.holds_tagged_words and (layout.word_column or not tags_are_words or "\t" in text[:_SAMPLE]):
        return "conll"
    pieces = text[:_SAMPLE].split()
    unspaced = sum(bool(UNSPACED.match(piece)) for piece in pieces)
    return "segmented" if tags_are_words and 2 * unspaced > len(pieces) else None


def _is_slashed(text: str) -> bool:
    pieces = text[:_SAMPLE].split()
    return sum(bool(_SLASHED.fullmatch(piece)) for piece in pieces) > 0.9 * len(pieces)


def _has_a_word_a_line(
    text: str, layout: conll.Layout, known: Collection[str], split: Callable[[str], list[str]]
) -> bool:
    rows = layout.rows
    if not (rows and layout.is_regular):
        return False
    if len(layout.titles) == 1:
        return len(rows) > 1 and sum(len(split(row[0])) == 1 for row in rows) > 0.8 * len(rows)
    others = [column for at, column in enumerate(zip(*rows, strict=True)) if at != layout.word_column]
    has_tags = any(sum(cell in known for cell in column) > len(rows) / 2 for column in others)
    is_table = "\t" in text[:_SAMPLE] or (layout.has_breaks and len(rows) >= 50 and layout.holds_tagged_words)
    return has_tags or is_table


def _add_lines(found: Sentences, name: str, text: str, kind: str | None) -> None:
    if kind == "slashes":
        found.check_room(text.count("/"), name)
        return found.add(name, *_unslashed(text, name))
    if kind != "segmented":
        if not text.strip():
            return None
        raise InputError(
            f"Found no tags in {name}. Write a word and its tag on each line, with a blank line after each "
            f"sentence; or, to learn word boundaries, put spaces between words and give "
            f"{option('format', 'segmented')}."
        )
    found.check_room(len(text) - sum(map(text.count, " \u3000\n")), name)
    sentences = [*filter(None, map(str.split, text.split("\n")))]
    pieces = sum(map(len, sentences))
    if pieces < 1.5 * len(sentences) or sum(map(len, map("".join, sentences))) > _LONGEST_WORDS * pieces:
        raise InputError(f"The lines of {name} show no word boundaries. Put a space between each two words.")
    tags = ["".join("S" if len(w) == 1 else f"B{'M' * (len(w) - 2)}E" for w in words) for words in sentences]
    characters = [[*map(sys.intern, "".join(words))] for words in sentences]
    return found.add(name, characters, [[*each] for each in tags], segmented=True)


def _unslashed(text: str, name: str) -> tuple[list[list[str]], list[list[str]]]:
    words, tags = [], []
    for number, line in enumerate(text.split("\n"), 1):
        parts = [piece.rpartition("/") for piece in line.split()]
        if bad := next(("".join(part) for part in parts if not all(part)), None):
            raise InputError(f"Line {number} of {name} holds {quote(bad)}. Write each word as word/TAG.")
        if parts:
            words.append([sys.intern(part[0]) for part in parts])
            tags.append([sys.intern(part[2]) for part in parts])
    return words, tags


def _add_from_python(found: Sentences, items: list[Any], tags: Any, options: WordOptions) -> None:
    if tags is None and all(isinstance(item, str) for item in items):
        text = "\n".join(items)
        kind = options.format or _tagged_format(text, conll.Layout.of(text))
        return _add_lines(found, "the data", text, kind)
    sentences = [*map(_listed, items)]
    if tags is None:
        if not all(_is_pair(each) for sentence in sentences for each in sentence):
            raise InputError(
                "The sentences have no tags. Give a list of tags for each, or (word, tag) pairs."
            )
        sentences, tags = ([[pair[side] for pair in each] for each in sentences] for side in (0, 1))
    return _add_pairs(found, "the data", sentences, [*map(_listed, _items(tags))])


def _add_pairs(found: Sentences, name: str, sentences: list[list[Any]], tags: list[list[Any]]) -> None:
    if len(tags) != len(sentences):
        raise InputError(
            f"There are {count(len(sentences), 'sentence')}, but tags for {len(tags):,}. Match them."
        )
    for number, (words, own) in enumerate(zip(sentences, tags, strict=True), 1):
        if len(words) != len(own) or any(tag is None or tag != tag or tag == "" for tag in own):
            raise InputError(
                f"Sentence {number} has {count(len(words), 'word')} and the tags {listing(own, 5)}. "
                f"Give each word of {name} one tag."
            )
    kinds = {type(tag) for each in tags for tag in each}
    integers = (found.integers or not found.words) and all(issubclass(k, Integral) for k in kinds)
    found.add(name, [[*map(_word, each)] for each in sentences], [[*map(str, each)] for each in tags])
    found.integers = integers and bool not in kinds


def _items(data: Any) -> list[Any]:
    if isinstance(data, str | os.PathLike):
        return [data] if _are_paths([data]) else split_lines(with_line_feeds(str(data)))
    if isinstance(data, bytes) or hasattr(data, "columns") or not isinstance(data, Iterable):
        raise InputError(
            f"Cannot read a {type(data).__name__} as sentences. Give paths, or a list of sentences."
        )
    return [*data]


def _are_paths(items: list[Any]) -> bool:
    """A string that is spelled like a path counts as one, so that a mistyped name is reported."""

    def is_path(text: str) -> bool:
        named = os.path.exists(os.path.expanduser(text)) or _PATH.fullmatch(text)
        return bool(named and text.strip("./\\"))

    return bool(items) and all(
        isinstance(item, os.PathLike) or (isinstance(item, str) and len(item) < 1000 and is_path(item))
        for item in items
    )


def _listed(sentence: Any) -> list[Any]:
    if not isinstance(sentence, Iterable):
        raise InputError(f"{quote(sentence)} is not a sentence. Give a string or a list for each.")
    if isinstance(sentence, str):
        return sentence.split()
    return sentence.tolist() if hasattr(sentence, "tolist") else [*sentence]


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2


def _word(word: Any) -> str:
    if not isinstance(word, str):
        raise InputError(f"A word must be a string, and {quote(word)} is a {type(word).__name__}.")
    return sys.intern(str(word))
