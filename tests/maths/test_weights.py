import numpy as np
import pytest

from segue.maths import weights

SCORES = np.array([-5, 0, 0.25, 2, 1000], np.float32)


@pytest.mark.parametrize(("confidence", "f"), [("log", np.log1p), ("linear", abs), ("constant", np.sign)])
def test_extra_confidence_follows_the_size_of_the_score(confidence, f):
    extra = weights.extra_confidence(SCORES, 3, confidence)
    assert extra.dtype == np.float32
    np.testing.assert_allclose(extra, 3 * f(abs(SCORES)), rtol=1e-6)
    assert SCORES[0] == -5


def test_an_absurd_score_is_capped():
    assert weights.extra_confidence([3e38], 40, "linear") == weights.MAX_EXTRA


def test_an_unknown_confidence_is_named():
    with pytest.raises(ValueError, match="sqrt"):
        weights.extra_confidence(SCORES, 1, "sqrt")


def test_popular_items_pay_more_when_asked():
    counts = [0, 1, 4, 7]
    assert weights.item_penalties(counts, 8, 0).tolist() == [8, 8, 8, 8]
    assert weights.item_penalties(counts, 8, 1).tolist() == [4, 5, 8, 11]


def test_the_suggestions_follow_their_formulas():
    scores = np.random.default_rng(0).choice([-2, 1, 5], 100_000).astype(np.float32)
    alpha = weights.suggested_alpha(scores)
    extra = alpha * np.log1p(abs(scores))
    rms = np.sqrt(np.mean(((1 + extra) * (scores > 0)) ** 2))
    assert extra.mean() == pytest.approx(10, rel=1e-5)
    assert weights.suggested_regularization(scores, 1000, 4000, alpha) == pytest.approx(
        0.4 * rms * 15, rel=1e-5
    )
