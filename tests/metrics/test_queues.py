import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from pandas.testing import assert_frame_equal
from scipy import special

from mapie_scce.metrics import _queues, compare_queues

from ..helpers import by_first_column, first_is_positive, normal


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(_queues, "_N_RESAMPLES", 80)


def world(n, seed, rate, strength, step=0.01):
    """Two equally good queues, whose scores tie at a `step`."""
    rng = np.random.default_rng(seed)
    ease = rng.normal(size=n)
    wrong = rng.random(n) < special.expit(special.logit(rate) - strength * ease)
    wrong[0] = True
    queues = {k: np.round((ease + rng.normal(0, 0.3, n)) / step) for k in ("a", "b")}
    return 1 * wrong, np.zeros(n, int), queues


@settings(max_examples=4)
@given(
    st.integers(100, 500), st.floats(0.03, 0.4), st.floats(0, 8), st.sampled_from([0.01, 1])
)
def test_intervals_hold_and_no_equal_queue_is_best(n, rate, strength, step):
    y, _, queues = world(200_000, 0, rate, strength, step)
    ranks = np.unique(queues["a"], return_inverse=True)[1]
    rates = np.array([0.1, 0.3])
    truth = _queues._share_caught([ranks], y, np.ones(len(y)), rates)[0]
    held, n_best = [], 0
    for seed in range(1, 121):
        found = compare_queues(*world(n, seed, rate, strength, step), review_rates=rates)
        own = found.table[:2]
        held.append((own["low"] <= truth) & (truth <= own["high"]))
        n_best += "is best" in repr(found)
    assert np.mean(held) >= 0.93
    assert n_best <= 6


def test_the_figures_and_the_best_queue():
    y = np.array([1, 0, 2, 0, 0, 0, 0, 0, 0, 2] * 100)
    queues = {"good": np.arange(1000) % 10, "flat": np.zeros(1000)}
    found = compare_queues(y, 0 * y, queues, review_rates=[0.3])
    assert found.table["queue"].tolist() == ["good", "flat", "random"]
    assert found.table["caught"].tolist() == pytest.approx([2 / 3, 0.3, 0.3])
    assert found.table["error"].tolist() == pytest.approx([1 / 7, 0.3, 0.3])
    assert "'good' is best" in repr(found)
    by_label = compare_queues(y, 0 * y, queues, review_rates=[0.3], label=2)
    assert by_label.table["caught"][0] == pytest.approx(0.5)


@settings(max_examples=10)
@given(st.permutations(range(60)))
def test_the_order_of_tied_rows_changes_nothing(order):
    y, predictions, queues = world(60, 0, 0.3, 1, step=2)
    shuffled = {name: scores[order] for name, scores in queues.items()}
    assert_frame_equal(
        compare_queues(y[order], predictions, shuffled).table,
        compare_queues(y, predictions, queues).table,
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_true": [1, None, 0]}, "missing values.*rarely a fair sample"),
        ({"y_true": [0, 0, 0]}, "no such error"),
        ({"confidences": {"a": [1, np.nan, 2]}}, r"confidences\['a'\] holds NaN"),
        ({"confidences": [1, 2, 3]}, "must be a dict"),
        ({"review_rates": [15]}, "0.85 for 85%"),
        ({"label": "1"}, "none of the true labels"),
        ({"y_pred": pd.Series([0, 0, 0], [2, 1, 0])}, "order"),
    ],
)
def test_bad_input_is_named(changes, message):
    given = {
        "y_true": pd.Series([1, 0, 0]),
        "y_pred": [0] * 3,
        "confidences": {"a": [1, 2, 3]},
    }
    with pytest.raises(ValueError, match=message):
        compare_queues(**given | changes)


def test_fit_says_when_errors_are_pure_chance():
    X = normal(4000)
    flips = np.random.default_rng(1).random(4000) < 0.1
    with pytest.warns(UserWarning, match="little better than a random one"):
        by_first_column(first_is_positive).fit(X, first_is_positive(X) ^ flips)
    by_first_column(first_is_positive).fit(X, first_is_positive(X + normal(4000, seed=2)))
