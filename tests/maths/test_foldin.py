import numpy as np
import pytest

from segue.maths.foldin import FoldIn


def dense_solve(factors, items, extra, targets, penalty):
    y = factors.astype(np.float64)
    system = y.T @ y + penalty * np.eye(y.shape[1]) + (y[items].T * extra) @ y[items]
    return np.linalg.solve(system, targets @ y[items])


def skewed_factors(rng, count, width):
    factors = rng.normal(size=(count, width)) * rng.lognormal(-3, 1, (count, 1))
    return (factors @ (np.eye(width) + 0.3 * rng.random((width, width)) / width**0.5)).astype(np.float32)


def histories(rng, count, lengths, heaviest=30):
    items = np.concatenate([rng.choice(count, length, replace=False) for length in lengths])
    extra = (heaviest ** rng.random(len(items)) - 1).astype(np.float32)
    return np.cumsum([0, *lengths]), items, extra, (1 + extra) * (rng.random(len(items)) < 0.8)


def assert_close(vector, expected, share=3e-5):
    assert np.linalg.norm(vector - expected) <= share * np.linalg.norm(expected)


@pytest.mark.parametrize("width", [1, 3, 16, 17, 64, 100, 257])
@pytest.mark.parametrize("heaviest", [1, 30, 1e6])
def test_each_row_matches_a_dense_solve(width, heaviest):
    rng = np.random.default_rng(width)
    factors, lengths = skewed_factors(rng, 1500, width), [0, 1, 2, 3, 4, 5, 0, 31, 200, 1500]
    indptr, items, extra, targets = histories(rng, 1500, lengths, heaviest)
    penalties = rng.choice([0, 0.01, 1, 100], len(lengths))

    vectors = FoldIn(factors).solve(indptr, items, extra, targets, penalties)

    assert vectors.dtype == np.float32
    for user, vector in enumerate(vectors):
        row = slice(indptr[user], indptr[user + 1])
        assert_close(vector, dense_solve(factors, items[row], extra[row], targets[row], penalties[user]))


def test_a_history_of_100_000_items_is_exact_too():
    rng = np.random.default_rng(0)
    factors = skewed_factors(rng, 100_000, 24)
    indptr, *entries = histories(rng, 100_000, [100_000])
    assert_close(FoldIn(factors).solve(indptr, *entries, [1])[0], dense_solve(factors, *entries, 1))


def test_fifty_entries_in_any_order_give_the_vector_of_one_dense_solve():
    rng = np.random.default_rng(0)
    factors = skewed_factors(rng, 300, 20)
    indptr, *entries = histories(rng, 300, [50])
    for order in (rng.permutation(50) for _ in range(5)):
        [vector] = FoldIn(factors).solve(indptr, *(part[order] for part in entries), [1])
        assert_close(vector, dense_solve(factors, *entries, 1))


def test_a_vector_does_not_depend_on_the_batch():
    rng = np.random.default_rng(0)
    fold_in = FoldIn(skewed_factors(rng, 300, 37))
    indptr, *entries = histories(rng, 300, [7, 90, 1, 18])
    together = fold_in.solve(indptr, *entries, np.ones(4))
    for user in range(4):
        assert (fold_in.solve(indptr[user : user + 2], *entries, [1]) == together[user]).all()


@pytest.mark.parametrize("penalty", [0, 1e-3, 10])
def test_more_factors_than_items_give_the_right_scores(penalty):
    factors = np.random.default_rng(0).normal(size=(3, 40)).astype(np.float32)
    entries = [0, 2], np.array([3.0, 5.0]), np.array([4.0, 0.0])
    [vector] = FoldIn(factors).solve([0, 2], *entries, [penalty])
    assert_close(factors @ vector, factors @ dense_solve(factors, *entries, penalty or 1e-9), 1e-4)


def test_only_dislikes_or_zero_factors_give_zeros():
    assert not FoldIn(np.ones((3, 4))).solve([0, 2], [0, 1], [2, 2], [0, 0], [1]).any()
    assert not FoldIn(np.zeros((3, 4))).solve([0, 2], [0, 1], [2, 2], [3, 3], [0]).any()


def test_no_users_or_no_items_is_fine():
    assert FoldIn(np.ones((3, 4))).solve([0], [], [], [], []).shape == (0, 4)
    assert FoldIn(np.ones((0, 4))).solve([0, 0], [], [], [], [1]).tolist() == [[0] * 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"items": [3]}, "item numbers"),
        ({"indptr": [0, 2]}, "CSR rows"),
        ({"indptr": []}, "CSR rows"),
        ({"extra": [1, 1]}, "extra"),
        ({"targets": [np.nan]}, "finite"),
        ({"extra": [np.inf]}, "finite"),
        ({"penalties": []}, "penalties"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    good = {"indptr": [0, 1], "items": [0], "extra": [1], "targets": [2], "penalties": [1]}
    with pytest.raises(ValueError, match=message):
        FoldIn(np.ones((3, 2))).solve(**good | arguments)
