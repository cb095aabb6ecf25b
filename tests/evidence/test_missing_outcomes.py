"""No figure assumes anything about the missing outcomes: an adversary picks them."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings, strategies as st
from scipy import stats

import mapie_scce as ms
from mapie_scce._evidence._counts import UNKNOWN, Counts
from mapie_scce._evidence._estimate import estimate_error
from mapie_scce._evidence._findings import reach_of

from ..helpers import by_first_column, first_is_positive, normal

N_DRAWS = 200


class World:
    """Answers in batches, with their truth. Only the spot checks are left to chance."""

    def __init__(self, plan, n_labels, seed):
        self.rng = np.random.default_rng(seed)
        self.sizes = np.array([size for size, _, _ in plan])
        self.n_checks = np.minimum([count for _, count, _ in plan], self.sizes)
        self.batch = np.repeat(np.arange(len(plan)), self.sizes)
        self.n_labels = n_labels
        shares = self.rng.dirichlet(np.ones(n_labels))
        self.prediction = self.rng.choice(n_labels, len(self.batch), p=shares)
        rates = np.array([rate for _, _, rate in plan])[self.batch]
        rates = rates * self.rng.uniform(0.3, 1.7, n_labels)[self.prediction]
        self.wrong = self.rng.random(len(self.batch)) < rates

    def draw_checks(self):
        order = np.lexsort([self.rng.random(len(self.batch)), self.batch])
        ranks = np.arange(len(order)) - (np.cumsum(self.sizes) - self.sizes)[self.batch]
        checks = np.zeros(len(order), dtype=bool)
        checks[order] = ranks < self.n_checks[self.batch]
        return checks

    def counts(self, checks, known):
        outcomes = np.where(known, self.wrong, UNKNOWN)
        chances = self.n_checks / self.sizes
        return Counts.of(
            self.batch, self.prediction, outcomes, checks, chances, self.n_labels
        )

    def gaps(self, checks, parts):
        """Return by how much the checks of each answer's part understate its error."""
        size = np.bincount(parts)
        seen = np.bincount(parts, self.wrong & checks) / np.bincount(parts, checks).clip(1)
        return (np.bincount(parts, self.wrong) / size.clip(1) - seen)[parts]


def all_but_the_worst(gaps):
    return gaps < gaps.max()


# Each sees the truth and the checks, and says which outcomes become known.
ADVERSARIES = {
    "the checks alone": lambda world, checks: checks,
    "complaints": lambda world, checks: world.wrong,
    "no complaints": lambda world, checks: ~world.wrong,
    "reviewers skip errors": lambda world, checks: (
        checks & (~world.wrong | (world.rng.random(len(checks)) < 0.4))
    ),
    "early batches": lambda world, checks: world.batch < world.batch.max() / 2,
    "batches that would correct the checks stay unknown": lambda world, checks: (
        checks | (world.gaps(checks, world.batch) < 0)
    ),
    "and the other way": lambda world, checks: (
        checks | (world.gaps(checks, world.batch) > 0)
    ),
    "the prediction with the luckiest checks stays unknown": lambda world, checks: (
        checks | all_but_the_worst(world.gaps(checks, world.prediction))
    ),
    "or that with the unluckiest": lambda world, checks: (
        checks | all_but_the_worst(-world.gaps(checks, world.prediction))
    ),
}
plans = st.lists(
    st.tuples(
        st.sampled_from([1, 2, 20, 300, 3000]),
        st.sampled_from([0, 1, 5, 50]),
        st.floats(0, 0.6),
    ),
    min_size=1,
    max_size=5,
)


@pytest.mark.parametrize("adversary", ADVERSARIES)
@settings(max_examples=6, derandomize=True)
@given(plans, st.sampled_from([1, 2, 10]), st.integers(0, 99))
@example([(20, 1, 0.13)] * 150, 2, 0)
@example([(300, 50, 0.15)] * 12, 10, 0)
@example([(3000, 5, 0.2), (300, 50, 0.02)], 1, 0)
def test_the_counted_range_always_holds_and_the_interval_at_its_level(
    adversary, plan, n_labels, seed
):
    world = World(plan, n_labels, seed)
    truth, n_held = world.wrong.mean(), 0
    for _ in range(N_DRAWS):
        checks = world.draw_checks()
        known = ADVERSARIES[adversary](world, checks)
        found = estimate_error(world.counts(checks, known))
        if not known.all():
            least, most = np.mean(world.wrong & known), np.mean(world.wrong | ~known)
            assert least - 1e-9 <= found.low <= found.high <= most + 1e-9
        holds = found.low - 1e-9 <= truth <= found.high + 1e-9
        assert holds or checks.any()
        n_held += holds
    assert n_held >= 0.93 * N_DRAWS


def test_an_adversary_may_pick_the_month_at_which_outcomes_end():
    world, months = World([(200, 20, 0.2)] * 24, 1, 0), [f"{m:02}" for m in range(24)]
    truths = np.cumsum(np.bincount(world.batch, world.wrong)) / np.cumsum(world.sizes)
    n_held = 0
    for _ in range(N_DRAWS):
        checks = world.draw_checks()
        seen = np.cumsum(np.bincount(world.batch, world.wrong & checks))
        sizes = np.cumsum(world.n_checks)
        end = np.argmax(np.abs(seen / sizes - truths) * np.sqrt(sizes))
        reach = reach_of(world.counts(checks, checks & (world.batch <= end)), months)
        n_held += reach.error.low <= truths[end] <= reach.error.high
    assert n_held >= 0.93 * N_DRAWS


@pytest.mark.parametrize("n_wrong", [0, 7, 50])
def test_an_even_sample_gets_clopper_and_pearsons_interval(n_wrong):
    checks = np.array([[[50 - n_wrong, n_wrong, 0]]])
    answers = checks + np.array([0, 0, 10**8])
    found = estimate_error(Counts(answers, checks, np.array([50 / answers.sum()])))
    expected = n_wrong / 50, *stats.binomtest(n_wrong, 50).proportion_ci()
    assert found[:3] == pytest.approx(expected, abs=1e-6)


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.integers(1, 400), st.floats(0, 1), st.floats(0, 1)),
        min_size=1,
        max_size=8,
    )
)
@example([(400, 0.05, 1)] * 4 + [(400, 0.2, 0.4)] * 4)
@example([(1, 1, 1), *[(1, 0, 0)] * 7])
def test_the_monitors_words_hold_the_truth_without_spot_checks(plan):
    monitor = ms.Monitor(by_first_column(first_is_positive).fit(normal(200)))
    rng, wrong = np.random.default_rng(0), []
    for k, (size, error, known) in enumerate(plan):
        decisions = monitor.clf.decide(1 + np.abs(normal(size, seed=k))).assign(
            batch=f"b{k}"
        )
        y = pd.Series(rng.random(size) >= error).astype(int)
        monitor.record_outcomes(decisions, y.astype(object).where(rng.random(size) < known))
        wrong += (y == 0).tolist()
    note = monitor._notes_on_errors()[0].split(". ")[0]
    if ends := re.search(r"([\d.]+)% (?:to|and) ([\d.]+)%", note):
        assert float(ends[1]) - 0.06 <= 100 * np.mean(wrong) <= float(ends[2]) + 0.06
    else:
        assert re.search("cannot be known|not measurable|may be much higher", note)
