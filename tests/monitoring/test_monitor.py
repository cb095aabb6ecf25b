import io
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import IsolationForest

import mapie_scce as ms
from benchmarks.reading import after, holds
from mapie_scce._calibration._bounds import chance_of_rise

from ..helpers import Spy, approve, estimating, loans, margin, named


class Depth(ms.BaseConfidence):
    def fit(self, model, X_reference):
        return self

    def score_samples(self, X):
        return np.abs(margin(X))


def fitted(
    n_rows=4000, seed=0, model=approve, rule=ms.ConformalSelectiveClassifier, **options
):
    options = {
        "confidence": Depth(),
        "calibration_size": 0.5,
        "random_state": seed,
        **options,
    }
    if rule is ms.ConformalSelectiveClassifier:
        options["coverage"] = 0.85
    return rule(model, **options).fit(*loans(n_rows, [seed, 0]))


@pytest.fixture(scope="module")
def clf():
    return fitted()


def check(monitor, X):
    return monitor.update(X, monitor.clf.decide(X))


def kinds(report):
    return {(alarm.kind, alarm.column) for alarm in report.alarms}


def with_error(decisions, rate, seed=0):
    flips = np.random.default_rng(seed).random(len(decisions)) < rate
    return np.where(flips != (decisions["prediction"] == "good"), "good", "bad")


@pytest.mark.parametrize(
    ("count", "known"), [(30, 40), (170, 380), (0, 0), (0, 9), (9, 0), (200, 500)]
)
def test_the_exact_test_is_fishers(count, known):
    table = [[count, 200 - count], [known, 500 - known]]
    expected = stats.fisher_exact(table, alternative="greater").pvalue
    assert chance_of_rise(count, 200, known, 500) == pytest.approx(expected)


@pytest.mark.parametrize(("n_rows", "n_batches"), [(50, 8), (3000, 2)])
def test_an_unchanged_stream_is_quiet(n_rows, n_batches):
    alarmed = 0
    for seed in range(25):
        monitor = ms.Monitor(fitted(400, seed), false_alarm=0.1)
        X, y = loans(n_rows * n_batches, [seed, 1])
        decisions = monitor.clf.decide(X)
        for rows in np.split(np.arange(len(X)), n_batches):
            monitor.update(X.iloc[rows], decisions.iloc[rows])
            monitor.record_outcomes(decisions.iloc[rows], y[rows])
        alarmed += not monitor.history["ok"].all()
    assert alarmed <= 3


@pytest.mark.filterwarnings("ignore:Column 'income' was complete")
@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("debt", lambda X: X["debt"] + 0.1, "is above"),
        ("income", lambda X: X["income"] / 1000, "its unit"),
        ("income", lambda X: np.nan, "missing in 100.0%"),
        ("region", lambda X: X["region"].mask(X.index % 10 == 0, "<west>"), '"<west>"'),
        ("owner", lambda X: X["owner"] | (X.index % 3 == 0), "'owner' is"),
    ],
)
def test_a_changed_column_is_named(clf, column, change, words, as_frame):
    report = check(ms.Monitor(clf), as_frame(loans(2000, 1)[0].assign(**{column: change})))
    (alarm,) = [alarm for alarm in report.alarms if alarm.kind == "column"]
    assert alarm.column == column
    assert words in alarm.text in str(report)
    assert not report.ok


def test_small_batches_are_tested_together(clf):
    monitor, X = ms.Monitor(clf), loans(1500, 1)[0].assign(debt=lambda X: X["debt"] ** 0.65)
    reports = [check(monitor, X[start : start + 50]) for start in range(0, 1500, 50)]
    assert reports[0].ok
    assert any(
        "of the last" in a.text and a.column == "debt" for r in reports for a in r.alarms
    )


def test_a_changed_model_and_the_queries(X_new):
    spy = Spy(approve)
    monitor = ms.Monitor(fitted(1000, model=spy, confidence=estimating(fit_queries=1000)))
    decisions = monitor.clf.decide(X_new)
    spy.tables.clear()
    assert monitor.update(X_new, decisions).ok
    monitor.recalibrated()
    assert spy.n_rows == 200
    spy.function = lambda X: approve(X.assign(age=X["age"] + 2))
    assert ("model", None) in kinds(check(monitor, X_new))


