"""A model: the item factors, the tracks that they stand for, and the recipe that made them."""

import io
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from scipy import sparse

from segue.maths.als import ALS
from segue.maths.foldin import FoldIn
from segue.maths.topk import Index
from segue.recipe import Recipe
from segue.scoring import Tastes
from segue.vocabulary import Vocabulary


class Model:
    """Immutable, and swapped whole."""

    def __init__(
        self, recipe: Recipe, vocabulary: Vocabulary, names: Sequence[str], item_factors: np.ndarray
    ) -> None:
        self.recipe = recipe
        self.vocabulary = vocabulary
        self.names = np.array(names, dtype=object)
        self.item_factors = item_factors
        self.fold_in = FoldIn(item_factors)
        self.index = Index(item_factors)

    def dump(self) -> memoryview:
        """A NumPy archive, with no pickle in it."""
        text = msgspec.json.encode({"recipe": self.recipe.model_dump(), "names": self.names.tolist()})
        archive = io.BytesIO()
        np.savez(
            archive,
            text=np.frombuffer(text, np.uint8),
            codes=self.vocabulary.codes,
            factors=self.item_factors,
        )
        return archive.getbuffer()

    @classmethod
    def load(cls, data: bytes) -> "Model":
        archive = np.load(io.BytesIO(data), allow_pickle=False)
        text = msgspec.json.decode(archive["text"].data)
        return cls(Recipe(**text["recipe"]), Vocabulary(archive["codes"]), text["names"], archive["factors"])


def fit_model(
    tastes: Tastes,
    vocabulary: Vocabulary,
    names: Sequence[str],
    recipe: Recipe,
    progress: Callable[[int, int], None] | None = None,
) -> tuple[Model, list[float]]:
    """Return the model and each epoch's loss."""
    shape = (len(tastes.indptr) - 1, len(vocabulary))
    matrix = sparse.csr_array((tastes.scores, vocabulary.rows(tastes.tracks), tastes.indptr), shape)
    als = ALS(
        factors=recipe.factors,
        iterations=recipe.iterations,
        tolerance=recipe.tolerance or None,
        regularization=recipe.regularization,
        alpha=recipe.alpha,
        confidence=recipe.confidence,
        frequency_scaling=recipe.frequency_scaling,
    ).fit(matrix, progress=progress)
    return Model(recipe, vocabulary, names, als.item_factors), list(map(float, als.losses))
