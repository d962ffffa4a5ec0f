import numpy as np
import pytest
from scipy import sparse

from segue.maths.als import ALS
from segue.maths.weights import extra_confidence, item_penalties


def tastes(users=120, items=90, seed=0):
    """Signed scores of low rank, with popular items and an empty row and column."""
    rng = np.random.default_rng(seed)
    liking = rng.normal(size=(users, 4)) @ rng.normal(size=(4, items)) + rng.normal(size=items)
    scores = (liking > 2) * rng.choice([-5, -2, 1, 2, 2, 3, 9], liking.shape)
    scores[0] = scores[:, 0] = 0
    return sparse.csr_array(scores.astype(np.float32))


def dense_terms(model, matrix):
    scores = matrix.toarray()
    confidence = 1 + extra_confidence(scores, model.fitted_alpha, model.confidence).astype(np.float64)
    base, counts = model.fitted_regularization, (scores != 0).sum(axis=0)
    ridge = np.full(len(scores), base), item_penalties(counts, base, model.frequency_scaling)
    return confidence, model.user_factors.astype(np.float64) @ model.item_factors.T - (scores > 0), *ridge


def dense_loss(model, matrix):
    confidence, error, user_ridge, item_ridge = dense_terms(model, matrix)
    penalty = user_ridge @ model.user_factors**2 + item_ridge @ model.item_factors**2
    return (confidence * error**2).sum() + penalty.sum()


@pytest.mark.parametrize("factors", [1, 5, 16, 35, 100])
@pytest.mark.parametrize(("confidence", "scaling"), [("log", 0), ("linear", 1), ("constant", 0.5)])
def test_the_loss_falls_and_matches_the_dense_formula(factors, confidence, scaling):
    matrix = tastes()
    model = ALS(factors, 6, 2, 3, confidence=confidence, frequency_scaling=scaling).fit(matrix)
    assert model.losses[-1] == pytest.approx(dense_loss(model, matrix), rel=1e-4)
    assert model.losses == sorted(model.losses, reverse=True)
    assert model.user_factors.dtype == model.item_factors.dtype == np.float32


def test_the_loss_is_right_when_the_tolerance_stops_the_fit():
    matrix = tastes()
    model = ALS(8, 100, 2, tolerance=0.01).fit(matrix)
    gains = -np.diff(model.losses) / model.losses[:-1]
    assert gains[-1] < 0.01 <= gains[:-1].min()
    assert model.losses[-1] == pytest.approx(dense_loss(model, matrix), rel=1e-4)


@pytest.mark.parametrize(("factors", "scaling"), [(3, 0), (7, 1), (19, 0.5)])
def test_a_long_fit_ends_where_the_dense_gradient_vanishes(factors, scaling):
    matrix = tastes()
    model = ALS(factors, 200, 2, frequency_scaling=scaling).fit(matrix)
    confidence, error, user_ridge, item_ridge = dense_terms(model, matrix)
    x, y, weighted = model.user_factors, model.item_factors, confidence * error
    for fit, ridge in [(weighted @ y, user_ridge[:, None] * x), (weighted.T @ x, item_ridge[:, None] * y)]:
        assert np.linalg.norm(fit + ridge) < 0.01 * np.linalg.norm(ridge)


def test_chosen_settings_follow_the_data_and_can_be_given_back():
    matrix = tastes()
    model, scaled = (ALS(8, 5, confidence="linear").fit(matrix * scale) for scale in (1, 1000))
    assert scaled.fitted_alpha == pytest.approx(model.fitted_alpha / 1000)
    assert scaled.fitted_regularization == pytest.approx(model.fitted_regularization)
    again = ALS(8, 5, model.fitted_regularization, model.fitted_alpha, confidence="linear").fit(matrix)
    assert again.losses == model.losses


def test_the_result_depends_on_the_seed_and_not_on_the_threads():
    matrix = sparse.random_array((9000, 5000), density=0.005, rng=np.random.default_rng(0))
    one, three, other = (ALS(20, 2, threads=t, seed=s).fit(matrix) for t, s in [(1, 0), (3, 0), (1, 1)])
    assert (one.user_factors == three.user_factors).all()
    assert (one.item_factors == three.item_factors).all()
    assert one.losses == three.losses != other.losses


def test_two_groups_with_nothing_in_common_each_get_their_own_items():
    own = np.kron(np.eye(2), np.ones((20, 15))) > 0
    heard = own & (np.random.default_rng(0).random(own.shape) < 0.6)
    model = ALS(2, regularization=1).fit(sparse.csr_array(heard))
    scores = model.user_factors @ model.item_factors.T
    assert scores[own].min() > abs(scores[~own]).max()


