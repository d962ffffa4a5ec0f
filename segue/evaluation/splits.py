"""Which events train a model, and which are withheld to judge it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from segue.errors import SegueError
from segue.evaluation.log import Log
from segue.evaluation.plan import Plan, Split


class CannotSplit(SegueError):
    """The data is too small for the split, or lacks the times that it needs."""


@dataclass(frozen=True, eq=False)
class Fold:
    log: Log
    withheld: np.ndarray  # A mask of the log's events.

    @cached_property
    def train(self) -> Log:
        return self.log.where(~self.withheld)


def usual_split(log: Log) -> Split:
    """Replay, if times put most of the events in order."""
    dated = log.times[log.times > 0]
    return Split.REPLAY if len(dated) >= len(log) / 2 and len(np.unique(dated)) >= 10 else Split.RANDOM


def split(log: Log, plan: Plan) -> list[Fold]:
    if not len(log):
        raise CannotSplit("There are no events to evaluate.")
    masks = _masks(log, plan)
    if any(mask.all() or not mask.any() for mask in masks):
        raise CannotSplit(
            f"The data is too small to split: withholding {plan.describe()} leaves nothing to train on or "
            f"nothing to test (events: {len(log):,}, users: {len(np.unique(log.users)):,}). Give more events."
        )
    return [Fold(log, mask) for mask in masks]


def validation(log: Log, plan: Plan) -> Fold:
    """The training part, split once more in the same way. Of several folds, the first stands for all."""
    return split(split(log, plan)[0].train, replace(plan, seed=plan.seed + 1))[0]


def _masks(log: Log, plan: Plan) -> list[np.ndarray]:
    share, random = plan.withheld_share, np.random.default_rng(plan.seed)
    if plan.split in (Split.RANDOM, Split.FOLDS):
        # All of a user's events on one track go together, or one of them would give the others away.
        pairs = log.users << 32 | log.vocabulary().rows(log.tracks)
        distinct, pair_of_event = np.unique(pairs, return_inverse=True)
        users = distinct >> 32
        places, counts = _places(users, random.permutation(len(users)))
        if plan.split == Split.RANDOM:
            return [_last(places, counts, share)[pair_of_event]]
        dealt = (places + random.integers(plan.folds, size=users.max() + 1)[users]) % plan.folds
        return [(dealt == fold)[pair_of_event] for fold in range(min(plan.folds, len(users) + 1))]

    times, positions = log.times, np.arange(len(log))
    if not times.any():
        raise CannotSplit(
            f"The {plan.split} split needs times, and these events have none. "
            "Use --split random, or name the column of times with --time."
        )
    if plan.split == Split.LATEST:
        return [_last(*_places(log.users, positions), share) & (times > 0)]
    return [(positions >= len(log) - round(share * len(log))) & (times > 0)]


def _places(users: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's place among its user's entries by key, and how many that user has."""
    counts, places = np.bincount(users), np.empty(len(users), np.int64)
    order = np.lexsort((keys, users))
    places[order] = np.arange(len(users)) - (counts.cumsum() - counts)[users[order]]
    return places, counts[users]


def _last(places: np.ndarray, counts: np.ndarray, share: float) -> np.ndarray:
    """Every user keeps at least one entry, and gives up at least one if they have two."""
    return places >= np.maximum(counts - np.maximum(np.rint(share * counts), 1), 1)
