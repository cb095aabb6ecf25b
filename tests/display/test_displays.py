import io
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from mapie_scce import metrics
from mapie_scce.display import RejectionRegionDisplay, RiskCoverageDisplay, audit_report
from mapie_scce.display._audit import bootstrap
from mapie_scce.metrics import make_selective_scorer

from ..helpers import (
    FirstColumn,
    first_is_positive,
    loans,
    margin,
    noisy_rows,
    normal,
    pipeline,
)

pytestmark = pytest.mark.usefixtures("close_figures")


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("NA", metrics.non_rejected_accuracy),
        ("CQ", metrics.classification_quality),
        ("rejection_quality", metrics.rejection_quality),
        ("error", lambda *case: 1 - metrics.non_rejected_accuracy(*case)),
    ],
)
def test_curves_pass_through_the_metrics(clf, name, metric):
    X, y = loans(200, seed=4)
    line = RiskCoverageDisplay.from_estimator(clf, X, y, metric=name).line_
    accepted = clf.accept(X)
    coverage, value = line.get_xydata()[accepted.sum() - 1]
    assert (coverage, value) == pytest.approx(
        (accepted.mean(), metric(y, clf.predict(X), accepted))
    )


def test_methods_share_an_axis_and_the_auc_rule_shows_its_own_order():
    X, y = loans(400, seed=4)
    rule = ms.PlugInRuleAUC(pipeline(LogisticRegression()), coverage=0.6, random_state=0)
    first = RiskCoverageDisplay.from_estimator(rule.fit(*loans(800)), X, y, name="$a$b^")
    second = RiskCoverageDisplay.from_predictions(
        y, y, X["debt"], name="_debt", ax=first.ax_
    )
    first.figure_.savefig(io.BytesIO())
    assert [text.get_text() for text in first.ax_.get_legend().texts] == ["$a$b^", "_debt"]
    assert first.line_.get_linestyle() != second.line_.get_linestyle()
    accepted = rule.accept(X)
    error = np.mean((rule.predict(X) != y)[accepted])
    assert first.risk[accepted.sum() - 1] == pytest.approx(error, abs=0.01)


def test_the_region_is_the_classifiers_decision():
    X = pd.DataFrame(normal(300), columns=["$a$b^", "c"])
    clf = ms.ConformalSelectiveClassifier(first_is_positive, coverage=0.7).fit(X)
    display = RejectionRegionDisplay.from_estimator(clf, X, X["c"] > 0, grid_resolution=20)
    display.figure_.savefig(io.BytesIO())
    grid = pd.DataFrame({"$a$b^": display.xx0.ravel(), "c": display.xx1.ravel()})
    assert_array_equal(display.accepted.ravel(), clf.accept(grid))


def test_the_region_of_a_wider_table_needs_two_numeric_columns(clf, X_new):
    display = RejectionRegionDisplay.from_estimator(
        clf, X_new, features=["age", "income"], grid_resolution=10
    )
    assert 0 < display.accepted.mean() < 1
    for features in (None, ["age", "region"]):
        with pytest.raises(ValueError, match="two different numeric"):
            RejectionRegionDisplay.from_estimator(clf, X_new, features=features)


@pytest.mark.parametrize(
    ("rule", "options", "promise"),
    [
        (
            ms.ConformalSelectiveClassifier,
            {"by": "region"},
            "within each group, at least 90.0%",
        ),
        (ms.RiskControlledClassifier, {"max_error": 0.15}, "At most 15.0% of the answers"),
        (ms.CostSelectiveClassifier, {"rejection_cost": 0.2}, "no promise to check"),
        (ms.PlugInRuleAUC, {}, "no guarantee"),
    ],
)
def test_the_audit_page(rule, options, promise):
    clf = rule(pipeline(LogisticRegression()), random_state=0, **options).fit(*loans(1200))
    X, y = loans(500, seed=4)
    page = audit_report(clf, X, y, groups=np.where(X["owner"], "<b>owner", None))
    accepted = clf.accept(X)
    assert promise in page
    assert f"<b>{accepted.mean():.1%}</b>coverage" in page
    assert f"<b>{np.mean((clf.predict(X) != y)[accepted]):.1%}</b>error" in page
    assert "&lt;b&gt;owner" in page
    assert "://" not in page.split("base64,")[0]


