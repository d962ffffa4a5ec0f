"""The state of a deployment, as `segue status` reports it."""

from datetime import UTC, datetime
from typing import Any

from segue.broker import Topics
from segue.events import timestamp
from segue.store import Store
from segue.store.progress import Partition


def lag(store: Store, topics: Topics) -> int:
    """Records in Kafka that the stream has yet to apply."""
    held = {Partition(t, n): bounds for t in store.settings.topics for n, bounds in topics.offsets(t).items()}
    stored = store.progress.read().offsets
    return sum(max(0, end - max(first, stored.get(p, 0))) for p, (first, end) in held.items())


def read_status(store: Store, topics: Topics) -> dict[str, Any]:
    with store.reaching():
        behind, progress, edition = lag(store, topics), store.progress.read(), store.models.edition()
        info, last = store.models.index().get(edition.model), store.models.refit_state()
        running = {role: len(store.progress.running(role)) for role in ("stream", "refit")}
        warnings = store.progress.alerts() + store.warnings()
        warnings += [f"No `segue {role}` is running." for role, count in running.items() if not count]
        if last.error:
            warnings.append(f"The last refit gave no model: {last.error}")
        return {
            "lag": behind,
            "users": store.users.count(),
            "events": progress.events,
            "rejected": progress.rejected,
            "model": edition.model,
            "tracks": info.tracks if info else 0,
            "last_refit": timestamp(datetime.fromtimestamp(last.finished, UTC)) if last.finished else None,
            "last_refit_seconds": round(last.seconds, 2),
            "republishing": edition.republished != edition.generation,
            "processors": running["stream"],
            "workers": running["refit"],
            "warnings": warnings,
        }