def test_a_capacity_is_no_change_and_hides_none(clf):
    monitor, (X, y) = ms.Monitor(clf), loans(2000, 1)
    decisions = clf.triage(X, capacity=5).decisions
    assert monitor.update(X, decisions).ok
    report = monitor.record_outcomes(decisions, y)
    assert report.ok
    assert "for lack of capacity" in str(report)
    X = X[abs(margin(X)) < 1]
    assert ("review_rate", None) in kinds(
        monitor.update(X, clf.triage(X, capacity=5).decisions)
    )


def test_a_doubled_error_is_caught_after_fifty_quiet_batches(clf):
    monitor, (X, y) = ms.Monitor(clf), loans(102_000, 1)
    decisions = clf.decide(X)
    *quiet, last = np.split(np.arange(len(X)), 51)
    assert all(
        monitor.record_outcomes(named(decisions.iloc[rows]), y[rows]).ok for rows in quiet
    )
    rate = np.mean((decisions["prediction"] != y)[decisions["accepted"]])
    report = monitor.record_outcomes(
        named(decisions.iloc[last]), with_error(decisions.iloc[last], 2 * rate)
    )
    assert kinds(report) == {("error", None)}


def test_quiet_batches_make_up_for_few_calibration_rows():
    clf, (X, y) = fitted(400), loans(42_000, 1)
    decisions, seasoned = clf.decide(X), ms.Monitor(clf)
    *quiet, last = np.split(np.arange(len(X)), 21)
    assert all(
        seasoned.record_outcomes(named(decisions.iloc[rows]), y[rows]).ok for rows in quiet
    )
    worse = with_error(decisions.iloc[last], 1.2 * clf.error_bound())
    assert ms.Monitor(clf).record_outcomes(named(decisions.iloc[last]), worse).ok
    assert not seasoned.record_outcomes(named(decisions.iloc[last]), worse).ok


def test_a_certificate_is_watched_too():
    clf = fitted(rule=ms.RiskControlledClassifier, max_error=0.1)
    monitor, X = ms.Monitor(clf), loans(2000, 1)[0]
    check(monitor, X)
    report = monitor.record_outcomes(named(clf.decide(X)), with_error(clf.decide(X), 0.2))
    assert "certificate of 10.0%" in report.alarms[0].text
    with pytest.raises(ValueError, match=r"calibrate\(X, y\)"):
        monitor.recalibrated()


def test_what_cannot_be_measured_is_not(clf):
    X, y = loans(2000, 1)
    decisions, monitor = clf.decide(X), ms.Monitor(clf)
    report = monitor.record_outcomes(
        named(decisions), np.where(decisions["accepted"], None, y)
    )
    assert "not measurable" in str(report)
    assert monitor.history.filter(regex="^error").isna().all(axis=None)
    funded = decisions["prediction"] == "good"
    report = monitor.record_outcomes(named(decisions), np.where(funded, y, None))
    assert '"good"' in str(report)
    assert 'answers "bad" is not measurable' in str(report)
    row = monitor.history.iloc[0]
    assert row["error[good]"] == np.mean((y != "good")[funded & decisions["accepted"]])
    assert row[["error", "error_high", "error[bad]"]].isna().all()


def test_spot_checks_cover_the_truth_whatever_else_is_known(clf):
    X, y = loans(3000, 1)
    decisions, rng, covered = clf.decide(X), np.random.default_rng(0), []
    wrong = decisions["prediction"] != y
    truth = wrong[decisions["accepted"]].mean()
    for _ in range(100):
        checked = decisions["accepted"] & (rng.random(len(X)) < 0.05)
        complaints = wrong & (rng.random(len(X)) < 0.3)
        monitor = ms.Monitor(clf)
        monitor.record_outcomes(
            named(decisions.assign(spot_check=checked)),
            np.where(checked | complaints, y, None),
        )
        low, high = monitor.history.iloc[0][["error_low", "error_high"]]
        covered.append(low <= truth <= high < 0.25)
    assert sum(covered) >= 93


