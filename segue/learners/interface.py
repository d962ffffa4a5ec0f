"""What a servable kind of model must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from segue.recipe import Recipe
from segue.scoring import Tastes

Progress = Callable[[int, int], None] | None


class Fit(NamedTuple):
    recipe: Recipe  # With every value that was left to the data filled in.
    item_factors: np.ndarray
    losses: list[float]


class Learner(ABC):
    """Fits item factors, and solves users against them. `rows` gives the item of each entry of the tastes."""

    blends_neighbours: bool

    def __init__(self, recipe: Recipe, item_factors: np.ndarray) -> None:
        self.recipe, self.item_factors = recipe, item_factors

    @staticmethod
    @abstractmethod
    def fit(
        tastes: Tastes,
        rows: np.ndarray,
        count: int,
        recipe: Recipe,
        start: np.ndarray | None,
        progress: Progress,
    ) -> Fit:
        """`start` holds earlier factors of the `count` items, which a learner may begin from."""

    @abstractmethod
    def solve(self, tastes: Tastes, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each user's vector, whose dot product with an item's is its score. Zeros mean "cannot tell"."""

    @abstractmethod
    def shares(self, tastes: Tastes, rows: np.ndarray, weights: np.ndarray, item: np.ndarray) -> np.ndarray:
        """What each of one user's entries adds to the score of the item that has these factors."""

    def stand_in(self) -> np.ndarray:
        """The factors of an item that the model has never met."""
        return np.zeros(self.item_factors.shape[1], np.float32)
