"""Two indexed inputs with the same labels in another order are refused, everywhere."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import mapie_scce as ms
from mapie_scce import metrics
from mapie_scce.display import RejectionRegionDisplay, RiskCoverageDisplay, audit_report
from mapie_scce.nn import SelectiveNetClassifier

from .helpers import normal

X = pd.DataFrame(normal(200), index=np.arange(200) + 1000)
y, ones = 1 * (X[0] + X[1] ** 2 > 1), pd.Series(1, X.index)
MODEL = LogisticRegression()


def rule(**options):
    return ms.PlugInRule(MODEL, random_state=0, **options)


def fitted():
    return rule().fit(X, y)


CALLS = {
    "fit": lambda order: rule().fit(X, order(y)),
    "groups": lambda order: rule().fit(X, y, groups=order(ones.cumsum())),
    "weights": lambda order: rule().fit(X, y, sample_weight=order(ones)),
    "by": lambda order: rule(by=lambda X: order(X[0] > 0)).fit(X, y),
    "calibrate": lambda order: fitted().calibrate(X + 0.01, order(y)),
    "score": lambda order: fitted().score(X, order(y)),
    "scorer": lambda order: metrics.make_selective_scorer("aurc")(fitted(), X, order(y)),
    "outcomes": lambda order: ms.OutcomeConfidence().fit(len, X, order(y)),
    "expert": lambda order: ms.DeferringClassifier(MODEL).fit(X, y, order(y)),
    "cascade": lambda order: (
        ms.CascadeClassifier(rule(), MODEL).fit(X, y).score(X, order(y))
    ),
    "regressor": lambda order: ms.SelectiveRegressor(Ridge()).fit(X, order(X[0])),
    "network": lambda order: SelectiveNetClassifier().fit(X, order(y)),
    "aurc": lambda order: metrics.aurc(y, y, order(X[0])),
    "quality": lambda order: metrics.classification_quality(y, order(y), ones),
    "report": lambda order: metrics.group_report(y, y, ones, order(X[0] > 0)),
    "segments": lambda order: metrics.weak_segments(X, y, order(y)),
    "audit": lambda order: audit_report(fitted(), X, y, order(X > 0)),
    "curve": lambda order: RiskCoverageDisplay.from_estimator(fitted(), X, order(y)),
    "region": lambda order: RejectionRegionDisplay.from_estimator(fitted(), X, order(y)),
}


@pytest.mark.parametrize("name", CALLS)
def test_another_order_is_refused_with_both_remedies(name):
    with pytest.raises(ValueError, match=r"\.loc\[\w+\.index\].*\.to_numpy\(\)"):
        CALLS[name](lambda values: values.sample(frac=1, random_state=0))


def test_the_remedies_work_and_other_labels_are_read_by_position():
    shuffled = y.sample(frac=1, random_state=0)
    for labels in shuffled.loc[X.index], y.to_numpy(), y.reset_index(drop=True):
        assert rule().fit(X, labels).error_bound() == fitted().error_bound()
