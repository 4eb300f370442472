"""Sentences and their translations: two columns of a table, or two files that match line by line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gatework.base.errors import InputError
from gatework.base.notes import Note
from gatework.base.wording import count, listing, option, quote
from gatework.data.table import TableOptions
from gatework.data.text.sentence_files import (
    SOURCE_NAMES,
    TARGET_NAMES,
    Sentences,
    is_header_word,
    open_sentences,
    tidy,
)
from gatework.data.values.names import find_columns, fold

__all__ = ["PairOptions", "Pairs", "read_pairs", "read_sentences", "tidy"]

_HOW = (
    "Give a file with a tab between each sentence and its translation, or two files that match line by line."
)


@dataclass(frozen=True)
class PairOptions(TableOptions):
    """Which column is which. None takes the first two columns of text.

    Args:
        source: A name, or a number from 1. For a folder of matching files, the extension or name of a side.
        target: Likewise.
    """

    source: str | int | None = None
    target: str | int | None = None


@dataclass(frozen=True)
class Pairs:
    """Sentences and their translations.

    Attributes:
        sources: The sentences, none of them blank.
        targets: Their translations, none of them blank.
        names: Of the two sides, where a header or a folder gives them.
        notes: What the user should be told about the reading.
    """

    sources: list[str]
    targets: list[str]
    names: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()


def read_pairs(data: Sequence[Any], options: PairOptions | None = None, like: Sequence[str] = ()) -> Pairs:
    """Read sentences with their translations. Rows with a blank side are counted and left out.

    Args:
        data: Tables (paths, DataFrames or lists of pairs), or two matching files or lists. A folder may
            hold either.
        options: What the user has said about them.
        like: The names of the two sides in a model's training data.
    """
    options = options or PairOptions()
    opened = [part for each in data for part in open_sentences(each, options, _known_names(options, like))]
    plain = [part for part in opened if isinstance(part.rows, list)]
    parts = []
    if plain and len(plain) == len(opened) and all(part.file for part in plain):
        parts = _match_files(plain, options, like)
    elif len(plain) == len(opened) == 2:
        parts = [_match_lines(plain[0], plain[1])]
    elif plain or not opened:
        raise InputError(f"{plain[0].name if plain else 'The data'} does not hold pairs of sentences. {_HOW}")
    else:
        for part in opened:
            parts.append(_from_table(pd.DataFrame(part.rows), part.name, options, like))
            like = like or parts[0].names  # their order may differ
    rows = [row for part in parts for row in zip(part.sources, part.targets, strict=True)]
    filled, whole = sum(map(any, rows)), [row for row in rows if all(row)]
    if not whole or len(whole) < filled / 2:
        raise InputError(
            f"Only {len(whole):,} of {count(filled, 'row')} have a sentence and a translation. {_HOW}"
        )
    notes = list(dict.fromkeys(note for part in opened for note in part.notes))
    if len(whole) < filled:
        notes.append(Note(f"Skipped {count(filled - len(whole), 'row')} with a blank side."))
    if filled < len(rows):
        notes.append(Note(f"Skipped {count(len(rows) - filled, 'empty row')}."))
    return Pairs([row[0] for row in whole], [row[1] for row in whole], parts[0].names, tuple(notes))


def read_sentences(
    data: Any, options: PairOptions | None = None, like: Sequence[str] = (), notes: list[Note] | None = None
) -> list[str]:
    """One sentence for each line or row, blank ones too. From a table, those of the source column.

    Args:
        data: A path, a DataFrame or a list.
        options: What the user has said about it.
        like: The names of the two sides in a model's training data.
        notes: What the user should be told is appended to this list.
    """
    options, sentences = options or PairOptions(), list[str]()
    for part in open_sentences(data, options, _known_names(options, like)):
        rows = part.rows
        sentences += rows if isinstance(rows, list) else rows[_choose(rows, options, like, 1)[0]].tolist()
        if notes is not None:
            notes += part.notes
    return sentences


def _known_names(options: PairOptions, like: Sequence[str]) -> set[str]:
    names = [name for name in (options.source, options.target, *like) if name]
    return {fold(name) for name in names if not str(name).isdigit()}


def _choose(frame: pd.DataFrame, options: PairOptions, like: Sequence[str], needed: int) -> list[str]:
    """The source column, and if two are needed the target column."""
    names = list(frame.columns)
    by_fold = {fold(name): name for name in names}
    chosen: list[str | None] = []
    sides = (("source", options.source, SOURCE_NAMES), ("target", options.target, TARGET_NAMES))
    for side, wanted, marks in sides[:needed]:
        if wanted is None:
            trained = like[len(chosen) :][:1]
            found = [by_fold[fold(name)] for name in trained if fold(name) in by_fold]
            found += [name for name in names if fold(name) in marks and _holds_text(frame[name])]
            chosen.append(found[0] if found else None)
        elif str(wanted).isdigit() and 1 <= int(wanted) <= len(names):
            chosen.append(names[int(wanted) - 1])
        else:
            chosen.append(find_columns(str(wanted), names, f"Check {option(side)}.")[0])
    if options.source is None and options.target is None and _is_citation(frame, chosen):
        chosen[0] = None
    # Numbers and language codes are taken last.
    unused = [name for name in names if name not in chosen]
    spare = iter(sorted(unused, key=lambda name: not _holds_text(frame[str(name)])))
    picked = [next(spare, "") if name is None else name for name in chosen]
    if "" in picked or len(set(picked)) < needed:
        raise InputError(f"{option('source')} and {option('target')} need two different columns. {_HOW}")
    return picked


def _is_citation(frame: pd.DataFrame, chosen: list[str | None]) -> bool:
    """In `english, chinese, source`, the last column says where each pair comes from."""
    texts = [name for name, column in frame.items() if _holds_text(column)]
    return chosen[0] in texts[2:] and fold(chosen[0]) == "source" and not TARGET_NAMES & set(map(fold, texts))


def _holds_text(column: pd.Series) -> bool:
    sample = [cell for cell in column.iloc[:: len(column) // 1000 + 1] if cell]
    lettered = sum(any(map(str.isalpha, cell)) for cell in sample)
    return 2 * lettered > len(sample) and (len(set(sample)) > 2 or len(sample) < 10)


def _from_table(frame: pd.DataFrame, name: str, options: PairOptions, like: Sequence[str]) -> Pairs:
    if frame.empty:
        raise InputError(f"{name} has no rows of data. Check that it is the right one, and whole.")
    source, target = _choose(frame, options, like, 2)
    unnamed = any(re.fullmatch(r"(column )?\d+", each) for each in (source, target))
    return Pairs(frame[source].tolist(), frame[target].tolist(), () if unnamed else (source, target))


def _match_files(parts: list[Sentences], options: PairOptions, like: Sequence[str]) -> list[Pairs]:
    """A folder of the likes of `train.de` and `train.en`, or of `de/a.txt` and `en/a.txt`."""
    pairings = _pairings(parts)
    if not pairings:
        raise InputError(f"The files {listing(part.name for part in parts)} do not form pairs. {_HOW}")
    named = [(options.source, 0), (options.target, 1), *zip(like, (0, 1), strict=False)]
    for name, place in [*named, *((name, 0) for name in sorted(SOURCE_NAMES))]:
        for groups in pairings:
            sides = sorted(groups[0], key=lambda side: (fold(side) == fold(name)) == place)
            if name and fold(sides[place]) == fold(name):
                return [_match_lines(each[sides[0]], each[sides[1]], tuple(sides)) for each in groups]
    likeliest = max(pairings, key=lambda groups: sum(map(is_header_word, groups[0])))
    first, second = sorted(likeliest[0])
    raise InputError(
        f"The sides are {quote(first)} and {quote(second)}. Name the one to translate from with "
        f"{option('source')}."
    )


def _pairings(parts: list[Sentences]) -> list[list[dict[str, Sentences]]]:
    """The ways to pair all files so that the paths of each pair differ in one piece: its side."""
    paths = [re.split(r"[/._-]", str(part.file.path)) for part in parts if part.file]
    width, pairings = min(map(len, paths)), []
    for position in [*range(-1, -width - 1, -1), *range(width)]:
        groups: dict[tuple[str, ...], dict[str, Sentences]] = {}
        for pieces, part in zip(paths, parts, strict=True):
            rest = list(pieces)
            side = rest.pop(position)
            groups.setdefault(tuple(rest), {})[side] = part
        two_sides = len({pieces[position] for pieces in paths}) == 2
        if two_sides and 2 * len(groups) == len(parts) == sum(map(len, groups.values())):
            pairings.append(list(groups.values()))
    return pairings


def _match_lines(source: Sentences, target: Sentences, names: tuple[str, ...] = ()) -> Pairs:
    sources, targets = source.rows, target.rows
    assert isinstance(sources, list)
    assert isinstance(targets, list)
    shorter = min(len(sources), len(targets))
    if any(sources[shorter:] + targets[shorter:]):  # blank lines at the end do no harm
        raise InputError(
            f"{source.name} has {count(len(sources), 'line')} and {target.name} has {len(targets):,}. "
            "Each line of the second must translate the same line of the first."
        )
    return Pairs(sources[:shorter], targets[:shorter], names)
