import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from mapie_scce.metrics import aurc

from ..helpers import Spy, approve, estimating, grade, loans, margin, pipeline
from ..saved.every_object import Age, Scorecard


def blind_spot(n, seed=0):
    """The model does not know that most loans in the east go bad."""
    X, y = loans(n, seed)
    fails = (X["region"] == "east") & (np.random.default_rng(seed).random(n) < 0.8)
    return X, np.where(fails, "bad", y)


def fitted(model=approve, data=None, rule=ms.ConformalSelectiveClassifier, **options):
    confidence = ms.OutcomeConfidence(estimating(), **options)
    clf = rule(model, coverage=0.8, confidence=confidence, random_state=0)
    return clf.fit(*(data or blind_spot(2000)))


@pytest.fixture(scope="module")
def learned():
    return fitted(Spy(approve))


def test_it_finds_errors_far_from_the_boundary_at_one_query(learned):
    X, y = blind_spot(3000, seed=1)
    learned.estimator_.tables.clear()
    decisions = learned.decide(X)
    assert [len(table) for table in learned.estimator_.tables] == [len(X)]
    base = learned.confidence_.base_.score_samples(X)
    assert aurc(y, approve(X), decisions["confidence"]) < 0.5 * aurc(y, approve(X), base)
    wrong = pd.Series(approve(X) != y)
    by_estimate = pd.qcut(decisions["error_probability"], 4)
    estimates = decisions["error_probability"].groupby(by_estimate, observed=True).mean()
    assert_allclose(wrong.groupby(by_estimate, observed=True).mean(), estimates, atol=0.06)
    assert_allclose(decisions["confidence"], 1 / decisions["expected_cost"])
    assert_allclose(decisions["expected_cost"], decisions["error_probability"])


def test_reasons_say_truthfully_why(learned):
    X = blind_spot(600, seed=1)[0]
    queue = learned.triage(X).queue
    table, rows = queue.to_frame(), X.loc[queue.to_frame().index]
    far = table[np.abs(margin(rows)) > 1]
    assert len(far) > 20
    assert far["reason"].str.contains('past cases suggest.*region is "east"').mean() > 0.95
    assert not far["reason"].str.contains("close").any()


@pytest.mark.full_training
def test_costs_and_exposure_multiply_the_chance_of_an_error(X_new):
    costs = pd.DataFrame([[0, 1], [7, 0]], index=["good", "bad"], columns=["good", "bad"])
    clf = fitted(data=loans(600), error_costs=costs, exposure=lambda X: X["age"] ** 4)
    decisions = clf.decide(X_new)
    stakes = np.where(approve(X_new) == "good", 7, 1) * X_new["age"] ** 4
    assert_allclose(decisions["expected_cost"], decisions["error_probability"] * stakes)
    costly = X_new[decisions["cause"] == "costly"]
    assert costly["age"].min() > X_new["age"].median()
    assert "would be costly" in clf.explain(costly)[0].text


@pytest.mark.full_training
def test_several_classes_weigh_the_likely_truth(X_new):
    X = loans(1500)[0]
    y = grade(X.assign(age=X["age"] + np.random.default_rng(0).normal(0, 15, len(X))))
    only_low_hurts = [[0, 9, 9], [1, 0, 1], [1, 1, 0]]
    decisions = fitted(grade, (X, y), error_costs=only_low_hurts).decide(X_new)
    middle = grade(X_new) == "mid"
    per_error = (decisions["expected_cost"] / decisions["error_probability"])[middle]
    assert spearmanr(per_error, margin(X_new)[middle])[0] < -0.85


@pytest.mark.parametrize("n_labels", [1, 15, 50])
@pytest.mark.full_training
def test_few_labels_leave_the_order_to_the_base(n_labels, X_new):
    X, y = loans(400)
    confidence = ms.OutcomeConfidence(estimating())
    confidence.fit(approve, X, [*y[:n_labels], *[np.nan] * (400 - n_labels)])
    scores = confidence.score_samples(X_new), confidence.base_.score_samples(X_new)
    assert spearmanr(*scores)[0] > 0.97


def test_gaps_in_the_labels_keep_their_type_and_are_owned_up_to(X_new):
    X, y = loans(900)
    y = np.where(np.arange(900) % 3 == 0, np.nan, y == "good")
    clf = fitted(pipeline(LogisticRegression()), (X, y), ms.PercentileSelectiveClassifier)
    assert clf.predict(X_new).dtype.kind == clf.classes_.dtype.kind == "i"
    assert len(clf.calibration_scores_) == 225
    with pytest.raises(ValueError, match="of the 225 calibration rows"):
        clf.error_bound()
    assert clf.error_bound(missing_at_random=True) < 0.2
    assert len(clf.set_params(cv=2).fit(X, y).calibration_scores_) == 900
    risk = ms.RiskControlledClassifier(
        clf.estimator, max_error=0.3, confidence=clf.confidence
    )
    with pytest.raises(ValueError, match="random sample"):
        risk.fit(X, y)
    X_old, y_old = loans(200, seed=2)
    risk.set_params(calibration_size=0).fit(X, y).calibrate(X_old, y_old == "good")
    assert risk.accept(X_new).mean() > 0.8


