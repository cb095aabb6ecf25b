"""A saved file holds no ID, identifier or free text that it does not need."""

import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.neighbors import LocalOutlierFactor
from xgboost import XGBClassifier

import mapie_scce as ms

from .helpers import approve, estimating, loans, margin


def people(n, seed=0):
    X, y = loans(n, seed)
    X["email"] = [f"person{seed}x{i}@example.org" for i in range(n)]
    X["note"] = [
        f"called about the loan of secret{chr(97 + i % 26)}{chr(97 + i // 26)}"
        for i in range(n)
    ]
    return X.set_axis([f"APP-{seed}-{i}" for i in range(n)]), y


def secrets_in(saved):
    return set(re.findall(rb"person\d+x\d+|secret[a-z]{2}|APP-\d-\d+", pickle.dumps(saved)))


def reads_email(X):
    is_odd = np.array([text.endswith("7@example.org") for text in X["email"]])
    return np.where(is_odd, "bad", approve(X))


def rule(model=approve, **options):
    options.setdefault("confidence", estimating(fit_queries=500))
    return ms.ConformalSelectiveClassifier(model, coverage=0.8, random_state=0, **options)


FORMS = {
    "text": lambda X: X,
    "category": lambda X: X.astype({"email": "category"}),
    "polars": pl.from_pandas,
    "polars category": lambda X: pl.from_pandas(X).cast({"email": pl.Categorical}),
    "enum": lambda X: pl.from_pandas(X).cast({"email": pl.Enum(X["email"].tolist())}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_monitor_holds_none_and_decides_alike(form):
    (X, y), X_new = people(300), FORMS[form](people(40, seed=1)[0])
    monitor = ms.Monitor(rule(protected=["email"]).fit(FORMS[form](X), y))
    monitor.update(X_new, monitor.clf.decide(X_new))
    assert secrets_in(monitor) == set()
    loaded = pickle.loads(pickle.dumps(monitor)).clf
    for rows in X_new, FORMS[form](X)[:40]:
        assert loaded.explain(rows).to_frame().equals(monitor.clf.explain(rows).to_frame())
    assert loaded.check_model() == 0


@pytest.mark.parametrize(
    "estimator",
    [
        rule(confidence=None, novelty=LocalOutlierFactor(novelty=True), novelty_rate=0.05),
        rule(confidence=ms.OutcomeConfidence(estimating(fit_queries=500))),
        rule(confidence=ms.TextDistance()),
        ms.CascadeClassifier(rule(), approve),
        ms.CounterfactualMarginClassifier(approve, confidence=estimating(fit_queries=500)),
    ],
)
@pytest.mark.filterwarnings("ignore:The student cannot")
def test_nor_does_any_other_estimator(estimator):
    assert secrets_in(estimator.fit(*people(200))) == set()


def test_nor_does_a_regressor():
    X = people(200)[0]
    regressor = ms.SelectiveRegressor(margin, variance_estimator=Ridge()).fit(X, X["debt"])
    assert secrets_in(regressor) == set()


def test_a_model_that_reads_an_identifier_gets_the_rows_own_and_can_be_checked():
    X, y = people(300)
    with pytest.warns(UserWarning, match="depends on the column 'email'"):
        clf = rule(reads_email, confidence=estimating()).fit(X, y)
    loaded = pickle.loads(pickle.dumps(clf))
    assert np.array_equal(loaded.decide(X)["prediction"], reads_email(X))
    assert loaded.explain(X[:30]).counterfactuals.equals(
        clf.explain(X[:30]).counterfactuals
    )
    assert loaded.check_model() == 0
    with pytest.warns(UserWarning, match="answers .* differently"):
        loaded.with_model(lambda X: approve(X.assign(age=20)))


def test_a_model_that_refuses_stand_ins_is_said_to_be_unchecked():
    X, y = people(200)

    def looks_up(rows):
        return approve(
            rows.assign(age=X.set_index("email")["age"][rows["email"]].to_numpy())
        )

    with pytest.warns(UserWarning, match="cannot be checked|depends on") as caught:
        clf = rule(looks_up).fit(X, y)
    assert "cannot be checked" in str(caught[-1].message)
    assert "model was not checked" in str(ms.Monitor(clf).update(X, clf.decide(X)))


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(
            n_estimators=9, min_data_per_group=1, min_child_samples=2, verbose=-1
        ),
        XGBClassifier(n_estimators=9, enable_categorical=True),
        lambda X: X["zip"].cat.codes % 2,
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_category_of_many_values_reaches_the_model_after_loading(model):
    rng = np.random.default_rng(0)
    codes = rng.integers(150, size=600)
    X = pd.DataFrame(
        {"a": rng.random(600), "zip": pd.Categorical([f"z{k}" for k in codes])}
    )
    y = 1 * (X["a"] + codes % 2 > 0.9)
    model = (
        FrozenEstimator(model.fit(X, y)) if hasattr(model, "fit") else ms.BlackBox(model)
    )
    loaded = rule(model).fit(X).with_model(None).with_model(model)
    for rows in X[:50], X[:50].astype({"zip": str}):
        assert np.array_equal(loaded.decide(rows)["prediction"], model.predict(X[:50]))


def has_a(texts):
    return [
        "a" if "secreta" in text[-9:-1] or text.endswith("b") else "z" for text in texts
    ]


def test_for_text_alone_it_holds_the_texts_that_it_replays_and_no_others():
    clf, asked = rule(has_a, confidence=None).fit(people(600)[0]["note"]), []
    pickle.loads(pickle.dumps(clf)).with_model(
        lambda texts: asked.extend(texts) or has_a(texts)
    )
    assert len(asked) == 200
    assert secrets_in(clf) == secrets_in(asked)


@pytest.mark.parametrize("form", ["text", "category", "polars"])
def test_a_saved_slice_of_a_queue_holds_its_own_rows(form):
    X = FORMS[form](people(200)[0])
    queue = rule().fit(X).triage(X, batch="a").queue
    own = secrets_in([np.asarray(queue[0].row).tolist(), queue.changes["row"][0]])
    assert secrets_in(queue[:1]) == secrets_in(queue[0]) == own
    loaded = pickle.loads(pickle.dumps(queue[3:6]))
    assert loaded.to_html() == queue[3:6].to_html()
    assert np.array_equal(loaded[1].row["email"], queue[4].row["email"])


def test_a_saved_queue_holds_no_pandas_table_and_so_opens_in_any_release(clf, X_new):
    tonight = clf.triage(X_new.astype({"region": "string"}), batch="a")
    saved = pickle.dumps(tonight)
    assert b"pandas.core" not in saved
    assert pickle.loads(saved).queue.to_frame().equals(tonight.queue.to_frame())


def test_a_change_in_how_the_model_reads_common_words_is_noticed():
    X, word = people(300)[0], ["refund"]
    X["note"] += np.where(np.arange(300) % 2, " refund", " thanks")

    def model(X):
        return X["note"].str.contains(word[0]) ^ (X["age"] > 75)

    clf = pickle.loads(
        pickle.dumps(rule(model, confidence=ms.TextDistance()).fit(X).with_model(None))
    )
    assert secrets_in(clf) == set()
    clf = clf.with_model(model)
    word[0] = "thanks"
    assert clf.check_model() == 1
