import numpy as np
import pytest
from scipy import stats

from mapie_scce.metrics._errors import Evidence


def estimate_error(strata):
    """Take counts by (batch, sample, outcome) as those of one prediction."""
    return Evidence(strata[:, :, None]).error()


def stratum(rng, size, error, sample):
    """Return its counts, and its number of errors. `sample` is None if all are known."""
    wrong = rng.binomial(size, error)
    if sample is None:
        return [[size - wrong, wrong, 0], [0, 0, 0]], wrong
    seen = rng.hypergeometric(wrong, size - wrong, sample)
    return [[sample - seen, seen, size - sample], [sample - seen, seen, 0]], wrong


@pytest.mark.parametrize(
    "design",
    [
        [(2500, 0.12, None), *[(2500, 0.34, 50)] * 3],
        [(9000, 0.02, None), (3000, 0.3, 5)],
        [(200, 0.4, 100), (20_000, 0.03, 20), (500, 0.1, None)],
        [(100 + 300 * k, 0.02 + 0.01 * k, 3 + k % 4) for k in range(30)],
    ],
)
def test_the_pooled_interval_holds_the_truth_and_is_no_wider_than_it_need_be(design):
    rng, misses, widths, values = np.random.default_rng(0), [], [], []
    for _ in range(2500):
        counts, wrong = zip(*(stratum(rng, *plan) for plan in design), strict=True)
        truth, found = (
            sum(wrong) / sum(plan[0] for plan in design),
            estimate_error(np.array(counts)),
        )
        misses.append(not found.low <= truth <= found.high)
        widths.append(found.high - found.low)
        values.append(found.value - truth)
    assert np.mean(misses) <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / len(misses))
    assert abs(np.mean(values)) < 0.006
    assert np.mean(widths) < 7 * np.std(values)


@pytest.mark.parametrize("wrong", [0, 7, 50])
def test_one_whole_batch_gets_clopper_and_pearsons_interval(wrong):
    found = estimate_error(np.array([[[50 - wrong, wrong, 0], [0, 0, 0]]]))
    assert found[:3] == pytest.approx(
        (wrong / 50, *stats.binomtest(wrong, 50).proportion_ci())
    )
