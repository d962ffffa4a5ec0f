"""Similar tracks."""

import numpy as np

from segue.discovery.answers import Similar
from segue.discovery.limits import Metric
from segue.discovery.nearness import Space, closeness
from segue.model import Model


class TrackSpace:
    """One model's tracks."""

    def __init__(self, model: Model) -> None:
        self._width = model.recipe.factors  # An explicit model's offsets say nothing of likeness.
        self._space = Space(model.item_factors[:, : self._width])

    def similar(self, model: Model, row: int, k: int, metric: Metric, allowed: np.ndarray | None) -> Similar:
        vector = model.item_factors[row, : self._width]
        rows = self._space.nearest(vector, k + 1, metric, allowed)
        rows = rows[rows != row]
        scores = closeness(vector, model.item_factors[rows, : self._width], metric)
        best = np.argsort(-scores, kind="stable")[:k]
        return Similar(model.names[rows[best]].tolist(), scores[best].round(5).tolist())
