"""Trending tracks: those with the most distinct recent listeners.

They are counted from the histories, so a replay changes nothing, and a bot is one listener.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import islice

import msgspec
import numpy as np

from segue.codes import track_code
from segue.events import DAY, timestamp
from segue.history import RECORD, Histories
from segue.scoring import Tastes, score
from segue.store import Store
from segue.tracklist import TrackList
from segue.vocabulary import Vocabulary

LISTENERS = 2000  # Only the most recently active are counted,
EVENTS_EACH = 200  # and only their last events.
POOL = 3000  # Far more than a list, so that one filtered for a user is still full.
OLD_VOTE = 0.02  # What an old or undated listen still counts for.


class Trending(msgspec.Struct):
    tracks: list[str] = []
    scores: list[float] = []

    def without(self, codes: Iterable[int], size: int) -> tuple[list[str], list[float]]:
        met = set(codes)
        kept = list(islice((i for i, track in enumerate(self.tracks) if track_code(track) not in met), size))
        return [self.tracks[i] for i in kept], [self.scores[i] for i in kept]


def count_votes(tastes: Tastes, half_life_days: float) -> tuple[np.ndarray, np.ndarray]:
    """Track codes and their votes, most first. Age runs from the newest event, so an old log trends too."""
    liked = tastes.where((tastes.scores > 0) & (tastes.latest > 0))
    ages = liked.times.max(initial=0) - liked.times
    vocabulary = Vocabulary.of(liked.tracks)
    weights = np.maximum(np.exp2(-ages / (half_life_days * DAY)), OLD_VOTE)
    votes = np.bincount(vocabulary.rows(liked.tracks), weights, len(vocabulary))
    order = np.argsort(-votes, kind="stable")
    return vocabulary.codes[order], votes[order]


def refresh_trending(store: Store) -> Trending:
    settings = store.settings
    tails = store.users.read_tails(store.users.most_recent(LISTENERS), EVENTS_EACH * RECORD.itemsize)
    codes, votes = count_votes(score(Histories.unpack(tails), settings), settings.trending_half_life_days)
    names = store.tracks.names(codes[:POOL].tolist())
    named = [(name, vote) for name, vote in zip(names, votes[:POOL].round(3).tolist(), strict=True) if name]
    trending = Trending([name for name, _ in named], [vote for _, vote in named])

    size = max((spec.size for spec in settings.enabled_lists.values()), default=50)
    now = timestamp(datetime.now(UTC))
    public = TrackList(*trending.without((), size), "trending", store.models.edition().model, 0, now)
    store.tracks.save_trending(msgspec.json.encode(public), msgspec.json.encode(trending))
    return trending


def load_trending(store: Store) -> Trending:
    return msgspec.json.decode(store.tracks.trending_pool() or b"{}", type=Trending)
