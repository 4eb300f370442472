"""How tags mark spans. Whichever scheme a file uses, the network learns BIOES, and answers in the file's."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np

from gatework.base.errors import InputError
from gatework.base.wording import listing, option

MOST_LABELS = 1000
_SPAN_TAG = re.compile(r"([BIMELSU])(?:[-_](.+))?|O", re.IGNORECASE)
_ROLES = dict(zip("BIMELSU", "BIIEESS", strict=True))


class Span(NamedTuple):
    """The words `start` to `stop - 1` of a sentence."""

    start: int
    stop: int
    type: str


@lru_cache(maxsize=4 * MOST_LABELS)
def _parse(tag: str) -> tuple[str, str]:
    """The role, among B, I, E, S and O, and the type."""
    found = _SPAN_TAG.fullmatch(tag)
    return (_ROLES[found[1].upper()], found[2] or "") if found and found[1] else ("O", "")


def spans_of(tags: Iterable[str]) -> list[Span]:
    """By conlleval's rules: a tag that cannot continue a span, such as I-PER after O, starts one."""
    spans: list[Span] = []
    start, current = 0, None
    for position, (role, kind) in enumerate([*map(_parse, tags), ("O", "")]):
        if current is not None and (role in "BSO" or kind != current):
            spans.append(Span(start, position, current))
            current = None
        if current is None and role != "O":
            start, current = position, kind
        if role in "ES":
            spans.append(Span(start, position + 1, kind))
            current = None
    return spans


def marks_spans(tags: Iterable[str]) -> bool:
    """Whether these distinct tags are those of a span scheme. A mixture of both kinds is refused."""
    matches = {tag: _SPAN_TAG.fullmatch(tag) for tag in tags}
    typed = [tag for tag, found in matches.items() if found and found[2]]
    others = sorted(tag for tag, found in matches.items() if not found)
    if others and len(matches) > 2 * len(others) and any(_parse(tag)[0] in "BI" for tag in typed):
        raise InputError(
            f"Most tags mark spans, as {listing(sorted(typed)[:2])} do, but not {listing(others)}. "
            "Give each a prefix such as B- or I-, or write the letter O outside spans."
        )
    return not others and (bool(typed) or ("B" in matches and "U" not in matches and "L" not in matches))


