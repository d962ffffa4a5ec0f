"""From scores to the weights of the loss. The refit and the fold-in share these, so they agree."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

Confidence = Literal["log", "linear", "constant"]
CONFIDENCES: tuple[str, ...] = get_args(Confidence)

# Beyond this, float32 could no longer tell 1 + extra from extra.
MAX_EXTRA = 1e7

# With frequency_scaling = 1, a row that holds this share of the other side has twice the base penalty.
DOUBLING_SHARE = 0.01


def extra_confidence(scores: ArrayLike, alpha: float, confidence: str = "log") -> NDArray[np.float32]:
    """Return alpha·f(|score|): how much more an entry weighs than an empty cell, which weighs 1."""
    extra = np.abs(np.asarray(scores, dtype=np.float32))
    if confidence == "log":
        np.log1p(extra, out=extra)
    elif confidence == "constant":
        np.sign(extra, out=extra)
    elif confidence != "linear":
        raise ValueError(f"confidence must be one of {', '.join(CONFIDENCES)}, not {confidence!r}")
    with np.errstate(over="ignore"):
        extra *= np.float32(alpha)
    return np.minimum(extra, np.float32(MAX_EXTRA), out=extra)


def penalties(
    counts: ArrayLike, others: int, regularization: float, frequency_scaling: float = 0.0
) -> NDArray[np.float32]:
    """Return each row's ridge penalty: regularization·(1 + count / (0.01·others))^frequency_scaling.

    For users, `counts` holds their numbers of entries and `others` is the number of items. For items
    it is the other way round.
    """
    relative = 1 + np.asarray(counts) / (DOUBLING_SHARE * max(others, 1))
    return (regularization * relative**frequency_scaling).astype(np.float32)
