"""On real tables and tickets, what a reason says agrees with the rest of it."""

import re

import numpy as np
import pytest

import mapie_scce as ms
from benchmarks import models, real_tables, tables, text
from benchmarks.measuring import raw_problem


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("confidence", [ms.EstimatedDistance(), ms.OutcomeConfidence()])
@pytest.mark.parametrize("name", ["adult", "loans"])
def test_a_factor_is_on_no_changed_column_and_no_third_label(shared, name, confidence):
    vendors, known, (X, _) = real_tables.thirds(*tables.load(name, shared / "data"), 0)
    model = models.fit_vendor("lightgbm", name, *vendors)
    clf = ms.ConformalSelectiveClassifier(
        model.predict, confidence=confidence, random_state=0
    )
    n_factors = 0
    for item in clf.fit(*known).triage(X, capacity=300).queue:
        facts = item._facts
        changed = {change.shown_feature for change in facts.changes}
        assert changed
        assert not changed & {factor.shown_feature for factor in facts.factors}
        if not facts.factors_from:
            rivals = {factor.rival for factor in facts.factors if factor.weight < 0}
            assert rivals <= {facts.counterfactual_label}
        n_factors += len(facts.factors)
    assert n_factors > 300


@pytest.mark.full_training
def test_past_outcomes_bear_out_a_category_that_is_cited_for_them(shared):
    model, (X_fit, y), (X, _) = raw_problem("adult", shared / "data")
    clf = ms.ConformalSelectiveClassifier(
        model.predict, confidence=ms.OutcomeConfidence(), random_state=0
    ).fit(X_fit, y)
    cited = {
        (column, value, label)
        for item in clf.triage(X[:1500]).queue
        for label, causes in re.findall(r'suggest "(.*?)", mainly because (.*)', item.text)
        for column, value in re.findall(r'(\w+) is "([^"]*)"', causes)
    }
    common = [(X_fit[c] == value, label) for c, value, label in cited]
    common = [(rows, label) for rows, label in common if rows.sum() > 300]
    assert len(common) > 2
    for rows, label in common:
        assert np.mean(y[rows] == label) > np.mean(y == label) - 0.02


def test_a_deleted_word_is_no_factor(shared):
    vendors, (X_fit, _), (X, _) = text.load(shared / "data", "clinc", 0)
    clf = ms.ConformalSelectiveClassifier(text.fit_vendor("TF-IDF", *vendors).predict)
    queue = clf.fit(X_fit[:1500]).triage(X[:1000], capacity=150).queue
    changed = [item for item in queue if item.counterfactual is not None]
    assert len(changed) > 130
    for item in changed:
        gone = set(re.findall(r'"([^"]*)"', item._facts.changes[0].shown_value))
        gone = {f'"{word}"' for phrase in gone for word in phrase.split()}
        assert not gone & {factor.shown_value for factor in item._facts.factors}