@pytest.mark.parametrize(
    "scores",
    [
        np.zeros((0, 0)),
        np.zeros((0, 4)),
        np.zeros((4, 0)),
        np.zeros((3, 4)),
        np.ones((1, 1)),
        np.ones((30, 30)),
        -np.ones((3, 4)),
        np.array([[1, 0, 2], [-2, -2, 0], [0, 0, 0]]),
        np.diag([1] * 5 + [0] * 95),
        np.array([[3e38, 1e-30], [-3e38, 1]]),
    ],
)
@pytest.mark.parametrize("regularization", [None, 0, 1e-6, 0.1, 1e6])
@pytest.mark.parametrize("alpha", [None, 0, 40])
def test_degenerate_matrices_give_finite_factors(scores, regularization, alpha):
    model = ALS(20, 20, regularization, alpha, confidence="linear")
    for _ in range(2):
        model.fit(sparse.csr_array(scores), getattr(model, "item_factors", None))
        assert (len(model.user_factors), len(model.item_factors)) == scores.shape
        assert all(np.isfinite(part).all() for part in (model.user_factors, model.item_factors, model.losses))
        assert not model.user_factors[~(scores > 0).any(axis=1)].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
@pytest.mark.parametrize("form", ["coo", "csr"])
def test_duplicates_are_summed_and_the_matrix_is_left_alone(dtype, form):
    data, columns = np.array([100, 3, 100, 2, -2, 0, 1], dtype), np.array([2, 0, 2, 1, 1, 0, 2], np.int32)
    if form == "coo":
        matrix = sparse.coo_matrix((data, ([0, 0, 0, 1, 1, 1, 1], columns)))
    else:
        matrix = sparse.csr_matrix((data, columns, [0, 3, 7]))
    model = ALS(2, 3, 0.1, frequency_scaling=0.5)
    assert model.fit(matrix).losses == model.fit(sparse.lil_array([[3, 0, 200], [0, 0, 1]])).losses
    assert matrix.data.tolist() == [100, 3, 100, 2, -2, 0, 1]
    assert columns.tolist() == [2, 0, 2, 1, 1, 0, 2]


def test_a_warm_start_needs_few_epochs_and_learns_new_items():
    matrix = tastes(400, 200)
    earlier = np.zeros((200, 8), np.float32)
    earlier[:190] = ALS(8, 15, 5).fit(matrix[:380, :190]).item_factors
    warm, scratch = ALS(8, 2, 5).fit(matrix, earlier), ALS(8, 15, 5).fit(matrix)
    assert warm.losses[-1] < 1.005 * scratch.losses[-1]
    assert (warm.item_factors.any(axis=1) == (matrix.toarray() > 0).any(axis=0)).all()
    assert not earlier[190:].any()


@pytest.mark.parametrize("known", [0, 2])
def test_a_warm_start_from_a_tiny_model_reaches_full_rank(known):
    matrix, earlier = tastes(), np.zeros((90, 8))
    earlier[1 : 1 + known] = np.random.default_rng(0).normal(size=(known, 8))
    model = ALS(8, 30, 5, tolerance=0.002)
    assert model.fit(matrix, earlier).losses[-1] < 1.02 * model.fit(matrix).losses[-1]


def test_progress_is_reported_and_may_abort():
    calls = []

    def progress(*call):
        calls.append(call)
        if len(calls) == 2:
            raise TimeoutError

    model = ALS(4, 5)
    with pytest.raises(TimeoutError):
        model.fit(tastes(), progress=progress)
    assert calls == [(1, 5), (2, 5)]
    assert not hasattr(model, "item_factors")


@pytest.mark.parametrize(
    "setting",
    [
        {"factors": 0},
        {"factors": 2.5},
        {"iterations": 0},
        {"regularization": -1},
        {"alpha": float("nan")},
        {"tolerance": "small"},
        {"confidence": "sqrt"},
        {"frequency_scaling": -1},
        {"threads": 0},
        {"seed": -1},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        ALS(**setting)


@pytest.mark.parametrize(
    ("matrix", "earlier", "message"),
    [
        (np.ones((2, 2)), None, "sparse"),
        (sparse.csr_array([[1, np.nan]]), None, "NaN"),
        (sparse.csr_array([[1, 1e300]]), None, "too large"),
        (sparse.csr_array([[1j]]), None, "real numbers"),
        (sparse.csr_array([[1, 1]]), np.ones((3, 4)), "shape"),
        (sparse.csr_array([[1, 1]]), np.full((2, 4), np.inf), "infinite"),
    ],
)
def test_bad_input_is_named(matrix, earlier, message):
    with pytest.raises(ValueError, match=message):
        ALS(4).fit(matrix, earlier)
