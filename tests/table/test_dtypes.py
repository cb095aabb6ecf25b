"""Every dtype, and every kind of gap, reaches the model as it was."""

import datetime
import pickle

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
    fit_estimating,
    loans,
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
