"""Sends a table of events through Kafka, no faster than the stream applies them."""

import time
from collections.abc import Callable, Iterable, Iterator

import polars as pl

from segue.errors import Unavailable
from segue.events import UNDATED
from segue.sender import RECORD_BYTES, Sender
from segue.store import Store
from segue.store.progress import Partition

# Few enough that a live listener's event never waits behind much, and that the embedded broker, which
# keeps 5 MiB a partition, drops nothing.
RECORDS_A_ROUND = 6
STALL_SECONDS = 60
_PAUSE_REFITS_SECONDS = 10


class Backfill:
    """`on_wait` is called often while the stream works."""

    def __init__(self, store: Store, on_wait: Callable[[], None] = lambda: None) -> None:
        self._store = store
        self._sender = Sender(store.settings)
        self._on_wait = on_wait
        self._round = 0
        self._previous: dict[int, int] = {}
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
                self._wait_for(dict(self._sender.ends))
            finally:
                self._sender.close()
                self._store.progress.mark_importing(0)

    def _send(self, record: bytes) -> None:
        self._sender.send_record(record)
        self._round += 1
        if self._round == RECORDS_A_ROUND:  # The stream works on one round while the next is made.
            self._sender.flush()
            self._wait_for(self._previous)
            self._round, self._previous = 0, dict(self._sender.ends)

    def _wait_for(self, ends: dict[int, int]) -> None:
        progress, topic = self._store.progress, self._store.settings.events_topic
        seen, moved = None, time.monotonic()
        while True:
            self._on_wait()
            progress.mark_importing(_PAUSE_REFITS_SECONDS)
            stored = progress.read().offsets
            if all(stored.get(Partition(topic, number), 0) >= end for number, end in ends.items()):
                return
            if stored != seen:
                seen, moved = stored, time.monotonic()
            elif time.monotonic() - moved > STALL_SECONDS:
                raise Unavailable(
                    f"No stream processor has applied anything for {STALL_SECONDS} seconds. Start `segue stream` "
                    "or `segue up`, and import again: events that were already sent will count once."
                )
            time.sleep(0.01)


def records(frame: pl.DataFrame) -> Iterator[tuple[bytes, int]]:
    """JSON arrays of about RECORD_BYTES, each with its number of events. A user's events go together."""
    quoted = {
        name: pl.struct(name).struct.json_encode().str.slice(1).str.head(-1) for name in ("user", "track")
    }
    amount, time = pl.col("amount"), pl.col("time")
    line = pl.concat_str(
        pl.lit("{"),
        quoted["user"],
        pl.lit(","),
        quoted["track"],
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