@dataclass(frozen=True)
class Scheme:
    """The network's labels, and the tags that they stand for.

    Attributes:
        name: "plain" where tags mark no spans. In "IOB1", B only parts two spans of one type.
        types: The plain tags, or the types of span.
        letters: Those of the first, an inner, the last and the only word of a span.
        separator: Between a letter and a type.
        outside: The tag of a word outside all spans, or "" if spans cover every sentence.
    """

    name: Literal["plain", "IOB1", "IOB2", "BIOES"]
    types: tuple[str, ...]
    letters: Annotated[str, msgspec.Meta(min_length=4, max_length=4)] = "BIES"
    separator: str = "-"
    outside: str = "O"

    @classmethod
    def of(cls, tags: Sequence[Sequence[str]], earlier: "Scheme | None" = None) -> "Scheme":
        """From each sentence's tags. An `earlier` scheme keeps its labels, and gains any new ones."""
        counts = Counter(tag for sentence in tags for tag in sentence)
        if earlier:
            earlier.check(counts)
        scheme = earlier or (cls._of_spans(tags, counts) if marks_spans(counts) else cls("plain", ()))
        types = {kind for role, kind in map(_parse, counts) if role != "O"} if scheme.has_spans else {*counts}
        scheme = replace(scheme, types=(*scheme.types, *sorted(types - {*scheme.types})))
        if scheme.has_spans and any(_parse(tag)[0] == "O" for tag in counts):
            scheme = replace(scheme, outside=scheme.outside or "O")
        if len(scheme) > MOST_LABELS:
            raise InputError(
                f"The tags, such as {listing(counts, 3)}, need {len(scheme):,} labels, and the limit is "
                f"{MOST_LABELS:,}. Name the column of tags with {option('label')}."
            )
        return scheme

    @classmethod
    def _of_spans(cls, tags: Sequence[Sequence[str]], counts: Counter[str]) -> "Scheme":
        known = [tag for tag, _ in counts.most_common()]
        letter = {_parse(tag)[0]: tag[0] for tag in reversed(known)}
        separator, outside = next((tag[1] for tag in known if len(tag) > 1), "-"), letter.get("O", "")
        begin, inside = letter.get("B", "B"), letter.get("I", "I")
        if "E" in letter or "S" in letter:
            letters = begin + inside + letter.get("E", inside) + letter.get("S", begin)
            return cls("BIOES", (), letters, separator, outside)
        opening = Counter(_parse(each[span.start])[0] for each in tags for span in spans_of(each))
        name: Literal["IOB1", "IOB2"] = "IOB1" if opening["I"] > opening["B"] else "IOB2"
        return cls(name, (), begin + inside + inside + begin, separator, outside)

    @property
    def has_spans(self) -> bool:
        return self.name != "plain"

    def __len__(self) -> int:
        """The number of labels: with spans, O and then B, I, E and S for each type."""
        return 1 + 4 * len(self.types) if self.has_spans else len(self.types)

    def check(self, tags: Iterable[str]) -> None:
        """Refuse distinct `tags` that are of another kind than the model's."""
        tags = sorted(tags)
        if {*tags} <= {*self.tags, *self.types}:
            return
        if marks_spans(tags) != self.has_spans:
            raise InputError(
                f"The model's tags are like {listing(dict.fromkeys(self.tags), 3)}, but these are like "
                f"{listing(tags, 3)}. Check the file, or name its column of tags with {option('label')}."
            )

    @property
    def tags(self) -> list[str]:
        """The tag of each label, where no span of the same type comes just before."""
        if not self.has_spans:
            return [*self.types]
        letters = self.letters[1] * 4 if self.name == "IOB1" else self.letters
        return [self.outside or "O", *(self._tag(letter, kind) for kind in self.types for letter in letters)]

    def parting_tag(self, label: int) -> str:
        """In IOB1, the tag of a span's first word where one of the same type ends just before."""
        return self._tag(self.letters[0], self.types[(label - 1) // 4])

    def encode(self, tags: Sequence[Sequence[str]]) -> np.ndarray:
        """The labels of all the sentences' words, one after another."""
        index = {kind: number for number, kind in enumerate(self.types)}
        if not self.has_spans:
            return np.array([index[tag] for sentence in tags for tag in sentence])
        labels: list[int] = []
        for sentence in tags:
            own = [0] * len(sentence)
            for start, stop, kind in spans_of(sentence):
                b, i, e, s = range(1 + 4 * index[kind], 5 + 4 * index[kind])
                own[start:stop] = [s] if stop - start == 1 else [b, *[i] * (stop - start - 2), e]
            labels += own
        return np.array(labels)

    def decode(self, labels: np.ndarray, lengths: np.ndarray) -> list[list[str]]:
        """The reverse of `encode`, for sentences of these lengths."""
        tags, stops = np.array(self.tags, object)[labels], lengths.cumsum()
        if self.name == "IOB1":
            kinds = (labels - 1) // 4
            touches = (kinds >= 0) & (kinds == np.roll(kinds, 1)) & np.isin(labels % 4, (0, 1))
            touches[(stops - lengths)[lengths > 0]] = False
            tags[touches] = [*map(self.parting_tag, labels[touches])]
        flat = tags.tolist()
        return [
            flat[stop - length : stop] for stop, length in zip(stops.tolist(), lengths.tolist(), strict=True)
        ]

    def allowed(self) -> np.ndarray:
        """(K + 1, K + 1): whether a column's label may follow a row's. Index 0 is a sentence's edge."""
        if not self.has_spans:
            return np.ones((len(self) + 1,) * 2, bool)
        roles = np.array([*"OO", *"BIES" * len(self.types)])
        kinds = (np.arange(len(roles)) - 2) // 4
        is_open, continues = np.isin(roles, [*"BI"])[:, None], np.isin(roles, [*"IE"])
        allowed = np.where(is_open, continues & (kinds[:, None] == kinds), ~continues)
        allowed[:, 1] &= bool(self.outside)
        return allowed

    def _tag(self, letter: str, kind: str) -> str:
        return f"{letter}{self.separator}{kind}" if kind else letter
