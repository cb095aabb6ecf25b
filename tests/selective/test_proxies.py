"""Columns that give a protected one away."""

import numpy as np
import pandas as pd
import pytest

import mapie_scce as ms
from mapie_scce.display import audit_report

from ..helpers import approve, estimating, loans

X, y = loans(600)
rng = np.random.default_rng(0)
X["sex"] = rng.choice(["F", "M"], 600)
TITLES = np.where(rng.random(600) < 0.1, "Dr", X["sex"].map({"F": "Mrs", "M": "Mr"}))


def rule(model=approve, **options):
    confidence = estimating(fit_queries=1000)
    return ms.ConformalSelectiveClassifier(
        model, coverage=0.8, confidence=confidence, random_state=0, **options
    )


def reads_title(X):
    return approve(X.assign(age=X["age"] + 20 * (X["title"] == "Mr")))


def test_a_strong_proxy_is_protected_too_unless_a_dict_says_otherwise():
    rows = X.assign(title=TITLES)
    with pytest.warns(UserWarning, match="protected too: 'title' for 'sex'"):
        clf = rule(reads_title, protected=["sex"]).fit(rows)
    assert "Mr" not in clf.triage(rows[:100]).queue.to_html()
    page = audit_report(clf, rows.assign(debt=rows["debt"] + 0.01), y)
    assert "protected too: title" in page
    assert "The model reads it" not in page  # it reads the title, and not the sex
    for companions, shown in [([], True), (["title", "region"], False)]:
        page = (
            rule(reads_title, protected={"sex": companions})
            .fit(rows)
            .explain(rows[:20])
            .to_html()
        )
        assert ("Mrs" in page, "north" in page) == (shown, shown)


def test_a_word_in_a_text_is_found_and_a_plain_identifier_is_not():
    rows = X.assign(
        name=[f"{title} Number{i} Smith" for i, title in enumerate(TITLES)],
        email=[f"{i}@example.org" for i in range(600)],
    )
    with pytest.warns(UserWarning, match="'name' for 'sex'"):
        assert rule(protected=["sex"]).fit(rows).proxies_["column"].tolist() == ["name"]


def test_no_reason_on_adult_gives_sex_away(shared):
    adult = pd.read_csv(shared / "data" / "adult.csv", nrows=1500).drop(columns="income")

    def vendor(X):
        return X["education_num"] + 4 * (X["relationship"] == "Husband") > 13.5

    with pytest.warns(UserWarning, match="'relationship' for 'sex'"):
        clf = rule(vendor, protected=["sex"], break_ties=True).fit(adult[:1200])
    page = clf.triage(adult[1200:]).queue.to_html()
    assert not any(word in page for word in ("Husband", "Wife"))


@pytest.mark.parametrize("by", ["sex", lambda X: X["sex"]])
def test_the_queue_shows_no_threshold_of_a_protected_group(by):
    tonight = rule(protected=["sex"], by=by).fit(X).triage(X)
    queue = tonight.queue.to_frame().sort_values("confidence")
    assert queue["threshold"].isna().all()
    assert np.isnan(tonight.queue[0].threshold)
    assert queue["p_value"].is_monotonic_increasing  # so it ranks within no group
    assert tonight.decisions["threshold"].nunique() == 2


def test_a_proxy_of_one_race_is_in_no_reason_on_adult(shared):
    adult = pd.read_csv(shared / "data" / "adult.csv", nrows=4000).drop(columns="income")

    def vendor(X):
        return X["education_num"] + 4 * (X["native_country"] == "United-States") > 14.5

    with pytest.warns(UserWarning, match="'native_country' for 'race'"):
        clf = rule(vendor, protected=["race"], break_ties=True).fit(adult)
    assert "native_country" not in clf.triage(adult[:200]).queue.to_html()


@pytest.mark.parametrize("protected", [["race"], {"race": []}])
def test_columns_that_only_share_its_gaps_are_shown(protected):
    online = np.arange(600) % 3 == 0
    rows = X.assign(
        race=pd.Series(rng.choice(list("abc"), 600)).mask(online),
        branch=pd.Series(rng.choice(["Leeds", "York"], 600)).mask(online),
        channel=np.where(online, "online", "counter"),
    )
    clf = rule(protected=protected).fit(rows)
    page = clf.explain(rows[:20]).to_html()
    assert all(word in page for word in ("Leeds", "counter"))
    assert clf.proxies_.empty


def test_fit_names_a_column_that_determines_a_protected_one_and_hides_no_more():
    zone = rng.integers(8, size=600)
    rows = X.assign(zone=zone, race=zone % 2, coast=np.where(zone < 4, "Inland", "Shore"))
    with pytest.warns(UserWarning, match=r"\['zone'\] are other forms"):
        clf = rule(protected={"race": []}).fit(rows)
    assert "Shore" in clf.explain(rows[:20]).to_html()


def test_the_audit_lists_a_proxy_that_is_protected_itself():
    rows = X.assign(title=TITLES)
    clf = rule(protected=["sex", "title"]).fit(rows)
    page = audit_report(clf, rows.assign(debt=rows["debt"] + 0.01), y)
    assert "On a scale from 0 to 1: title 0.9" in page
    assert "No other single column" not in page
