import itertools

import numpy as np
import pytest
from scipy.stats import binomtest, ttest_1samp

from toolshed.scoring import estimate_difference, estimate_mean, pass_at_k


def test_independent_hits_get_wilsons_interval():
    estimate = estimate_mean([1] * 420 + [0] * 180, range(600))
    wilson = binomtest(420, 600).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx((wilson.low, wilson.high), abs=3e-4)


def test_repeating_each_question_does_not_narrow_the_interval():
    hits = [1, 0, 1, 1, 0, 1, 1, 1]
    once, often = estimate_mean(hits, range(8)), estimate_mean(hits * 10, list(range(8)) * 10)
    assert (often.low, often.high, often.n) == pytest.approx((once.low, once.high, 80))


def test_intervals_cover_the_truth_when_images_differ_in_difficulty():
    random = np.random.default_rng(0)
    images = np.repeat(np.arange(25), 8).tolist()
    clustered = naive = 0
    for _ in range(600):
        hits = (random.random(200) < random.beta(1.4, 0.6, 25)[images]).tolist()
        ours, theirs = estimate_mean(hits, images), estimate_mean(hits, range(200))
        clustered += ours.low <= 0.7 <= ours.high
        naive += theirs.low <= 0.7 <= theirs.high
    assert 0.93 <= clustered / 600 <= 0.98 and naive / 600 < 0.85


def test_a_perfect_score_or_a_single_image_is_not_certainty():
    assert estimate_mean([1] * 20, range(20)).low < 0.85
    assert estimate_mean([1, 0, 1], "aaa").low == 0
    assert estimate_difference([1, 1, 1], "abc").low < 0


def test_paired_differences_match_students_test():
    differences = [1, 0, 0, -1, 1, 1, 0, 0.5, 0, 1]
    estimate = estimate_difference(differences, range(10))
    assert (estimate.low, estimate.high) == pytest.approx(ttest_1samp(differences, 0).confidence_interval())


def test_weights_give_a_mean_of_means():
    assert estimate_mean([1, 1, 1, 0], range(4), [1 / 3, 1 / 3, 1 / 3, 1]).value == pytest.approx(0.5)


@pytest.mark.parametrize(("passes", "k"), list(itertools.product(range(6), range(1, 6))))
def test_pass_at_k_equals_enumeration(passes, k):
    draws = list(itertools.combinations([True] * passes + [False] * (5 - passes), k))
    assert pass_at_k(5, passes, k) == pytest.approx(sum(map(any, draws)) / len(draws))
