"""Ranks a few more items beside those of an index, which then need not be built again."""

import numpy as np

from segue.maths.jit import kernel, plain
from segue.maths.topk import Index, Ranked

_NO_MASK = np.empty(0, np.bool_)


class Latecomers:
    """Items that are numbered on from `first`, the count of the index's own."""

    def __init__(self, first: int, factors: np.ndarray) -> None:
        lengths = np.linalg.norm(factors, axis=1)
        order = np.argsort(-lengths, kind="stable")
        self._first, self._items = first, (plain(factors[order], np.float32), lengths[order], order)

    def top(
        self,
        index: Index,
        vectors: np.ndarray,
        k: int,
        excluded: tuple[np.ndarray, np.ndarray],
        boosts: tuple[np.ndarray, np.ndarray, np.ndarray],
        allowed: np.ndarray | None,
    ) -> Ranked:
        """As `Index.top`, over all the items. Only the index's own can be boosted."""
        first, (indptr, items) = self._first, excluded
        late = np.flatnonzero(items >= first)
        ends = late.searchsorted(indptr)
        early = indptr - ends, np.delete(items, late) if len(late) else items
        found = index.top(vectors, k, early, boosts, None if allowed is None else allowed[:first])
        mask, left_out = (
            _NO_MASK if allowed is None else allowed[first:],
            items[late].astype(np.int64) - first,
        )
        return _merge(found, k, plain(vectors, np.float32), self._items, first, ends, left_out, mask)


@kernel(fastmath=True)
def _merge(
    found: tuple,
    k: int,
    vectors: np.ndarray,
    late: tuple,
    first: int,
    indptr: np.ndarray,
    left_out: np.ndarray,
    allowed: np.ndarray,
) -> tuple:
    """Insert into each user's best k, longest item first, until no item is long enough to get in."""
    (starts, old_items, old_scores), (factors, lengths, numbers) = found, late
    room = len(vectors) * k + 1
    ends, items, scores = (
        np.zeros(len(starts), np.int64),
        np.empty(room, np.int32),
        np.empty(room, np.float32),
    )
    barred_for = np.full(len(numbers), -1, np.int64)
    for user in range(len(vectors)):
        start, stop, squares = ends[user], ends[user], 0.0
        for old in range(starts[user], starts[user + 1]):
            items[stop], scores[stop] = old_items[old], old_scores[old]
            stop += 1
        for entry in range(indptr[user], indptr[user + 1]):
            barred_for[left_out[entry]] = user
        for c in range(vectors.shape[1]):
            squares += vectors[user, c] ** 2
        reach = 1.0001 * np.sqrt(squares)
        for i in range(len(numbers)):
            if stop - start == k and reach * lengths[i] <= scores[stop - 1]:
                break
            if barred_for[numbers[i]] == user or (len(allowed) and not allowed[numbers[i]]):
                continue
            score, place = np.float32(0), stop
            for c in range(vectors.shape[1]):
                score += vectors[user, c] * factors[i, c]
            while place > start and scores[place - 1] < score:
                items[place], scores[place] = items[place - 1], scores[place - 1]
                place -= 1
            items[place], scores[place] = first + numbers[i], score
            stop = min(stop + 1, start + k)
        ends[user + 1] = stop
    return ends, items[: ends[-1]], scores[: ends[-1]]
