import numpy as np
import pytest
import pytrec_eval
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

from segue.evaluation import metrics


def csr(rows):
    return np.cumsum([0, *map(len, rows)]), np.concatenate(rows)


@pytest.fixture(scope="module")
def judged():
    """Lists of 0 to 30 tracks and withheld sets of 1 to 25, with trec_eval's verdict on each."""
    random = np.random.default_rng(0)
    lists = [random.permutation(40)[: random.integers(31)] for _ in range(200)]
    withheld = [random.permutation(40)[: random.integers(1, 26)] for _ in range(200)]
    relevant = {str(q): {str(track): 1 for track in tracks} for q, tracks in enumerate(withheld)}
    run = {
        str(q): {str(t): -float(i) for i, t in enumerate([*tracks, "none"])} for q, tracks in enumerate(lists)
    }
    names = {"ndcg_cut.10", "recall.10", "P.10", "Rprec", "recip_rank", "ndcg"}
    verdicts = pytrec_eval.RelevanceEvaluator(relevant, names).evaluate(run)
    return metrics.find_hits(*csr(lists), *csr(withheld), 30), np.array(list(map(len, withheld))), verdicts


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("ndcg_cut_10", lambda hits, counts: metrics.ndcg(hits, counts, 10)),
        ("ndcg", lambda hits, counts: metrics.ndcg(hits, counts, 1000)),
        ("recall_10", lambda hits, counts: metrics.recall(hits, counts, 10)),
        ("P_10", lambda hits, counts: metrics.precision(hits, 10)),
        ("Rprec", metrics.r_precision),
        ("recip_rank", lambda hits, counts: metrics.reciprocal_rank(hits, 30)),
    ],
)
def test_metrics_agree_with_trec_eval(judged, name, ours):
    hits, counts, verdicts = judged
    np.testing.assert_allclose(ours(hits, counts), [verdicts[str(q)][name] for q in range(len(hits))])


def test_k_can_differ_by_question(judged):
    hits, counts, _ = judged
    each = [metrics.ndcg(hits[[q]], counts[[q]], 2 * counts[q])[0] for q in range(len(hits))]
    np.testing.assert_allclose(metrics.ndcg(hits, counts, 2 * counts), each)


def test_a_hit_past_k_has_no_reciprocal_rank():
    assert metrics.reciprocal_rank(np.array([[False, False, True]]), 2) == 0


def test_an_unknown_withheld_track_is_never_hit():
    assert not metrics.find_hits(*csr([[0, 1], [0, 1]]), *csr([[2], [-1]]), 2).any()


def test_rating_errors_agree_with_scikit_learn():
    truth, predicted = np.random.default_rng(1).uniform(1, 5, (2, 300))
    users = np.arange(300) // 7
    assert metrics.rmse(predicted - truth, users).value == pytest.approx(
        root_mean_squared_error(truth, predicted)
    )
    assert metrics.mae(predicted - truth, users).value == pytest.approx(mean_absolute_error(truth, predicted))


def test_intervals_cover_the_truth_95_times_in_100_though_a_users_values_are_alike():
    random, users, covered = np.random.default_rng(2), np.repeat(np.arange(100), 10), 0
    for _ in range(1000):
        _, low, high = metrics.mean(random.random(1000) < random.random(100)[users], users, 1)
        covered += low <= 0.5 <= high
    assert 925 <= covered <= 970


def test_one_user_gives_no_interval():
    assert metrics.rmse(np.array([2.0, 2.0]), np.zeros(2)) == (2, None, None)


def test_coverage_and_popularity_bias():
    listeners = np.array([3, 1, 1, 1])
    assert metrics.coverage(np.array([5, 0, 0, 2])) == 0.5
    assert metrics.popularity_bias(listeners, listeners) == 1
    assert metrics.popularity_bias(np.array([9, 0, 0, 0]), listeners) == 1.5
