"""The one path from stored histories to published lists. The stream and the republisher both take it."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

import msgspec

from segue.errors import DamagedModel, Unavailable
from segue.events import timestamp
from segue.history import Histories
from segue.model import Model
from segue.ranking import rank
from segue.recipe import ListSpec
from segue.scoring import Tastes, score
from segue.store import Store
from segue.store.models import Edition
from segue.store.users import Snapshot
from segue.tracklist import TrackList
from segue.trending import Trending, load_trending, refresh_trending

_encode = msgspec.json.Encoder().encode


class Serving(NamedTuple):
    """An edition, with its model and lists at hand."""

    edition: Edition
    model: Model | None
    lists: dict[str, ListSpec]


class Publisher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._serving: Serving | None = None
        self._upcoming: dict[str, Model] = {}

    def serving(self) -> Serving:
        """The edition that Redis names now."""
        edition, held = self._store.models.edition(), self._serving
        if held is None or held.edition != edition:
            same_model = held is not None and held.edition.digest == edition.digest
            model = held.model if held and same_model else self._take_up(edition)
            lists = edition.list_specs() or self._store.settings.enabled_lists
            held = self._serving = Serving(edition, model, lists)
        return held

    def preload(self) -> list[str]:
        """Load the model that is about to be served, so that the swap takes no time. Return those held."""
        edition = self.serving().edition
        info = self._store.models.index().get(edition.upcoming) if edition.upcoming else None
        if info is None:
            self._upcoming = {}
        elif info.digest not in self._upcoming:
            with suppress(DamagedModel):  # Reported if it comes to be served.
                self.expect(info.digest, Model.load(self._store.models.load(info.version)[1]))
        return [edition.digest, *self._upcoming]

    def expect(self, digest: str, model: Model) -> None:
        self._upcoming = {digest: model}

    def _take_up(self, edition: Edition) -> Model | None:
        if not edition.model:
            return None
        try:
            return self._upcoming.get(edition.digest) or Model.load(self._store.models.load(edition.model)[1])
        except DamagedModel as error:
            self._store.progress.alert(f"{error} A refit has been asked for.")
            self._store.models.request_refit()
            raise Unavailable(str(error)) from error

    def publish(self, snapshot: Snapshot, serving: Serving) -> Histories:
        """Score, solve, rank and write these users' lists. Return their histories, tidied."""
        model = serving.model
        histories = Histories.unpack(snapshot.histories)
        tastes = score(histories, model.recipe if model else self._store.settings)
        events, trending = histories.lengths.tolist(), cache(self._trending)
        lists = {
            name: _render(serving, spec, tastes, events, trending) for name, spec in serving.lists.items()
        }
        self._store.users.publish(snapshot, serving.edition.generation, lists)
        return histories

    def _trending(self) -> Trending:
        stored = load_trending(self._store)
        return stored if stored.tracks else refresh_trending(self._store)


def _render(
    serving: Serving, spec: ListSpec, tastes: Tastes, events: list[int], trending: Callable[[], Trending]
) -> list[bytes]:
    """Each user's JSON for one list."""
    if not spec.enabled:
        return [b""] * len(events)
    placed = [False] * len(events)
    if model := serving.model:
        ranking = rank(model, tastes, spec)
        placed, ends = ranking.placed.tolist(), ranking.indptr.tolist()
        names, scores = model.names[ranking.rows].tolist(), ranking.scores.astype(float).round(5).tolist()
    version, now, rendered = serving.edition.model, timestamp(datetime.now(UTC)), []
    for user, count in enumerate(events):
        if placed[user]:
            theirs = slice(ends[user], ends[user + 1])
            found = TrackList(names[theirs], scores[theirs], "personal", version, count, now)
        else:
            met = tastes.tracks[tastes.indptr[user] : tastes.indptr[user + 1]].tolist()
            found = TrackList(*trending().without(met, spec.size), "trending", version, count, now)
        rendered.append(_encode(found))
    return rendered
