"""The error bound where rows are tied at the threshold."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats

from mapie_scce._calibration._bounds import bound_with_ties


def bound(scores, wrong, threshold):
    return bound_with_ties(wrong, scores >= threshold, [scores == threshold], 0.05)


@pytest.mark.parametrize("n_tied", [2, 3])
def test_a_few_ties_cost_little(n_tied):
    scores, wrong = np.arange(250.0), np.arange(250) % 70 == 60
    without = bound(scores, wrong, 50)
    scores[50 : 50 + n_tied] = 50
    assert without < bound(scores, wrong, 50) < without + 0.01 * n_tied


@settings(max_examples=25, derandomize=True)
@given(
    st.sampled_from([2, 5, 30, 150]),
    st.sampled_from([40, 300]),
    st.floats(0.05, 0.6),
    st.floats(0, 0.5),
    st.floats(0, 1),
)
def test_the_bound_holds_whatever_the_tied_rows_error(n_values, n, rejected, usual, low):
    """Scores take few values. Up to the threshold's usual place, the error is `low`."""
    rng = np.random.default_rng(0)
    errors = np.where(np.arange(n_values) <= rejected * n_values, low, usual)
    n_failed = 0
    for _ in range(300):
        scores = rng.integers(n_values, size=n)
        threshold = np.sort(scores)[int(rejected * n)]
        wrong = rng.random(n) < errors[scores]
        n_failed += bound(scores, wrong, threshold) < errors[threshold:].mean() - 1e-12
    assert n_failed <= stats.binom.ppf(0.999, 300, 0.05)


def test_repeating_each_customer_does_not_tighten_the_bound_when_all_rows_tie():
    def bound(rows_per_customer):
        customers = np.repeat(np.arange(100), rows_per_customer)
        every_row = np.ones(len(customers), dtype=bool)
        return bound_with_ties(~every_row, every_row, [every_row], 0.05, customers)

    assert bound(10) == pytest.approx(bound(1))
