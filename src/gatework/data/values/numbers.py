"""Numbers as people write them: 1.234,5 and (12) and $1,200 and 86 %.

A column of a million values has only a few shapes, such as `9,999.99`. Each shape is studied once.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pandas as pd

from gatework.base.errors import InputError
from gatework.base.wording import cell, option
from gatework.data.values.missing import BLANKS
from gatework.data.values.names import fold

_TO_SHAPE = str.maketrans("012345678−–’", "999999999--'")
_TO_PLAIN = str.maketrans("−–", "--", ".,'’ ")
_SHAPE = re.compile(
    r"\s*(?P<bracket>\()?(?P<sign>[-+]?) ?(?P<currency>(?:[A-Z]{0,2}\$|[€£¥₹₽₩])?) ?(?P<inner>-?)"
    r"(?P<body>(?P<digits>[.,]9+|9(?:[9.,']| 9)*)(?:[eE][-+]?9+)?)(?P<trailing>-?)"
    r" ?(?P<unit>(?:(?:[^\W\d_]|[%‰°$€£¥₹₽₩])[^\s9()]{0,6}(?:(?<=m)9)?)?)(?(bracket)\))\s*"
)
_DIGITS = {
    mark: re.compile(rf"(?:9{{1,3}}(?:[{group}' ]9{{2,3}})*[{group}' ]999|9*)(?:[{mark}]9*)?")
    for mark, group in (".,", ",.")
}
_CURRENCY = re.compile(r"[A-Z]{0,2}\$|[€£¥₹₽₩]")  # one may be left off some cells; the % of 50% may not
_MAGNITUDES = {"k": 1e3, "m": 1e6, "b": 1e9, "bn": 1e9, "t": 1e12}


@dataclass(frozen=True)
class _Shape:
    start: int = 0
    end: int = 0
    negative: bool = False
    currency: str = ""
    unit: str = ""
    attached: bool = False  # whether the unit follows the digits without a space
    marks: str = ""  # the decimal marks under which this is a number
    doubtful: bool = False  # whether its value depends on the mark, as with 1,234


@dataclass(frozen=True, eq=False)
class Numbers:
    """A column as numbers."""

    values: np.ndarray  # (rows,) float64; NaN where missing or not a number
    complaint: str = ""  # names the first cell that is neither, if there is one


def looks_like_number(text: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return len(text) < 60 and bool(_study(unicodedata.normalize("NFKC", text).translate(_TO_SHAPE)).marks)


def read_numbers(
    columns: Mapping[str, pd.Series],
    codes: Mapping[str, Collection[str]] | None = None,
    decimal: str | None = None,
    usual: str | None = None,
    wary: bool = False,
) -> tuple[dict[str, Numbers], str | None]:
    """Convert the columns that mostly hold numbers. Also returns the decimal mark that was found.

    Args:
        columns: By name.
        codes: For each column, further texts that mean missing.
        decimal: The mark, if the user has named it. Otherwise it is what the column shows, what the other
            columns show, or `usual`.
        usual: The mark that the file's format implies.
        wary: Whether a column that hints at thousands overrules a `usual` point, and is refused as doubtful.
    """
    numbers, texts = {}, {}
    for name, column in columns.items():
        if column.dtype == object:
            column = column.infer_objects()
        if column.dtype.kind in "biuf":
            values = column.to_numpy(np.float64, na_value=np.nan)
            numbers[name] = Numbers(np.where(np.isinf(values), np.nan, values))
        elif column.dtype.kind in "OU" and _may_be_numbers(
            column, blanks := BLANKS | {*(codes or {}).get(name, ())}
        ):
            texts[name] = _TextColumn(column, blanks)
    shown = {text.mark for text in texts.values()} - {None}
    wary = wary and not shown
    common = decimal or (shown.pop() if len(shown) == 1 else usual)
    for name, text in texts.items():
        guessed = None if text.hints_at_points_for_thousands and wary and common == "." else common
        if converted := text.convert(decimal or text.mark or guessed):
            numbers[name] = converted
    return {name: numbers[name] for name in columns if name in numbers}, common


def _may_be_numbers(column: pd.Series, blanks: Collection[str]) -> bool:
    """A quick look, so that a column of prose is not studied cell by cell."""
    cells = np.asarray(column.array[:: len(column) // 30 + 1], object)
    sample = [text for entry in cells if (text := fold(entry)) not in blanks]
    return not sample or 4 * sum(map(looks_like_number, sample)) >= len(sample)


@lru_cache(maxsize=1024)
def _study(shape: str) -> _Shape:
    match = _SHAPE.fullmatch(shape)
    if not match:
        return _Shape()
    marks = "".join(mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(match["digits"]))
    negative = bool(match["bracket"]) or "-" in match["sign"] + match["inner"] + match["trailing"]
    doubtful = len(marks) == 2 and bool({*".,"} & {*match["digits"]})
    currency, unit = match["currency"], match["unit"]
    if not currency and (symbol := re.search(f"(?:{_CURRENCY.pattern})$", unit)):
        currency, unit = symbol[0], unit[: symbol.start()]
    attached = match.start("unit") == match.end("body")
    return _Shape(*match.span("body"), negative, currency, unit, attached, marks, doubtful)


class _TextColumn:
    """A column of text, as its distinct cells and their distinct shapes."""

    def __init__(self, column: pd.Series, blanks: Collection[str]) -> None:
        self.column, self.blanks = column, blanks
        self.cell_of_row, distinct = pd.factorize(column)
        cells = distinct.to_numpy(object)
        # A workbook's column may hold true numbers beside text. Their point is not in doubt.
        # By way of Decimal, a whole number too large for a float is infinite and not an error.
        self.typed = {
            i: float(Decimal(c)) for i, c in enumerate(cells) if isinstance(c, int | float | Decimal)
        }
        joined = unicodedata.normalize("NFKC", "\0".join([str(c).replace("\0", "") for c in cells]))
        self.cells = joined.split("\0")
        self.shape_of_cell, shapes = pd.factorize(np.array(joined.translate(_TO_SHAPE).split("\0"), object))
        self.shapes = [_study(shape) if len(shape) < 60 else _Shape() for shape in shapes]

        # As in 985 beside 1.008. Decimals would have other lengths too, or no bare hundreds.
        bodies = {shape[s.start : s.end] for shape, s in zip(shapes, self.shapes, strict=True) if s.marks}
        self.hints_at_points_for_thousands = (
            {"999", "9.999"} <= bodies <= {"9", "99", "999", "9.999", "99.999"}
        )
        marks: Counter[str] = Counter()
        self.units: Counter[str] = Counter({"": len(self.typed)})
        self.currencies: Counter[str] = Counter()
        written = np.delete(self.shape_of_cell, list(self.typed))
        for shape, times in zip(self.shapes, np.bincount(written, minlength=len(shapes)), strict=True):
            if shape.marks and times:
                self.units[shape.unit] += times
                self.currencies[shape.currency] += times * bool(shape.currency)
                marks[shape.marks] += times
        for mark in ".,":  # no one groups thousands as 0,123
            marks[mark] += bool(re.search(rf"(?<![\d.,])0[{mark}]\d", joined))
        self.mark = max(".,", key=marks.__getitem__) if marks["."] != marks[","] else None

    def convert(self, mark: str | None) -> Numbers | None:
        """None if most cells are not numbers."""
        if mark is None:
            self._refuse_doubt()
        mark = mark or "."
        numeric = self._per_cell([mark in shape.marks for shape in self.shapes])
        spans = [slice(s.start, s.end) if mark in s.marks else None for s in self.shapes]
        bodies = "\0".join(
            [
                text[span] if (span := spans[i]) else "nan"
                for text, i in zip(self.cells, self.shape_of_cell.tolist(), strict=True)
            ]
        )
        plain = bodies.translate(_TO_PLAIN | {ord(mark): ord(".")})
        values = np.array(plain.split("\0"), np.float64)
        values[self._per_cell([shape.negative for shape in self.shapes])] *= -1
        values[list(self.typed)], numeric[list(self.typed)] = list(self.typed.values()), True
        good = numeric & self._apply_units(values)
        values[~good | np.isinf(values)] = np.nan
        stray = ~good
        stray[~good] = [fold(self.cells[i]) not in self.blanks for i in np.flatnonzero(~good)]
        # A column that mixes currencies is still one of numbers, but `1949 Jan, 1949 Feb` is not.
        numeric &= good | self._per_cell([shape.unit in ("", "%") for shape in self.shapes])
        # An empty cell has the code -1, which picks the appended entry.
        stray, numeric = (np.append(each, False)[self.cell_of_row] for each in (stray, numeric))
        if (stray & ~numeric).sum() > numeric.sum():
            return None
        complaint = cell(self.column, int(stray.argmax())) if stray.any() else ""
        return Numbers(np.append(values, np.nan)[self.cell_of_row], complaint)

    def _apply_units(self, values: np.ndarray) -> np.ndarray:
        """Multiply out any K and M in `values`. Returns which cells agree with the column's unit."""
        factors = self._magnitudes()
        unit = "" if factors else max(self.units, key=self.units.__getitem__)
        currency = max(self.currencies, key=self.currencies.__getitem__, default="")
        if factors:  # rounded, so that 1.1M is not 1100000.0000000002
            values *= np.array([factors.get(shape.unit, 1.0) for shape in self.shapes])[self.shape_of_cell]
            np.copyto(values, values.round(), where=np.abs(values - values.round()) < 1e-15 * np.abs(values))
        same = [s.currency in ("", currency) and (s.unit == unit or s.unit in factors) for s in self.shapes]
        bare = self._per_cell([not shape.unit and not shape.currency for shape in self.shapes])
        return self._per_cell(same) | (bare & (values == 0))

    def _magnitudes(self) -> dict[str, float]:
        """The suffixes that mean thousands, millions and so on. Alone, `m` is metres and `300 K` kelvin."""
        found = {unit: _MAGNITUDES[unit.lower()] for unit in self.units if unit.lower() in _MAGNITUDES}
        if len({*found.values()}) != 1:
            return found
        suffix = next(iter(found))
        attached = all(shape.attached for shape in self.shapes if shape.unit in found)
        kelvin = suffix == "K" and re.search("temp|kelvin", fold(self.column.name))
        usual = suffix in ("K", "M", "B", "bn") or (suffix == "k" and self.units["k"] >= self.units[""])
        return found if attached and usual and not kelvin else {}

    def _refuse_doubt(self) -> None:
        doubtful = self._per_cell([shape.doubtful for shape in self.shapes])
        doubtful[list(self.typed)] = False
        if doubtful.any():
            row = int(np.argmax(self.cell_of_row == doubtful.argmax()))
            raise InputError(
                f"{cell(self.column, row)}, where the mark could set off decimals or thousands. "
                f"Give the decimal mark, a point or a comma, with {option('decimal')}."
            )

    def _per_cell(self, per_shape: list[bool]) -> np.ndarray:
        return np.array(per_shape)[self.shape_of_cell]
