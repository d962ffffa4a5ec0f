"""Numbers as people write them."""

from collections.abc import Callable

import polars as pl

QUESTION = (
    "could have a decimal mark or a thousands mark{}. Say which with --decimal-comma or --decimal-point."
)

_BLANKS = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-"]
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_WITH_COMMA = r"^[-+]?(\d*,\d+([eE][-+]?\d+)?|[1-9]\d{0,2}(\.\d{3})+(,\d+)?)$"
_WITH_POINT = r"^[-+]?(\d*\.\d+([eE][-+]?\d+)?|[1-9]\d{0,2}(,\d{3})+(\.\d+)?)$"


def is_blank(cells: pl.Series) -> pl.Series:
    """Empty, or one of the usual words for a missing number or time."""
    if cells.dtype == pl.String:
        return cells.str.strip_chars().str.to_lowercase().is_in(_BLANKS).fill_null(True)
    return cells.fill_nan(None).is_null() if cells.dtype.is_float() else cells.is_null()


def comma_votes(cells: pl.Series) -> pl.Series:
    """True where a cell shows that the decimal mark is a comma, and False where it shows a point."""
    text = _tidy(cells.cast(pl.String))
    comma, point = text.str.contains(_WITH_COMMA), text.str.contains(_WITH_POINT)
    return comma.filter(comma != point)


def read_numbers(cells: pl.Series, plain_points: bool, decimal_comma: Callable[[int], bool]) -> pl.Series:
    """Null where a cell is no number. `decimal_comma` is asked, with a row, if one could be read either way.

    With `plain_points`, the file is of a kind where 1.234 is a little over one.
    """
    if cells.dtype != pl.String:
        return cells.cast(pl.Float64, strict=False).fill_nan(None)
    numbers = cells.cast(pl.Float64, strict=False).fill_nan(None)
    if numbers.null_count() == cells.null_count() and (plain_points or not cells.str.contains(_EITHER).any()):
        return numbers
    text = _tidy(cells)
    either = text.str.contains(_EITHER).fill_null(False)
    comma = text.str.contains(_WITH_COMMA).fill_null(False) & ~either
    doubtful = either & text.str.contains(",", literal=True) if plain_points and not comma.any() else either
    if doubtful.any() and decimal_comma(doubtful.arg_true()[0]):
        comma |= either
    cell = pl.lit(text)
    plain = (
        pl.when(comma).then(cell.str.replace_all(".", "", literal=True).str.replace(",", "."))
        .when(cell.str.contains(_WITH_POINT)).then(cell.str.replace_all(",", ""))
        .otherwise(cell)
    )  # fmt: skip
    return pl.select(plain.cast(pl.Float64, strict=False).fill_nan(None)).to_series()


def _tidy(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().str.replace("−", "-").str.replace_all(r"[\s'’](\d{3})\b", "$1")
