"""Matrices to time on: generated listening logs, and the real sets if SEGUE_DATA names their folder."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

GENRES = 24
TASTES = 4  # scenes a user follows


def listening_log(
    users: int, tracks: int, events: int, seed: int = 0, flat: float = 1
) -> tuple[NDArray, NDArray]:
    """Return the user and the track of each event, in time order.

    Tracks belong to scenes and scenes to genres. A user follows a few scenes, mostly of one genre,
    and sometimes plays from the whole chart. Activity is log-normal and popularity follows Zipf's law,
    with a head that is `flat` times as broad.
    """
    rng = np.random.default_rng(seed)
    per_genre = max(2, round(tracks**0.5 / GENRES))
    scenes = GENRES * per_genre
    home = _zipf(rng, GENRES, (users, 1), 3)
    genre = np.where(rng.random((users, TASTES)) < 0.7, home, _zipf(rng, GENRES, (users, TASTES), 3))
    follows = genre + GENRES * _zipf(rng, per_genre, (users, TASTES), 3)
    activity = rng.lognormal(0, 1, users)
    user = rng.permutation(np.repeat(np.arange(users), rng.multinomial(events, activity / activity.sum())))
    scene = follows[user, _zipf(rng, TASTES, events, 1)]
    from_scene = scene + scenes * _zipf(rng, tracks // scenes, events, 3 * flat)
    track = np.where(rng.random(events) < 0.8, from_scene, _zipf(rng, tracks, events, 20 * flat))
    return user.astype(np.int32), rng.permutation(tracks).astype(np.int32)[track]


def _zipf(rng: np.random.Generator, count: int, size: int | tuple[int, int], offset: float) -> NDArray:
    """Draw ranks below `count`, with chances that fall as 1 / (rank + offset)."""
    ranks = offset * (1 + count / offset) ** rng.random(size) - offset
    return np.minimum(ranks.astype(np.int64), count - 1)


def score_matrix(user: NDArray, track: NDArray, shape: tuple[int, int]) -> sparse.csr_matrix:
    """Count every event as a play."""
    return sparse.csr_matrix((np.full(len(user), 2, np.float32), (user, track)), shape)


def generated(users: int, tracks: int, events: int, seed: int = 0) -> tuple[str, sparse.csr_matrix]:
    """Return a name and a matrix of scores."""
    name = f"{events / 1e6:g}M events, {users:,} x {tracks:,}"
    return name, score_matrix(*listening_log(users, tracks, events, seed), (users, tracks))


def unseen_shape() -> tuple[str, sparse.csr_matrix]:
    """Nothing was tuned on this: few and long histories, over many tracks with no great hits."""
    shape = 12_000, 300_000
    return "the unseen shape", score_matrix(*listening_log(*shape, 5_000_000, seed=27, flat=30), shape)


def real_sets() -> Iterator[tuple[str, sparse.csr_matrix]]:
    """Yield a name and a matrix of scores for each real set that is there."""
    if not (folder := os.environ.get("SEGUE_DATA")):
        return
    tabs, bare = (
        {"separator": "\t"},
        {"has_header": False, "new_columns": ["user", "album", "rating", "time"]},
    )
    for name, pattern, options, user, track, score in [
        ("Last.fm 2k", "lastfm-2k/user_artists.dat", tabs, "userID", "artistID", pl.col("weight")),
        ("30Music artists", "30music/*.txt", tabs, "UserId", "ArtistId", pl.lit(2)),
        ("ml-latest-small", "ml-latest-small/ratings.csv", {}, "userId", "movieId", pl.col("rating")),
        ("Amazon music", "amazon-music/ratings.csv", bare, "user", "album", pl.lit(2)),
    ]:
        if files := sorted(Path(folder).glob(pattern)):
            table = pl.concat(pl.read_csv(file, infer_schema=False, **options) for file in files)
            table = table.select(pl.col(user, track).rank("dense") - 1, score.cast(pl.Float32).alias("score"))
            rows, columns, scores = (column.to_numpy() for column in table)
            yield name, sparse.csr_matrix((scores, (rows, columns)))
