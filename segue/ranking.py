"""From tastes to ranked tracks: solve each user's vector against the fixed item factors, then take the top."""

from typing import NamedTuple

import numpy as np

from segue.maths.weights import extra_confidence, penalties
from segue.model import Model
from segue.recipe import ListSpec
from segue.scoring import Tastes


class Ranking(NamedTuple):
    """User u has the model's rows[indptr[u]:indptr[u + 1]], best first."""

    indptr: np.ndarray
    rows: np.ndarray
    scores: np.ndarray
    placed: np.ndarray  # False for a user who likes nothing that the model knows. Their rows mean nothing.


def rank(model: Model, tastes: Tastes, spec: ListSpec) -> Ranking:
    rows = model.vocabulary.rows(tastes.tracks)
    known, rows = tastes.where(rows >= 0), rows[rows >= 0]
    vectors = solve(model, known, rows, spec)
    return Ranking(*model.index.top(vectors, spec.size, (known.indptr, rows)), vectors.any(axis=1))


def solve(model: Model, known: Tastes, rows: np.ndarray, spec: ListSpec) -> np.ndarray:
    recipe = model.recipe
    extra = extra_confidence(known.scores, recipe.alpha, recipe.confidence)
    targets = (1 + extra) * (known.scores > 0)
    if spec.follows == "session":
        weights = (1 / (1 + np.arange(len(rows)) - known.indptr[known.owners])).astype(np.float32)
        extra, targets = extra * weights, targets * weights
    counts = np.diff(known.indptr)
    penalty = penalties(counts, len(model.vocabulary), recipe.regularization, recipe.frequency_scaling)
    return model.fold_in.solve(known.indptr, rows, extra, targets, penalty)
