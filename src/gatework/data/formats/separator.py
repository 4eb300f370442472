"""Finding what separates the cells of a text file."""

import re

from gatework.data.formats.header import TOP_ROWS
from gatework.data.formats.quoting import NO_SEPARATOR, SPACES, without_quoted
from gatework.data.values.numbers import looks_like_number

_DIRECTIVES = re.compile(r'(?:```\w*\n)?(?:"?sep=(.)"?\n)?', re.IGNORECASE)  # a code fence; Excel's hint


def strip_directives(text: str) -> tuple[str, str | None]:
    """The text without a code fence or a `sep=` line, and the separator that such a line declares."""
    directives = _DIRECTIVES.match(text)
    assert directives  # every part is optional
    if directives[0]:  # blanked, not cut, so that line numbers hold
        text = "\n" * directives[0].count("\n") + text[directives.end() :].removesuffix("```")
    return text, directives[1]


def top_lines(text: str, size: int = 2**20) -> str:
    """The first lines: whole ones, unless a single line is longer than `size`."""
    lines = text[:size].split("\n", TOP_ROWS)
    cut = len(lines) > TOP_ROWS or (len(text) > size and len(lines) > 1)
    return "\n".join(lines[:-1] if cut else lines)


def find_separator(top: str) -> str:
    """The separator that runs unbroken through most lines. So one that the header lacks cannot win.

    CleverCSV's sniffer takes decimal commas for the separator in some tab-separated files.
    """
    lines = [line for line in without_quoted(top).split("\n") if line.strip()]
    words = {len(line.split(" ")) for line in lines}
    in_columns = len(words) == 1 and words != {1}
    if len(lines) > 1 and "," not in lines[0] and all(map(looks_like_number, lines[1:])) and not in_columns:
        return NO_SEPARATOR  # under a lone name, 1,5 is one number
    runs = {}
    for separator in "\t;|,":  # on a tie, the one that is rarest inside a value
        found = "".join("x" if separator in line else " " for line in lines)
        if found.count("x", len(found) // 2) > len(found) / 4:
            runs[separator] = max(map(len, found.split()))
    if runs:
        return max(runs, key=runs.__getitem__)
    rows = [line.split() for line in lines[len(lines) // 2 :]]
    if not rows or min(map(len, rows)) < 2:
        return NO_SEPARATOR
    if all(looks_like_number(row[-1]) for row in rows):
        return SPACES
    # With a word last, the rows must be alike, and mostly of numbers or quoted, as R writes them.
    values = [[cell == '""' or looks_like_number(cell) for cell in row[:40]] for row in rows]
    alike = len({*map(len, rows)}) == 1 and all(2 * sum(row) > len(row) for row in values)
    return SPACES if alike else NO_SEPARATOR


def separates_cells(top: str, separator: str) -> bool:
    """Whether most lines use a comma or the like between cells, and not as punctuation or in a number."""
    lines = [line for line in without_quoted(top).split("\n") if line.strip()]
    mark = re.escape(separator)
    between = re.compile(f'(?<!\\d){mark}(?! [^"])|{mark}(?![ \\d])|^\\d+{mark}\\d+{mark}')
    return separator == "\t" or 2 * sum(bool(between.search(line)) for line in lines) > len(lines)
