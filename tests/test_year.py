"""The monitor and the audit are held to a known truth, over a simulated year."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.second_year import run_second_year
from benchmarks.year import SETTINGS, gather, run_years, world_of
from mapie_scce import OutcomeConfidence

from .helpers import estimating

CHOSEN = [
    "those of spot checks",
    "those, and of the granted",
    "none; reviewers err",
    "none; reviewers follow",
    "a biased vendor",
    "doubled: no bound",
]


@pytest.fixture(scope="module")
def shares():
    settings = {name: SETTINGS[name] for name in CHOSEN}
    return gather([run_years("chile", None, seed, settings) for seed in range(2)])


def test_intervals_hold_the_truth(shares):
    figures = ["a batch's error", "a prediction's error", "a group's figure"]
    assert (shares[figures].mean() >= 0.9).all()  # so that a NaN fails
    assert shares["the whole between its parts"].min() == 1


def test_more_outcomes_never_widen_the_interval(shares):
    assert shares["width"]["those, and of the granted"] <= shares["width"][CHOSEN[0]]


def test_verdicts_measure_no_error(shares):
    unknown = shares.loc[["none; reviewers err", "none; reviewers follow"]]
    assert unknown[["the audit's error", "Held is true"]].isna().all(axis=None)
    assert shares["overruled"]["none; reviewers err"] == 1


def test_what_is_wrong_is_told_and_nothing_else(shares):
    assert shares["false alarm or broken"].max() == 0
    assert shares["caught at once"]["doubled: no bound"] == 1
    assert shares["the headline names it"]["a biased vendor"] == 1


@pytest.mark.filterwarnings("ignore::UserWarning")  # rows that are drawn twice tie
def test_a_year_of_refits_has_one_record(tmp_path):
    confidence = OutcomeConfidence(estimating(fit_queries=400))
    checks, _ = run_second_year(world_of("chile", None), tmp_path, 0, 200, confidence)
    assert all(checks[name] for name in list(checks)[list(checks).index("one history") :])
    shares = pd.Series({name: np.mean(values) for name, values in checks.items() if values})
    assert shares["an error alarm"] == 0
    assert shares["one history":"only the erased ID is left over"].min() == 1
    assert shares["a batch's error"] >= 0.9