def test_an_audit_on_the_rows_of_fit_says_so(clf, tmp_path):
    with pytest.warns(UserWarning, match="given to fit"):
        audit_report(clf, *loans(1200), path=tmp_path / "audit.html")
    assert "too good" in (tmp_path / "audit.html").read_text()


def test_the_bootstrap_interval_has_the_width_of_a_quantiles():
    X = np.random.default_rng(0).random((4000, 1))
    clf = ms.ConformalSelectiveClassifier(
        first_is_positive, coverage=0.5, confidence=FirstColumn(), random_state=0
    ).fit(X)
    (interval,), inside = bootstrap(clf, clf._assess(X))
    assert interval.low < clf.threshold_ < interval.high
    assert inside == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 1000), rel=0.3)


@pytest.mark.parametrize(
    ("n_rows", "flipped", "states", "headline"),
    [
        (3000, 0, ["Held", "Held"], "Every promise held"),
        (3000, 1 / 3, ["Held", "Broken"], "A promise is broken"),
        (30, 0, ["Unclear"] * 2, "too little evidence"),
    ],
)
def test_each_promise_gets_a_verdict(n_rows, flipped, states, headline):
    clf = ms.PlugInRule(pipeline(LogisticRegression()), random_state=0).fit(*loans(4000))
    X, y = loans(n_rows, seed=4)
    y = np.where((np.arange(n_rows) < flipped * n_rows) != (y == "good"), "good", "bad")
    page = audit_report(clf, X, y)
    assert re.findall('">(Held|Broken|Unclear)</b>', page)[:2] == states
    assert headline in page


def test_groupings_are_named_and_a_worse_group_is_pointed_out():
    clf = ms.ConformalSelectiveClassifier(
        pipeline(LogisticRegression()),
        by="region",
        confidence=ms.SoftmaxResponse(),
        random_state=0,
    ).fit(*loans(2000))
    X, y = loans(2000, seed=4)
    side = pd.Series(np.where(abs(margin(X)) < 0.5, "near", "far"), name="side")
    page = audit_report(
        clf, X, pd.Series(y, name="repaid"), side, details={"Data": "March"}
    )
    by_region, by_side = page.split("Groups by region")[1].split("Groups by side")
    assert "within each group" in by_region
    assert "sent to review for" not in by_region
    assert "not for each of these groups" in by_side
    assert re.search(
        r"sent to review for 3.{4} of the group &#34;near&#34;, against 0", by_side
    )
    assert all(
        text in page for text in ["repaid", "March", "LogisticRegression", ms.__version__]
    )
    assert "Groups by the given" not in audit_report(clf, X, y, X["region"].to_numpy())


def test_the_audit_says_what_is_wrong_with_its_input(clf):
    X, y = loans(200, seed=1)
    with pytest.raises(ValueError, match=r"y.loc\[X.index\]"):
        audit_report(clf, X, pd.Series(y).sort_values())
    with pytest.raises(ValueError, match=r"X\[name\]"):
        audit_report(clf, X, y, "region")


@pytest.mark.usefixtures("close_figures")
def test_the_auc_rules_scorer_and_display_agree():
    X, Y = noisy_rows()
    clf = ms.PlugInRuleAUC(LogisticRegression(), random_state=0).fit(X, Y)
    area = RiskCoverageDisplay.from_estimator(clf, X, Y).risk.mean()
    assert make_selective_scorer("aurc")(clf, X, Y) == pytest.approx(-area)


def test_a_ledgers_groups_are_shown_once(tmp_path):
    clf = ms.ConformalSelectiveClassifier(
        pipeline(LogisticRegression()),
        by="region",
        confidence=ms.SoftmaxResponse(),
        random_state=0,
    ).fit(*loans(2000))
    X = loans(600, seed=4)[0].rename_axis("applicant")
    ledger = ms.Ledger(tmp_path / "ledger.db")
    ledger.record(X, clf.triage(X, capacity=5, batch="2027-01-01"))
    page = audit_report(clf, ledger=ledger, groups=X["region"])
    assert page.count("Groups by region") == 1


def test_a_sparse_table_is_audited():
    X, y = noisy_rows()
    X = sparse.csr_matrix(X)
    clf = ms.ConformalSelectiveClassifier(
        LogisticRegression(), confidence=ms.SoftmaxResponse(), random_state=0
    ).fit(X[::2], y[::2])
    assert "What review bought" in audit_report(clf, X[1::2], y[1::2])
