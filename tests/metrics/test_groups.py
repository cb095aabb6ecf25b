import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, false_negative_rate, selection_rate
from sklearn.metrics import zero_one_loss

from mapie_scce.metrics import group_report


@pytest.mark.parametrize("columns", [["sex"], ["sex", "region"]])
def test_the_rates_are_fairlearns(columns):
    rng = np.random.default_rng(0)
    truth, predicted, accepted = rng.random((3, 2000)) < [[0.4], [0.5], [0.8]]
    truth, predicted = truth.astype(int), predicted.astype(int)
    groups = pd.DataFrame(rng.choice(["a", "b"], (2000, 2)), columns=["sex", "region"])
    report = group_report(truth, predicted, accepted, groups[columns])
    for name, metric, guess, rows in [
        ("share[1]", selection_rate, predicted, slice(None)),
        ("review_rate", selection_rate, ~accepted * 1, slice(None)),
        ("accepted_error", zero_one_loss, predicted, accepted),
        ("missed[1]", false_negative_rate, predicted | ~accepted, slice(None)),
    ]:
        expected = MetricFrame(
            metrics=metric,
            y_true=truth[rows],
            y_pred=guess[rows],
            sensitive_features=groups[columns][rows],
        ).by_group
        assert report[name].to_dict() == pytest.approx(expected.to_dict())


def test_a_number_is_cut_into_bands():
    ones = np.ones(400, bool)
    assert group_report(ones, ones, ones, np.arange(400))["rows"].tolist() == [100] * 4


def test_bands_that_would_read_alike_are_numbered():
    ones = np.ones(400, bool)
    report = group_report(ones, ones, ones, 1 + np.arange(400) * 1e-12)
    assert report["rows"].to_dict() == {f"1 (band {k})": 100 for k in range(1, 5)}
