import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GroupKFold,
    KFold,
    cross_val_predict,
)
from sklearn.neighbors import LocalOutlierFactor

import mapie_scce as ms
from mapie_scce import ConformalSelectiveClassifier as Conformal

from ..helpers import (
    FirstColumn,
    approve,
    by_first_column,
    first_is_positive,
    loans,
    noisy_rows,
    normal,
    pipeline,
)


class GivenProbability:
    classes_ = np.array([0, 1])

    def predict(self, X):
        return (X[:, 0] > 0.5).astype(int)

    def predict_proba(self, X):
        return np.column_stack([1 - X[:, 0], X[:, 0]])


def auc_rule(X, y, coverage):
    rule = ms.PlugInRuleAUC(GivenProbability(), coverage=coverage, calibration_size=0)
    return rule.fit(np.array([[-1.0], [2.0]]), [0, 1]).calibrate(X, y)


@pytest.mark.filterwarnings("ignore:The band accepts")
def test_auc_bands_equal_the_authors(shared):
    cases = json.loads((shared / "reference_values.json").read_text())["cases"]
    assert cases
    for case in cases:
        X, y = np.array(case["positive_probability"])[:, None], np.array(case["y"])
        for coverage, band in case["band"].items():
            rule = auc_rule(X, y, float(coverage))
            assert list(rule.band_) == band
            assert_array_equal(rule.accept(X), (X[:, 0] < band[0]) | (X[:, 0] > band[1]))


def test_auc_band_ignores_row_order_and_warns_when_ties_widen_it():
    rng = np.random.default_rng(0)
    X = rng.integers(1, 5, (200, 1)) / 5
    y, bands = (rng.random(200) < X[:, 0]).astype(int), set()
    for order in (rng.permutation(200) for _ in range(10)):
        with pytest.warns(UserWarning, match="The band accepts"):
            bands.add(auc_rule(X[order], y[order], 0.9).band_)
    assert len(bands) == 1


