"""The stream step. Every part of it may be repeated, so a crash or an outage loses and doubles nothing."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from segue.errors import Unavailable
from segue.events import Event, EventReader, Reject
from segue.history import pack
from segue.publisher import Publisher
from segue.service import Service
from segue.settings import Settings
from segue.store import Store
from segue.store.progress import Partition, Span
from streams.fetch import Fetch
from streams.rejects import Rejects

logger = logging.getLogger(__name__)

USERS_AT_A_TIME = 512
REMEMBERED_NAMES = 500_000


class Processor(Service):
    def __init__(self, settings: Settings) -> None:
        super().__init__(Store(settings), "stream")
        self.publisher = Publisher(self.store)
        self.rejects = Rejects(settings)
        self.rewind = False
        self._reader = EventReader(settings.scores, settings.skip_share)
        self._named: set[int] = set()
        self._identity = ""

    def step(self, fetches: Sequence[Fetch]) -> None:
        events, rejects = self._decode(fetches)
        self.persist(lambda: self._apply(events, rejects, fetches))

    def _apply(
        self, events: list[Event], rejects: list[tuple[Any, Reject]], fetches: Sequence[Fetch]
    ) -> None:
        identity = self._identity
        additions, names = pack(events)
        self._enrol(events, names)
        users = list(additions)
        for start in range(0, len(users), USERS_AT_A_TIME):
            snapshot = self.store.users.append(
                {u: additions[u] for u in users[start : start + USERS_AT_A_TIME]}
            )
            self.publisher.publish(snapshot, self.publisher.serving())
        self.rejects.send(rejects)

        # The offsets move last, and only if Redis still has everything that came before them.
        self.check_redis()
        spans = _joined(fetches)
        if (
            identity != self._identity
            or not spans
            or not self.store.progress.advance(spans, len(events), len(rejects))
        ):
            self.rewind = True

    def _decode(self, fetches: Sequence[Fetch]) -> tuple[list[Event], list[tuple[Any, Reject]]]:
        events: list[Event] = []
        rejects = []
        for fetch in fetches:
            for record in fetch.records:
                sent = record.timestamp * 1000 if (record.timestamp or 0) > 0 else time.time_ns() // 1000
                valid, invalid = self._reader.read(record.value or b"", sent)
                events += valid
                if invalid:
                    rejects += [(record, reject) for reject in invalid]
        return events, rejects

    def _enrol(self, events: list[Event], names: dict[int, str]) -> None:
        """Whoever finds a history must also find its user in the set, and a name for each of its tracks."""
        if len(self._named) > REMEMBERED_NAMES:
            self._named = set()
        named = self._named
        new = {code: name for code, name in names.items() if code not in named}
        self.store.tracks.save_names(new)
        named.update(new)
        if events:
            self.store.users.enrol({event.user: event.time for event in events})

    def check_redis(self) -> None:
        """After a restart or a failover, forget what was written and read again from the stored offsets."""
        if (identity := self.store.identity()) != self._identity:
            if self._identity:
                logger.warning("Redis has restarted. Reading again from its stored offsets.")
            self.store.open()
            self.store.models.declare_lists(self.store.settings.enabled_lists)
            self._named, self._identity, self.rewind = set(), identity, True

    def resume(self, bounds: Mapping[Partition, Span]) -> dict[Partition, int] | None:
        try:
            with self.store.reaching():
                stored = self.store.progress.read().offsets
                return {p: self._resume_at(p, stored.get(p), held) for p, held in bounds.items()}
        except Unavailable:
            return None

    def _resume_at(self, partition: Partition, stored: int | None, held: Span) -> int:
        if held.start <= (stored or 0) <= held.stop:
            return stored or 0
        where = f"{partition.topic} partition {partition.number}"
        if stored is None:
            logger.info("Reading %s from its oldest record, at offset %d.", where, held.start)
        elif stored < held.start:
            self.alert(
                f"Events were lost: Kafka deleted offsets {stored} to {held.start - 1} of {where} unread."
            )
        else:
            self.alert(
                f"Kafka has {where} ending at {held.stop}, before our offset {stored}. Reading it anew."
            )
        self.store.progress.move(partition, held.start)
        return held.start

    def alert(self, message: str) -> None:
        logger.error("%s", message)
        self.store.progress.alert(message)


def _joined(fetches: Sequence[Fetch]) -> dict[Partition, Span]:
    """The offsets that the fetches cover, or nothing if there is a gap between them."""
    spans: dict[Partition, Span] = {}
    for fetch in fetches:
        for partition, span in fetch.spans.items():
            before = spans.get(partition, span)
            if span.start > before.stop or span.stop < before.start:
                return {}
            spans[partition] = Span(min(before.start, span.start), max(before.stop, span.stop))
    return spans
