import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import mapie_scce as ms

from ..helpers import (
    FirstColumn,
    approve,
    estimating,
    first_is_positive,
    loans,
    named,
    normal,
)


def watching(X, y=None, **options):
    clf = ms.ConformalSelectiveClassifier(
        lambda X: X["x"] > 0, coverage=0.85, confidence=FirstColumn(), random_state=0
    )
    return ms.Monitor(clf.fit(X, y), **options)


def frame(n, seed, /, **columns):
    return pd.DataFrame({"x": normal(n, 1, seed)[:, 0], **columns})


def alarmed(monitor, X):
    report = monitor.update(X, monitor.clf.decide(X))
    return [alarm.column for alarm in report.alarms if alarm.kind == "column"]


def test_the_page_weighs_each_night_by_its_answers():
    X = frame(3000, 0)
    monitor, wrong = watching(X, X["x"] > 0), []
    for night, error in enumerate([0.14, 0.34, 0.34, 0.34]):
        X = frame(3000, night + 1)
        decisions = monitor.clf.triage(X, spot_checks=50).decisions
        flips = np.random.default_rng(night).random(3000) < error
        y = (decisions["prediction"] ^ flips).astype(object)
        monitor.record_outcomes(
            named(decisions), y.where(decisions["spot_check"]) if night else y
        )
        wrong += flips[decisions["accepted"]].tolist()
    low, high = (
        monitor.to_html()
        .split("The error among the answers is ")[1]
        .split("(")[1]
        .split(")")[0]
        .split(" to ")
    )
    assert float(low[:-1]) < 100 * np.mean(wrong) < float(high[:-1])


DAY = pd.Timestamp("2026-01-01")
TYPES = {
    "float": lambda v: v * 0.1,
    "float32": lambda v: (v * 0.1).astype("float32"),
    "int": lambda v: v * 12,
    "Int64": lambda v: pd.array(v, "Int64"),
    "date": lambda v: DAY + pd.to_timedelta(v, "D"),
    "duration": lambda v: pd.to_timedelta(v, "h"),
    "text": lambda v: [f"v{k}" for k in v],
    "category": lambda v: pd.Categorical([f"v{k}" for k in v]),
}


@pytest.mark.filterwarnings("ignore:Column 'c' was complete", "ignore:The model reads")
@pytest.mark.parametrize("n_values", [1, 2, 5, 40, 3000])
@pytest.mark.parametrize("kind", TYPES)
def test_every_large_change_of_a_column_alarms(kind, n_values):
    def rows(n, seed, change=lambda v: v):
        values = 2 * np.random.default_rng(seed).integers(n_values, size=n)
        return frame(n, seed, c=TYPES[kind](change(values)))

    clf = watching(rows(3000, 0)).clf
    changes = {
        "up": lambda v: v + 2 * n_values,
        "down": lambda v: v - 2 * n_values,
        "a sentinel": lambda v: 0 * v - 999,
    }
    if n_values > 1:
        changes |= {
            "the least": lambda v: 0 * v,
            "the greatest": lambda v: 0 * v + 2 * n_values - 2,
        }
    if n_values < 40 or kind in ("text", "category"):
        changes |= {"just above": lambda v: v + 1, "just below": lambda v: v - 1}
    batches = {name: rows(1000, 1, change) for name, change in changes.items()}
    batches["missing"] = rows(1000, 1).assign(c=lambda X: X["c"].mask(X["x"] < np.inf))
    assert {name: alarmed(ms.Monitor(clf), X) for name, X in batches.items()} == {
        name: ["c"] for name in batches
    }
    monitor = ms.Monitor(clf)
    assert not any(alarmed(monitor, rows(1000, seed)) for seed in range(2, 8))


@pytest.mark.parametrize("usual", [True, False])
def test_a_flag_that_turns_alarms(usual):
    for dtype in (bool, int):
        monitor = watching(frame(1000, 0, c=dtype(usual)))
        assert alarmed(monitor, frame(1000, 1, c=dtype(not usual))) == ["c"]