def known_risk(n):
    """The model says 1, and is right with probability X[:, 0]."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.uniform(0.5, 1, n), rng.random(n)])
    return X, (rng.random(n) < X[:, 0]).astype(int)


@pytest.mark.parametrize(
    ("error_costs", "best"),
    [
        (None, 0.7),
        ([[0, 3], [1, 0]], 0.9),
        (pd.DataFrame([[0, 1], [3, 0]], [1, 0], [1, 0]), 0.9),
    ],
)
def test_the_cost_rule_finds_chows_threshold(error_costs, best):
    clf = ms.CostSelectiveClassifier(
        first_is_positive,
        rejection_cost=0.3,
        error_costs=error_costs,
        confidence=FirstColumn(),
        calibration_size=0.95,
        random_state=0,
    )
    assert clf.fit(*known_risk(40_000)).threshold_ == pytest.approx(best, abs=0.025)


def test_an_error_that_cannot_be_certified_rejects_every_row():
    X, y = known_risk(400)
    clf = ms.RiskControlledClassifier(
        first_is_positive, max_error=0.01, confidence=FirstColumn(), random_state=0
    )
    with pytest.warns(UserWarning, match="smallest error") as caught:
        clf.fit(X, y)
    assert not clf.accept(np.vstack([X, [np.inf, 0]])).any()
    smallest = float(str(caught[0].message).split(" is ")[-1].split(". ")[0])
    assert clf.set_params(max_error=smallest).fit(X, y).error_bound() == smallest


def test_error_bound_is_offered_only_where_it_is_valid(X_new):
    model = LogisticRegression()
    assert hasattr(ms.PlugInRule(model), "error_bound")
    for rule in (
        ms.PlugInRule(model, cv=3),
        ms.PlugInRuleAUC(model),
        ms.CostSelectiveClassifier(model, rejection_cost=0.1),
    ):
        assert not hasattr(rule, "error_bound")
    with pytest.raises(ValueError, match="true labels"):
        ms.ConformalSelectiveClassifier(approve).fit(X_new).error_bound()


@pytest.mark.parametrize("by", ["prediction", "region", lambda X: X["age"] > 50])
def test_each_group_gets_its_own_threshold(by):
    clf = ms.ConformalSelectiveClassifier(approve, coverage=0.7, by=by, random_state=0)
    X = loans(3000, seed=1)[0]
    decisions = clf.fit(loans(6000)[0]).decide(X)
    groups = by(X) if callable(by) else X.assign(prediction=approve(X))[by]
    assert decisions["accepted"].groupby(groups).mean().between(0.64, 0.76).all()
    assert_array_equal(decisions["threshold"], groups.map(clf.group_thresholds_))
    assert_array_equal(decisions["accepted"], decisions["p_value"] > 0.3)
    assert_array_equal(decisions["accepted"], clf.accept(X))


@pytest.mark.parametrize(
    "detector",
    [IsolationForest(), LocalOutlierFactor(novelty=True), pipeline(IsolationForest())],
)
def test_far_outliers_are_rejected_as_novel(detector, X_new):
    clf = ms.ConformalSelectiveClassifier(
        approve, coverage=0.8, novelty=detector, novelty_rate=0.05, random_state=0
    ).fit(loans(2000)[0])
    far = X_new.assign(income=900.0, age=300, debt=-20.0)
    assert np.mean(clf.decide(far)["cause"] == "novel") >= 0.95
    assert clf.accept(loans(2000, seed=2)[0]).mean() == pytest.approx(0.81, abs=0.04)
    assert "income is 900" in clf.explain(far[:1])[0].text


def test_too_few_rows_for_novelty(X_new):
    with pytest.warns(UserWarning, match="at least 99 calibration rows"):
        ms.ConformalSelectiveClassifier(approve, novelty=IsolationForest()).fit(X_new)


def test_cross_fitting_scores_out_of_fold_and_refits_on_all_rows():
    (X, y), model = loans(300), pipeline(LogisticRegression())
    rule = ms.PlugInRule(model, cv=KFold(3)).fit(X, y)
    expected = cross_val_predict(model, X, y, cv=KFold(3), method="predict_proba")
    np.testing.assert_allclose(rule.calibration_scores_, expected.max(axis=1))
    assert_array_equal(rule.predict_proba(X), clone(model).fit(X, y).predict_proba(X))


@pytest.mark.parametrize("rule", [ms.PercentileSelectiveClassifier, ms.PlugInRuleAUC])
def test_cross_fitted_thresholds_carry_over_to_the_refit(rule):
    clf = rule(pipeline(LogisticRegression()), coverage=0.8, cv=4, random_state=0)
    accepted = clf.fit(*loans(600)).accept(loans(2000, seed=1)[0])
    assert accepted.mean() == pytest.approx(0.8, abs=0.05)


def test_cross_fitting_keeps_groups_together():
    (X, y), groups = loans(300), np.arange(300) % 6
    rule = ms.PlugInRule(pipeline(LogisticRegression()), cv=GroupKFold(3))
    given = clone(rule).set_params(cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y)
    assert_array_equal(
        rule.fit(X, y, groups=groups).calibration_scores_, given.calibration_scores_
    )


def test_cross_fitting_refuses_a_trained_model():
    with pytest.raises(ValueError, match="never refitted"):
        ms.PercentileSelectiveClassifier(first_is_positive, cv=3).fit(normal(50))


def test_the_regressors_error_falls_with_coverage():
    def sample(seed):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(
            {"x": rng.random(1500), "kind": rng.choice(["calm", "wild"], 1500)}
        )
        noise = rng.normal(size=1500) * (0.1 + X["x"]) * np.where(X["kind"] == "wild", 2, 1)
        return X, 3 * X["x"] + noise

    (X, y), errors = sample(1), []
    for coverage in (1, 0.8, 0.5):
        regressor = ms.SelectiveRegressor(lambda X: 3 * X["x"], coverage=coverage)
        decisions = regressor.fit(*sample(0)).decide(X)
        assert_array_equal(regressor.accept(X), decisions["accepted"])
        assert decisions["accepted"].mean() == pytest.approx(coverage, abs=0.06)
        errors.append(((decisions["prediction"] - y) ** 2)[decisions["accepted"]].mean())
    assert errors[0] > 1.3 * errors[1] > 2 * errors[2]


@pytest.mark.parametrize("rule", [Conformal, ms.PercentileSelectiveClassifier])
def test_large_small_tiny_and_new_groups(rule):
    def sample(sizes, seed):
        group = np.repeat(np.arange(len(sizes)), sizes)
        return np.column_stack(
            [normal(len(group), 1, seed) / (1 + group[:, None]) ** 2, group]
        )

    clf = rule(first_is_positive, by=1, confidence=FirstColumn(), calibration_size=0)
    with pytest.warns(UserWarning, match=r"groups \[2.0\] have fewer"):
        clf.fit(normal(9)).calibrate(sample([900, 100, 3], 1))
    X = sample([2000] * 4, 2)
    with pytest.warns(UserWarning, match=r"groups \[3.0\] had no"):
        decisions = clf.decide(X)
    coverage = decisions["accepted"].groupby(X[:, 1]).mean()
    assert coverage.iloc[:2].tolist() == pytest.approx([0.9, 0.9], abs=0.06)
    expected = -np.inf if rule is Conformal else clf.threshold_
    assert set(decisions["threshold"][X[:, 1] > 1]) == {expected}


def test_a_small_group_with_novelty_is_told_the_truth():
    X = noisy_rows()[0]
    options = {"novelty": IsolationForest(n_estimators=5), "novelty_rate": 0.05}
    with pytest.warns(UserWarning, match="accepted unless they are novel"):
        by_first_column(first_is_positive, by=lambda X: X[:, 0] > 1.5, **options).fit(X)


def sometimes_fails(X):
    """Fails on the rows nearest to its boundary."""
    return np.select([abs(X[:, 0]) < 0.1, X[:, 0] > 0], ["error", "yes"], "no")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_reply_that_is_never_true_names_no_group():
    X = normal(2000, 3)
    y = np.where(X[:, 0] > 0, "yes", "no")
    clf = Conformal(sometimes_fails, by="prediction", random_state=0)
    clf.set_params(calibration_size=0).fit(X[:1000][abs(X[:1000, 0]) > 0.1])
    assert clf.calibrate(X[1000:], y[1000:]).error_bound() < 0.1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_rows_without_a_label_do_not_sway_the_cost_rule():
    def vendor(X):
        return np.where(X[:, 1] > 1, "error", np.where(X[:, 0] > 0, "yes", "no"))

    X = normal(2000, 3)
    X[X[:, 1] > 1, 0] = 0  # tied with the next rows, which the vendor gets right
    X[:100] = 0
    y = np.where(X[:, 0] > 0, "yes", "no")
    clf = ms.CostSelectiveClassifier(
        ms.BlackBox(vendor, classes=["no", "yes"]),
        rejection_cost=0.3,
        confidence=FirstColumn(),
        random_state=0,
    )
    assert clf.fit(X, y).accept(X[:100]).all()


class SignedColumn(FirstColumn):
    def score_samples(self, X):
        return X[:, 0]


def test_a_gamma_refuses_negative_scores():
    clf = ms.GammaSelectiveClassifier(
        first_is_positive, confidence=SignedColumn(), random_state=0
    )
    with pytest.raises(ValueError, match="A Gamma cannot fit negative scores"):
        clf.fit(normal(200))


def test_a_gamma_at_full_coverage_answers_every_row():
    clf = ms.GammaSelectiveClassifier(
        first_is_positive, coverage=1.0, confidence=FirstColumn(), random_state=0
    ).fit(normal(200))
    assert clf.threshold_ == 0
    assert clf.accept(normal(50, seed=1) / 1e6).all()


def test_the_plug_in_rule_warns_of_a_tuned_cutoff():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.8)
    with pytest.warns(UserWarning, match="prediction is not its likeliest class"):
        ms.PlugInRule(model, random_state=0).fit(*noisy_rows())


def test_error_costs_must_cover_every_true_label():
    X, y = noisy_rows()
    clf = ms.CostSelectiveClassifier(
        ms.BlackBox(first_is_positive, classes=[0, 1]),
        rejection_cost=0.3,
        error_costs=[[0, 1], [2, 0]],
        confidence=FirstColumn(),
        calibration_size=0,
    ).fit(normal(100, seed=2), first_is_positive(normal(100, seed=2)))
    y[:5] = 2
    with pytest.raises(
        ValueError, match=r"covers the classes \[0, 1\], and y holds another"
    ):
        clf.calibrate(X, y)


def test_groups_can_be_a_column_of_a_sparse_table():
    X, y = noisy_rows()
    X[:, 1] = X[:, 1] > 0
    dense, thin = (
        ms.PlugInRule(LogisticRegression(), by=1, random_state=0).fit(table, y)
        for table in (X, sparse.csr_matrix(X))
    )
    assert len(thin.group_thresholds_) == 2
    assert dict(thin.group_thresholds_) == pytest.approx(dict(dense.group_thresholds_))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_group_without_any_answer_leaves_the_error_unbounded():
    X, y = noisy_rows()
    X[:, 1] = X[:, 1] > 1
    model = ms.BlackBox(
        lambda X: np.where(X[:, 1], None, first_is_positive(X)), classes=[0, 1]
    )
    clf = by_first_column(model, by=1, coverage=0.7).fit(X, y)
    assert not clf.accept(X[X[:, 1] == 1]).any()
    assert clf.error_bound() == 1
