"""Stored histories as events again, spelt so that reading them back gives the same bytes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from segue.codes import ACTION_BITS, RATE
from segue.errors import Unavailable
from segue.events import UNDATED
from segue.history import Histories
from segue.store import Store

_ROUNDS_TO_ZERO = 1e-50  # A count must be above 0, and one this small is stored as 0.


def events_of(store: Store, users: Sequence[str], stored: Sequence[bytes]) -> pl.DataFrame:
    """Each user's distinct events, oldest first: user, track, action, time, count and rating."""
    histories = Histories.unpack(stored)
    records = histories.records
    codes, positions = np.unique(records["track"], return_inverse=True)
    if None in (tracks := store.tracks.names(codes.tolist())):
        raise Unavailable(
            "Redis has lost the ids of some tracks. Let `segue stream` catch up, and try again."
        )
    columns = pl.DataFrame(
        {
            "user": pl.Series(users, dtype=pl.String).gather(
                np.repeat(np.arange(len(users)), histories.lengths)
            ),
            "track": pl.Series(tracks, dtype=pl.String).gather(positions),
            "code": (records["stamp"] % (1 << ACTION_BITS)).astype(np.int64),
            "time": (records["stamp"] >> ACTION_BITS).astype(np.int64),
            "amount": _shortest(records["amount"]),
        }
    )
    code, time, amount = pl.col("code"), pl.col("time"), pl.col("amount")
    unnamed = pl.format("unknown-{}", code)
    return columns.select(
        "user",
        "track",
        action=code.replace_strict(store.actions(), default=unnamed, return_dtype=pl.String),
        time=pl.when(time > 0)
        .then(time.cast(pl.Datetime("us")).dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ"))
        .otherwise(pl.lit(UNDATED)),
        count=pl.when(code != RATE).then(amount.clip(_ROUNDS_TO_ZERO)),
        rating=pl.when(code == RATE).then(amount),
    )


def _shortest(amounts: np.ndarray) -> np.ndarray:
    """0.1 for the float32 nearest to it, not 0.10000000149, wherever that reads back the same."""
    distinct, positions = np.unique(amounts.view(np.uint32), return_inverse=True)
    exact = distinct.view(np.float32)
    short = exact.astype(str).astype(np.float64)
    return np.where(short.astype(np.float32) == exact, short, exact)[positions]
