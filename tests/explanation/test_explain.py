import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from mapie_scce import ConformalSelectiveClassifier as Conformal
from mapie_scce.explainers import GrowingSpheres

from ..helpers import Spy, approve, by_first_column, loans, pipeline, searching


def as_shown(explanation, row):
    """Return the row with the changes that the text states."""
    stated = r'(\w+) were (?:about |just \w+ \S+ at )?"?([\w.-]*\w)'
    for name, value in re.findall(stated, explanation.text):
        words = {"missing": np.nan, "True": True, "False": False}
        value = (
            words[value] if value in words else value if value.isalpha() else float(value)
        )
        row = row.assign(**{name: value})
    return row


def test_explanations_are_faithful(clf, X_new):
    X_new.index += 1000
    explanations, decisions = clf.explain(X_new), clf.decide(X_new)
    pd.testing.assert_frame_equal(explanations.to_frame().drop(columns="reason"), decisions)
    for i, explanation in enumerate(explanations[:60]):
        row, other, changes = (
            X_new[i : i + 1],
            explanation.counterfactual,
            explanation.changes,
        )
        assert explanation.confidence == decisions["confidence"].iloc[i]
        assert other.index.equals(row.index)
        assert explanation.row.equals(row)
        assert (
            approve(other)[0] == explanation.counterfactual_label != explanation.prediction
        )
        assert set(changes["feature"]) == set(
            row.compare(other).columns.get_level_values(0)
        )
        assert changes["share"].sum() == pytest.approx(1)
        assert changes["share"].is_monotonic_decreasing
        assert "not advice" in explanation.text


def test_the_rounded_values_in_the_text_flip_the_model(clf, X_new):
    for i, explanation in enumerate(clf.explain(X_new)):
        shown = as_shown(explanation, X_new[i : i + 1])
        assert approve(shown)[0] == explanation.counterfactual_label
        assert not re.search(r"\.\d{7}", explanation.text)


def test_shares_are_those_of_the_confidences_distance(X_new):
    confidence = ms.CounterfactualDistance(metric="gower", aggregation="min")
    clf = ms.ConformalSelectiveClassifier(
        approve, confidence=confidence, calibration_size=0
    )
    X = X_new.fillna(50)
    clf.fit(X).calibrate(loans(50, 3)[0].fillna(50))
    ranges = {name: np.ptp(X[name]) for name in ("income", "age", "debt")}
    several = [item.changes for item in clf.explain(X) if len(item.changes) > 1]
    assert several
    for changes in several:
        costs = [
            abs(c.value - c.counterfactual) / ranges[c.feature]
            if c.feature in ranges
            else 1
            for c in changes.itertuples()
        ]
        np.testing.assert_allclose(changes["share"], np.divide(costs, sum(costs)))


@pytest.mark.parametrize("kind", ["acceptance", "semifactual"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"confidence": searching(immutable=["age"]), "by": "region"},
        {
            "confidence": ms.CounterfactualDistance(
                GrowingSpheres(n_samples=20), metric="l2"
            )
        },
    ],
)
def test_ways_out_are_verified_with_accept(kind, options, X_new):
    clf = ms.ConformalSelectiveClassifier(approve, coverage=0.7, random_state=0, **options)
    X = X_new[:30]
    explanations = clf.fit(loans(400)[0]).explain(X, kind=kind)
    assert all(e.counterfactual is None for e in explanations if e.accepted)
    changed = [(i, e) for i, e in enumerate(explanations) if e.counterfactual is not None]
    assert len(changed) >= 0.9 * len(explanations.rejected()) > 0
    exact = pd.concat([e.counterfactual for _, e in changed])
    shown = pd.concat([as_shown(e, X[i : i + 1]) for i, e in changed])
    for rows in (exact, shown):
        assert_array_equal(clf.accept(rows), kind == "acceptance")
    if "by" in options:
        assert_array_equal(exact["age"], X["age"][exact.index])


