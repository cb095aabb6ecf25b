import datetime

import numpy as np
import pandas as pd
import pytest

from mapie_scce.metrics import weak_segments


def table(n, rng):
    X = pd.DataFrame(rng.normal(size=(n, 5)), columns=list("abcde"))
    return X.assign(job=rng.choice(list("pqrst"), n), home=rng.choice(["owns", "rents"], n))


def test_a_planted_segment_is_found_and_chance_is_not():
    found, invented = [], []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = table(10_000, rng)
        planted = (X["job"] == "q") & (X["a"] > 1.04)  # 3% of the rows
        wrong = rng.random(10_000) < np.where(planted, 0.36, 0.12)
        masks = [
            X.eval(query) for query in weak_segments(X, wrong, np.zeros(10_000))["query"]
        ]
        found.append(
            any((mask & planted).sum() / (mask | planted).sum() > 0.5 for mask in masks)
        )
        invented.append(
            len(weak_segments(X[:3000], rng.random(3000) < 0.12, np.zeros(3000)))
        )
    assert np.mean(found) >= 0.9
    assert np.count_nonzero(invented) <= 2


DAYS = pd.date_range("2026-01-01", periods=2)


@pytest.mark.parametrize("name", ["a b", "it's `x`", "class", 0, "two\nlines", "inf"])
@pytest.mark.parametrize(
    "values",
    [
        ["a", "'\"`@x & y\\\n"],
        [False, True],
        [1.5, np.nan],
        np.array([0.1, 0.2], "float32"),
        pd.array([1, None], "Int64"),
        pd.Categorical([3, 7]),
        DAYS.tz_localize("Asia/Tokyo"),
        [datetime.date(2026, 1, 1), datetime.date(2026, 1, 2)],
    ],
    ids=lambda values: str(values[1]),
)
def test_the_query_selects_the_segments_rows(name, values):
    weak = np.arange(400) % 4 == 0
    X = pd.DataFrame(
        {name: pd.Series(values).take(1 * weak).array, "other": np.arange(400) % 7},
        np.arange(400) + 9,
    )
    found = weak_segments(X, weak, np.zeros(400), np.arange(400) % 8 != 0)
    assert found[["rows", "error", "reviewed"]].to_numpy().tolist() == [[100, 1, 0.5]]
    assert X.query(found["query"][0]).index.equals(X.index[weak])
    assert found["segment"][0].startswith(f"{name} is ")


def test_three_conditions_and_readable_numbers():
    rng = np.random.default_rng(0)
    X = table(6000, rng)
    weak = (X["a"] > 0) & (X["job"] == "p") & (X["home"] == "owns")
    found = weak_segments(X, weak, np.zeros(6000), max_conditions=3)
    parts = sorted(found["segment"][0].split(" and "))
    assert parts[1:] == ['home is "owns"', 'job is "p"']
    assert len(parts[0]) <= len("a is above -0.00123")


def test_a_certain_but_slight_difference_is_no_weak_segment():
    X = pd.DataFrame({"a": np.random.default_rng(0).random(40_000)})
    wrong = np.random.default_rng(1).random(len(X)) < np.where(X["a"] > 0.5, 0.55, 0.48)
    assert weak_segments(X, wrong, np.zeros(len(X), bool)).empty


def test_a_segment_that_only_the_searched_half_shows_is_seldom_reported():
    order, reported = np.random.RandomState(0).permutation(1000), []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"a": rng.random(1000)})
        is_lure = (X["a"] > 0.9) & X.index.isin(order[:500])
        wrong = rng.random(1000) < np.where(is_lure, 0.8, 0.1)
        reported.append(not weak_segments(X, wrong, np.zeros(1000, bool)).empty)
    assert np.mean(reported) <= 0.06


@pytest.mark.parametrize("name", ["day", 7, ("a", "b")])
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
@pytest.mark.parametrize("index", ["repeated", "times"])
def test_the_query_selects_its_rows_whatever_the_index(name, zone, index):
    rng = np.random.default_rng(0)
    is_late = rng.random(1000) < 0.4
    days = pd.Timestamp("2027-01-01", tz=zone) + pd.to_timedelta(1 * is_late, "D")
    labels = (
        np.arange(1000) // 2 if index == "repeated" else pd.date_range("2020", periods=1000)
    )
    X = pd.DataFrame({"x": rng.random(1000), "y": days}, labels).rename(columns={"y": name})
    wrong = rng.random(1000) < np.where(is_late, 0.6, 0.05)
    found = weak_segments(X, np.zeros(1000, bool), wrong).iloc[0]
    assert X.query(found["query"]).equals(X[is_late])


def test_a_third_condition_is_added_only_if_it_helps():
    X = table(2000, np.random.default_rng(0))
    weak = (X["job"] == "p") & (X["home"] == "owns")
    (segment,) = weak_segments(X, weak, np.zeros(2000), max_conditions=3)["segment"]
    assert sorted(segment.split(" and ")) == ['home is "owns"', 'job is "p"']


def test_the_query_goes_by_position_if_neither_column_nor_index_can_be_named():
    weak = np.arange(400) % 4 == 0
    X = pd.DataFrame({7: np.where(weak, "a", "b")}, np.zeros(400, int))
    (query,) = weak_segments(X, weak, np.zeros(400))["query"]
    assert X.query(query).equals(X[weak])
