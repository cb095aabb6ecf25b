import pickle
import re
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from mapie.classification import SplitConformalClassifier
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

import mapie_scce as ms

from .conftest import make_tickets

X, y = make_tickets(900)
X_new, y_new = make_tickets(600, seed=1)
ENCODER = HashingVectorizer(n_features=64)


def without(text, words):
    return re.sub(r"\w+", lambda word: "" if word[0] in words else word[0], text)


def test_a_row_costs_one_query_and_none_is_made_up(clf, router):
    assert isinstance(clf.confidence_, ms.TextDistance)
    assert (set(router.sent), len(router.sent)) == (set(X), len(X) + 200)
    router.sent.clear()
    decisions = clf.decide(X_new)
    assert router.sent == X_new
    assert decisions["accepted"].mean() == pytest.approx(0.85, abs=0.06)


@pytest.mark.parametrize(
    "confidence",
    [
        None,
        ms.TextDistance(encoder=ENCODER),
        ms.OutcomeConfidence(),
        ms.OutcomeConfidence(ms.TextDistance(encoder=ENCODER.transform)),
    ],
)
def test_low_scores_find_the_errors_whatever_the_batch(router, confidence):
    clf = ms.ConformalSelectiveClassifier(router, confidence=confidence).fit(X, y)
    scores = clf.score_samples(X_new)
    assert roc_auc_score(router.predict(X_new) == y_new, scores) > 0.72
    assert [clf.score_samples([text])[0] for text in X_new[:5]] == scores[:5].tolist()
    assert len(clf.explain(X_new[:5])) == 5


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_the_model_gets_the_container_that_the_user_passed(router, container):
    clf = ms.ConformalSelectiveClassifier(router).fit(container(X))
    assert len(clf.triage(container(X_new), capacity=5).queue) == 5
    assert router.containers == {type(container(X))}


@pytest.mark.parametrize(
    "rule",
    [
        ms.PercentileSelectiveClassifier,
        ms.GammaSelectiveClassifier,
        partial(ms.RiskControlledClassifier, max_error=0.3),
        partial(ms.CostSelectiveClassifier, rejection_cost=0.3),
        ms.SetSizeClassifier,
    ],
)
def test_every_rule_takes_text(router, rule):
    clf = rule(router).fit(X, y)
    assert clf.decide(X_new)["prediction"].tolist() == router.predict(X_new).tolist()
    assert len(clf.explain(X_new[:3])) == 3


def test_a_pipeline_is_fitted_on_the_texts():
    model = make_pipeline(TfidfVectorizer(), LogisticRegression())
    clf = ms.PercentileSelectiveClassifier(model, confidence=ms.OutcomeConfidence(), cv=3)
    answered = clf.fit(X, y).accept(X_new)
    right = clf.predict(X_new) == y_new
    assert right[answered].mean() > right[~answered].mean() + 0.15


def test_mapie_sets_cover_the_truth(router):
    score = ms.CounterfactualConformityScore(X_reference=X[:450])
    mapie = SplitConformalClassifier(
        ms.BlackBox(router, classes=np.unique(y)),
        conformity_score=score,
        confidence_level=0.9,
    )
    sets = mapie.conformalize(pd.Series(X[450:]), y[450:]).predict_set(pd.Series(X_new))[1][
        :, :, 0
    ]
    assert sets[y_new[:, None] == np.unique(y)].mean() == pytest.approx(0.9, abs=0.05)
    assert sets.sum(axis=1).mean() < 2


def test_reasons_were_put_to_the_model_and_have_no_needless_word(clf, router):
    router.sent.clear()
    queue = clf.triage(X_new, capacity=0.15).queue
    sent, found = set(router.sent), [item for item in queue if len(item.changes)]
    assert (len(router.sent) - len(X_new)) / len(queue) < 15
    assert len(found) >= 0.95 * len(queue)
    for item in found:
        [change] = item.changes.itertuples()
        words = set(re.findall(r"\w+", change.value)) - set(
            re.findall(r"\w+", change.counterfactual)
        )
        assert change.counterfactual == without(change.value, words)
        assert change.counterfactual in sent
        assert router.predict([change.counterfactual]) != item.prediction
        fewer = [without(change.value, words - {word}) for word in words]
        assert (router.predict(fewer) == item.prediction).all()
        assert all(word in str(item) for word in words)


def test_factors_have_a_row_per_word(clf):
    factors = clf.explain(["my card needs a refund, my card"]).factors
    assert sorted(factors["value"]) == ["a", "card", "my", "needs", "refund"]
    assert set(factors["value"][:2]) == {"card", "refund"}


def test_a_row_with_no_reason_says_so():
    def model(texts):
        return ["cards" if "card" in text else "other" for text in texts]

    clf = ms.ConformalSelectiveClassifier(model).fit(X)
    [item] = clf.explain(["a refund please"])
    assert item.counterfactual is None
    assert "no words to leave out" in str(item)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "  ",
        None,
        np.nan,
        "💳🙏 😡",
        "我的银行卡丢了请帮我退款",
        " ".join(f"w{i} card" for i in range(5000)),
    ],
    ids=["empty", "blank", "None", "NaN", "emoji", "no spaces", "long"],
)
def test_odd_text_gets_a_decision_and_a_bounded_search(clf, router, text):
    router.sent.clear()
    [item, _] = clf.explain([text, "card refund"])
    assert np.isfinite(item.confidence)
    assert router.sent[0] == text or pd.isna(router.sent[0])
    assert len(router.sent) < 140
    assert len(str(item)) < 1000


