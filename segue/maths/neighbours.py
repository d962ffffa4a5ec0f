"""Co-listen neighbours: for each item, the others that people most often meet just before or after it."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from segue.maths.jit import kernel
from segue.maths.threads import kernel_threads

WINDOW = 40  # Entries to either side in a user's order of listening.
MOST_LISTENERS = 2000  # An even sample of this many is enough to tell a popular item's neighbours.
BACKWARD = 0.5  # What an entry counts for if it came before the item.
SHRINK = 8.0  # Keeps one chance meeting of two rare items from looking like a strong tie.
_SHARE_BY_TOTAL = 0.75  # How far an item's weights are scaled towards a sum of 1.


class Neighbours(NamedTuple):
    """Item i has items[indptr[i]:indptr[i + 1]], with their weights beside."""

    indptr: np.ndarray
    items: np.ndarray
    weights: np.ndarray

    @classmethod
    def none(cls, count: int) -> "Neighbours":
        return cls(np.zeros(count + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))

    def spread(self, indptr: np.ndarray, items: np.ndarray, pulls: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each CSR row, the sum of its items' neighbours times their pulls, as CSR."""
        return _spread(*self, indptr, items, pulls)


def find_neighbours(
    indptr: np.ndarray, items: np.ndarray, times: np.ndarray, count: int, keep: int
) -> Neighbours:
    """Take each user's distinct items as CSR, newest first, and keep the best `keep` for each of `count`."""
    if not (keep and len(items)):
        return Neighbours.none(count)
    places = np.arange(len(items), dtype=np.int32 if len(items) < 2**31 else np.int64)
    by_item = sparse.csr_array((places, items, indptr), (len(indptr) - 1, count)).tocsc()
    listeners = np.diff(by_item.indptr).astype(np.float32)
    entries = indptr, items, times, _freshness(times)
    columns = by_item.indptr.astype(np.int64), by_item.indices.astype(np.int32, copy=False), by_item.data

    threads = kernel_threads()
    cuts = np.linspace(0, count, max(4 * threads, count // 20_000) + 1).astype(int)
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(partial(_count, entries, columns, np.sqrt(listeners), keep), cuts[:-1], cuts[1:])
        lengths, found, weights, squares = map(np.concatenate, zip(*parts, strict=True))
    # The neighbours of the average listened item get a length of 1, so that one blend suits any data.
    weights /= max(np.sqrt(np.average(squares, weights=listeners)), 1e-12)
    return Neighbours(np.concatenate([[0], np.cumsum(lengths)]), found, weights)


def _freshness(times: np.ndarray) -> np.ndarray:
    """More for newer entries, by the share of all that are newer, with a mean square of 1."""
    marks = np.sort(times[:: len(times) // 4096 + 1])
    edges = np.unique(marks[np.linspace(0, len(marks) - 1, 64).astype(int)])
    bins = edges.searchsorted(times).astype(np.uint8)
    shares = np.bincount(bins, minlength=len(edges) + 1) / len(times)
    weights = (1 - np.cumsum(shares) + shares / 2 + 0.1) ** -0.25
    return (weights / np.sqrt(shares @ weights**2)).astype(np.float32)[bins]


@kernel
def _count(entries: tuple, columns: tuple, roots: np.ndarray, keep: int, first: int, last: int) -> tuple:
    indptr, items, times, fresh = entries
    starts, users, places = columns
    nearness = np.zeros(2 * WINDOW + 1, np.float32)
    for distance in range(1, WINDOW + 1):
        nearness[WINDOW - distance] = nearness[WINDOW + distance] = distance**-0.5
    room = min(len(roots), 2 * WINDOW * MOST_LISTENERS) + 1
    sums, touched, values = (
        np.zeros(len(roots), np.float32),
        np.empty(room, np.int32),
        np.empty(room, np.float32),
    )
    found, weights = np.empty((last - first) * keep, np.int32), np.empty((last - first) * keep, np.float32)
    lengths, squares, spare, total = (
        np.zeros(last - first, np.int64),
        np.zeros(last - first),
        values.copy(),
        0,
    )
    for item in range(first, last):
        listeners, met = starts[item + 1] - starts[item], 0
        stride = (listeners + MOST_LISTENERS - 1) // MOST_LISTENERS
        for listener in range(starts[item], starts[item + 1], max(stride, 1)):
            a, user = places[listener], users[listener]
            for b in range(max(indptr[user], a - WINDOW), min(indptr[user + 1], a + WINDOW + 1)):
                share = np.float32(BACKWARD if times[b] < times[a] else 1.0)
                other = items[b]
                touched[met] = other
                met += (sums[other] == 0) & (b != a)
                sums[other] += share * fresh[a] * fresh[b] * nearness[WINDOW + b - a]
        for j in range(met):
            other = touched[j]
            values[j] = spare[j] = stride * sums[other] / (roots[item] * roots[other] + SHRINK)
            sums[other] = 0
        least, start, mass = _kth_largest(spare, met, keep), total, 0.0
        ties = keep
        for j in range(met):
            ties -= values[j] > least
        for j in range(met):
            if values[j] > least or (values[j] == least and ties > 0):
                ties -= values[j] == least
                found[total], weights[total] = touched[j], values[j]
                mass += values[j]
                total += 1
        scale = mass**-_SHARE_BY_TOTAL
        for j in range(start, total):
            weights[j] *= scale
            squares[item - first] += weights[j] ** 2
        lengths[item - first] = total - start
    return lengths, found[:total].copy(), weights[:total].copy(), squares


@kernel(inner=True)
def _kth_largest(values: np.ndarray, count: int, k: int) -> float:
    """Of values[:count], which it reorders, by Hoare's selection. 0 if there are no more than k."""
    if count <= k:
        return 0.0
    low, high = 0, count - 1
    while low < high:
        pivot, i, j = values[k - 1], low, high
        while i <= j:
            while values[i] > pivot:
                i += 1
            while values[j] < pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if j < k - 1:
            low = i
        if i > k - 1:
            high = j
    return values[k - 1]


@kernel
def _spread(
    starts: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    indptr: np.ndarray,
    items: np.ndarray,
    pulls: np.ndarray,
) -> tuple[np.ndarray, ...]:
    room = 1
    for entry in range(len(items)):
        if pulls[entry]:
            room += starts[items[entry] + 1] - starts[items[entry]]
    ends, found, sums = np.zeros(len(indptr), np.int64), np.empty(room, np.int32), np.empty(room, np.float32)
    by_item = np.zeros(len(starts) * (room > 1), np.float32)
    total = 0
    for user in range(len(indptr) - 1):
        for entry in range(indptr[user], indptr[user + 1]):
            pull, item = pulls[entry], items[entry]
            for j in range(starts[item], starts[item + 1] if pull else 0):
                other = others[np.uint64(j)]
                before = by_item[np.uint64(other)]
                found[np.uint64(total)] = other
                total += int(before == 0)  # Without a branch, which could not be predicted.
                by_item[np.uint64(other)] = before + pull * weights[np.uint64(j)]
        for place in range(ends[user], total):
            sums[place] = by_item[found[place]]
            by_item[found[place]] = 0
        ends[user + 1] = total
    return ends, found[:total], sums[:total]
