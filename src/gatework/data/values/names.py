"""Finding columns by name, however the name is typed."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from gatework.base.errors import InputError
from gatework.base.wording import listing, quote

Names = str | Sequence[str] | None


def fold(text: object) -> str:
    """Text without the differences that people do not see: case, width, accent encoding, spacing."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def words(name: str) -> list[str]:
    """`StoreID` and `store_id` both give ["store", "id"]."""
    return re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def find_columns(wanted: Names, columns: Iterable[str], remedy: str) -> list[str]:
    """The columns that `wanted` names. A name that fits no column may be a list with commas."""
    names = [wanted] if isinstance(wanted, str | int) else list(wanted or ())
    if not names:
        return []
    exact = dict.fromkeys(columns)
    loose: dict[str, list[str]] = {}
    for column in exact:
        loose.setdefault(column_key(column), []).append(column)

    def find(name: str) -> list[str]:
        matches = [name] if name in exact else loose.get(column_key(name), [])
        if len(matches) == 1:
            return matches
        if not matches and "," in name:
            return [column for part in name.split(",") for column in find(part.strip())]
        close = matches or difflib.get_close_matches(name, list(exact)[:2000], n=1)
        guess = f" Did you mean {quote(close[0])}?" if close else ""
        raise InputError(
            f"There is no column {quote(name)}.{guess} The columns are {listing(exact, 20)}. {remedy}"
        )

    return list(dict.fromkeys(column for name in names for column in find(str(name))))


def says(given: Names, keyword: str) -> bool:
    """Whether an option holds just a keyword such as "all". The command line passes a list of one."""
    names = [given] if isinstance(given, str | int) else given or ()
    return [fold(name) for name in names] == [keyword]


def column_key(name: str) -> str:
    """The same for names that differ only in case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]", "", fold(name))
