import numpy as np
import pandas as pd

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
    assert np.mean(high - low) < 0.13


def test_chosen_labels_give_a_bound_and_no_estimate():
    old, new, y = models(0)
    found = compare_models(old, new, y[new])  # only where the new one is wrong
    assert np.isnan(found.difference)
    assert found.low <= new.mean() - old.mean() <= found.high
    assert "does not show which is better" in str(found)
