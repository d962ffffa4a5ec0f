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
    # What the weights were made from, so that a later item's can be put on the same scale.
    listeners: np.ndarray = np.empty(0, np.float32)
    masses: np.ndarray = np.empty(0, np.float32)  # The sum of each item's weights before scaling.
    unit: np.ndarray = np.ones((), np.float32)

    @classmethod
    def none(cls, count: int) -> "Neighbours":
        return cls(np.zeros(count + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))

    def spread(
        self, indptr: np.ndarray, items: np.ndarray, pulls: np.ndarray, more: "Neighbours | None" = None
    ) -> tuple[np.ndarray, ...]:
        """For each CSR row, the sum of its items' neighbours (here and in `more`) by their pulls."""
        return _spread((self[:3], (more or _NO_MORE)[:3]), indptr, items, pulls)


_NO_MORE = Neighbours.none(0)


def find_neighbours(
    indptr: np.ndarray, items: np.ndarray, times: np.ndarray, count: int, keep: int
) -> Neighbours:
    """Take each user's distinct items as CSR, newest first, and keep the best `keep` for each of `count`."""
    if not (keep and len(items)):
        return Neighbours.none(count)
    columns = _by_item(indptr, items, count)
    listeners, entries = np.diff(columns[0]).astype(np.float32), (indptr, items, times, _freshness(times))

    threads = kernel_threads()
    cuts = np.linspace(0, count, max(4 * threads, count // 20_000) + 1).astype(int)
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(partial(_count, entries, columns, np.sqrt(listeners), keep), cuts[:-1], cuts[1:])
        lengths, found, weights, squares, masses = map(np.concatenate, zip(*parts, strict=True))
    # The neighbours of the average listened item get a length of 1, so that one blend suits any data.
    unit = np.array(max(np.sqrt(np.average(squares, weights=listeners)), 1e-12), np.float32)
    weights /= unit
    return Neighbours(np.concatenate([[0], np.cumsum(lengths)]), found, weights, listeners, masses, unit)


def late_ties(
    fitted: Neighbours, indptr: np.ndarray, items: np.ndarray, times: np.ndarray, count: int, keep: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sources, targets and weights of the ties from and to the items numbered on from the fitted ones.

    Only the histories that hold such an item are needed. An item's first listener counts for nothing.
    """
    first, columns, fresh = len(fitted.listeners), _by_item(indptr, items, count), _freshness(times)
    listeners = np.diff(columns[0])[first:].astype(np.float32)
    roots = np.sqrt(np.concatenate([fitted.listeners, listeners]))

    def counted(clock: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lengths, others, weights, _, masses = _count(
            (indptr, items, clock, fresh), columns, roots, keep, first, count
        )
        return (
            np.arange(first, count).repeat(lengths),
            others,
            weights * masses.repeat(lengths) ** _SHARE_BY_TOTAL,
        )

    # With time running backwards, the ties from an item are those that lead to it.
    outward, (late, early, inward) = counted(times), counted(-times)
    from_fitted = early[early < first], late[early < first], inward[early < first]
    sources, targets, weights = map(np.concatenate, zip(outward, from_fitted, strict=True))
    masses = np.bincount(sources, weights, count) + np.pad(fitted.masses, (0, count - first))
    trust = np.concatenate([np.ones(first), 1 - 1 / np.maximum(listeners, 1)])
    return sources, targets, weights * trust[targets] * masses[sources] ** -_SHARE_BY_TOTAL / fitted.unit


def _by_item(indptr: np.ndarray, items: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """CSR of each item's users, and the places of those entries."""
    places = np.arange(len(items), dtype=np.int32 if len(items) < 2**31 else np.int64)
    by_item = sparse.csr_array((places, items, indptr), (len(indptr) - 1, count)).tocsc()
    return by_item.indptr.astype(np.int64), by_item.indices.astype(np.int32, copy=False), by_item.data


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
    masses = np.zeros(last - first, np.float32)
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
        lengths[item - first], masses[item - first] = total - start, mass
    return lengths, found[:total].copy(), weights[:total].copy(), squares, masses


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
    graphs: tuple, indptr: np.ndarray, items: np.ndarray, pulls: np.ndarray
) -> tuple[np.ndarray, ...]:
    room, count = 1, 0
    for starts, _, _ in graphs:
        count = max(count, len(starts))
        for entry in range(len(items)):
            if pulls[entry] and items[entry] < len(starts) - 1:
                room += starts[items[entry] + 1] - starts[items[entry]]
    ends, found, sums = np.zeros(len(indptr), np.int64), np.empty(room, np.int32), np.empty(room, np.float32)
    by_item = np.zeros(count * (room > 1), np.float32)
    total = 0
    for user in range(len(indptr) - 1):
        for starts, others, weights in graphs:
            for entry in range(indptr[user], indptr[user + 1]):
                pull, item = pulls[entry], items[entry]
                if not pull or item >= len(starts) - 1:
                    continue
                for j in range(starts[item], starts[item + 1]):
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
