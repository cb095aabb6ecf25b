import pickle
import re
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.neighbors import LocalOutlierFactor

import mapie_scce as ms

from ..helpers import (
    FirstColumn,
    Spy,
    approve,
    by_first_column,
    estimating,
    first_is_positive,
    loans,
    normal,
)
from ..saved.every_object import Scorecard


def fitted(**options):
    return ms.ConformalSelectiveClassifier(
        Spy(approve), coverage=0.85, confidence=estimating(), random_state=0, **options
    ).fit(loans(1200)[0])


@pytest.fixture(scope="module")
def nightly():
    return fitted()


def test_the_threshold_decides_and_the_queue_is_ordered(nightly, X_new):
    X_new.index = [f"id{i}" for i in range(len(X_new))]
    tonight, expected = nightly.triage(X_new, spot_checks=5), nightly.decide(X_new)
    queue = tonight.queue.to_frame()
    expected.loc[queue.index, "counterfactual_found"] = True  # for their reasons
    assert tonight.decisions.drop(columns="spot_check").equals(expected)
    assert queue.index[:-5].equals(
        expected[~expected["accepted"]].sort_values("confidence").index
    )
    assert set(queue.index[-5:]) == set(expected.index[tonight.decisions["spot_check"]])
    assert queue["accepted"][-5:].all()
    for name, item in zip(queue.index, tonight.queue, strict=True):
        assert item.counterfactual.index.tolist() == [name]
        assert approve(item.counterfactual)[0] != item.prediction
    assert pickle.loads(pickle.dumps(tonight)).queue.to_frame().equals(queue)


def test_few_queries_and_none_twice(nightly):
    X, spy = loans(1000, seed=1)[0], nightly.estimator_
    spy.tables.clear()
    nightly.triage(X, capacity=150)
    assert spy.n_rows <= 7 * len(X)
    assert not pd.concat(spy.tables).duplicated().any()


@pytest.mark.parametrize("capacity", [0, 3, 60, 200, 500])
@pytest.mark.parametrize("tied", [False, True])
def test_the_queue_has_exactly_capacity_rows(nightly, X_new, as_frame, capacity, tied):
    X, checks = X_new.iloc[[0, 1] * 100] if tied else X_new, min(capacity, 3)
    tonight = nightly.triage(as_frame(X), capacity=capacity, spot_checks=checks)
    decisions = {
        name: np.asarray(tonight.decisions[name]) for name in tonight.decisions.columns
    }
    rejected, confidence = ~decisions["accepted"], decisions["confidence"]
    assert len(tonight.queue.to_frame()) == min(capacity, 200)
    assert rejected.sum() == min(capacity - checks, 200)
    assert confidence[rejected].max(initial=0) <= confidence[~rejected].min(initial=np.inf)
    assert_array_equal(decisions["cause"] != "", rejected)
    above = confidence >= decisions["threshold"]
    assert_array_equal(decisions["cause"] == "capacity", rejected & above)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The index repeats")
        assert "Review queue" in tonight.queue.to_html()


def test_groups_share_the_capacity_and_novel_rows_come_first(X_new):
    clf = fitted(by="region", novelty=LocalOutlierFactor(novelty=True))
    X_new.loc[[17, 90], "income"] = [900, 4000]
    tonight = clf.triage(X_new, capacity=60)
    rates = (~tonight.decisions["accepted"]).groupby(X_new["region"]).mean()
    assert rates.between(0.26, 0.34).all()
    novel = tonight.queue.to_frame()["cause"] == "novel"
    assert novel[[17, 90]].all()
    assert novel.is_monotonic_decreasing
    assert re.findall(r"Row (\d+)<", tonight.queue.to_html()) == list(map(str, novel.index))
    with pytest.warns(UserWarning, match="novel rows get an answer"):
        clf.triage(X_new, capacity=1)


def test_spot_checks_are_a_fair_and_repeatable_sample():
    clf = ms.ConformalSelectiveClassifier(
        first_is_positive, confidence=FirstColumn(), random_state=0
    )
    X = normal(4000, seed=1)
    decisions = clf.fit(normal(400)).triage(X, spot_checks=1000).decisions
    assert decisions.equals(clf.triage(X, spot_checks=1000).decisions)
    answered = decisions[decisions["accepted"]].assign(place=lambda table: table.index)
    ranks = answered[["confidence", "place"]].rank(pct=True)[answered["spot_check"]]
    assert ranks.mean().between(0.47, 0.53).all()


def test_the_auc_rule_queues_its_band(X_new):
    clf = ms.PlugInRuleAUC(Scorecard(), coverage=0.7, random_state=0).fit(*loans(800))
    assert not clf.accept(X_new)[
        clf.triage(X_new, capacity=20).queue.to_frame().index
    ].any()


@pytest.mark.parametrize(
    "options", [{"capacity": -1}, {"capacity": 15.0}, {"capacity": 2, "spot_checks": 3}]
)
def test_bad_sizes_cost_no_query(nightly, X_new, options):
    nightly.estimator_.tables.clear()
    with pytest.raises((TypeError, ValueError), match="capacity"):
        nightly.triage(X_new, **options)
    assert nightly.estimator_.n_rows == 0


def test_memory_grows_only_with_the_output():
    clf = ms.ConformalSelectiveClassifier(first_is_positive, confidence=estimating())
    clf.fit(normal(400, 30))
    peaks = []
    for n_rows in (40_000, 160_000):
        X = normal(n_rows, 30, seed=1)
        tracemalloc.start()
        clf.triage(X, capacity=20)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 120 * 120_000


@pytest.fixture(scope="module")
def cheap():
    return by_first_column(first_is_positive).fit(normal(200))


@pytest.mark.filterwarnings("ignore:.*capacity")
def test_room_for_every_row_leaves_none_to_spot_check(cheap):
    triage = cheap.triage(normal(20, seed=1), capacity=20, spot_checks=0.5)
    assert len(triage.queue) == 20
    assert not triage.decisions["spot_check"].any()


@pytest.mark.filterwarnings("ignore:.*capacity")
def test_certain_spot_checks_fill_the_whole_capacity(cheap):
    triage = cheap.triage(normal(20, seed=1), capacity=5, spot_checks=1.0)
    assert len(triage.queue) == triage.decisions["spot_check"].sum() == 5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch": 7}, "batch must be text or a date"),
        ({"batch": " "}, "batch must be text or a date"),
        ({"names": ["Income"]}, "names must map columns to words"),
    ],
)
def test_a_batch_or_names_of_the_wrong_type_are_refused(cheap, options, words):
    with pytest.raises(TypeError, match=words):
        cheap.triage(normal(20, seed=1), **options)
