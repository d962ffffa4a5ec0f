"""Dates as people write them, taken apart."""

from datetime import UTC, datetime, timedelta

import polars as pl

QUESTION = "could have the day or the month first{}. Say which with --day-first or --month-first."
OFFSET = r"[-+][01]?\d(?::?[0-5]\d)?"

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_MONTH_NUMBERS = {name[:length]: n for n, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)}
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s*"
_CLOCK = (
    r"(?:t|,?\s+(?:at\s+)?|[_:])(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?"
    rf"\s*(?:(?<half>[ap])\.?m\.?)?\s*(?<utc>z|utc|gmt)?\s*(?<offset>{OFFSET})?(?:\s*utc|\s*\([^()]*\))?"
)
_PART = r"(\d+|[a-z]+)(?:st|nd|rd|th)?"
_SPELLING = rf"^{_PART}[-/.,\s]+{_PART}[-/.,\s]+(\d+)\.?(?:{_CLOCK})?$".replace(r"\d", "[0-9]")
_COMPACT = r"^(\d{4})(\d\d)(\d\d)[t_ ]?(\d\d)(\d\d)(\d\d)"
_YEAR_LAST = rf"^([a-z]+\s+\d\d?)\s+(\d\d:\d\d:\d\d(?:\s+(?:utc|gmt|{OFFSET}))?)\s+(\d{{4}})$"
_FIRST_YEAR = 1970


def date_parts(cells: pl.Series) -> pl.DataFrame:
    """The parts of each date. `day_first` is null where the order is not in doubt or cannot be told."""
    text = pl.first().str.strip_chars().str.to_lowercase().str.replace(_WEEKDAY, "")
    text = text.str.replace(_COMPACT, "$1-$2-$3 $4:$5:$6").str.replace(_YEAR_LAST, "$1 $3 $2")
    parts = cells.to_frame().select(text.str.extract_groups(_SPELLING).struct.unnest())
    a, b, c = (pl.col(name).cast(pl.Int32, strict=False) for name in "123")
    named_a, named_b = (
        pl.col(name).replace_strict(_MONTH_NUMBERS, default=None, return_dtype=pl.Int32) for name in "12"
    )
    year_first = pl.col("1").str.contains(r"^\d{4}$")
    year = pl.when(year_first).then(a).when(pl.col("3").str.len_bytes().is_in([2, 4])).then(c)
    parts = parts.with_columns(
        year=pl.when(year < 100).then(_FIRST_YEAR + (year - _FIRST_YEAR) % 100).otherwise(year),
        month=pl.when(named_a.is_not_null()).then(named_a).otherwise(pl.coalesce(named_b, b)),
        day=pl.when(year_first).then(c).when(named_a.is_not_null()).then(b).otherwise(a),
        in_doubt=(~year_first & a.is_not_null() & b.is_not_null() & (a != b)).fill_null(False),
    )
    month, day = pl.col("month"), pl.col("day")
    told = pl.col("in_doubt") & ((day > 12) != (month > 12)) & (day <= 31) & (month <= 31)
    return parts.with_columns(day_first=pl.when(told).then(day > 12))


def short_dates(cells: pl.Series) -> pl.DataFrame:
    """Each `cell` like 24-03-14, and whether it is a past date with the year `first`, and with it `last`."""
    pattern = r"^\s*([0-9]{2})[-/. ]([0-9]{1,2})[-/. ]([0-9]{1,2})(?:$|[^0-9:])"
    parts = pl.col("cell").str.extract_groups(pattern).struct.unnest()
    found = cells.cast(pl.String).to_frame("cell").with_columns(parts).drop_nulls()
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).date()

    def past(*order: str) -> pl.Expr:
        date = pl.concat_str(order, separator="-").str.to_date("%y-%m-%d", strict=False)
        return (date <= tomorrow).fill_null(False)

    return found.select("cell", first=past("1", "2", "3"), last=past("3", "2", "1") | past("3", "1", "2"))


def wall_times(parts: pl.DataFrame, day_first: bool | None) -> pl.Series:
    """Microseconds on the clock that the dates state. With None, each date's own order is taken."""
    order = pl.col("day_first").fill_null(True) if day_first is None else pl.lit(day_first)
    swap = pl.col("in_doubt") & ~order
    month, day = pl.when(swap).then("day").otherwise("month"), pl.when(swap).then("month").otherwise("day")
    date = pl.concat_str("year", month, day, separator="-").str.to_date("%Y-%m-%d", strict=False)
    hour, minute, second = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute", "second"))
    valid = (hour < pl.when(pl.col("half").is_null()).then(24).otherwise(13)) & (minute < 60) & (second < 61)
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "p"))
    fraction = pl.col("fraction").str.pad_end(6, "0").str.slice(0, 6).cast(pl.Int64).fill_null(0)
    seconds = ((date.cast(pl.Int64) * 24 + hour) * 60 + minute) * 60 + second
    return parts.select(pl.when(valid).then(seconds * 1_000_000 + fraction)).to_series()


def offsets(text: pl.Series) -> pl.Series:
    """+02:00, +0200 and +2 in microseconds. Null where there is none."""
    parts = text.str.extract_groups(r"^([-+])(\d\d?):?(\d\d)?$").struct.unnest()
    minutes = pl.col("2").cast(pl.Int64) * 60 + pl.col("3").cast(pl.Int64).fill_null(0)
    return parts.select(
        pl.when(pl.col("1") == "-").then(-minutes).otherwise(minutes) * 60_000_000
    ).to_series()
