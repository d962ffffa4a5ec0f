"""Adds up rows without times, in bounded memory."""

import io
import tempfile
from collections.abc import Iterator

import polars as pl

from segue.events import MAX_AMOUNT

HELD_ROWS = 500_000
PARTS = 32

_KEY = ["user", "track", "action"]
_HASH = "hash"


class UndatedSums:
    """Past `HELD_ROWS`, rows go to a temporary file, in parts by hash that can each be summed alone."""

    def __init__(self) -> None:
        self._held: list[pl.DataFrame] = []
        self._spill: io.BufferedRandom | None = None
        self._pieces: list[list[tuple[int, int]]] = [[] for _ in range(PARTS)]

    def add(self, events: pl.DataFrame) -> None:
        self._held.append(events.with_columns(events.select(_KEY).hash_rows().alias(_HASH)))
        if sum(map(len, self._held)) > HELD_ROWS:
            self._write_out()

    def sums(self) -> Iterator[pl.DataFrame]:
        if self._spill is None:
            yield from [_summed(pl.concat(self._held))] if self._held else []
            return
        self._write_out()
        for pieces in filter(None, self._pieces):
            yield _summed(pl.concat(self._read_back(start, size) for start, size in pieces))

    def close(self) -> None:
        if self._spill is not None:
            self._spill.close()

    def _write_out(self) -> None:
        if not self._held:
            return
        self._spill = self._spill or tempfile.TemporaryFile(prefix="segue-")  # noqa: SIM115
        rows, self._held = pl.concat(self._held).with_columns(part=pl.col(_HASH) % PARTS), []
        for (part,), piece in rows.partition_by("part", as_dict=True, include_key=False).items():
            start = self._spill.tell()
            self._pieces[part].append((start, self._spill.write(piece.write_ipc_stream(None).getbuffer())))

    def _read_back(self, start: int, size: int) -> pl.DataFrame:
        assert self._spill is not None
        self._spill.seek(start)
        return pl.read_ipc_stream(self._spill.read(size))


def _summed(rows: pl.DataFrame) -> pl.DataFrame:
    """Ratings do not add up: as with any copies of one event, the larger stands."""
    repeated = rows[_HASH].is_duplicated()
    rows = rows.drop(_HASH)
    if not repeated.any():
        return rows
    groups = rows.filter(repeated).group_by(_KEY, maintain_order=True)
    sums = groups.agg(
        pl.first("time"), pl.max("amount"), pl.col("title", "artist").max(), total=pl.sum("amount")
    )
    amount = pl.when(pl.col("action") == "rate").then("amount").otherwise(pl.col("total").clip(0, MAX_AMOUNT))
    return pl.concat([rows.filter(~repeated), sums.with_columns(amount=amount).drop("total")])
