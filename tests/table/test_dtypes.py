"""Every dtype, and every kind of gap, reaches the model as it was."""

import datetime
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dateutil import tz
from lightgbm import LGBMClassifier
from xgboost import XGBClassifier

import mapie_scce as ms
from mapie_scce import ConformalSelectiveClassifier as Conformal
from mapie_scce.explainers import BoundarySearch

from ..helpers import (
    Spy,
    approve,
    by_first_column,
    estimating,
    first_is_positive,
    fit_estimating,
    loans,
    normal,
)


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
def test_every_kind_of_gap_in_numbers_and_text(gap):
    def model(X):
        return approve(
            X.assign(
                age=X["age"].astype("Float64").fillna(40),
                region=X["region"].fillna("north"),
            )
        )

    X = loans(300)[0].astype({"age": object, "region": object})
    X.loc[::7, "age"] = X.loc[::5, "region"] = gap
    assert Conformal(model, random_state=0).fit(X).decide(X)["counterfactual_found"].all()


@pytest.mark.parametrize(
    "model",
    [
        XGBClassifier(n_estimators=20, enable_categorical=True, n_jobs=1),
        LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1),
    ],
)
def test_counterfactuals_keep_each_dtype(model):
    X, y = loans(400)
    X = X.astype({"age": "int8", "region": "category", "debt": "float32"})
    X["income"] = X["income"].round().astype("Int64")
    found = BoundarySearch(random_state=0).fit(model.fit(X, y == "good"), X).generate(X)
    assert found.rows.dtypes.equals(X.dtypes)
    assert np.all(model.predict(found.rows) != model.predict(X)[found.source])


def by_gaps(X):
    return np.where(X["region"].isna(), "good", approve(X))


@pytest.mark.filterwarnings("ignore:The 'future.infer_string'")
def test_a_gap_in_text_stays_a_gap_under_the_text_dtype_of_pandas_2():
    X = loans(400)[0].assign(region=lambda X: X["region"].mask(X["age"] > 60))
    clf = ms.ConformalSelectiveClassifier(by_gaps, random_state=0).fit(X)
    expected = clf.decide(X)["prediction"].tolist()
    with pd.option_context("future.infer_string", False):
        decisions = pickle.loads(pickle.dumps(clf)).decide(X.astype({"region": object}))
    assert decisions["prediction"].tolist() == expected


DAYS = pd.Series(pd.date_range("2026-01-01", periods=200))


@pytest.mark.parametrize(
    "column",
    [
        DAYS.dt.tz_localize(tz.gettz("Asia/Tokyo")),
        DAYS.dt.tz_localize(tz.tzoffset(None, 7200)),
        DAYS.dt.tz_localize(tz.tzutc()).astype(object),
        DAYS.dt.tz_localize(datetime.timezone(datetime.timedelta(hours=-3.5))),
        pd.Series(np.arange(200) % 3, dtype="Sparse[int64]"),
        pd.Series(
            np.where(np.arange(200) % 3, np.nan, np.arange(200) / 7),
            dtype="Sparse[float64]",
        ),
        pd.Series(np.arange(200) % 3 == 0, dtype="Sparse[bool]"),
        pl.Series(range(200), dtype=pl.Int128),
    ],
    ids=lambda column: str(column.dtype),
)
def test_rarer_dtypes_reach_the_model(column):
    X, spy = loans(200)[0], Spy(approve)
    X = (
        X.assign(c=column)
        if isinstance(column, pd.Series)
        else pl.from_pandas(X).with_columns(c=column)
    )
    assert len(fit_estimating(spy, X).triage(X, capacity=5).queue) == 5
    assert all(table["c"].dtype == column.dtype for table in spy.tables)


def test_unseen_categories_for_a_model_that_reads_codes(X_new):
    def model(X):
        return X["region"].cat.codes % 2 + X["debt"] > 0.9

    clf = by_first_column(model, confidence=estimating(fit_queries=500))
    clf.fit(X_new.astype({"region": "category"}))
    with pytest.warns(UserWarning, match="read as missing"):
        both, alone = [clf.decide(X_new[:2].assign(region=r)) for r in (["a", "b"], "b")]
    assert both.loc[1].equals(alone.loc[1])


def test_a_list_of_mixed_rows_keeps_its_numbers():
    rows = [[a, "x" if b > 0 else "y"] for a, b in normal(200).tolist()]
    clf = by_first_column(first_is_positive).fit(rows)
    assert clf.predict([[2.0, "x"], [-2.0, "y"]]).tolist() == [1, 0]


def test_a_respelt_category_in_an_array_is_corrected():
    rows = [[a, "north" if b > 0 else "south"] for a, b in normal(200).tolist()]
    clf = by_first_column(lambda X: X[:, 1] == "north").fit(np.array(rows, dtype=object))
    new = np.array([[1.0, "North "], [1.0, "south"]], dtype=object)
    with pytest.warns(UserWarning, match="'North ' as 'north'"):
        assert clf.predict(new).tolist() == [True, False]
    assert new[0, 1] == "North "


def test_counterfactuals_come_in_the_type_of_table_that_was_asked_about():
    X = pd.DataFrame(normal(100), columns=["a", "b"])
    search = BoundarySearch(1, fit_queries=600, random_state=0)
    search.fit(first_is_positive, pl.from_pandas(X))
    found = search.generate(X[:3])
    assert isinstance(found.rows, pd.DataFrame)
    assert (first_is_positive(found.rows) != first_is_positive(X[:3])).all()


def test_a_model_that_refuses_other_categories_does_so_in_its_own_words():
    X = pd.DataFrame({"a": normal(200)[:, 0], "kind": pd.Categorical(["x", "y"] * 100)})

    def strict(X):
        if list(X["kind"].cat.categories) != ["x", "y"]:
            raise ValueError("not my categories")
        return X["a"] > 0

    clf = by_first_column(strict).fit(X)
    with pytest.raises(ValueError, match="not my categories"):
        clf.predict(X[:2].assign(kind=pd.Categorical(["x", "z"])))


def stored(column, path):
    X = pd.DataFrame({"a": normal(len(column))[:, 0], "odd": column})
    clf = by_first_column(lambda X: X["a"] > 0, calibration_size=0.5).fit(X)
    ledger = ms.Ledger(path / "ledger.db")
    ledger.record(X[:4], clf.triage(X[:4], batch="2027-03-03"))
    return [ledger.inputs(row)["odd"].iloc[0] for row in range(4)]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [(pd.NA, None), (np.datetime64("2024-01-02"), pd.Timestamp("2024-01-02"))],
)
def test_odd_cells_among_objects_are_stored_plainly(cell, expected, tmp_path):
    column = pd.Series([cell, "x"] * 50, dtype=object)
    assert stored(column, tmp_path) == [expected, "x"] * 2


def test_a_zone_without_a_name_is_stored_as_its_offset(tmp_path):
    column = pd.Series(pd.date_range("2024-01-01", periods=100, tz=tz.tzoffset(None, 7200)))
    assert [t.isoformat() for t in stored(column, tmp_path)] == [
        t.isoformat() for t in column[:4]
    ]


def test_a_cell_that_cannot_be_stored_is_named(tmp_path):
    with pytest.raises(TypeError, match="is a Fraction, which cannot be stored"):
        stored(pd.Series([Fraction(1, 3), "x"] * 50, dtype=object), tmp_path)
