import numpy as np
import pytest
from scipy.stats import entropy
from sklearn import ensemble
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import mapie_scce as ms

from ..helpers import grade, loans, normal, pipeline

MEMBERS = [("a", LogisticRegression()), ("none", "drop"), ("b", GaussianNB())]


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(9, min_samples_leaf=5),
        ensemble.ExtraTreesClassifier(9),
        ensemble.BaggingClassifier(KNeighborsClassifier(3), max_samples=6, max_features=4),
        ensemble.VotingClassifier(MEMBERS, voting="soft", weights=[1, 9, 3]),
    ],
)
def test_the_parts_add_up_to_the_ensembles_entropy(model, X_new):
    X = loans(300)[0]
    model = pipeline(model).fit(X, grade(X))
    total, aleatoric, epistemic = (
        1 - ms.EnsembleAgreement(kind).fit(model, X).score_samples(X_new)
        for kind in ("total", "aleatoric", "epistemic")
    )
    assert total == pytest.approx(
        entropy(model.predict_proba(X_new), base=3, axis=1), abs=1e-8
    )
    assert aleatoric + epistemic == pytest.approx(total, abs=1e-8)
    assert epistemic.max() > 0


def test_noise_is_aleatoric_and_a_lack_of_rows_epistemic():
    X = normal(300) * [1, 0.01]
    y = X[:, 0] + normal(300, seed=1)[:, 0] > 0
    model = ensemble.BaggingClassifier(LogisticRegression(C=1e6), 30, random_state=0).fit(
        X, y
    )
    noisy_and_far = [[0, 0], [0, 3]]
    scores = [
        ms.EnsembleAgreement(k).fit(model, X).score_samples(noisy_and_far)
        for k in ("aleatoric", "epistemic")
    ]
    assert np.argmin(scores, axis=1).tolist() == [0, 1]


def test_hard_votes_and_clear_errors():
    X, y = loans(300)
    voters = pipeline(ensemble.VotingClassifier(MEMBERS)).fit(X, y)
    assert set(ms.EnsembleAgreement().fit(voters, X).score_samples(X)) == {0, 1}
    with pytest.raises(ValueError, match="kind"):
        ms.EnsembleAgreement("both").fit(voters, X)
    with pytest.raises(TypeError, match="forest, bagging or voting"):
        ms.EnsembleAgreement().fit(ensemble.AdaBoostClassifier(), X)


def test_frozen_voters_keep_their_labels():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = np.where(X[:, 0] > 0, "yes", "no")
    member = LogisticRegression().fit(X, y)
    voters = VotingClassifier([("a", FrozenEstimator(member))], voting="soft").fit(X, y)
    scores = ms.EnsembleAgreement("total").fit(voters, X).score_samples(X)
    assert scores == pytest.approx(1 - entropy(member.predict_proba(X), base=2, axis=1))