@pytest.mark.parametrize(
    "options",
    [{}, {"by": "region", "break_ties": True, "novelty": IsolationForest(n_estimators=10)}],
)
def test_recalibrated_restores_the_review_rate(options):
    monitor = ms.Monitor(fitted(**options))
    first, second = (X[abs(margin(X)) < 1] for X in (loans(4000, s)[0] for s in (2, 3)))
    check(monitor, loans(3000, 1)[0])
    assert ("review_rate", None) in kinds(check(monitor, first))
    mended = monitor.recalibrated()
    assert mended.accept(second).mean() == pytest.approx(0.85, abs=0.025)
    assert monitor.clf.accept(second).mean() < 0.8
    assert check(ms.Monitor(mended), second).ok


@pytest.mark.parametrize("factor", [0.8, 1000])
def test_a_mended_fault_does_not_stay_in_the_window(clf, factor):
    monitor, X = ms.Monitor(clf), loans(3000, 4)[0]
    check(monitor, loans(1000, 1)[0])
    broken = loans(2000, 2)[0].assign(income=lambda X: X["income"] * factor)
    assert ("column", "income") in kinds(check(monitor, broken))
    assert check(monitor, loans(1000, 3)[0]).ok
    mended = monitor.recalibrated()
    assert mended.accept(X).mean() == pytest.approx(0.85, abs=0.03)
    assert check(ms.Monitor(mended), X).ok


def test_a_column_that_keeps_moving_does_not_empty_the_window(clf):
    monitor = ms.Monitor(clf)
    for night in range(1, 4):
        X = loans(300, night)[0].assign(age=lambda X, night=night: X["age"] + 9 * night)
        assert ("column", "age") in kinds(check(monitor, X))
    assert len(monitor._stream.rows) == 900


def test_nothing_is_counted_twice_even_from_a_file(clf):
    monitor, (X, y) = ms.Monitor(clf), loans(500, 1)
    decisions = clf.triage(X, spot_checks=30).decisions
    monitor.update(X, decisions)
    monitor.record_outcomes(decisions, np.where(decisions["spot_check"], y, None))
    monitor.record_outcomes(decisions, np.where(decisions["spot_check"], None, y))
    before = pickle.dumps(monitor)
    assert "not counted again" in str(monitor.update(X[::-1], decisions[::-1]))
    monitor.record_outcomes(
        pd.read_csv(io.StringIO(decisions.to_csv())), pd.Series(y)[::-1]
    )
    assert pickle.dumps(monitor) == before
    assert monitor.history["error"].tolist() == [
        np.mean((decisions["prediction"] != y)[decisions["accepted"]])
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X, d, y: m.update(X[1:], d), "199 rows"),
        (lambda m, X, d, y: m.update(X[::-1], d), "different indexes"),
        (lambda m, X, d, y: m.update(X, d["accepted"]), "lacks the columns"),
        (lambda m, X, d, y: m.update(X, d.assign(prediction=1)), "this classifier's"),
        (lambda m, X, d, y: m.update(X.assign(age="old"), d), "Column 'age'"),
        (lambda m, X, d, y: m.update(X.drop(columns="age"), d), "Missing columns"),
        (lambda m, X, d, y: m.update(X[:9], d[:9]), "vendor is down"),
        (lambda m, X, d, y: m.record_outcomes(d, y[1:]), "199 outcomes"),
        (lambda m, X, d, y: m.record_outcomes(d, ["ugly"] * 200), "unknown label 'ugly'"),
        (lambda m, X, d, y: m.record_outcomes(d[:90], y[:90]), "batch="),
    ],
)
def test_bad_input_leaves_the_monitor_as_it_was(clf, call, message):
    X, y = loans(200, 1)
    monitor, decisions = ms.Monitor(clf), clf.decide(X)
    monitor.update(X, decisions)
    monitor.clf = monitor.clf._copy_with(None)
    before = pickle.dumps(monitor)
    monitor.clf = monitor.clf._copy_with(lambda X: int("vendor is down"))
    with pytest.raises(ValueError, match=message):
        call(monitor, X, decisions, y)
    monitor.clf = monitor.clf._copy_with(None)
    assert pickle.dumps(monitor) == before


@pytest.mark.usefixtures("close_figures")
def test_empty_and_one_row_batches(clf, X_new):
    monitor = ms.Monitor(clf)
    assert "No batch" in monitor.to_html()
    for X in (X_new[:0], X_new[:1], X_new[:1].set_axis([9])):
        assert check(monitor, X).ok
        assert monitor.record_outcomes(clf.decide(X), ["good"] * len(X)).ok
    assert monitor.history["rows"].tolist() == [0, 1, 1]
    monitor.plot().savefig(io.BytesIO())


