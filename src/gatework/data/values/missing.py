"""The ways in which a file says that a value is missing."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from gatework.base.wording import listing, option
from gatework.data.values.names import find_columns, fold

BLANKS = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "none", "null", "nil", "missing", "\\n", "缺失"}
    | {"?", "-", "--", "---", "–", "—", ".", "..", "...", "inf", "+inf", "-inf", "infinity", "-infinity"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
NINES = (99, 999, 9999, 99999, 999999)  # the usual codes, with either sign


def codes_by_column(codes: Sequence[str], columns: Iterable[str]) -> dict[str, list[str]]:
    """Each column's codes. A plain code holds for every column, and `COLUMN=CODE` for one."""
    found: dict[str, list[str]] = {column: [] for column in columns}
    for entry in codes:
        name, _, code = entry.rpartition("=")
        for column in find_columns(name, found, f"Check {option('missing')}.") if name else found:
            found[column].append(fold(code))
    return found


def blank_codes(
    numbers: dict[str, np.ndarray], codes: dict[str, list[str]], covariates: Iterable[str] = ()
) -> dict[str, np.ndarray]:
    """The columns with NaN in place of their numeric codes.

    Zero is an ordinary value of most covariates, such as a holiday flag. In those it counts as
    missing only in rows where another column has a code too, as on a day when trading was halted.
    """
    wanted = {name: _numeric(codes[name]) for name in numbers}
    hits = {name: np.isin(values, wanted[name]) for name, values in numbers.items() if wanted[name]}
    halted = np.any([hit for name, hit in hits.items() if name not in covariates], axis=0)
    for name in hits.keys() & covariates:
        hits[name] &= halted | (numbers[name] != 0)
    return numbers | {name: np.where(hit, np.nan, numbers[name]) for name, hit in hits.items()}


def suspect_codes(numbers: dict[str, np.ndarray]) -> list[str]:
    """Notes on whole numbers that sit alone, far beyond the rest of their column."""
    suspects: dict[int, dict[str, int]] = {}
    for name, values in numbers.items():
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if len(distinct) < 8:
            continue
        for ordered, times in ((distinct, counts[0]), (distinct[::-1], counts[-1])):
            extreme, near, further = ordered[[0, 1, min(20, 1 + len(distinct) // 4)]]
            nines = abs(extreme) in NINES
            if extreme % 1 == 0 and (times > 1 or nines) and abs(near - extreme) > 3 * abs(further - near):
                suspects.setdefault(int(extreme), {})[name] = times
    lone = [note for name, values in numbers.items() if (note := _lone_outlier(name, values, suspects))]
    return lone[:3] + [
        f"Check the value {code}: it occurs {sum(where.values()):,} times in {listing(where, 3)}, far from "
        f"the other values. If it means missing, say so with {option('missing', str(code))}."
        for code, where in list(suspects.items())[:3]
    ]


def _lone_outlier(name: str, values: np.ndarray, codes: Collection[int]) -> str:
    """A slipped decimal mark leaves one value ten times further out than all the others span."""
    known = np.sort(values[~np.isnan(values)])
    if len(known) < 20 or len(np.unique(known)) < 8:
        return ""
    for extreme, near, far in (known[[0, 1, -1]], known[[-1, -2, 0]]):
        if abs(extreme - near) > 10 * abs(near - far) and extreme not in codes:
            value = f"{extreme:.12g}"
            return (
                f"Check the value {value} in {listing([name])}: no other is beyond {near:.12g}. "
                f"If it is a slip, correct it, or name it with {option('missing', value)}."
            )
    return ""


def _numeric(codes: list[str]) -> list[float]:
    numbers = []
    for code in codes:
        try:
            numbers.append(float(code.replace(",", ".").replace("−", "-")))
        except ValueError:
            continue  # a text code, which is blanked when the column is parsed
    return numbers
