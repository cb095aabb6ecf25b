import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.base import clone
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import mapie_scce as ms
from mapie_scce.display import audit_report
from mapie_scce.explainers import ILS, BoundarySearch, GrowingSpheres
from mapie_scce.metrics import group_report

from ..helpers import Spy, approve, estimating, loans, margin, pipeline

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PROTECTED = ["sex", "years"]


def people(n, seed=0, others=0):
    """`others` seeds the protected columns alone."""
    (X, y), rng = loans(n, seed), np.random.default_rng([seed, others])
    X.insert(1, "sex", rng.choice(["Xx", "Yy", "Zz"][: 2 + others % 2], n))
    return X.assign(
        years=np.where(rng.random(n) < 0.1 * others, np.nan, rng.normal(size=n))
    ), y


def few(kind=BoundarySearch, **options):
    return kind(**({"fit_queries": 400} if kind is BoundarySearch else options))


CONFIDENCES = {
    "search": (approve, ms.CounterfactualDistance(few())),
    "cosine": (approve, ms.CounterfactualDistance(few(GrowingSpheres), metric="cosine")),
    "latent": (approve, ms.CounterfactualDistance(few(ILS, max_epochs=1), space="latent")),
    "estimate": (approve, ms.EstimatedDistance(few())),
    "outcomes": (
        approve,
        ms.OutcomeConfidence(ms.EstimatedDistance(few()), exposure="age"),
    ),
    "score": (ms.ScoreModel(margin, [0], classes=["bad", "good"]), ms.ScoreMargin(few())),
    "softmax": (pipeline(LogisticRegression()), ms.SoftmaxResponse()),
    "ensemble": (
        pipeline(RandomForestClassifier(5, random_state=0)),
        ms.EnsembleAgreement(),
    ),
}
ON_ALL_NUMBERS = make_pipeline(
    FunctionTransformer(lambda X: X.select_dtypes("number").fillna(0)),
    IsolationForest(n_estimators=5),
)
RULES = [
    ms.ConformalSelectiveClassifier(
        None, break_ties=True, novelty=IsolationForest(n_estimators=5), novelty_rate=0.05
    ),
    ms.PercentileSelectiveClassifier(None, novelty=ON_ALL_NUMBERS, novelty_rate=0.05),
    ms.GammaSelectiveClassifier(None),
    ms.RiskControlledClassifier(None, max_error=0.3),
    ms.CostSelectiveClassifier(None, rejection_cost=0.2),
    ms.SetSizeClassifier(None),
]


def assert_blind(clf, others):
    results = []
    for at_fit, tonight in [(0, 0), (others, others + 1)]:
        clf.set_params(protected=PROTECTED, random_state=0).fit(*people(160, 0, at_fit))
        triage = clf.triage(people(30, 1, tonight)[0], capacity=8, spot_checks=2)
        results.append([triage.decisions, triage.queue.to_frame(), triage.queue.factors])
    assert all(a.equals(b) for a, b in zip(*results, strict=True))


@pytest.mark.parametrize("name", CONFIDENCES)
@settings(max_examples=3)
@given(rule=st.sampled_from(RULES), others=st.integers(1, 5))
def test_with_a_blind_model_a_protected_column_changes_nothing(name, rule, others):
    model, confidence = CONFIDENCES[name]
    assert_blind(clone(rule).set_params(estimator=model, confidence=confidence), others)


@pytest.mark.parametrize(
    "rule",
    [*RULES, ms.PlugInRule(None), ms.PlugInRuleAUC(None)],
    ids=lambda r: type(r).__name__,
)
def test_that_holds_for_every_rule(rule):
    options = {"confidence": ms.SoftmaxResponse()} if hasattr(rule, "confidence") else {}
    assert_blind(
        clone(rule).set_params(
            estimator=pipeline(LogisticRegression()), explainer=few(), **options
        ),
        1,
    )


def with_forms(X):
    forms = pd.get_dummies(X["sex"], prefix="is", dtype=int).assign(
        logged=np.exp(X["years"]), per_age=X["years"] / X["age"]
    )
    return X.join(forms)


@pytest.mark.parametrize("confidence", [None, ms.OutcomeConfidence()])
def test_a_model_that_reads_them_gets_the_rows_own_and_nothing_shows_them(
    confidence, close_figures
):
    spy = Spy(lambda X: np.where(margin(X) + X["is_Xx"] + X["logged"] > 1.5, "good", "bad"))
    (X, y), X_new = people(500), with_forms(people(100, 1)[0])
    search = BoundarySearch(
        derived={"per_age": lambda X: X["years"] / X["age"]}, immutable=["debt"]
    )
    clf = ms.ConformalSelectiveClassifier(
        spy, confidence=confidence, explainer=search, protected=PROTECTED
    )
    queue = clf.fit(X := with_forms(X), y).triage(X_new, capacity=30).queue
    hidden = [*PROTECTED, "is_Xx", "is_Yy", "logged", "per_age"]
    # The search may not change the debt, so it tells which row a made-up one is for.
    real, sent = pd.concat([X, X_new]).set_index("debt")[hidden], pd.concat(spy.tables)
    assert sent.set_index("debt")[hidden].equals(real.loc[sent["debt"]])
    assert len(queue.changes) >= 20
    figure = [text.get_text() for ax in queue[0].plot().axes for text in ax.texts]
    shown = str(
        [
            queue.to_html(),
            queue.factors["feature"].tolist(),
            queue.changes["feature"].tolist(),
            figure,
        ]
    )
    assert not re.findall(rf"\b({'|'.join([*hidden, 'Xx', 'Yy'])})\b", shown)
    with pytest.raises(ValueError, match="protected"):
        queue.to_html(columns=["sex"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protected": ["sexx"]}, "protected names the unknown column 'sexx'"),
        ({"protected": list(people(1)[0])}, "every column"),
        (
            {"protected": "age", "confidence": ms.OutcomeConfidence(exposure="age")},
            "exposure reads.*'age'",
        ),
        (
            {
                "protected": "age",
                "confidence": ms.OutcomeConfidence(exposure=lambda X: X["age"]),
            },
            "exposure reads",
        ),
    ],
)
def test_bad_protection_is_refused_before_any_query(options, message):
    spy = Spy(approve)
    with pytest.raises(ValueError, match=message):
        ms.ConformalSelectiveClassifier(spy, **options).fit(*people(100))
    assert not spy.tables


