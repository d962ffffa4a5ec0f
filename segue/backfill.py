"""Sends a table of events through Kafka, no faster than the stream applies them."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import polars as pl

from segue.events import UNDATED
from segue.sender import RECORD_BYTES, Sender
from segue.store import Store
from segue.store.progress import Partition

# Few enough that a live listener's event never waits behind much, and that the embedded broker, which
# keeps 5 MiB a partition, drops nothing.
RECORDS_A_ROUND = 6
_PAUSE_REFITS_SECONDS = 10


class Backfill:
    """`on_wait` is called often while the stream works."""

    def __init__(self, store: Store, on_wait: Callable[[], None] = lambda: None) -> None:
        self._store = store
        self._sender = Sender(store.settings)
        self._on_wait = on_wait
        self._round = 0
        self._previous: Mapping[Partition, int] = {}
        self.events = 0

    def run(self, frames: Iterable[pl.DataFrame]) -> None:
        """Return once every event is in its user's history and lists."""
        with self._store.reaching():
            self._store.progress.mark_importing(_PAUSE_REFITS_SECONDS)
            try:
                for frame in frames:
                    for record, events in records(frame):
                        self._send(record)
                        self.events += events
                self._sender.flush()
                self._wait_for(self._sender.ends)
            finally:
                self._sender.close()
                self._store.progress.mark_importing(0)

    def _send(self, record: bytes) -> None:
        self._sender.send_record(record)
        self._round += 1
        if self._round == RECORDS_A_ROUND:  # The stream works on one round while the next is made.
            self._sender.flush()
            self._wait_for(self._previous)
            self._round, self._previous = 0, self._sender.ends

    def _wait_for(self, ends: Mapping[Partition, int]) -> None:
        def waiting() -> None:
            self._on_wait()
            self._store.progress.mark_importing(_PAUSE_REFITS_SECONDS)

        self._store.progress.wait_until_applied(ends, waiting)


def records(frame: pl.DataFrame) -> Iterator[tuple[bytes, int]]:
    """JSON arrays of about RECORD_BYTES, each with its number of events. A user's events go together."""
    ids = pl.struct("user", "track").struct.json_encode().str.head(-1)
    amount, time = pl.col("amount"), pl.col("time")
    line = pl.concat_str(
        ids,
        pl.lit(',"action":"'),
        "action",
        pl.lit('","time":'),
        pl.when(time == 0).then(pl.lit(f'"{UNDATED}"')).otherwise(_seconds(time)),
        pl.when(pl.col("action") == "rate")
        .then(pl.lit(',"rating":') + amount.cast(pl.String))
        .when(amount != 1)
        .then(pl.lit(',"count":') + amount.cast(pl.String))
        .otherwise(pl.lit("")),
        pl.lit("}"),
    )
    lines = frame.sort("user").select(line=line)
    number = pl.col("line").str.len_bytes().cast(pl.Int64).cum_sum() // RECORD_BYTES
    grouped = lines.group_by(number.alias("number"), maintain_order=True).agg(
        pl.col("line").str.join(","), pl.len()
    )
    for _, members, count in grouped.iter_rows():
        yield f"[{members}]".encode(), count


def _seconds(microseconds: pl.Expr) -> pl.Expr:
    fraction = (microseconds % 1_000_000).cast(pl.String).str.zfill(6)
    return (microseconds // 1_000_000).cast(pl.String) + "." + fraction
