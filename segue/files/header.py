"""Finds the separator and the header of a text table, below any title or comments."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from segue.files.names import KNOWN, key

SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars", "::": "::", " ": "spaces"}
HEADER_LINES = 100

_COMMENT = ("#", "+ACM-")  # Libre.fm writes its # in UTF-7.
_TIME = re.compile(r"\d\d:\d\d|\b\d{9,}\b")
_NUMERIC = re.compile(r"[-+]?\d[\d.,:/ TZ+-]*")


class Header(NamedTuple):
    """Rows start after line `above`. Without a header, the columns are named by their numbers."""

    separator: str
    columns: list[str]
    above: int
    present: bool


def find_header(lines: list[str], given: Collection[str]) -> Header:
    """The header is the line with the most usual or `given` names, or else the first of the usual width."""
    known = KNOWN | {key(part) for name in given for part in name.split("+") if not part.isdecimal()} - {""}
    numbered = any(name.isdecimal() for name in given)
    split = {separator: [split_line(line, separator) for line in lines] for separator in SEPARATORS}
    widths = {separator: _usual_width(rows, lines) for separator, rows in split.items()}
    best, most = None, 0
    for separator, rows in split.items():
        # Spaces are common inside cells, and a title often has words such as "user" and "plays".
        if separator == " " and (best or any(widths[other][0] for other in SEPARATORS if other != " ")):
            continue
        for number, cells in enumerate(rows):
            names = len({key(cell) for cell in cells if key(cell) in known})
            if names > max(most, 1) and not _TIME.search(lines[number]):
                best, most = (separator, number), names
            # Numbers suggest that there is no header, so a later row that resembles one is a row.
            if numbered and _is_row(cells, lines[number], widths[separator][1]):
                break
    if best:
        separator, number = best
        return Header(separator, _distinct(split[separator][number]), number + 1, True)

    separator = max(SEPARATORS, key=lambda s: (widths[s][0] > 0 and s != " ", widths[s]))
    width = widths[separator][1]
    fitting = [(n, cells) for n, cells in enumerate(split[separator]) if _is_row(cells, lines[n], width)]
    if not fitting:
        return Header(separator, ["1"], 0, False)
    (number, cells), *below = fitting
    numeric_below = any(_NUMERIC.fullmatch(cell) for _, row in below for cell in row)
    named = not numbered and any(key(cell) in known for cell in cells)
    if not any(map(_NUMERIC.fullmatch, cells)) and (numeric_below or named):
        return Header(separator, _distinct(cells), number + 1, True)
    comments = next((n for n, line in enumerate(lines) if not line.startswith(_COMMENT)), 0)
    return Header(separator, [str(n + 1) for n in range(width)], comments, False)


def split_line(line: str, separator: str) -> list[str]:
    """The cells of one line. Quotes that do not wrap a whole cell are taken as they stand."""
    if '"' in line and len(separator) == 1:
        for text in (line, re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line) if '" ' in line else line):
            with suppress(csv.Error):
                cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
                return [cell.strip() for cell in cells]
    return [cell.strip() for cell in line.split(separator)]


def _is_row(cells: list[str], line: str, width: int) -> bool:
    return len(cells) == width and sum(map(bool, cells)) > 1 and not line.startswith(_COMMENT)


def _usual_width(rows: list[list[str]], lines: list[str]) -> tuple[int, int]:
    """How many rows have the commonest width over 1, and that width. They must be at least half of all."""
    widths = [len(cells) for cells, line in zip(rows, lines, strict=True) if line.strip()]
    counted = Counter(width for width in widths if width > 1).most_common(1)
    width, count = counted[0] if counted else (1, 0)
    return (count, width) if 2 * count >= len(widths) else (0, width)


def _distinct(cells: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        # Polars would take * and ^...$ for patterns.
        usable = cell not in names and not re.fullmatch(r"|\*|\^.*\$", cell)
        names[cell if usable else f"{cell} (column {number})".strip()] = None
    return list(names)
