import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.exceptions import UndefinedMetricWarning

from mapie_scce import metrics

from ..helpers import by_first_column, first_is_positive, noisy_rows

# 4 correct and accepted, 2 correct and rejected, 1 wrong and accepted, 3 wrong and rejected
TRUTH = np.array(["a"] * 10)
PREDICTED = np.array(["a"] * 6 + ["b"] * 4)
ACCEPTED = np.array([1, 1, 1, 1, 0, 0, 1, 0, 0, 0], dtype=bool)
CASE = TRUTH, PREDICTED, ACCEPTED


def test_a_worked_example():
    assert metrics.selective_confusion_matrix(*CASE).tolist() == [[4, 2], [1, 3]]
    assert metrics.coverage(ACCEPTED) == 0.5
    assert metrics.non_rejected_accuracy(*CASE) == 4 / 5
    assert metrics.classification_quality(*CASE) == 7 / 10
    assert metrics.rejection_quality(*CASE) == pytest.approx((3 / 2) / (4 / 6))


def test_areas():
    case = [0, 0, 0], [0, 1, 0], [3, 2, 1]
    assert metrics.aurc(*case) == pytest.approx((0 + 1 / 2 + 1 / 3) / 3)
    assert metrics.augrc(*case) == pytest.approx((0 + 1 / 3 + 1 / 3) / 3)


@pytest.mark.parametrize("area", [metrics.aurc, metrics.augrc])
def test_ties_count_as_the_average_order(area):
    truth, predicted = [0] * 5, [1, 0, 0, 1, 0]
    orders = [[9, *order] for order in itertools.permutations(range(4))]
    average = np.mean([area(truth, predicted, order) for order in orders])
    assert area(truth, predicted, [np.inf, 0, 0, 0, 0]) == pytest.approx(average)


@pytest.mark.parametrize(
    ("metric", "accepted"),
    [(metrics.non_rejected_accuracy, False), (metrics.rejection_quality, True)],
)
def test_undefined_ratios(metric, accepted):
    case = TRUTH, PREDICTED, np.full(10, accepted)
    with pytest.warns(UndefinedMetricWarning):
        assert metric(*case) == 0
    assert np.isnan(metric(*case, zero_division=np.nan))


def test_group_report():
    report = metrics.group_report(*CASE, ["x"] * 7 + [None] * 3)
    assert report["rows"].tolist() == [7, 3]
    row, exact = report.loc["x"], stats.binomtest(1, 5).proportion_ci()
    assert (row["review_rate"], row["accepted_error"]) == (2 / 7, 1 / 5)
    assert (row["accepted_error_low"], row["accepted_error_high"]) == pytest.approx(exact)
    assert np.isnan(report["accepted_error"].iloc[1])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ((TRUTH, PREDICTED, np.linspace(0, 1, 10)), "booleans"),
        ((TRUTH[1:], PREDICTED, ACCEPTED), "inconsistent"),
        ((TRUTH, np.zeros(10), ACCEPTED), "same form"),
        (([], [], []), "empty"),
    ],
)
def test_bad_input(case, message):
    with pytest.raises(ValueError, match=message):
        metrics.classification_quality(*case)


@pytest.mark.parametrize(("metric", "sign"), [("aurc", -1), (metrics.augrc, -1)])
def test_scorers_negate_losses(clf, metric, sign, X_new):
    y = np.full(len(X_new), "good")
    loss = getattr(metrics, metric) if isinstance(metric, str) else metric
    expected = sign * loss(y, clf.predict(X_new), clf.score_samples(X_new))
    assert metrics.make_selective_scorer(metric)(clf, X_new, y) == expected < 0


def test_scorer_refuses_other_metrics():
    with pytest.raises(ValueError, match="non_rejected_accuracy"):
        metrics.make_selective_scorer("accuracy")


def test_a_table_of_attributes_gives_their_intersections():
    groups = pd.DataFrame({"sex": list("FFMM"), "age": ["old", None, "old", "old"]})
    report = metrics.group_report([1] * 4, [1, 1, 1, 0], [True] * 4, groups)
    assert report.index.names == ["sex", "age"]
    assert report[["rows", "accepted_error"]].values.tolist() == [[1, 0], [1, 0], [2, 0.5]]


@pytest.mark.parametrize("n_rejected", [0, 3, 10])
def test_counts_add_up_and_rejecting_everything_does_not_win(n_rejected):
    case = [0] * 10, [1, 1] + [0] * 8, np.arange(10) >= n_rejected
    assert metrics.selective_confusion_matrix(*case).sum(axis=0).tolist() == [
        10 - n_rejected,
        n_rejected,
    ]
    values = [
        metrics.coverage(case[2]),
        metrics.classification_quality(*case),
        metrics.non_rejected_accuracy(*case, zero_division=0),
        metrics.rejection_quality(*case, zero_division=0),
    ]
    assert (
        values == {0: [1, 0.8, 0.8, 0], 3: [0.7, 0.9, 1, 8], 10: [0, 0.2, 0, 1]}[n_rejected]
    )


def test_a_scorer_takes_the_users_own_metric():
    def n_wrong_answers(y_true, y_pred, accepted):
        return np.sum((y_true != y_pred) & accepted)

    X, y = noisy_rows()
    clf = by_first_column(first_is_positive).fit(X)
    expected = np.sum((first_is_positive(X) != y)[clf.accept(X)])
    assert metrics.make_selective_scorer(n_wrong_answers)(clf, X, y) == expected
