"""Caps on a class's missed rows and on a prediction's errors, and who judges them later."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings, strategies as st
from scipy import stats

import mapie_scce as ms
from mapie_scce._calibration._assessment import Assessment
from mapie_scce._calibration._certificates import Caps, certify
from mapie_scce.display import audit_report

from ..evidence import streams
from ..helpers import FirstColumn, estimating, first_is_positive, grade, loans, normal

quiet = pytest.mark.filterwarnings("ignore:.*(go|goes) to review", "ignore:The certificate")
LABELS = np.array(["fine", "fraud", "never"])

# A kind of row: its confidence, its prediction, its true label and how common it is.
kinds = st.tuples(
    st.integers(1, 3), st.integers(0, 1), st.integers(0, 2), st.integers(1, 9)
)


def assessed(world):
    confidence, prediction, truth, _ = np.array(world).T
    return Assessment(LABELS[prediction], confidence.astype(float)).with_truth(
        LABELS[truth]
    )


def breaks(caps, rows, chances, accepted):
    """Say whether answering these kinds of row breaks a cap."""
    wrong = accepted & rows.wrong
    scopes = [(rows.truth == label, cap) for label, cap in caps.missed.items()]
    for label, cap in caps.errors.items():
        scopes.append((accepted & (rows.prediction == label), cap))
    if caps.pooled is not None:
        scopes.append((accepted, caps.pooled))
    return any(
        chances @ (wrong & own) > cap * (chances @ own) + 1e-12 for own, cap in scopes
    )


@st.composite
def some_caps(draw):
    shares = st.sampled_from([0.2, 0.35, 0.5])
    pairs = st.tuples(st.sampled_from(LABELS.tolist()), shares)
    missed = dict([draw(pairs), draw(pairs)])
    if draw(st.booleans()):
        return Caps(draw(shares), {}, missed)
    return Caps(None, dict(draw(st.lists(pairs, max_size=3))), missed)


@quiet
@settings(max_examples=60)
@given(st.lists(kinds, min_size=3, max_size=3), st.integers(1, 18), some_caps())
@example([(2, 0, 1, 4), (1, 0, 1, 1), (3, 1, 1, 6)], 14, Caps(None, {}, {"fraud": 0.35}))
@example([(2, 0, 2, 4), (1, 0, 2, 6), (3, 1, 1, 1)], 18, Caps(None, {}, {"never": 0.35}))
@example(
    [(2, 0, 1, 3), (1, 1, 0, 3), (1, 1, 1, 5)],
    18,
    Caps(None, {"fraud": 0.35}, {"fraud": 0.35}),
)
def test_all_caps_hold_at_once(world, n_rows, caps):
    """Add up the exact chance of every calibration sample whose certificate is false."""
    rows, risk = assessed(world), 0.1
    chances = np.array(world)[:, 3] / np.array(world)[:, 3].sum()
    chance_of_failure = 0
    for sample in itertools.combinations_with_replacement(range(3), n_rows):
        calibration = certify(rows.take(np.array(sample)), LABELS.tolist(), caps, risk)
        by_prediction = None if caps.pooled else rows.prediction
        new = Assessment(rows.prediction, rows.confidence, group=by_prediction)
        if breaks(caps, rows, chances, calibration.passes(new)):
            counts = np.bincount(sample, minlength=3)
            chance_of_failure += stats.multinomial.pmf(counts, n_rows, chances)
    assert chance_of_failure <= risk


def rule(**caps):
    return ms.RiskControlledClassifier(
        first_is_positive, confidence=FirstColumn(), calibration_size=0, **caps
    ).fit(np.array([[-7.5], [7.5]]), [0, 1])


def test_a_cap_of_15_percent_needs_19_rows_of_the_class():
    X = -np.arange(1.0, 20)[:, None]
    clf = rule(max_missed={1: 0.15})
    assert clf.calibrate(X, [1] * 19).accept([[-19.0], [-19.5], [0.1]]).tolist() == [
        0,
        1,
        1,
    ]
    with pytest.warns(UserWarning, match="takes 19 calibration rows.*there are 18"):
        clf.calibrate(X[:18], [1] * 18)
    assert clf.accept([[-99.0], [0.1]]).tolist() == [False, True]


def test_a_customer_counts_once():
    X = pd.DataFrame({"x": -np.arange(1.0, 145), "customer": np.arange(144) // 8})
    clf = ms.RiskControlledClassifier(
        first_is_positive,
        max_missed={1: 0.15},
        confidence=FirstColumn(),
        calibration_size=0,
        calibration_split="customer",
    ).fit(pd.DataFrame({"x": [-0.5, 0.5], "customer": [98, 99]}), [0, 1])
    with pytest.warns(UserWarning, match="there are 18"):
        clf.calibrate(X, [1] * 144)


def test_a_pooled_certificate_that_misses_a_class_says_so():
    X = -np.linspace(1, 2, 1000)[:, None]
    with pytest.warns(UserWarning, match=r"100% of .* true label is 1.*max_missed=\{1"):
        rule(max_error=0.07).calibrate(X, 1 * (np.arange(1000) % 30 == 0))


@pytest.mark.parametrize(
    ("caps", "message"),
    [
        ({}, "nothing to certify"),
        ({"max_missed": 0.1}, "must map true labels"),
        ({"max_missed": {1: 15}}, "max_missed"),
        ({"max_error": {"1": 0.1}}, r"name \['1'\], and the labels are \[0, 1\]"),
    ],
)
def test_bad_caps_are_named(caps, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rule(**caps).calibrate(np.array([[-1.0], [1.0]]), [0, 1])


@pytest.mark.parametrize("confidence", [None, estimating(), ms.OutcomeConfidence()])
def test_three_classes_with_each_confidence(confidence):
    def noisy(n, seed):
        X = loans(n, seed)[0]
        return X, grade(
            X.assign(debt=X["debt"] + np.random.default_rng(seed).normal(0, 0.2, n))
        )

    caps = {"max_missed": {"mid": 0.1}, "max_error": {"top": 0.12}}
    clf = ms.RiskControlledClassifier(
        grade, confidence=confidence, calibration_size=0.5, random_state=0, **caps
    ).fit(*noisy(2400, 0))
    X, y = noisy(1500, 1)
    answers = clf.predict_or_abstain(X, "review")
    assert np.isin(answers[y == "mid"], ["low", "top"]).mean() <= 0.1
    assert np.mean(y[answers == "top"] != "top") <= 0.12
    assert np.mean(answers == "review") < 0.4


@pytest.mark.parametrize(("error", "state"), [(0.02, "held"), (0.3, "broken")])
def test_the_ledger_the_monitor_and_the_audit_judge_the_caps(tmp_path, error, state):
    X = streams.rows(4000, 1000)
    clf = ms.RiskControlledClassifier(
        first_is_positive,
        max_missed={1: 0.12},
        max_error={1: 0.12},
        confidence=FirstColumn(),
        calibration_size=0.7,
        random_state=0,
    ).fit(X, streams.truth(X, 0.06, 1000))
    ledger, monitor = ms.Ledger(tmp_path / "a.db"), ms.Monitor(clf)
    for month in range(2):
        streams.record(ledger, clf, month, error, size=2000)
    findings = ledger.findings().dropna(subset="group")
    findings = findings[findings["month"].isna() & (findings["group"] == 1)]
    assert findings.set_index("promise")["state"].to_dict() == {
        "error": state,
        "missed": state,
    }
    assert (findings["limit"] == 0.12).all()
    assert monitor.sync(ledger).ok == (state == "held")
    page = audit_report(clf, *ledger.training_data(), decisions=ledger.to_frame())
    assert (streams.headline(page)[0] == "broken") == (state == "broken")
    assert "missed" in page


def capped_on_clean_rows(**options):
    X = normal(1200)
    return ms.RiskControlledClassifier(
        first_is_positive, confidence=FirstColumn(), random_state=0, **options
    ).fit(X, first_is_positive(X + normal(1200, seed=1) / 3))


def test_caps_by_class_alone_bound_no_overall_error():
    with pytest.raises(ValueError, match="certifies caps by class, and no error of all"):
        capped_on_clean_rows(max_missed={1: 0.1}).error_bound()


def test_the_overall_cap_is_the_bound_beside_a_cap_on_missed_rows():
    assert capped_on_clean_rows(max_error=0.1, max_missed={1: 0.1}).error_bound() == 0.1


@pytest.mark.filterwarnings("ignore:The queue is little better")
def test_a_cap_on_missed_rows_splits_a_tie():
    X = np.sign(normal(3000))
    y = first_is_positive(normal(3000) + normal(3000, seed=1))
    X[:, 1] = normal(3000)[:, 1]
    clf = ms.RiskControlledClassifier(
        first_is_positive,
        max_missed={1: 0.15},
        confidence=FirstColumn(),
        break_ties=True,
        random_state=0,
    ).fit(X[:2000], y[:2000])
    accepted, is_negative = clf.accept(X[2000:]), X[2000:, 0] < 0
    assert 0.2 < accepted[is_negative].mean() < 0.8
    assert (accepted & is_negative)[y[2000:] == 1].mean() <= 0.15
