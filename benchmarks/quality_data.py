"""The real data sets, from the folder that SEGUE_DATA names."""

import os
from pathlib import Path

import polars as pl

from segue.evaluation.log import Log
from segue.evaluation.plan import Plan
from segue.evaluation.splits import split

THIRTY_MUSIC, AMAZON, MOVIELENS, LASTFM = "30music", "amazon-music", "ml-latest-small", "lastfm-2k"


def data_folder() -> Path:
    folder = Path(os.environ.get("SEGUE_DATA", ""))
    if missing := [
        name for name in (THIRTY_MUSIC, AMAZON, MOVIELENS, LASTFM) if not (folder / name).is_dir()
    ]:
        raise SystemExit(f"Set SEGUE_DATA to the folder that holds {', '.join(missing)}.")
    return folder


def load(name: str, plan: Plan, without_test: bool) -> Log:
    """Without its test part, a log can be split again, and the benchmark rehearsed on validation data."""
    user, track, action, seconds, amount, rows = _columns(name, data_folder() / name)
    events = rows.select(
        user=pl.col(user).cast(pl.String),
        track=pl.col(track).cast(pl.String),
        action=pl.lit(action),
        time=pl.col(seconds) * 1_000_000 if seconds else pl.lit(0),
        amount=pl.col(amount) if amount else pl.lit(1),
    )
    log = Log.from_frame(events, plan.seed)
    return split(log, plan)[0].train if without_test else log


def _columns(name: str, folder: Path) -> tuple[str, str, str, str | None, str | None, pl.DataFrame]:
    if name == THIRTY_MUSIC:
        slices = [pl.read_csv(path, separator="\t") for path in folder.glob("30music-*.txt")]
        return "UserId", "ArtistId", "play", "Time", None, pl.concat(slices)
    if name == AMAZON:
        schema = {"user": pl.String, "album": pl.String, "rating": pl.Float64, "time": pl.Int64}
        rows = pl.read_csv(folder / "ratings.csv", has_header=False, schema=schema)
        return "user", "album", "rate", "time", "rating", rows
    if name == MOVIELENS:
        return "userId", "movieId", "rate", "timestamp", "rating", pl.read_csv(folder / "ratings.csv")
    return (
        "userID",
        "artistID",
        "play",
        None,
        "weight",
        pl.read_csv(folder / "user_artists.dat", separator="\t"),
    )