def test_memory_does_not_grow_with_the_rows(clf, router):
    def peak(n):
        texts = [f"{text} {i}" for i, text in enumerate(X_new * n)]
        tracemalloc.start()
        clf.score_samples(texts)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(8) < 1.3 * peak(2)


@pytest.mark.filterwarnings("ignore:The student cannot imitate")
def test_a_table_gains_from_its_text_and_its_other_columns():
    def table(n, seed):
        texts, topics = make_tickets(n, seed)
        amount = np.random.default_rng(seed).normal(size=n)
        return pd.DataFrame({"message": texts, "amount": amount}), 2 * (
            topics == "cards"
        ) + amount > 1

    reader = make_column_transformer(
        (TfidfVectorizer(), "message"), remainder="passthrough"
    )
    model = make_pipeline(reader, LogisticRegression()).fit(*table(800, 0))
    X, y = table(1400, 1)
    labels = model.predict(X)

    def auc(**blanked):
        seen = X.assign(**blanked)
        confidence = ms.TextDistance(["message"]).fit(
            lambda rows: labels[rows.index], seen[:800]
        )
        return roc_auc_score((labels == y)[800:], confidence.score_samples(seen[800:]))

    assert auc() > max(auc(amount=0.0), auc(message="the same")) + 0.02
    clf = ms.ConformalSelectiveClassifier(model.predict, confidence=ms.TextDistance())
    queue = clf.fit(X[:800]).triage(X[800:], capacity=20).queue
    assert set(queue.changes["feature"]) == {"message"}


def test_a_remote_model_is_billed_once_for_a_text(router, tmp_path):
    vendor = ms.RemoteModel(router.predict, cache=tmp_path / "cache.db")
    clf = ms.ConformalSelectiveClassifier(vendor).fit(X)
    first = clf.triage(X_new, capacity=10)
    assert len(router.sent) == len(set(router.sent)) + 200  # to see if labels vary
    router.sent.clear()
    assert list(map(str, clf.triage(X_new, capacity=10).queue)) == list(
        map(str, first.queue)
    )
    assert router.sent == []
    assert router.containers == {list}


def test_an_encoder_that_cannot_be_pickled_is_detached(router):
    def encoder(texts):
        return ENCODER.transform(texts)

    confidence = ms.OutcomeConfidence(ms.TextDistance(encoder=encoder))
    clf = ms.ConformalSelectiveClassifier(router, confidence=confidence).fit(X, y)
    opened = pickle.loads(pickle.dumps(clf.with_model(None, encoder=None)))
    with pytest.raises(NotFittedError, match="encoder"):
        opened.with_model(router).decide(X_new)
    with pytest.raises(TypeError, match="the encoder itself"):
        opened.with_model(router, encoder="all-MiniLM-L6-v2")
    whole = opened.with_model(router, encoder=encoder)
    pd.testing.assert_frame_equal(whole.decide(X_new), clf.decide(X_new))
    assert clone(confidence).base.encoder is encoder


@pytest.mark.parametrize(
    ("confidence", "rows", "message"),
    [
        (ms.TextDistance(encoder="all-MiniLM-L6-v2"), X, "SentenceTransformer"),
        (ms.TextDistance(encoder=lambda texts: [1.0]), X, "a vector"),
        (ms.TextDistance(), pd.DataFrame({"a": np.arange(900.0)}), "no free text"),
        (ms.TextDistance(["note"]), pd.DataFrame({"message": X}), "note"),
        (None, "one message", "list"),
    ],
)
def test_bad_input_is_named(confidence, rows, message):
    clf = ms.ConformalSelectiveClassifier(
        lambda X: np.arange(len(X)) % 2, confidence=confidence
    )
    with pytest.raises((TypeError, ValueError), match=message):
        clf.fit(rows)


def test_the_ledger_keeps_the_texts_and_their_reasons(clf, tmp_path):
    texts = pd.Series(X_new, index=[f"t{i}" for i in range(600)], name="message")
    night = clf.triage(texts, capacity=10, batch="monday")
    ledger = ms.Ledger(tmp_path / "ledger.db")
    ledger.record(texts, night)
    ledger.add_outcomes(pd.Series(y_new, texts.index))
    rows, labels = ledger.training_data()
    pd.testing.assert_series_equal(rows, texts, check_names=False, check_index=False)
    assert ledger.to_frame()["reason"].astype(bool).sum() == 10
    assert clone(clf).fit(rows, labels).accept(texts).any()
    monitor = ms.Monitor(clf)
    monitor.sync(ledger)
    assert len(monitor.history) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda texts: make_tickets(600, 7, shares=[0.7, 0.15, 0.15])[0],
        lambda texts: [text.replace("card", "Karte").replace("e", "ä") for text in texts],
        lambda texts: [f"{text} {text}" for text in texts],
    ],
    ids=["topics", "language", "lengths"],
)
def test_the_monitor_sees_a_change_and_is_otherwise_quiet(clf, change):
    monitor = ms.Monitor(clf)
    nights = [make_tickets(600, seed)[0] for seed in range(2, 7)] + [change(X_new)]
    alarms = [bool(monitor.update(texts, clf.decide(texts)).alarms) for texts in nights]
    assert alarms == [False] * 5 + [True]


@pytest.mark.filterwarnings("error")
def test_text_under_a_confidence_for_tables_is_called_text(router):
    clf = ms.ConformalSelectiveClassifier(
        lambda X: router.predict(X["message"]), confidence=ms.EstimatedDistance()
    )
    with pytest.raises(UserWarning, match=r"free text.*TextDistance"):
        clf.fit(pd.DataFrame({"message": X}))
