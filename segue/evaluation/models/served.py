"""Segue's own lists and ratings, from the code that serves them."""

from typing import Self

import numpy as np

from segue import ranking
from segue.evaluation.log import Log
from segue.evaluation.models.trending import TrendingTracks
from segue.evaluation.recommender import Batch, Lists, Recommender
from segue.model import fit_model
from segue.recipe import ListSpec
from segue.scoring import score
from segue.selftune import self_tune
from segue.settings import Settings
from segue.vocabulary import Vocabulary


class Refit:
    """The worker's refit, on a log. The lists of one deployment share it, so each log is fitted once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._train: Log | None = None

    def run(self, train: Log) -> None:
        if train is self._train:
            return
        tastes = score(train.histories(), self._settings)
        vocabulary = Vocabulary.of(tastes.tracks)
        recipe = self_tune(tastes, self._settings)
        self.model, self.losses = fit_model(tastes, vocabulary, train.names_of(vocabulary.codes), recipe)
        self.trending, self._train = TrendingTracks(self._settings).fit(train), train


class Served(Recommender):
    def __init__(self, refit: Refit, spec: ListSpec) -> None:
        self._refit, self._spec = refit, spec

    def fit(self, train: Log) -> Self:
        self._refit.run(train)
        self._model, self.losses, self._trending = self._refit.model, self._refit.losses, self._refit.trending
        return self

    def recommend(self, batch: Batch, size: int) -> Lists:
        tastes = score(batch.histories, self._model.recipe)
        found = ranking.rank(
            self._model, tastes, self._spec.model_copy(update={"size": max(size, self._spec.size)})
        )
        lists = Lists(found.indptr, self._model.vocabulary.codes[found.rows])
        return self._trending.stand_in(lists, found.placed, tastes, size)

    def predict(self, batch: Batch, owners: np.ndarray, tracks: np.ndarray) -> np.ndarray | None:
        recipe = self._model.recipe
        if recipe.model != "explicit":
            return None
        return (
            ranking.predict(self._model, score(batch.histories, recipe), owners, tracks)
            + recipe.neutral_rating
        )
