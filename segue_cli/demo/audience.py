"""Who listens in the demo."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import polars as pl

Fields = dict[str, Any]  # An event, as the keywords of Client.send.

_PROBES = 50
_LONGEST_TEXT = 2000


@dataclass
class Audience:
    """The three live sources share no user, so an event's effect on a list can be told from the others'."""

    description: str
    history: pl.DataFrame  # Imported before the live part starts.
    crowd: Iterator[Fields]
    probes: Iterator[Fields]  # Each is timed from its sending to its list.
    featured: Iterator[Fields]  # One user, whose lists are on the screen.
    titles: dict[str, str] = field(default_factory=dict)
    catalogue: list[Fields] = field(default_factory=list)
    # Those of the crowd who also play what their lists offer. A file cannot say how its users would react.
    radio_users: list[str] = field(default_factory=list)
    playback: Callable[[str, str], Fields] | None = None


def replayed(events: pl.DataFrame, name: str) -> Audience:
    """The first four fifths of a file are the history, and the rest is played live."""
    events = events.unique(["user", "track", "action", "time"], maintain_order=True)
    events = events.sample(fraction=1, shuffle=True, seed=0).sort("time", maintain_order=True)
    cut = len(events) * 4 // 5
    live = events[cut:]
    busiest = live["user"].value_counts().sort("count", "user", descending=True)["user"]
    timed = busiest[: 1 + min(_PROBES, len(busiest) // 5)].implode()
    featured = pl.col("user") == busiest[0]
    titled = events.drop_nulls("title").unique("track")
    labels = titled.select("track", pl.concat_str("artist", "title", separator=" – ", ignore_nulls=True))
    named = events.filter(pl.any_horizontal(pl.col("title", "artist").is_not_null())).unique("track")
    return Audience(
        description=f"listeners replayed from {name}",
        history=events[:cut],
        crowd=_played(live.filter(~pl.col("user").is_in(timed))),
        probes=_played(live.filter(pl.col("user").is_in(timed) & ~featured)),
        featured=_played(live.filter(featured)),
        titles=dict(labels.iter_rows()),
        catalogue=named.select("track", pl.col("title", "artist").str.head(_LONGEST_TEXT)).to_dicts(),
    )


def _played(events: pl.DataFrame) -> Iterator[Fields]:
    for user, track, action, time, amount in events.select(
        "user", "track", "action", "time", "amount"
    ).iter_rows():
        fields = {"user": user, "track": track, "action": action, "time": time / 1e6 or None}
        yield fields | {"rating" if action == "rate" else "count": amount}
