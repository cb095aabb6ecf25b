import re

import numpy as np
import pandas as pd
import pytest

import mapie_scce as ms

from ..helpers import estimating

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "income": rng.normal(5000, 1500, 1500).round(),
        "age": rng.normal(50, 12, 1500).round(2),
        "debt": rng.random(1500),
    }
)


def fit(model, y=None, confidence=None):
    return ms.ConformalSelectiveClassifier(
        model,
        coverage=0.7,
        confidence=confidence or estimating(fit_queries=3000),
        random_state=0,
    ).fit(X, y)


@pytest.mark.parametrize(
    ("rule", "told", "tried"),
    [
        ("income > 5040", "income were 5,100 instead of 5,013", {"income": 5100}),
        ("age < 49.5", "age were 49 instead of 50", {"age": 49}),
    ],
)
def test_a_change_is_round_and_was_put_to_the_model(rule, told, tried):
    sent = []

    def model(X):
        sent.append(X)
        return np.where(X.eval(rule), "yes", "no")

    row = pd.DataFrame({"income": [5013.0], "age": [50.0], "debt": [0.5]})
    [item] = fit(model).explain(row)
    first = f'The model says "no", but it would say "yes" if {told}.'
    assert item.text.startswith(f"{first} Sent to review: too close to call. ")
    assert (pd.concat(sent) == row.assign(**tried).iloc[0]).all(axis=1).any()


def test_a_factor_names_its_label_and_says_if_it_is_high_or_low():
    def model(X):
        leads = [(X["income"] - 5000) / 1500, (50 - X["age"]) / 12, (X["debt"] - 0.5) / 0.3]
        return np.array(["rich", "young", "indebted"])[np.argmax(leads, axis=0)]

    rows = pd.DataFrame({"income": 7500.0, "age": [31.0, 50.0], "debt": [0.5, 0.98]})
    first, second = fit(ms.BlackBox(model, real_rows_only=True)).explain(rows)
    assert 'what points to "rich": income is 7,500 (high).' in first.text
    assert re.search(r'what points to "young": age is 31 \(low\)', first.text)
    assert 'what points to "indebted": debt is 0.98 (high).' in second.text


def test_a_heading_agrees_with_the_chance_beside_it():
    def model(X):
        return X["income"] > 5000

    y = model(X) ^ (rng.random(1500) < X["debt"] ** 3)
    clf = fit(model, y, ms.OutcomeConfidence(estimating(fit_queries=1500)))
    table = clf.triage(X[:500], capacity=0.5).queue.to_frame()
    is_likely = table["error_probability"] >= 0.6
    assert 0.1 < is_likely.mean() < 0.9
    for words, fits in [
        ("contradict", is_likely),
        ("more than we allow", ~is_likely),
        ("probably wrong", is_likely),
        ("too close to call", table["error_probability"].between(0.4, 0.6)),
    ]:
        assert fits[table["reason"].str.contains(words)].all()
    for words in ("contradict", "more than we allow"):
        assert table["reason"].str.contains(words).any()
    chances = table["reason"].str.extract(
        r"^The model says \w+ \(chance that this is wrong: about (\d+)%"
    )[0]
    np.testing.assert_allclose(
        chances.astype(float) / 100, table["error_probability"], atol=0.0051
    )


def test_an_amount_is_no_year():
    table = X.assign(built=(1950 + X["age"]).round())
    clf = ms.ConformalSelectiveClassifier(lambda X: X["income"] / 100 + X["built"] > 2020)
    clf.fit(table)
    row = table[:1].assign(income=1950.0, built=1990.0)
    assert "1,950" in clf.explain(row, lock=["built"])[0].text
    assert " 1990" in clf.explain(row, lock=["income"])[0].text
