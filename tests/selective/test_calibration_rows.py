"""Calibration rows that are no new, independent, random sample."""

import numpy as np
import pandas as pd
import pytest

import mapie_scce as ms
from mapie_scce import ConformalSelectiveClassifier as Conformal

from ..helpers import (
    FirstColumn,
    approve,
    by_first_column,
    first_is_positive,
    fit_estimating,
    loans,
    noisy_rows,
    normal,
)


def coin_flips(n, seed):
    X = pd.DataFrame(np.random.default_rng(seed).random((n, 14)) < 0.5)
    return X, X[[0, 1, 2]].sum(axis=1) > 1


@pytest.mark.parametrize("rows", [slice(None), slice(50)])
def test_calibrating_on_the_rows_of_fit_warns(rows, X_new):
    with pytest.warns(UserWarning, match="void"):
        Conformal(approve).fit(X_new).calibrate(X_new[rows])


def test_rows_that_repeat_by_chance_raise_no_false_alarm():
    clf = Conformal(lambda X: X[0], coverage=1, calibration_size=0)
    X, fresh = (coin_flips(500, seed)[0].iloc[:, :9] for seed in (0, 1))
    assert len(clf.fit(X).calibrate(fresh).calibration_scores_) == 500


def customers(seed, noise):
    X, y = loans(600, seed)
    groups = np.repeat(np.arange(600), 4)
    X = X.iloc[groups].reset_index(drop=True)
    return X.assign(debt=X["debt"] + noise * normal(2400, 1)[:, 0]), y[groups], groups


def test_near_copies_in_groups_do_not_flatter_the_expected_error():
    X, y, groups = customers(0, 1e-4)
    clf = fit_estimating(approve, X, y, ms.OutcomeConfidence(), groups=groups)
    X_new, y_new = loans(8000, seed=1)
    answers = clf.decide(X_new).assign(y=y_new).query("accepted")
    truth = np.mean(answers["prediction"] != answers["y"])
    assert answers["error_probability"].mean() == pytest.approx(truth, rel=0.3)


def test_the_bound_counts_a_group_that_errs_together_as_one():
    X, y = normal(8000, 1), np.random.default_rng(1).random(8000) < 0.2
    misses = []
    for start in range(0, 8000, 100):
        groups = np.repeat(np.arange(start, start + 100), 8)
        clf = ms.PercentileSelectiveClassifier(
            first_is_positive,
            coverage=1,
            confidence=FirstColumn(),
            calibration_size=0.8,
            random_state=0,
        ).fit(
            X[groups] + normal(800, 1) * 1e-9,
            (first_is_positive(X) ^ y)[groups],
            groups=groups,
        )
        misses.append(clf.error_bound(0.95) < 0.2)
    assert np.mean(misses) <= 0.1


def test_exact_copies_draw_a_warning():
    with pytest.warns(UserWarning, match="75% of the labelled rows are copies"):
        fit_estimating(approve, *customers(0, 0)[:2], ms.OutcomeConfidence())


@pytest.mark.parametrize("column", ["accepted", "prediction"])
@pytest.mark.parametrize("value", [0, 1])
def test_selected_calibration_rows(column, value):
    X = noisy_rows()[0]
    clf, rows = (
        by_first_column(first_is_positive, coverage=0.8).fit(X),
        normal(1000, seed=2),
    )
    picked = rows[clf.decide(rows)[column] == value]
    with pytest.warns(UserWarning, match="look selected"):
        clf.calibrate(picked)


def test_rows_that_repeat_by_chance_are_no_copies():
    X = np.random.default_rng(0).integers(-3, 4, (600, 2)) + 0.5
    clf = by_first_column(first_is_positive, break_ties=True).fit(X, first_is_positive(X))
    assert clf.error_bound() < 0.1
