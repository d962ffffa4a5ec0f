"""From scores to the weights of the loss. The refit and the fold-in share these, so they agree."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

Confidence = Literal["log", "linear", "constant"]
CONFIDENCES: tuple[str, ...] = get_args(Confidence)

MAX_EXTRA = 1e7  # beyond this, float32 could no longer tell 1 + extra from extra

_MEAN_EXTRA = 10.0
_SHARE_OF_NOISE = 0.4
_CHUNK = 2**16


def extra_confidence(scores: ArrayLike, alpha: float, confidence: str = "log") -> NDArray[np.float32]:
    """Return alpha·f(|score|), up to `MAX_EXTRA`. An entry weighs 1 more than this, and an empty cell 1."""
    extra = np.array(scores, dtype=np.float32)
    np.abs(extra, out=extra)
    if confidence == "log":
        extra += 1
        np.log(extra, out=extra)  # several times faster than log1p, and as exact once the 1 is added
    elif confidence == "constant":
        np.sign(extra, out=extra)
    elif confidence != "linear":
        raise ValueError(f"confidence must be one of {', '.join(CONFIDENCES)}, not {confidence!r}")
    with np.errstate(over="ignore"):
        extra *= np.float32(alpha)
    return np.minimum(extra, np.float32(MAX_EXTRA), out=extra)


def item_penalties(
    counts: ArrayLike, regularization: float, frequency_scaling: float, mean: float | None = None
) -> NDArray[np.float32]:
    """Return regularization·((1 + count / mean count) / 2)^frequency_scaling for each item.

    Unless given, the mean is over the items that have entries, so an average item pays `regularization`.
    """
    counts = np.asarray(counts)
    mean = mean or max(1.0, counts.sum() / max(1, np.count_nonzero(counts)))
    return (regularization * ((1 + counts / mean) / 2) ** frequency_scaling).astype(np.float32)


class Totals(NamedTuple):
    """Scores that need not be in one place: `of(function, *rest)` sums function(scores, *rest) over them."""

    entries: int
    of: Callable[..., float]

    @classmethod
    def at_hand(cls, scores: NDArray[np.float32]) -> "Totals":
        return cls(len(scores), lambda function, *rest: function(scores, *rest))

    def alpha(self, confidence: str) -> float:
        """Return the alpha that makes the mean extra confidence 10, whatever the scale of the scores."""
        total = self.of(_total_extra, confidence)
        return _MEAN_EXTRA * self.entries / max(total, 1e-6 * self.entries) if total else _MEAN_EXTRA

    def regularization(self, users: int, items: int, alpha: float, confidence: str) -> float:
        """Return a penalty to suit these entries, spread over this many users and items.

        A ridge on both sides shrinks every singular value of the fit by about the penalty. A random matrix
        with the same entries would have none above rms·(√(entries / users) + √(entries / items)), so a fixed
        share of that keeps the same balance of taste against noise at any size and density.
        """
        # A log of dislikes must not leave the penalty near zero.
        squares = max(self.of(_squared_targets, alpha, confidence), self.entries, 1)
        return _SHARE_OF_NOISE * (math.sqrt(squares / max(users, 1)) + math.sqrt(squares / max(items, 1)))


def suggested_alpha(scores: NDArray[np.float32], confidence: str = "log") -> float:
    return Totals.at_hand(scores).alpha(confidence)


def suggested_regularization(
    scores: NDArray[np.float32], users: int, items: int, alpha: float, confidence: str = "log"
) -> float:
    return Totals.at_hand(scores).regularization(users, items, alpha, confidence)


def _total_extra(scores: NDArray[np.float32], confidence: str) -> float:
    return float(extra_confidence(scores, 1, confidence).sum(dtype=np.float64))


def _squared_targets(scores: NDArray[np.float32], alpha: float, confidence: str) -> float:
    squares = 0.0
    for first in range(0, len(scores), _CHUNK):
        chunk = scores[first : first + _CHUNK]
        targets = (1 + extra_confidence(chunk, alpha, confidence)) * (chunk > 0)
        squares += float(np.square(targets, out=targets).sum())
    return squares
