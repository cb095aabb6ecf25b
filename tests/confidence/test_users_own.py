"""What a user's own confidence can rely on, in any estimator and in any thread."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from mapie.classification import SplitConformalClassifier
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms

from ..helpers import (
    FirstColumn,
    Spy,
    approve,
    by_first_column,
    estimating,
    first_is_positive,
    loans,
    noisy_rows,
    normal,
    pipeline,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def in_a_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


class Threaded(ms.BaseConfidence):
    """Fits and asks one of ours in another thread."""

    def __init__(self, inner=None):
        self.inner = inner

    def fit(self, model, X_reference, protected=None):
        self.inner_ = in_a_thread(
            lambda: self.inner.fit(model, X_reference, protected=protected)
        )
        return self

    def score_samples(self, X):
        return in_a_thread(self.inner_.score_samples, X)


class ThreadedSubclass(ms.EstimatedDistance):
    def fit(self, model, X_reference, protected=None):
        return in_a_thread(partial(super().fit, protected=protected), model, X_reference)


class ForgetfulSubclass(ms.EstimatedDistance):
    def fit(self, model, X_reference):
        return super().fit(model, X_reference)


class Forgetful(Threaded):
    def fit(self, model, X_reference, protected=None):
        return super().fit(model, X_reference)


class InAList(ms.BaseConfidence):
    def fit(self, model, X_reference):
        self.model_ = model
        self.parts_ = [{"inner": clone(QUICK).fit(model, X_reference)}]
        return self

    def score_samples(self, X):
        return self.parts_[0]["inner"].score_samples(X)


RULES = [
    ms.ConformalSelectiveClassifier,
    ms.PercentileSelectiveClassifier,
    ms.GammaSelectiveClassifier,
    lambda *model, **rest: ms.RiskControlledClassifier(*model, max_error=0.3, **rest),
    lambda *model, **rest: ms.CostSelectiveClassifier(*model, rejection_cost=0.3, **rest),
    ms.SetSizeClassifier,
]
QUICK = estimating(fit_queries=300)


def with_sex(n, seed):
    X, y = loans(n, seed)
    return X.assign(sex=np.random.default_rng(n).choice(["f", "m"], n)), y


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("confidence", [Threaded(QUICK), ThreadedSubclass(QUICK.explainer)])
def test_protection_reaches_one_of_ours_in_another_thread(rule, confidence):
    X = with_sex(50, 1)[0]
    for protected, is_read in (["sex"], False), (None, True):
        clf = rule(approve, confidence=confidence, protected=protected)
        clf = pickle.loads(pickle.dumps(clf.fit(*with_sex(200, 0))))
        women, men = (clf.score_samples(X.assign(sex=sex)) for sex in "fm")
        assert np.any(women != men) == is_read


@pytest.mark.parametrize(
    "confidence", [Forgetful(QUICK), ForgetfulSubclass(QUICK.explainer)]
)
def test_a_fit_that_would_lose_the_protection_is_refused(confidence):
    clf = RULES[0](approve, confidence=confidence, protected=["sex"])
    with pytest.raises(ValueError, match="pass it on"):
        clf.fit(*with_sex(200, 0))


def test_a_fit_that_cannot_be_told_is_named_and_gets_the_model_itself():
    clf = RULES[0](pipeline(LogisticRegression()), confidence=InAList(), protected=["sex"])
    with pytest.warns(UserWarning, match="InAList gets the protected columns"):
        clf.fit(*with_sex(200, 0))
    assert clf.confidence_.model_ is clf.estimator_


def test_a_subclass_may_keep_its_own_fit_and_its_own_helpers():
    class Spread(ms.SoftmaxResponse):
        def fit(self, model, X_reference):
            return self._fit(model)

        def _fit(self, model):
            self.model_ = model
            return self

        def _prepare(self, X):
            return self.model_.predict_proba(X)

        def score_samples(self, X):
            return np.ptp(self._prepare(X), axis=1)

    X, y = loans(200)
    clf = RULES[0](pipeline(LogisticRegression()), confidence=Spread()).fit(X, y)
    assert np.allclose(clf.decide(X)["confidence"], np.ptp(clf.predict_proba(X), axis=1))


@pytest.mark.parametrize("rule", RULES)
def test_a_cache_is_passed_over_in_another_thread(rule, tmp_path):
    vendor = Spy(approve)
    remote = ms.RemoteModel(vendor.predict, cache=tmp_path / "cache.db", version="1")
    clf = rule(lambda X: in_a_thread(remote.predict, X), confidence=Threaded(QUICK))
    assert clf.fit(*loans(200)).check_model() == 0
    vendor.function = lambda X: np.where(approve(X) == "good", "bad", "good")
    assert clf.check_model() == 1


def test_a_check_leaves_other_work_its_cache_and_its_own_the_old_answers(tmp_path):
    X, vendor, meanwhile = loans(200)[0], Spy(approve), []
    mine = ms.RemoteModel(vendor.predict, cache=tmp_path / "mine.db", version="1")
    other = ms.RemoteModel(approve, cache=tmp_path / "other.db", version="2")
    clf = RULES[0](mine, confidence=QUICK).fit(X)
    before, cached = clf.predict(X), other.predict(X[:50])

    def changed(rows):
        meanwhile.append(in_a_thread(other.predict, X[:80]))
        return np.where(approve(rows) == "good", "bad", "good")

    vendor.function = changed
    assert clf.check_model() == 1
    assert np.array_equal(meanwhile[0][:50], cached)
    assert np.array_equal(other.predict(X), approve(X))
    assert other.n_queries_ == len(X)
    assert np.array_equal(clf.predict(X), before)


TEXTS = [f"{'please ' * (i % 7)}{['refund', 'help'][i % 2]} {i}" for i in range(120)]
CONTAINERS = {
    "list": list,
    "array": lambda texts: np.array(texts, dtype=object),
    "series": pd.Series,
    "frame": lambda texts: pd.DataFrame({"text": texts}),
    "polars": lambda texts: pl.DataFrame({"text": texts}),
}
SEEN = set()


def texts_in(X):
    SEEN.add((type(X), np.ndim(X)))
    return np.asarray(X).ravel()


def route(X):
    return np.array(["refund" in text for text in texts_in(X)], dtype=int)


class Length(ms.BaseConfidence):
    def fit(self, model, X_reference):
        in_a_thread(texts_in, X_reference)
        return self

    def score_samples(self, X):
        return np.array([len(text) for text in in_a_thread(texts_in, X)], dtype=float)


class Scaled(ms.TextDistance):
    """The margins take only a distance, or a subclass of one."""

    def fit(self, model, X_reference):
        texts_in(X_reference)
        return in_a_thread(super().fit, model, X_reference)

    def score_samples(self, X):
        texts_in(X)
        return 2 * super().score_samples(X)


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize(
    ("make", "method"),
    [
        *((rule, "triage") for rule in RULES),
        (ms.DeferringClassifier, "defer"),
        (ms.CounterfactualMarginClassifier, "decision_function"),
        (
            lambda model, **rest: ms.DynamicSelectionClassifier(
                [model, model], competence="confidence", **rest
            ),
            "predict",
        ),
    ],
)
def test_the_model_and_the_confidence_get_the_users_container(make, method, container):
    X, y = container(TEXTS), np.arange(len(TEXTS)) % 3 % 2
    SEEN.clear()
    expert = {"expert": y} if make is ms.DeferringClassifier else {}
    confidence = Scaled() if make is ms.CounterfactualMarginClassifier else Length()
    fitted = make(route, confidence=confidence).fit(X, y, **expert)
    in_a_thread(getattr(fitted, method), X)
    assert {(type(X), np.ndim(X))} == SEEN


@pytest.mark.parametrize("name", list(CONTAINERS)[1:])  # MAPIE itself refuses a list
@pytest.mark.parametrize(
    "score", [ms.CounterfactualConformityScore, ms.CounterfactualMarginScore]
)
def test_mapies_scores_pass_on_the_users_container(score, name):
    X, y = CONTAINERS[name](TEXTS), np.arange(len(TEXTS)) % 3 % 2
    SEEN.clear()
    sets = SplitConformalClassifier(
        ms.BlackBox(route, classes=[0, 1]),
        conformity_score=score(X, confidence=Scaled()),
        prefit=True,
    )
    in_a_thread(sets.conformalize(X, y).predict_set, X)
    assert {(type(X), np.ndim(X))} == SEEN


class OneShort(FirstColumn):
    def score_samples(self, X):
        return super().score_samples(X)[1:]


def test_a_confidence_must_score_every_row():
    with pytest.raises(ValueError, match=r"OneShort\.score_samples has 49 values for 50"):
        by_first_column(first_is_positive, confidence=OneShort()).fit(normal(200))


class OwnScores(ms.SoftmaxResponse):
    def score_samples(self, X):
        return np.abs(X[:, 1])


def test_a_subclass_need_not_ask_its_parent_for_scores():
    X, y = noisy_rows()
    clf = by_first_column(LogisticRegression(), confidence=OwnScores()).fit(X, y)
    decisions = clf.decide(X)
    assert np.array_equal(decisions["confidence"], np.abs(X[:, 1]))
    assert np.array_equal(decisions["prediction"], clf.estimator_.predict(X))


class Learner(FirstColumn):
    requires_labels = True

    def fit(self, model, X_reference, y=None):
        self.seen_ = set(X_reference[:, 0])
        return self


class Remembering(LogisticRegression):
    def fit(self, X, y):
        self.seen_ = set(X[:, 0])
        return super().fit(X, y)


def test_a_confidence_that_learns_from_labels_gets_rows_new_to_the_model():
    clf = by_first_column(Remembering(), confidence=Learner()).fit(*noisy_rows())
    for_model, for_confidence = clf.estimator_.seen_, clf.confidence_.seen_
    assert for_confidence
    assert not for_model & for_confidence
    assert len(for_model | for_confidence) == 300


class SameOutcomes(ms.OutcomeConfidence):
    def score_samples(self, X):
        return super().score_samples(X)


def test_a_subclass_keeps_the_factors_from_past_outcomes():
    X = normal(400)
    y = first_is_positive(X) ^ (X[:, 1] > 0.7)
    ours, theirs = (
        by_first_column(
            first_is_positive, confidence=kind(FirstColumn()), coverage=0.7
        ).fit(X, y)
        for kind in (ms.OutcomeConfidence, SameOutcomes)
    )
    row = X[~ours.accept(X)][:1]
    assert theirs.decide(row)["cause"].tolist() == ["outcomes"]
    assert str(theirs.explain(row)[0]) == str(ours.explain(row)[0])
