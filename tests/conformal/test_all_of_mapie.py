"""Each of MAPIE's classification tools works at its level, or names the route that does."""

import inspect

import numpy as np
import pytest
from mapie import classification, conformity_scores, risk_control
from mapie.conditional_conformal_prediction import ConditionalSplitConformalClassifier
from mapie.risk_control.risks import build_precision_ovr
from sklearn.frozen import FrozenEstimator

import mapie_scce as ms

from ..helpers import estimating, normal
from .test_by_class import held
from .test_mapie import BINARY, SCORES, SIGN, THREE, noisy

pytestmark = pytest.mark.filterwarnings(
    "ignore:The sets hold", "ignore:At confidence_level"
)
LEVEL = 0.9
OWN_SCORES = {
    name: score
    for name, score in vars(conformity_scores).items()
    if inspect.isclass(score)
    and issubclass(score, conformity_scores.BaseClassificationScore)
    and not inspect.isabstract(score)
}


def test_no_tool_of_mapie_is_left_out():
    def public(module, ending):
        return {n for n in vars(module) if n.endswith(ending) and not n.startswith("_")}

    assert public(classification, "ConformalClassifier") == {
        "SplitConformalClassifier",
        "CrossConformalClassifier",
    }
    assert public(risk_control, "Controller") == {
        "BinaryClassificationController",
        "MultiClassificationLTTController",
        "MultiLabelClassificationController",
        "SemanticSegmentationController",  # for images, which no table's model labels
    }


def with_outcomes(model):
    wrapper = ms.CounterfactualMarginClassifier(model, confidence=ms.OutcomeConfidence())
    return wrapper.fit(*noisy(model, 600, 0))


@pytest.fixture(scope="module")
def three():
    return with_outcomes(THREE)


@pytest.mark.parametrize("name", OWN_SCORES)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_mapies_own_scores(name, is_wrapped, three):
    model, (X, y) = three if is_wrapped else THREE, noisy(THREE, 2000, 3)
    mapie = classification.SplitConformalClassifier(
        model, LEVEL, OWN_SCORES[name](), random_state=0
    )
    sets = mapie.conformalize(*noisy(THREE, 1500, 2)).predict_set(X)[1][:, :, 0]
    assert held(sets, y, THREE.classes_).mean() > LEVEL - 0.03


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("is_cross", [False, True])
def test_our_scores(score, is_cross):
    (X, y), known = noisy(THREE, 1500, 3), noisy(THREE, 900, 2)
    own = score(noisy(THREE, 300, 0)[0], confidence=estimating(fit_queries=500))
    if is_cross:
        mapie = classification.CrossConformalClassifier(THREE, LEVEL, own, cv=2)
        mapie.fit_conformalize(*known)
    else:
        mapie = classification.SplitConformalClassifier(THREE, LEVEL, own).conformalize(
            *known
        )
    sets = mapie.predict_set(X)[1][:, :, 0]
    is_margin = score is ms.CounterfactualMarginScore
    share = held(sets, y, THREE.classes_) if is_margin else sets.sum(axis=1) == 1
    assert share.mean() == pytest.approx(LEVEL, abs=0.035)


def test_the_conditional_classifier(three):
    def constant(X):
        return np.ones((len(X), 1))

    X = normal(100)
    score = ms.CounterfactualMarginScore(X, confidence=estimating(fit_queries=400))
    mapie = ConditionalSplitConformalClassifier(constant, SIGN, LEVEL, score)
    with pytest.raises(ValueError, match="by_class=True"):
        mapie.conformalize(-X, SIGN.predict(-X)).predict_set(X[:1])
    X, y = noisy(THREE, 150, 3)
    mapie = ConditionalSplitConformalClassifier(constant, FrozenEstimator(three), LEVEL)
    sets = mapie.conformalize(*noisy(THREE, 300, 2)).predict_set(X)[1][:, :, 0]
    assert held(sets, y, THREE.classes_).mean() > LEVEL - 0.07


def test_the_binary_risk_controller():
    wrapper, (X, y) = with_outcomes(BINARY), noisy(BINARY, 2000, 3)
    known, truth = noisy(BINARY, 1500, 2)
    controller = risk_control.BinaryClassificationController(
        wrapper.predict_proba, risk_control.precision, LEVEL
    ).calibrate(known, truth == wrapper.classes_[1])
    is_flagged = controller.predict(X) == 1
    assert is_flagged.mean() > 0.2
    assert np.mean(y[is_flagged] == wrapper.classes_[1]) > LEVEL


def test_the_multiclass_risk_controller(three):
    X, y = noisy(THREE, 2000, 3)
    controller = risk_control.MultiClassificationLTTController(
        three.predict_proba, build_precision_ovr(["top"]), [0.85], classes=three.classes_
    ).calibrate(*noisy(THREE, 1500, 2))
    is_flagged = controller.predict(X) == "top"
    assert is_flagged.mean() > 0.05
    assert np.mean(y[is_flagged] == "top") > 0.85


def test_the_multilabel_risk_controller(three):
    (known, truth), (X, y) = noisy(THREE, 1500, 2), noisy(THREE, 2000, 3)
    controller = risk_control.MultiLabelClassificationController(
        three.predict_proba, target_level=LEVEL
    ).calibrate(known, 1 * (truth[:, None] == three.classes_))
    assert held(controller.predict(X)[:, :, 0], y, three.classes_).mean() > LEVEL - 0.03
