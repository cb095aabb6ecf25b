import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from mapie_scce.explainers import BoundarySearch

from ..helpers import Spy, approve, estimating, first_is_positive, loans, margin, normal
from ..saved.every_object import Age, LeastSquares, Scorecard


class Client(Scorecard):
    """It cannot be pickled or copied."""

    def __init__(self, token, shift=0.0):
        self.token, self.shift, self.n_rows, self.lock = token, shift, 0, threading.Lock()

    def predict(self, X):
        self.n_rows += len(X)
        return np.where(margin(X) > self.shift, "good", "bad")


WRAPPERS = {
    "conformal": lambda m: ms.ConformalSelectiveClassifier(m, random_state=0),
    "function": lambda m: ms.ConformalSelectiveClassifier(m.predict, random_state=0),
    "own": lambda m: ms.PercentileSelectiveClassifier(
        m, confidence=Age(), explainer=BoundarySearch(), random_state=0
    ),
    "plug-in": lambda m: ms.PlugInRule(m, random_state=0),
    "deferring": ms.DeferringClassifier,
    "margin": ms.CounterfactualMarginClassifier,
}
every_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
pytestmark = pytest.mark.filterwarnings("ignore:No expert")


def answers(estimator, X):
    if hasattr(estimator, "explain"):
        return estimator.explain(X).to_frame().to_numpy()
    return (
        estimator.route if hasattr(estimator, "route") else estimator.decision_function
    )(X)


@every_wrapper
def test_a_detached_file_holds_no_client_and_asks_only_the_next(wrap, X_new):
    old, new = Client("first-secret"), Client("second-secret")
    fitted = wrap(old).fit(*loans(400))
    expected = answers(fitted, X_new)
    saved, old.n_rows = pickle.dumps(fitted.with_model(None)), 0
    assert b"secret" not in saved
    assert b"Client" not in saved
    with pytest.raises(NotFittedError, match="with_model"):
        answers(pickle.loads(saved), X_new)
    attached = pickle.loads(saved).with_model(new)
    assert 0 < new.n_rows <= 200
    assert_array_equal(answers(attached, X_new), expected)
    assert old.n_rows == 0
    assert_array_equal(answers(fitted, X_new), expected)
    assert old.n_rows > 0


@every_wrapper
@pytest.mark.filterwarnings("ignore:The queue is little better")
def test_a_slightly_moved_boundary_is_noticed(wrap):
    client = Client("")
    fitted = wrap(client).fit(*loans(1500))
    assert fitted.check_model() == 0
    X = loans(20_000, seed=1)[0]
    among_new_rows = np.mean(Client("", 0.1).predict(X) != approve(X))
    with pytest.warns(UserWarning, match="stored rows differently"):
        fitted.with_model(Client("", 0.1))
    client.shift = 0.1
    assert fitted.check_model() > 2 * among_new_rows


def test_assigning_the_model_reaches_every_part_and_no_other_copy(X_new):
    old, new = Client(""), Client("")
    clf = WRAPPERS["conformal"](old).fit(loans(400)[0])
    twin, old.n_rows = clf.with_coverage(0.5), 0
    clf = clf._copy_with(new)
    clf.explain(X_new)
    clf.confidence_.explainer_.generate(X_new)
    assert (old.n_rows, clf.estimator, twin.estimator_) == (0, new, old)


def test_a_detached_copy_can_change_its_coverage_but_not_fit(clf, X_new):
    assert clf.with_model(None).with_coverage(0.5).threshold_ > clf.threshold_
    with pytest.raises(TypeError, match="with_model"):
        clf.with_model(None).fit(X_new)


def test_the_regressor():
    X = loans(300)[0]
    regressor = ms.SelectiveRegressor(
        lambda X: margin(X), variance_estimator=LeastSquares()
    )
    detached = pickle.loads(pickle.dumps(regressor.fit(X, X["debt"]).with_model(None)))
    with pytest.raises(NotFittedError, match="with_model"):
        detached.predict(X)
    assert detached.with_model(margin).decide(X).equals(regressor.decide(X))
    with pytest.warns(UserWarning, match="100.0%"):
        detached.with_model(lambda X: margin(X) + 0.01)


@pytest.mark.parametrize("convert", [np.float32, sparse.csr_array])
def test_arrays_are_replayed(convert):
    X = normal(300)
    clf = ms.PlugInRule(LogisticRegression()).fit(convert(X), first_is_positive(X))
    assert clf.check_model() == 0
    clf.estimator_.coef_ *= -1
    assert clf.check_model() > 0.8


def test_tables_are_replayed_in_their_own_type(as_frame):
    X = as_frame(loans(300)[0].astype({"region": "category", "age": "Int16"}))

    def strict(table):
        assert list(table.dtypes) == list(X.dtypes)
        return approve(table)

    assert ms.ConformalSelectiveClassifier(strict, random_state=0).fit(X).check_model() == 0


@pytest.mark.parametrize(
    "rule",
    [
        ms.ConformalSelectiveClassifier(approve),
        ms.RiskControlledClassifier(approve, max_error=0.3),
    ],
)
def test_another_model_has_no_bound_until_it_is_calibrated(rule):
    clf = rule.set_params(confidence=estimating(fit_queries=600), random_state=0).fit(
        *loans(800)
    )
    with pytest.warns(UserWarning, match="differently"):
        other = clf.with_model(lambda X: approve(X.assign(age=X["age"] + 3)))
    for void in (
        other,
        other.with_model(None),
        *([other.with_coverage(0.5)] if hasattr(other, "coverage") else []),
    ):
        with pytest.raises(ValueError, match="no error bound"):
            void.error_bound()
    assert other.with_model(approve).error_bound() == clf.error_bound()
    assert other.calibrate(*loans(400, seed=1)).error_bound() < 0.5


@pytest.mark.parametrize("method", ["accept", "decide"])
def test_a_retrained_model_is_noticed(method, X_new):
    model = Spy(approve)
    clf = ms.ConformalSelectiveClassifier(model, random_state=0).fit(loans(300)[0])
    model.function = lambda X: np.where(X["age"] > 70, "good", "bad")
    with pytest.warns(
        UserWarning, match="random.*retrained|found no counterfactual"
    ) as caught:
        getattr(clf, method)(X_new)
    assert any("retrained" in str(warning.message) for warning in caught)
