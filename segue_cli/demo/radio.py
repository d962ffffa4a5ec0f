"""Listeners who let a list choose their next track, and say so in `via`."""

import random
from collections.abc import Callable, Sequence

from segue.client import Client
from segue_cli.demo.audience import Fields

TRENDING = "trending"
_TOP = 10  # A listener picks among this many.


class Radio:
    """`playback` gives the event of a user who is played a track."""

    def __init__(self, client: Client, users: Sequence[str], playback: Callable[[str, str], Fields]) -> None:
        self._client, self._users, self._playback = client, users, playback
        self._names = [*client.settings.enabled_lists, TRENDING]
        self._random = random.Random(0)

    def play(self, count: int) -> list[Fields]:
        """Each playback comes from a list drawn by chance, as in an A/B test against the trending tracks."""
        events = []
        for user in self._random.choices(self._users, k=count):
            name = self._random.choice(self._names)
            found = self._client.trending() if name == TRENDING else self._client.recommend(user, name)
            if found.tracks:
                event = self._playback(user, self._random.choice(found.tracks[:_TOP]))
                events.append(event | {"via": name if found.source == "personal" else TRENDING})
        return events
