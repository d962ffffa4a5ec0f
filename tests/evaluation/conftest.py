import numpy as np
import polars as pl
import pytest

from segue.evaluation.log import Log

SECOND = 1_000_000
COLUMNS = {"user": pl.String, "track": pl.String, "action": pl.String, "time": pl.Int64, "amount": pl.Float64}


@pytest.fixture(scope="session")
def make_log():
    """From rows of (user, track, action, seconds, amount)."""

    def make(rows, seed=0):
        events = pl.DataFrame(list(rows), COLUMNS, orient="row")
        return Log.from_frame(events.with_columns(pl.col("time") * SECOND), seed)

    return make


@pytest.fixture(scope="session")
def scene_rows():
    """120 users in 4 scenes of 20 tracks. Each loves 12 tracks of their own scene and hates 3 of the next."""
    random, rows = np.random.default_rng(0), []
    for user in range(120):
        for scene, count, rating in [(user % 4, 12, 5), ((user + 1) % 4, 3, 1)]:
            for number in random.choice(20, count, replace=False):
                rows.append(
                    (f"u{user:03}", f"s{scene}-{number}", "rate", int(random.integers(1, 10**6)), rating)
                )
    return rows


@pytest.fixture(scope="session")
def scenes(make_log, scene_rows):
    return make_log(scene_rows)
