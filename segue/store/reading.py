"""Reads everyone's history, a group of users at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from segue.history import Histories
from segue.recipe import Recipe
from segue.scoring import Tastes, score
from segue.store import Store
from segue.store.users import Snapshot

_USERS_AT_A_TIME = 256


def snapshots(store: Store, progress: Callable[[int, int], None]) -> Iterator[Snapshot]:
    """Every user once, in the order of their ids, so that the same histories give the same model."""
    users = sorted({user for group in store.users.scan() for user in group})
    for start in range(0, len(users), _USERS_AT_A_TIME):
        yield store.users.read(users[start : start + _USERS_AT_A_TIME])
        progress(min(start + _USERS_AT_A_TIME, len(users)), len(users))


def read_tastes(
    store: Store, recipe: Recipe, progress: Callable[[int, int], None]
) -> tuple[list[str], Tastes, int]:
    """The users, their tastes, and the number of events behind those."""
    users: list[str] = []
    parts, events = [score(Histories.unpack([]), recipe)], 0
    for snapshot in snapshots(store, progress):
        histories = Histories.unpack(snapshot.histories)
        parts.append(score(histories, recipe))
        users += snapshot.users
        events += len(histories.records)
    indptr = np.cumsum(np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]))
    return users, Tastes(indptr, *map(np.concatenate, list(zip(*parts, strict=True))[1:])), events
