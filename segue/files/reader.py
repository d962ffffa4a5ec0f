"""Files in, valid events out."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from segue.errors import InvalidFile
from segue.files.findings import BadRows
from segue.files.options import FileOptions
from segue.settings import Settings

USUAL = {
    "user": ("user", "userid"),
    "track": ("track", "trackid", "songid", "itemid", "movieid", "artistid"),
    "action": ("action",),
    "time": ("time", "timestamp"),
    "count": ("count", "plays", "weight"),
    "rating": ("rating",),
    "title": ("title",),
    "artist": ("artist",),
}


class EventFiles:
    """The events in some files."""

    def __init__(self, paths: Iterable[str | Path], options: FileOptions, settings: Settings) -> None:
        self._paths = [Path(path) for path in paths]
        self._options = options
        self.layouts = [str(path) for path in self._paths]
        self.bad_rows = BadRows()
        self.left_out: Counter[str] = Counter()
        self.fraction_read: float | None = None

    def directives(self) -> Iterator[bytes]:
        return iter(())

    def batches(self) -> Iterator[pl.DataFrame]:
        yield from self.read().iter_slices(100_000)

    def read(self) -> pl.DataFrame:
        events = pl.concat(self._events(path) for path in self._paths)
        undated = events.filter(time=0).group_by("user", "track", "action", "time", maintain_order=True)
        summed = undated.agg(pl.sum("amount"), pl.first("title", "artist"))
        return pl.concat([events.filter(pl.col("time") > 0), summed])

    def _events(self, path: Path) -> pl.DataFrame:
        if path.suffix == ".jsonl":
            rows = pl.read_ndjson(path, infer_schema_length=None).cast(pl.String)
        else:
            with path.open("rb") as file:
                separator = "\t" if b"\t" in file.readline() else ","
            rows = pl.read_csv(path, separator=separator, infer_schema=False)
        names = {name.lower().replace("_", ""): name for name in rows.columns}
        taken = {
            role: getattr(self._options, role) or next((names[n] for n in usual if n in names), None)
            for role, usual in USUAL.items()
        }
        if not taken["user"] or not taken["track"]:
            raise InvalidFile(f"{path}: name the columns with --user and --track.")
        cell = {role: pl.col(name) if name else pl.lit(None, pl.String) for role, name in taken.items()}
        number = cell["time"].cast(pl.Float64, strict=False)
        iso = cell["time"].str.to_datetime("%+", time_unit="us", strict=False).dt.epoch("us")
        unix = (number * pl.when(number < 1e11).then(1e6).otherwise(1e3)).round().cast(pl.Int64)
        return rows.select(
            user=cell["user"],
            track=cell["track"],
            action=cell["action"].fill_null("rate" if taken["rating"] else "play"),
            time=pl.coalesce(unix, iso, 0),
            amount=pl.coalesce(cell["rating"], cell["count"]).cast(pl.Float64).fill_null(1),
            title=cell["title"],
            artist=cell["artist"],
        )