def test_a_fall_below_the_least_value_is_worded_truly():
    monitor = watching(frame(1000, 0, c=12))
    X = frame(1000, 1, c=1)
    assert "from about 12 to 1. The column is 12 or more in 0.0% of the rows" in str(
        monitor.update(X, monitor.clf.decide(X))
    )


@pytest.mark.parametrize("widths", [("float64", "float32"), ("float32", "float64")])
@pytest.mark.parametrize("container", [lambda X: X, np.asarray])
@pytest.mark.parametrize("confidence", [None, ms.EstimatedDistance()])
@pytest.mark.filterwarnings("ignore:Ties")
def test_a_number_keeps_its_value_across_float_widths(widths, container, confidence):
    def rows(seed, width):
        rate = np.random.default_rng(seed).choice([0.1, 0.2, 0.3, 1 / 3], 1000)
        return container(frame(1000, seed, rate=rate).astype(width))

    def model(X):
        return (np.asarray(X)[:, 1] > 0.1) & (np.asarray(X)[:, 0] > -1)

    clf = ms.ConformalSelectiveClassifier(model, confidence=confidence, random_state=0)
    X = rows(1, widths[1])
    decisions = clf.fit(rows(0, widths[0])).decide(X)
    assert np.array_equal(decisions["prediction"], model(X))
    assert not [
        a for a in ms.Monitor(clf).update(X, decisions).alarms if a.kind == "column"
    ]


def test_a_batch_counts_once_whatever_the_unit_of_its_times():
    monitor, X = (
        watching(frame(1000, 0)),
        frame(30, 1).set_axis(pd.date_range(DAY, periods=30)),
    )
    for unit in ("ns", "us"):
        X.index = X.index.as_unit(unit)
        monitor.update(X, monitor.clf.decide(X))
    assert len(monitor.history) == 1


def test_ignore_and_min_shift_silence_only_what_they_name():
    def rows(seed, share, start):
        return frame(
            4000,
            seed,
            flag=np.random.default_rng(seed).random(4000) < share,
            n=start + np.arange(4000),
        )

    known, X = rows(0, 0.3, 0), rows(1, 0.4, 4000)
    assert set(alarmed(watching(known), X)) == {"flag", "n"}
    assert alarmed(watching(known, ignore=["n"]), X) == ["flag"]
    assert alarmed(watching(known, min_shift=0.2), X) == ["n"]
    with pytest.raises(ValueError, match="ignore names the unknown column 'm'"):
        watching(known, ignore=["m"])


@pytest.mark.parametrize(("limit", "ok"), [(0.05, False), (0.15, True)])
@pytest.mark.parametrize("one_class", [False, True])
def test_max_error_needs_no_labels_at_fit(limit, ok, one_class):
    monitor, X = watching(frame(1000, 0), max_error=limit), frame(3000, 1)
    decisions = monitor.clf.decide(X)
    y = (decisions["prediction"] ^ (np.arange(3000) % 10 == 0)).astype(object)
    report = monitor.record_outcomes(
        named(decisions), y.where(decisions["prediction"]) if one_class else y
    )
    assert report.ok == ok
    assert ok or "your limit of 5.0%" in str(report)


def test_a_table_of_one_column_is_matched_by_its_index():
    monitor, X = watching(frame(1000, 0)), frame(500, 1)
    y = (X["x"] > 0).sample(frac=1, random_state=0).to_frame()
    monitor.record_outcomes(named(monitor.clf.decide(X)), y)
    assert monitor.history["error"].item() == 0
    with pytest.raises(ValueError, match="in another order"):
        watching(X, y)


