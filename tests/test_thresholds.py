import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, strategies as st
from scipy import stats

from mapie_scce.thresholds import (
    conformal_p_values,
    conformal_threshold,
    gamma_threshold,
    percentile_threshold,
)

quiet = pytest.mark.filterwarnings("ignore:Ties at", "ignore:Every row is accepted")
percents = st.integers(1, 100) | st.sampled_from([30, 55, 90])
awkward = st.sampled_from([0.0, np.inf, 1.0, np.nextafter(1.0, 2)]) | st.floats(0, 100)
tied_scores = st.lists(awkward, min_size=2, max_size=60).map(np.array)
distinct_scores = st.lists(st.floats(0, 100), min_size=2, max_size=60, unique=True)


def left_out(scores):
    return ((np.delete(scores, i), score) for i, score in enumerate(scores))


def share_accepted(scores, percent):
    passed = sum(
        own >= conformal_threshold(rest, percent / 100) for rest, own in left_out(scores)
    )
    return Fraction(int(passed), len(scores))


@quiet
@given(tied_scores, percents)
def test_conformal_rule_accepts_at_least_the_coverage(scores, percent):
    assert share_accepted(scores, percent) >= Fraction(percent, 100)


@quiet
@given(distinct_scores, percents)
@example(list(range(100)), 55)
def test_conformal_rule_is_tight_without_ties(scores, percent):
    assert share_accepted(scores, percent) < Fraction(percent, 100) + Fraction(
        1, len(scores)
    )


@quiet
@given(tied_scores, percents)
@example(np.arange(100.0), 55)
@example(np.arange(10.0), 90)
def test_p_values_agree_with_the_threshold(scores, percent):
    for rest, own in left_out(scores):
        by_p_value = conformal_p_values(rest, [own])[0] > (100 - percent) / 100
        assert by_p_value == (own >= conformal_threshold(rest, percent / 100))


@given(tied_scores)
def test_p_values_are_super_uniform(scores):
    p = np.array([conformal_p_values(rest, [own])[0] for rest, own in left_out(scores)])
    for k in range(1, len(p) + 1):
        assert np.sum(p <= k / len(p)) <= k


@quiet
@pytest.mark.parametrize("rule", [conformal_threshold, percentile_threshold])
@given(tied_scores, percents, percents)
def test_accepted_sets_are_nested(rule, scores, a, b):
    assert rule(scores, min(a, b) / 100) >= rule(scores, max(a, b) / 100)


@quiet
@pytest.mark.parametrize("rule", [conformal_threshold, percentile_threshold])
@given(tied_scores, percents)
def test_an_increasing_transform_changes_no_decision(rule, scores, percent):
    decisions = [
        values >= rule(values[1:], percent / 100)
        for values in (scores, stats.rankdata(scores, "dense") ** 3.0 - 50)
    ]
    np.testing.assert_array_equal(*decisions)


@quiet
@given(tied_scores, percents)
@example(np.arange(100.0), 55)
def test_percentile_is_the_largest_threshold_that_reaches_the_coverage(scores, percent):
    threshold = percentile_threshold(scores, percent / 100)
    needed = math.ceil(Fraction(percent, 100) * len(scores))
    assert np.sum(scores >= threshold) >= needed > np.sum(scores > threshold)


@given(st.floats(0.5, 20), st.floats(1e-3, 1e3), st.integers(50, 95))
def test_gamma_recovers_known_quantiles(shape, scale, percent):
    truth = stats.gamma(shape, scale=scale)
    scores = truth.ppf((np.arange(2000) + 0.5) / 2000)
    expected = truth.isf(percent / 100)
    assert gamma_threshold(scores, percent / 100) == pytest.approx(expected, rel=0.02)


def test_gamma_treats_zeros_and_infinities_as_point_masses():
    body = stats.gamma(3).ppf((np.arange(800) + 0.5) / 800)
    scores = np.r_[np.zeros(100), body, np.full(100, np.inf)]
    assert gamma_threshold(scores, 0.5) == pytest.approx(stats.gamma(3).median(), rel=0.01)
    with pytest.warns(UserWarning, match="Ties"):
        assert gamma_threshold(scores, 0.95) == 0


def test_gamma_warns_of_a_bad_fit():
    scores = np.r_[np.linspace(1, 1.1, 500), np.linspace(50, 51, 500)]
    with pytest.warns(UserWarning, match="fits the scores badly"):
        gamma_threshold(scores, 0.7)


def test_ties_that_overshoot_are_reported():
    with pytest.warns(UserWarning, match="from 80.0% to 100.0%.*break_ties"):
        assert percentile_threshold(np.ones(10), 0.8) == 1


@pytest.mark.parametrize(
    "rule", [conformal_threshold, percentile_threshold, gamma_threshold]
)
@pytest.mark.parametrize(
    ("scores", "coverage", "message"),
    [
        ([1, np.nan], 0.5, "NaN"),
        ([[1, 2]], 0.5, "1-D"),
        *[([1, 2], bad, "coverage") for bad in (0, 85, -0.1, np.nan, "0.9", True, None)],
    ],
)
def test_bad_input(rule, scores, coverage, message):
    with pytest.raises(ValueError, match=message):
        rule(scores, coverage)
