"""Measures of lists and of predicted ratings. Arrays in, arrays out.

A question is one list to be judged. `hits` is questions by places, and is true where the track in that place
was withheld. `withheld` counts each question's withheld tracks, and must be at least 1.
"""

from typing import NamedTuple

import numpy as np

_Z_95 = 1.959964


class Estimate(NamedTuple):
    """A value and its 95% confidence interval, which is None where the data cannot give one."""

    value: float
    low: float | None = None
    high: float | None = None


def owners_of(indptr: np.ndarray) -> np.ndarray:
    """The row of each entry of a CSR pattern."""
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def find_hits(
    indptr: np.ndarray, rows: np.ndarray, withheld_indptr: np.ndarray, withheld_rows: np.ndarray, places: int
) -> np.ndarray:
    """Mark the first `places` of each list. Both inputs are CSR; a withheld row of -1 is never hit."""
    owners = owners_of(indptr)
    place = np.arange(len(owners)) - indptr[owners]
    wanted = (owners_of(withheld_indptr) << 32) + withheld_rows + 1
    found = np.isin((owners << 32) + rows + 1, wanted) & (place < places)
    hits = np.zeros((len(indptr) - 1, places), bool)
    hits[owners[found], place[found]] = True
    return hits


def ndcg(hits: np.ndarray, withheld: np.ndarray, k: int | np.ndarray) -> np.ndarray:
    """Discounted gain in the first k places, as a share of the best possible. k may differ by question."""
    best = np.minimum(withheld, k)
    gains = 1 / np.log2(np.arange(max(hits.shape[1], best.max(initial=0))) + 2)
    return _first(hits, k) @ gains[: hits.shape[1]] / gains.cumsum()[best - 1]


def recall(hits: np.ndarray, withheld: np.ndarray, k: int | np.ndarray) -> np.ndarray:
    return _first(hits, k).sum(axis=1) / withheld


def precision(hits: np.ndarray, k: int | np.ndarray) -> np.ndarray:
    return _first(hits, k).sum(axis=1) / k


def r_precision(hits: np.ndarray, withheld: np.ndarray) -> np.ndarray:
    """Precision in as many places as there are withheld tracks."""
    return precision(hits, withheld)


def reciprocal_rank(hits: np.ndarray, k: int | np.ndarray) -> np.ndarray:
    return (_first(hits, k) / np.arange(1, hits.shape[1] + 1)).max(axis=1, initial=0)


def coverage(listed: np.ndarray) -> float:
    """The share of the catalogue that is in some list. `listed` counts each track's appearances."""
    return float(np.count_nonzero(listed) / max(len(listed), 1))


def popularity_bias(listed: np.ndarray, listeners: np.ndarray) -> float:
    """Listeners of the average listed track, over those of the track in the average user's history."""
    if not (listed.any() and listeners.any()):
        return 0.0
    return float(np.average(listeners, weights=listed) / np.average(listeners, weights=listeners))


def mean(values: np.ndarray, users: np.ndarray, most: float = np.inf) -> Estimate:
    """The mean of values from 0 to `most`. One user's values are alike, so the interval counts users."""
    value, groups = float(values.mean()), np.unique(users, return_inverse=True)[1]
    deviations = np.bincount(groups, values - value)
    if (count := len(deviations)) < 2:
        return Estimate(value)
    margin = float(_Z_95 * np.sqrt(count / (count - 1) * (deviations**2).sum()) / len(values))
    return Estimate(value, max(value - margin, 0.0), min(value + margin, most))


def rmse(errors: np.ndarray, users: np.ndarray) -> Estimate:
    value, low, high = mean(errors.astype(np.float64) ** 2, users)
    return Estimate(value**0.5, low and low**0.5, high and high**0.5)


def mae(errors: np.ndarray, users: np.ndarray) -> Estimate:
    return mean(np.abs(errors.astype(np.float64)), users)


def _first(hits: np.ndarray, k: int | np.ndarray) -> np.ndarray:
    return hits & (np.arange(hits.shape[1]) < np.reshape(k, (-1, 1)))
