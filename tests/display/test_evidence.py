"""What the audit concludes from partial evidence, and of groups."""

import numpy as np
import pandas as pd
import pytest

import mapie_scce as ms
from benchmarks.reading import after, text_of
from benchmarks.year import world_of
from mapie_scce.display import audit_report

from ..helpers import approve, by_first_column, estimating, first_is_positive, loans, normal


def headline(page):
    return text_of(after(page, '<div class="verdict', "</div>"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_on_adult_the_headline_names_the_gap_in_approvals(shared):
    world = world_of("adult", shared / "data")
    page = audit_report(
        world.fitted(False).calibrate(world.X[:900]), world.X[900:5000], world.y[900:5000]
    )
    assert all(word in headline(page) for word in ("Female", "Male", "50K"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("reads_it", [False, True])
def test_a_column_is_not_blamed_for_what_is_tied_to_it(reads_it):
    X, y = loans(3000)
    X["race"] = np.where(X["region"] == "north", "a", "b")

    def model(X):
        return approve(X.assign(debt=X["debt"] + reads_it * (X["race"] == "a")))

    clf = ms.ConformalSelectiveClassifier(
        model, confidence=estimating(fit_queries=600), protected=["race"], random_state=0
    ).fit(X[:1000])
    text = headline(audit_report(clf, X[1000:], y[1000:]))
    assert ("race" in after(text, "reads the protected", ".")) == reads_it


@pytest.mark.parametrize("trusts", [False, True])
def test_verdicts_count_only_if_trusted(trusts):
    X = normal(3000)
    clf = by_first_column(first_is_positive).fit(X[:1000])
    decisions = clf.triage(X[1000:], spot_checks=200).decisions
    verdicts = decisions["prediction"].where(decisions["spot_check"])
    decisions = decisions.assign(verdict=verdicts)
    page = audit_report(clf, X[1000:], verdicts, decisions=decisions, trust_verdicts=trusts)
    assert ("not measurable" in headline(page)) != trusts
    assert ("Verdicts are trusted" in page) == trusts


def test_an_estimate_is_never_below_the_known_errors():
    X = np.abs(normal(2200))
    clf = by_first_column(first_is_positive).fit(normal(1000))
    decisions = clf.triage(X, spot_checks=30, batch="a").decisions
    y = pd.Series(np.where(decisions["spot_check"], 1, None))
    y[decisions.query("accepted and not spot_check").index[:60]] = 0
    monitor = ms.Monitor(clf)
    monitor.record_outcomes(decisions, y)
    assert monitor.history["error_low"].item() >= 60 / decisions["accepted"].sum()
    assert monitor.history["error"].item() >= monitor.history["error_low"].item()
