"""From first listeners and the catalogue to a supplement."""

from collections.abc import Sequence

import numpy as np

from segue.catalogue import Shelf
from segue.learners.interface import Meetings
from segue.model import Model
from segue.new_tracks.likeness import guess_vectors
from segue.scoring import Tastes
from segue.supplement import Supplement
from segue.vocabulary import Vocabulary

GUESS_WEIGHT = 1.0  # What the guess from the artist and tags counts for while nobody has heard the track.
GUESS_LISTENERS = 3.0  # With this many listeners, it counts for half of that.


def most_heard(model: Model, tastes: Tastes, count: int) -> np.ndarray:
    """Codes of the new tracks with the most listeners. A tie goes against those who play many new ones."""
    new = tastes.where(model.vocabulary.rows(tastes.tracks) < 0)
    vocabulary = Vocabulary.of(new.tracks)
    votes = 1 + 0.5 / np.diff(new.indptr)[new.owners]
    totals = np.bincount(vocabulary.rows(new.tracks), votes, len(vocabulary))
    return vocabulary.codes[np.argsort(-totals, kind="stable")[:count]]


def place(model: Model, shelf: Shelf, tastes: Tastes, names: Sequence[str]) -> Supplement:
    """Those of the named tracks of which anything can be told. `shelf` is that of the model's own tracks."""
    blank = Supplement(names, np.zeros((len(names), 0)), np.zeros(len(names), np.int64))
    names = blank.names.tolist()
    guesses, guessed = guess_vectors(model.item_factors, shelf, shelf.catalogue.shelf_of(names))

    largest = model.audience.largest_value
    tastes = model.learner.bounded(tastes, largest)
    known, rows = model.known(tastes)
    users = model.learner.fitted_users(known, rows)
    placed = (np.diff(known.indptr) > 0) & users.any(axis=1)
    met = tastes.where((blank.vocabulary.rows(tastes.tracks) >= 0) & placed[tastes.owners])
    items = blank.vocabulary.rows(met.tracks)
    listeners, order = np.bincount(items, minlength=len(names)), np.argsort(items, kind="stable")
    indptr = np.concatenate([[0], np.cumsum(listeners)])
    meetings = Meetings(indptr, met.owners[order], model.learner.values(met)[order])

    trust = (guessed * GUESS_WEIGHT * GUESS_LISTENERS / (GUESS_LISTENERS + listeners))[:, None]
    guesses = (trust * guesses + (1 - trust) * model.learner.stand_in()).astype(np.float32)
    factors = model.learner.solve_items(model.audience, users, meetings, guesses)
    kept = np.flatnonzero(
        (guessed | (listeners > 0)) & factors.any(axis=1) & np.isfinite(factors).all(axis=1)
    )
    return Supplement([names[i] for i in kept], factors[kept], listeners[kept])


def with_earlier(fresh: Supplement, earlier: Supplement, count: int) -> Supplement:
    """Keep each earlier vector that rests on more listeners, and then the `count` with the most."""
    names = np.concatenate([fresh.names, earlier.names])
    codes = np.concatenate([fresh.vocabulary.codes, earlier.vocabulary.codes])
    listeners = np.concatenate([fresh.listeners, earlier.listeners])
    order = np.argsort(-listeners, kind="stable")
    kept = order[np.sort(np.unique(codes[order], return_index=True)[1])[:count]]
    factors = np.concatenate([fresh.item_factors, earlier.item_factors])
    return Supplement(names[kept].tolist(), factors[kept], listeners[kept])