def test_a_baseline_has_no_counterfactual_to_show(X_new):
    rule = ms.PlugInRule(pipeline(LogisticRegression())).fit(*loans(300))
    explanation = rule.explain(X_new)[0]
    assert explanation.counterfactual is explanation.counterfactual_label is None
    assert explanation.changes.empty
    assert "pass explainer=" in explanation.text


def test_a_failed_search_has_its_own_wording(X_new):
    def model(X):
        return X["owner"] | (X["debt"] > 0.5)

    confidence = searching(immutable=["owner"])
    clf = ms.ConformalSelectiveClassifier(model, confidence=confidence, calibration_size=0)
    clf.fit(loans(200)[0]).calibrate(X_new[~X_new["owner"]])
    with pytest.warns(UserWarning, match="no counterfactual"):
        frame = clf.explain(X_new[X_new["owner"]]).to_frame()
    assert set(frame["cause"]) == {"no_counterfactual"}
    assert frame["reason"].str.contains("found no allowed change").all()


def test_the_sequence(clf, X_new, as_frame):
    explanations = pickle.loads(pickle.dumps(clf.explain(as_frame(X_new))))
    rejected = explanations.rejected()
    assert len(rejected) == len(rejected.to_frame()) == np.sum(~clf.accept(X_new))
    assert (
        type(rejected.to_frame())
        is type(rejected[-1].counterfactual)
        is type(as_frame(X_new))
    )
    assert len(rejected[:0].to_frame()) == 0
    assert "</html>" in rejected[:0].to_html()
    assert b"approve" not in pickle.dumps(explanations)


def test_dates_and_single_precision_read_well():
    rng = np.random.default_rng(0)
    X = pl.DataFrame(
        {"day": rng.integers(19_000, 20_000, 300), "x": rng.random(300).astype("float32")}
    ).cast({"day": pl.Date})
    clf = ms.ConformalSelectiveClassifier(
        lambda X: (X["day"].dt.year() > 2023) & (X["x"] > 0.3),
        random_state=0,
        break_ties=True,
    )
    text = " ".join(explanation.text for explanation in clf.fit(X).explain(X[:40]))
    assert re.search(r"day were 2023-12-\d\d instead of 2024-", text)
    assert "x were 0.3" in text
    assert not re.search(r"\.\d{7}", text)


def test_a_batch_in_which_only_some_rows_can_flip(X_new):
    clf = Conformal(lambda X: X["owner"] & (X["debt"] < 0.5), random_state=0)
    clf.set_params(confidence=searching(immutable=["owner"]))
    with pytest.warns(UserWarning, match="no counterfactual|Ties|search failed") as caught:
        decisions = clf.fit(X_new).decide(X_new)
    assert any("threshold is 0" in str(w.message) for w in caught)
    assert_array_equal(decisions["counterfactual_found"], X_new["owner"])


@pytest.mark.parametrize(("column", "boundary"), [("debt", 0.50004), ("age", 30.5)])
def test_returned_and_displayed_values_both_flip(column, boundary, X_new):
    clf = Conformal(lambda X: X[column] > boundary, break_ties=True, random_state=0)
    for explanation in clf.fit(X_new).explain(X_new):
        shown = float(
            re.search(
                rf"{column} were (?:about |just .*?, at )?([\d.]*\d)", explanation.text
            )[1]
        )
        returned = explanation.counterfactual[column].item()
        assert (shown > boundary) == (returned > boundary) != explanation.prediction


def test_a_way_out_trains_no_student_on_the_model(X_new):
    model = Spy(approve)
    confidence = ms.CounterfactualDistance(GrowingSpheres(), metric="gower")
    clf = by_first_column(model, confidence=confidence, coverage=0.5).fit(X_new)
    row = X_new[~clf.accept(X_new)][:1]
    model.tables.clear()
    clf.explain(row, kind="acceptance")
    assert max(map(len, model.tables)) < 2000  # a student is probed in far larger calls