@pytest.mark.filterwarnings("ignore:The queue is little better")
def test_the_outcome_model_never_sees_a_calibration_row(X_new):
    X, y = loans(400)
    first = fitted(data=(X, y))
    held_out = np.isin(first.score_samples(X), first.calibration_scores_)
    assert held_out.sum() == 100
    X.loc[held_out, "income"] *= 3
    second = fitted(data=(X, np.where(held_out, "bad", y)))
    assert_array_equal(second.score_samples(X_new), first.score_samples(X_new))
    flipped = fitted(data=(X, np.where(~held_out & (X["age"] > 70), "bad", y)))
    assert not np.array_equal(flipped.score_samples(X_new), first.score_samples(X_new))


@pytest.mark.full_training
def test_a_fully_grown_forest_does_not_teach_it_never_wrong():
    forest = pipeline(RandomForestClassifier(50, random_state=0))
    X, y = loans(2000, seed=1)
    decisions = fitted(forest, loans(1500)).decide(X)
    error = np.mean(decisions["prediction"] != y)
    assert decisions["error_probability"].mean() == pytest.approx(error, abs=0.04)
    with pytest.warns(UserWarning, match="right on all"):
        fitted(ms.BlackBox(forest.fit(X[:100], y[:100])), (X[:100], y[:100]))


@pytest.mark.parametrize("base", [ms.SoftmaxResponse(), ms.CounterfactualDistance(), Age()])
def test_any_base_serves_and_the_model_can_be_exchanged(base, X_new, as_frame):
    X, y = blind_spot(500)
    confidence, X_new = ms.OutcomeConfidence(base, exposure="age"), as_frame(X_new)
    clf = ms.ConformalSelectiveClassifier(
        Scorecard(), confidence=confidence, random_state=0
    )
    decisions = clf.fit(as_frame(X), y).decide(X_new)
    assert_array_equal(clf.accept(X_new), decisions["accepted"])
    assert_array_equal(clf.score_samples(X_new[7:8]), decisions["confidence"][7:8])
    assert clf.with_model(None).with_model(Scorecard()).decide(X_new).equals(decisions)
    assert len(clf.triage(X_new, capacity=9).queue.to_frame()) == 9


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, None, "requires y"),
        ({}, [None] * 200, "Every label"),
        ({}, [0, 1] * 100, "none can match"),
        ({"exposure": "amount"}, ..., "unknown column 'amount'"),
        ({"exposure": "income"}, ..., "'income' must give each row a number"),
        ({"exposure": lambda X: [1]}, ..., "got 1 values"),
        ({"error_costs": np.eye(3)}, ..., "each true and each predicted"),
        ({"error_costs": [[0, -1], [1, 0]]}, ..., "negative"),
    ],
)
def test_bad_input(options, y, message):
    X, labels = loans(200)
    with pytest.raises(ValueError, match=message):
        fitted(data=(X, labels if y is ... else y), **options)


def test_a_users_confidence_can_ask_for_labels():
    class Noting(Age):
        requires_labels = True

        def fit(self, model, X_reference, y):
            self.seen_ = pd.Series(y, X_reference.index)
            return self

    X, y = loans(200)
    seen = (
        ms.ConformalSelectiveClassifier(approve, confidence=Noting())
        .fit(X, y)
        .confidence_.seen_
    )
    assert_array_equal(seen, y[seen.index])
    assert len(seen) == 150


def test_only_a_real_row_must_have_a_possible_exposure(X_new):
    def with_limit(X):
        return X.assign(limit=X["age"] + X["debt"])

    X, y = loans(500)
    clf = fitted(data=(with_limit(X), y), exposure=lambda X: X["limit"] - X["age"])
    assert len(clf.explain(with_limit(X_new[:40]), kind="acceptance").changes) > 0
    with pytest.raises(ValueError, match="0 or more, and does not for 200 rows"):
        clf.decide(X_new.assign(limit=0.0))


def queue_labels(X, y, and_class=None):
    scores = estimating(fit_queries=2000).fit(approve, X).score_samples(X)
    return np.where(
        (scores < np.quantile(scores, 0.15)) | (approve(X) == and_class), y, None
    )


@pytest.mark.full_training
def test_labels_of_the_queue_alone_do_not_spoil_the_order():
    X_new, y_new = loans(6000, seed=9)
    changes = []
    for seed in range(3):
        X, y = loans(1500, seed)
        learned = ms.OutcomeConfidence(estimating(fit_queries=2000)).fit(
            approve, X, queue_labels(X, y)
        )
        risks = [
            aurc(y_new, approve(X_new), c.score_samples(X_new))
            for c in (learned, learned.base_)
        ]
        changes.append(risks[0] / risks[1])
    assert max(changes) < 1.05


@pytest.mark.parametrize(
    ("and_class", "words"),
    [(None, "for no predicted class"), ("good", "only among the answers ['good']")],
)
def test_selected_labels_give_no_error_bound(and_class, words):
    X, y = loans(1500)
    confidence = ms.OutcomeConfidence(estimating(fit_queries=600))
    clf = ms.ConformalSelectiveClassifier(
        approve, coverage=0.7, confidence=confidence, random_state=0
    )
    clf.fit(X, queue_labels(X, y, and_class))
    with pytest.raises(
        ValueError, match=r"no fair sample.*spot_checks.*max_error"
    ) as caught:
        clf.error_bound(missing_at_random=True)
    assert words in str(caught.value)
    assert (
        "bound"
        not in ms.Monitor(clf).to_html().split("<h2>Over time")[0].split("</style>")[1]
    )
