import re

import numpy as np
import pandas as pd
import pytest

from mapie_scce.metrics import compare_models


def models(seed):
    """The old model errs in 20% of the rows, and the new one in 15%."""
    wrong = np.random.default_rng(seed).random((2, 2000)) < [[0.2], [0.15]]
    return *wrong, pd.Series(np.zeros(2000, bool))


def test_the_interval_holds_the_truth_and_is_not_idle():
    ends = []
    for seed in range(100):
        old, new, y = models(seed)
        found = compare_models(old, new, y[compare_models(old, new).to_label[:100]])
        ends.append((found.low, found.high))
    low, high = np.transpose(ends)
    assert np.mean((low <= -0.05) & (high >= -0.05)) >= 0.93
    assert np.mean(high - low) < 0.18


def test_chosen_labels_give_a_bound_and_no_estimate():
    old, new, y = models(0)
    found = compare_models(old, new, y[new])  # only where the new one is wrong
    assert np.isnan(found.difference)
    assert found.low <= new.mean() - old.mean() <= found.high
    assert "does not show which is better" in str(found)


def test_equal_models_seldom_differ_however_often_one_looks():
    n_differing = 0
    for seed in range(60):
        old, new = np.random.default_rng(seed).random((2, 1000)) < 0.2
        y, order = pd.Series(np.zeros(1000, bool)), compare_models(old, new).to_label
        looks = (compare_models(old, new, y[order[:n]]) for n in range(10, 200, 10))
        n_differing += any(found.low > 0 or found.high < 0 for found in looks)
    assert n_differing <= 3


def test_the_interval_holds_with_a_handful_of_differing_rows():
    rng, holds = np.random.default_rng(0), []
    for _ in range(300):
        kinds = rng.choice(3, 500, p=[0.987, 0.011, 0.002])
        found = compare_models(kinds == 1, kinds == 2, np.zeros(500, bool))
        holds.append(found.low <= -0.009 <= found.high)
    assert np.mean(holds) >= 0.95


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (1, 1, "The models agree on every row"),
        (0, 1, r" -100\.0 points \(.*95% confidence\): the new model is better"),
        (1, 0, r" \+100\.0 points \(.*95% confidence\): the new model is worse"),
    ],
)
def test_the_summary_says_which_model_errs_less(old, new, words):
    assert re.search(words, repr(compare_models([old] * 100, [new] * 100, [1] * 100)))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([], []), "no predictions to compare"),
        (([0, 1], [1, 1], pd.Series({"a": 1})), "its index does not say which"),
    ],
)
def test_no_rows_or_labels_of_unknown_rows_are_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        compare_models(*arguments)