def test_adults_proxies(shared):
    X = pd.read_csv(shared / "data" / "adult.csv", nrows=8000).drop(columns="income")
    X = X.assign(
        id=[f"p{i}" for i in range(8000)], noise=np.random.default_rng(0).random(8000)
    )
    clf = ms.ConformalSelectiveClassifier(
        lambda X: X["age"] > 40,
        confidence=estimating(fit_queries=300),
        protected=["sex", "race"],
        break_ties=True,
    )
    with pytest.warns(
        UserWarning,
        match=r"too: 'native_country' for 'race' \(0.5.\), 'relationship' for 'sex'",
    ):
        clf.fit(X)
    strengths = clf.proxies_.query("protected == 'sex'").set_index("column")["strength"]
    assert strengths.to_dict() == pytest.approx(
        {"relationship": 0.43, "marital_status": 0.18, "occupation": 0.16}, abs=0.03
    )
    assert not {"id", "noise"} & set(clf.proxies_["column"])


@pytest.mark.parametrize("bonus", [0, 0.8])
def test_the_audit_reports_how_often_the_label_turns_on_it(bonus):
    def model(X):
        return np.where(margin(X) + bonus * (X["sex"] == "Xx") > 0, "good", "bad")

    clf = ms.ConformalSelectiveClassifier(
        model, confidence=estimating(fit_queries=400), protected=PROTECTED
    )
    X, y = people(1500, 1)
    page = audit_report(clf.fit(*people(400)), X, y, X[["owner", "region"]])
    assert all(f"Groups by {name}" in page for name in ["sex", "years", "owner", "region"])
    rate = np.mean((-bonus < margin(X)) & (margin(X) <= 0))
    found = list(map(float, re.findall(r"For ([\d.]+)% <span", page)))
    assert found == pytest.approx([100 * rate] * bool(bonus), abs=4)
    assert (
        "&#34;good&#34; most often as &#34;Xx" in page or "least often as &#34;Xx" in page
    ) == bool(bonus)
    assert page.count("the model's label for none of") == 2 - bool(bonus)


def test_the_audit_runs_from_a_lenders_ledger(tmp_path):
    clf = ms.ConformalSelectiveClassifier(
        approve, confidence=estimating(fit_queries=600), protected="sex", random_state=0
    )
    clf.fit(*people(1500))
    ledger, errors = ms.Ledger(tmp_path / "ledger.db"), []
    for night in (1, 2):
        X, y = people(1000 * night, night)
        X.index += 10_000 * night
        tonight = clf.triage(X, spot_checks=150, batch=str(night))
        ledger.record(X, tonight)
        decided = tonight.decisions
        ledger.add_outcomes(
            pd.Series(y, X.index)[(decided["prediction"] == "good") | decided["spot_check"]]
        )
        errors += (decided["prediction"] != y)[decided["accepted"]].tolist()
    ledger.forget([10_000])
    page = audit_report(clf, *ledger.training_data(), decisions=ledger.to_frame())
    low, high = re.search(r"answers, estimated<br>\D*([\d.]+)% to ([\d.]+)%", page).groups()
    assert float(low) < 100 * np.mean(errors) < float(high)
    assert "Groups by sex, where the model says &#34;good&#34;" in page
    unsampled = audit_report(
        clf, *ledger.training_data(), decisions=ledger.to_frame().drop(columns="spot_check")
    )
    assert "cannot be known</b>error among" in unsampled
    assert "cannot be known</b>error among" in audit_report(clf, X, [None] * len(X))


def test_a_group_report_bounds_what_is_unknown():
    report = group_report([0, 1, None, None, 1, None], [0] * 6, [1] * 6, list("aabcbb"))
    assert report["accepted_error"].fillna(-1).tolist() == [0.5, -1, -1]
    assert report["accepted_error_low"].tolist() == pytest.approx(
        [0.0126, 0.0084, 0], abs=1e-4
    )
    assert report["accepted_error_high"].tolist() == pytest.approx([0.9874, 1, 1], abs=1e-4)


def test_the_audit_names_a_shift(clf):
    X, y = loans(2000, seed=3)
    assert "have shifted" not in audit_report(clf, X, y)
    page = audit_report(clf, X.assign(debt=X["debt"] / 2), y)
    assert "The rows have shifted, in debt" in page