def test_named_batches_are_never_guessed():
    monitor, X, nights = (
        watching(frame(1000, 0)),
        pd.DataFrame({"x": [-2.0, 1, 2, 3, 4]}),
        [],
    )
    for day in pd.date_range(DAY, periods=100):
        nights.append(monitor.clf.triage(X, batch=day).decisions)
        monitor.update(X, nights[-1])
    joined = pd.read_csv(io.StringIO(pd.concat(nights).to_csv(index=False)))
    for _ in range(2):
        monitor.record_outcomes(joined, np.ones(500, dtype=bool))
    assert monitor.history["error"].tolist() == [0.2] * 100
    assert monitor.history.index[-1] == "2026-04-10"
    assert "2026-04-10" in monitor.to_html()
    with pytest.raises(ValueError, match="all of its decisions"):
        monitor.record_outcomes(joined[3:], np.zeros(497, dtype=bool))
    assert monitor.history["error"].tolist() == [0.2] * 100


def test_without_names_a_doubt_is_an_error(clf):
    monitor, nights = ms.Monitor(clf), [loans(150, seed)[0] for seed in (1, 2)]
    for X in nights:
        monitor.update(X, clf.decide(X))
    joined = pd.concat(nights, ignore_index=True)
    with pytest.raises(ValueError, match="of 0 batches"):
        monitor.record_outcomes(clf.decide(joined), approve(joined))
    monitor = watching(frame(1000, 0, c=1.0))
    for c in (1.0, 2.0):
        X = pd.DataFrame({"x": [1.0, 2], "c": c})
        monitor.update(X, monitor.clf.decide(X))
    with pytest.raises(ValueError, match="of 2 batches"):
        monitor.record_outcomes(monitor.clf.decide(X), [True, True])


SIMPLE = ms.ConformalSelectiveClassifier(
    first_is_positive, coverage=0.85, confidence=FirstColumn(), random_state=0
).fit(normal(400, 1))


@settings(max_examples=15)
@given(
    st.lists(
        st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=4), min_size=1, max_size=6
    ),
    st.sampled_from([0.5, 1, 2]),
)
def test_adapting_holds_the_share_on_any_stream(batches, growth):
    monitor, shares = ms.Monitor(SIMPLE, adapt=True), []
    for night in range(60):
        X = np.array(batches[night % len(batches)])[:, None] * growth**night
        decisions = monitor.clf.decide(X).assign(batch=str(night))
        monitor.update(X, decisions)
        shares.append(1 - decisions["accepted"].mean())
        assert abs(np.mean(shares) - 0.15) <= (0.85 + 0.3) / (0.3 * len(shares))


def test_adapting_still_reports_the_shift_and_offers_no_bound():
    X = frame(2000, 0)
    monitor = watching(X, X["x"] > 0, adapt=True)
    for night in range(1, 16):
        X = frame(1000, night) / 2
        report = monitor.update(X, monitor.clf.decide(X))
    assert monitor.history["review_rate"][5:].mean() == pytest.approx(0.15, abs=0.015)
    assert monitor.history["below_threshold"].min() > 0.24
    assert "review_rate" in [alarm.kind for alarm in report.alarms]
    with pytest.raises(ValueError, match="moved the threshold"):
        monitor.clf.error_bound()


def test_the_banner_says_what_moved_since_when_and_what_to_do():
    clf = ms.ConformalSelectiveClassifier(
        approve, confidence=estimating(fit_queries=600), random_state=0
    ).fit(loans(2000)[0])
    monitor = ms.Monitor(clf)
    for night, is_broken in enumerate([True, False, True, True]):
        X = loans(500, seed=night + 1)[0]
        X = X.assign(age=-1) if is_broken else X
        monitor.update(X, clf.decide(X).assign(batch=f"n{night}"))
    banner = monitor.to_html().split('class="verdict broken"')[1]
    assert re.search(r"column age has moved, since batch n0 \(\d{4}-\d\d-\d\d\)", banner)
    assert "in 3 of 4 batches" in banner
    assert "Check how it is produced" in banner
