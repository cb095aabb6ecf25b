"""A table that went through a file gives the clean decisions, or names a column."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import Phase, given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mapie_scce as ms

from ..helpers import estimating

DAYS = pd.date_range("2023-12-20", periods=30)
COLUMNS = {
    "code": ["01", "02", "10"],
    "digits": ["1", "2", None],
    "word": ["owns", "rents", 'é, "x"'],
    "flag": [True, False],
    "gappy_flag": [True, False, None],
    "count": list(range(-3, 30)),
    "amount": [*np.arange(40) / 8, np.nan],
    "day": DAYS,
    "gappy_day": [*DAYS, None],
    "date": DAYS.date,
    "time": DAYS + pd.Timedelta("90min"),
    "level": pd.Categorical(["low", "high"]),
    "band": pd.Categorical([1, 2, 3]),
}
FORMATS = {
    "csv": (lambda X, file: X.to_csv(file, index=False), pd.read_csv, pl.read_csv),
    "parquet": (pd.DataFrame.to_parquet, pd.read_parquet, pl.read_parquet),
    "json": (
        lambda X, file: X.to_json(file, orient="records", date_format="iso"),
        pd.read_json,
        pl.read_json,
    ),
    "excel": (lambda X, file: X.to_excel(file, index=False), pd.read_excel, pl.read_excel),
}
POLARS_WRITERS = {
    "csv": "write_csv",
    "parquet": "write_parquet",
    "json": "write_json",
    "excel": "write_excel",
}


def table(names, n_rows, seed):
    rng = np.random.default_rng(seed)
    pools = {name: pd.Series(COLUMNS[name]) for name in names}
    columns = {
        name: pool.sample(n_rows, replace=True, random_state=rng).array
        for name, pool in pools.items()
    }
    return pd.DataFrame({"x": rng.integers(64, size=n_rows) / 64, **columns})


def model(X):
    """It reads every cell by its exact type and spelling."""
    cells = X.drop(columns="x").to_numpy(object)
    odd = np.vectorize(lambda cell: sum(repr(cell).encode()) % 2)(cells) * pd.notna(cells)
    return odd.mean(axis=1) + 2 * X["x"] > 1.2


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@settings(max_examples=8, derandomize=True, phases=[Phase.generate])
@given(
    st.lists(st.sampled_from(list(COLUMNS)), min_size=3, max_size=6, unique=True),
    st.sampled_from([1, 3, 25]),
    st.integers(1, 99),
)
def test_through_every_format(names, n_rows, seed):
    clf = ms.ConformalSelectiveClassifier(
        model, confidence=estimating(fit_queries=200), random_state=0
    )
    X = table(names, n_rows, seed)
    expected, refusals = clf.fit(table(names, 120, 0)).decide(X), []
    for name, (write, *readers) in FORMATS.items():
        files = io.BytesIO(), io.BytesIO()
        write(X, files[0])
        getattr(pl.from_pandas(X), POLARS_WRITERS[name])(files[1])
        for later in (
            read(io.BytesIO(file.getvalue())) for file in files for read in readers
        ):
            try:
                decisions = clf.decide(later)
            except (TypeError, ValueError) as error:
                refusals.append(str(error))
                continue
            for column in ("prediction", "accepted"):
                assert_array_equal(decisions[column], expected[column], name)
            # pandas reads the last digit of a number in JSON loosely.
            assert_allclose(decisions["confidence"], expected["confidence"], atol=1e-3)
    assert all(any(repr(column) in refusal for column in X) for refusal in refusals)
    assert len(refusals) <= 8


def test_the_documented_way_to_parquet(clf, X_new, tmp_path):
    reasons = clf.explain(X_new)
    reasons.changes.astype({"value": str, "counterfactual": str}).to_parquet(tmp_path / "a")
    reasons.factors.astype({"value": str}).to_parquet(tmp_path / "b")
    assert len(pd.read_parquet(tmp_path / "b")) == len(reasons.factors)
