"""Guarantees, by leaving out each row in turn or by simulation where the truth is known."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats
from sklearn.base import BaseEstimator

from mapie_scce import (
    ConformalSelectiveClassifier,
    OutcomeConfidence,
    RiskControlledClassifier,
)

from ..helpers import FirstColumn, approve, estimating, first_is_positive, loans

quiet = pytest.mark.filterwarnings(
    "ignore:Ties at", "ignore:Every row is", "ignore:The groups", "ignore:No row can"
)


class SecondColumn(BaseEstimator):
    def fit(self, X):
        return self

    def score_samples(self, X):
        return X[:, 1]


def rule(kind=ConformalSelectiveClassifier, **options):
    clf = kind(first_is_positive, confidence=FirstColumn(), calibration_size=0, **options)
    return clf.fit(np.array([[-7.5, -7.5], [7.5, 7.5]]), [0, 1])


def leave_one_out(clf, X):
    return np.array(
        [clf.calibrate(np.delete(X, i, 0)).accept(X[[i]])[0] for i in range(len(X))]
    )


def share(accepted):
    return Fraction(int(np.sum(accepted)), len(accepted))


CONFIDENCES = {"search": None, "estimate": estimating(), "outcomes": OutcomeConfidence()}


@pytest.fixture(scope="module", params=CONFIDENCES)
def clf(request):
    clf = ConformalSelectiveClassifier(
        approve, confidence=CONFIDENCES[request.param], random_state=0
    )
    return clf.fit(*loans(600))


@settings(max_examples=6)
@quiet
@given(st.integers(2, 1000), st.integers(30, 95))
def test_coverage_through_a_real_model_and_explainer(clf, seed, percent):
    X, other = loans(15, seed)[0], clf.with_coverage(percent / 100)
    accepted = [other.calibrate(X.drop(index=i)).accept(X[i : i + 1])[0] for i in X.index]
    assert 0 <= share(accepted) - Fraction(percent, 100) < Fraction(1, len(X))


pairs = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=2, max_size=25)


@settings(max_examples=40)
@quiet
@given(pairs, st.integers(1, 100), st.booleans())
def test_coverage_holds_in_each_group(rows, percent, break_ties):
    X = np.array(rows, dtype=float)
    accepted = leave_one_out(rule(coverage=percent / 100, by=1, break_ties=break_ties), X)
    for group in np.unique(X[:, 1]):
        assert share(accepted[X[:, 1] == group]) >= Fraction(percent, 100)


@settings(max_examples=40)
@quiet
@given(st.permutations(range(20)), st.integers(1, 70), st.integers(1, 29))
def test_coverage_holds_in_total_with_novelty(order, percent, rate):
    X = np.column_stack([np.arange(20.0), order])
    clf = rule(coverage=percent / 100, novelty=SecondColumn(), novelty_rate=rate / 100)
    assert share(leave_one_out(clf, X)) >= Fraction(percent, 100)


@settings(max_examples=25)
@quiet
@given(st.lists(st.integers(0, 2), min_size=2, max_size=25), st.integers(1, 100))
def test_breaking_ties_makes_the_coverage_tight(scores, percent):
    X = np.column_stack([scores, np.arange(len(scores))]).astype(float)
    accepted = leave_one_out(rule(coverage=percent / 100, break_ties=True), X)
    assert 0 <= share(accepted) - Fraction(percent, 100) < Fraction(1, len(X))


# Each world is a grid of equally likely confidences, with the error rate at each.
SMOOTH = np.linspace(0.001, 1, 50_000)
COARSE = np.repeat([0.2, 0.6, 1.0], [40, 30, 30])
WORLDS = {
    "no ties": (SMOOTH, 0.3 * (1 - SMOOTH)),
    "flat": (SMOOTH, np.full(len(SMOOTH), 0.1001)),
    "ties": (COARSE, np.where(COARSE < 0.5, 0.4, 0.02)),
    "one value": (np.ones(10), np.full(10, 0.105)),
}
N_RUNS, RISK = 300, 0.1
MOST_FAILURES = stats.binom.ppf(0.99, N_RUNS, RISK)


def simulate(clf, world):
    """Calibrate again and again, and yield the true error and coverage of each rule."""
    (confidence, error), rng = WORLDS[world], np.random.default_rng(0)
    for _ in range(N_RUNS):
        rows = rng.integers(len(confidence), size=600)
        X = np.column_stack([confidence[rows], rng.random(600)])
        clf.calibrate(X, (rng.random(600) > error[rows]).astype(int))
        accepted = confidence >= clf.threshold_
        yield (error[accepted].mean() if accepted.any() else 0), accepted.mean()


@quiet
@pytest.mark.parametrize("world", WORLDS)
def test_the_error_bound_holds_and_is_of_use(world):
    clf = rule(coverage=0.8)
    slack = np.array(
        [clf.error_bound(1 - RISK) - error for error, _ in simulate(clf, world)]
    )
    assert np.sum(slack < 0) <= MOST_FAILURES
    assert np.median(slack) < 0.15


def test_a_few_tied_rows_hardly_loosen_the_error_bound():
    X, y = np.column_stack([np.arange(1.0, 2001), np.ones(2000)]), np.arange(2000) % 20 > 0
    clf = rule(coverage=0.8).calibrate(X, y.astype(int))
    untied = clf.error_bound()
    X[399:402, 0] = X[400, 0]
    assert untied < clf.calibrate(X, y.astype(int)).error_bound() < untied + 0.02


@quiet
@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.filterwarnings("ignore:The certificate is about all answers together")
def test_the_error_target_holds(world):
    clf = rule(RiskControlledClassifier, max_error=0.1, confidence_level=1 - RISK)
    errors, coverages = np.array(list(simulate(clf, world))).T
    assert np.sum(errors > 0.1) <= MOST_FAILURES
    assert np.median(coverages) >= {"no ties": 0.2, "ties": 0.6}.get(world, 0)


@quiet
@pytest.mark.parametrize("name", ["estimate", "outcomes"])
def test_the_error_guarantees_hold_with_one_query_confidences(name):
    options = {"confidence": CONFIDENCES[name], "calibration_size": 0, "random_state": 0}
    by_rate = ConformalSelectiveClassifier(approve, coverage=0.8, **options).fit(
        *loans(600)
    )
    by_error = RiskControlledClassifier(
        approve, max_error=0.08, confidence_level=1 - RISK, **options
    ).fit(*loans(600))
    (X, y), rng = loans(20_000, seed=1), np.random.default_rng(0)
    scores, wrong = by_rate.score_samples(X), approve(X) != y
    failures, coverages = np.zeros(2), []
    for rows in rng.integers(len(X), size=(100, 500)):
        for k, rule in enumerate([by_rate, by_error]):
            accepted = scores >= rule.calibrate(X.iloc[rows], y[rows]).threshold_
            failures[k] += (
                wrong[accepted].sum() > rule.error_bound(1 - RISK) * accepted.sum()
            )
        coverages.append(accepted.mean())
    assert failures.max() <= stats.binom.ppf(0.99, 100, RISK)
    assert np.median(coverages) > 0.4