def test_a_saved_monitor_goes_on_alike_and_grows_slowly(clf):
    monitor, sizes = ms.Monitor(clf, window=500), []
    kept = ms.Monitor(clf, window=500)
    for seed in range(1, 5):
        X, y = loans(1000, seed)
        X, decisions = X.assign(age=X["age"] + 9), clf.decide(X.assign(age=X["age"] + 9))
        for own in (monitor, kept):
            own.update(X, decisions)
            own.record_outcomes(decisions, y)
        monitor.clf = monitor.clf._copy_with(None)
        saved = pickle.dumps(monitor)
        monitor = pickle.loads(saved)
        monitor.clf = monitor.clf._copy_with(approve)
        sizes.append(len(saved))
    pd.testing.assert_frame_equal(monitor.history, kept.history)
    assert np.diff(sizes).max() < 5000
    assert "not checked" in str(pickle.loads(saved).update(X, decisions))


def test_batches_known_in_different_ways_are_pooled_fairly(clf):
    monitor, wrong = ms.Monitor(clf), []
    for seed in range(1, 5):
        X, y = loans(500, seed)
        decisions = clf.triage(X, capacity=110, spot_checks=35).decisions
        is_known = decisions["spot_check"] | (seed > 1)
        monitor.record_outcomes(named(decisions), np.where(is_known, y, None))
        wrong += (decisions["prediction"] != y)[decisions["accepted"]].tolist()
    assert holds(
        after(monitor.to_html(), "The error among the answers is ", "\n"), np.mean(wrong)
    ) == [True]


def test_decisions_back_from_a_spreadsheet(clf):
    X, y = loans(500, 1)
    X.index += 1000
    monitor, decisions, y = ms.Monitor(clf), named(clf.decide(X)), pd.Series(y, X.index)
    monitor.update(X, decisions)
    saved = decisions.round(4).reset_index(drop=True)
    assert monitor.record_outcomes(saved, y).ok
    assert len(monitor.history) == 1
    with pytest.raises(ValueError, match="index_col"):
        monitor.record_outcomes(saved, y[::-1])


@pytest.mark.filterwarnings("ignore:.*novel rows get an answer")
@pytest.mark.parametrize(
    ("options", "capacity"),
    [
        ({"confidence": ms.OutcomeConfidence(Depth(), exposure="age")}, 400),
        ({"novelty": IsolationForest(n_estimators=10), "novelty_rate": 0.12}, 10),
    ],
)
def test_no_cause_of_review_makes_a_capacity_a_change(options, capacity):
    clf, X = fitted(2000, **options), loans(1000, 1)[0]
    report = ms.Monitor(clf).update(X, clf.triage(X, capacity=capacity).decisions)
    assert report.ok
    assert "by the capacity" in str(report)


def test_the_promise_of_label_sets_is_watched():
    clf, (X, y) = fitted(rule=ms.SetSizeClassifier, confidence_level=0.95), loans(2000, 1)
    decisions = clf.decide(X)
    assert ms.Monitor(clf).record_outcomes(named(decisions), y).ok
    assert (
        not ms.Monitor(clf)
        .record_outcomes(named(decisions), with_error(decisions, 0.15))
        .ok
    )


def test_small_batches_restart_the_window_too(clf):
    monitor = ms.Monitor(clf)
    check(monitor, loans(5000, 1)[0])
    X = loans(6000, 2)[0].loc[lambda X: abs(margin(X)) < 0.5]
    for start in range(0, 800, 50):
        check(monitor, X[start : start + 50])
    assert monitor.recalibrated().accept(X[800:]).mean() == pytest.approx(0.85, abs=0.04)


def test_an_alarm_on_a_repeated_batch_is_kept(clf, X_new):
    monitor, decisions = ms.Monitor(clf), clf.decide(X_new)
    monitor.update(X_new, decisions)
    monitor.clf = monitor.clf._copy_with(lambda X: approve(X.assign(age=X["age"] + 9)))
    monitor.update(X_new, decisions)
    assert monitor.history["alarms"].tolist() == ["model"]
