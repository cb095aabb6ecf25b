"""Later tables, typed differently, give the clean decisions or an error with the column."""

import io
import unicodedata

import dask.dataframe as dd
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms

from ..helpers import Spy, approve, estimating, fit_estimating, loans, pipeline


def table(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "code": rng.choice(["01", "02"], n),
            "plan": rng.choice(["1", "2", None], n),
            "home": rng.choice(["owns", "rents"], n),
            "insured": rng.random(n) < 0.5,
            "since": pd.Timestamp("2024-01-13")
            + pd.to_timedelta(rng.integers(15, size=n), "D"),
            "income": rng.integers(100, size=n) / 4,
        }
    )


def model(X):
    points = X["income"] / 10 + X["since"].dt.day / 15 + X["insured"] + (X["code"] == "01")
    return points + (X["home"] == "owns") + (X["plan"] == "2") > 4.4


@pytest.fixture(scope="module")
def clf():
    options = {"coverage": 0.7, "by": "code", "random_state": 0}
    return ms.ConformalSelectiveClassifier(model, confidence=estimating(), **options).fit(
        table(400, 0)
    )


def assert_clean(clf, X):
    expected = table(60, 1)
    assert_array_equal(clf.decide(X).to_numpy(), clf.decide(expected).to_numpy())
    assert_array_equal(clf.predict(X), model(expected))


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m/%Y"])
def test_csv(clf, read, date_format):
    assert_clean(
        clf,
        read(
            io.BytesIO(table(60, 1).to_csv(index=False, date_format=date_format).encode())
        ),
    )


def test_booleans_as_text(clf, as_frame):
    X = table(60, 1)
    assert_clean(clf, as_frame(X.assign(insured=np.where(X["insured"], "TRUE", "FALSE"))))


@pytest.mark.parametrize("spelling", ["OWNS", "owns "])
def test_case_and_spaces_draw_one_warning(clf, as_frame, spelling):
    X = as_frame(table(60, 1).replace("owns", spelling))
    with pytest.warns(
        UserWarning, match=f"'{spelling}' as 'owns' in column 'home'"
    ) as caught:
        decisions = clf.decide(X)
    assert len(caught) == 1
    assert_array_equal(decisions.to_numpy(), clf.decide(table(60, 1)).to_numpy())
    assert spelling in list(X["home"])


def test_a_word_processors_punctuation_is_read():
    X = pd.DataFrame({"job": ["driver's mate - nights", "clerk"] * 50, "age": range(100)})
    clf = ms.ConformalSelectiveClassifier(
        lambda X: X["job"].str.contains("'"), confidence=estimating(fit_queries=200)
    ).set_params(calibration_size=0)
    with pytest.warns(UserWarning, match="dashes and quotes"):
        assert clf.fit(X).predict(X[:1].assign(job="driver\u2019s\xa0mate \u2013 nights"))


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("since", ["01/12/2024", "2024-12-25"], "'since'.*'01/12/2024' could start"),
        ("since", ["25/12/2024", "01/12/2024"], "'since'.*'01/12/2024' could start"),
        ("income", pd.to_datetime(["2024-01-01"] * 2), "'income'.*2024-01-01"),
        ("code", [1, 3], "'code' holds 3"),
        ("insured", ["TRUE", "maybe"], "'insured' holds 'maybe'"),
    ],
)
def test_no_single_reading(clf, as_frame, column, values, message):
    with pytest.raises(ValueError, match=message):
        clf.decide(as_frame(table(2, 1).assign(**{column: values})))


def test_two_readings():
    X = pd.DataFrame({"code": ["1", "01"] * 30, "x": np.arange(60)})
    clf = ms.ConformalSelectiveClassifier(lambda X: X["x"] > 30, coverage=1).fit(X)
    with pytest.raises(ValueError, match=r"holds 1, which could be any of"):
        clf.predict(X.assign(code=1))


def test_a_column_that_has_gone_missing(clf, as_frame):
    with pytest.warns(UserWarning, match="'income' was complete in the reference rows"):
        clf.decide(as_frame(table(9, 1).assign(income=np.nan)))


@pytest.mark.parametrize(
    ("convert", "remedy"),
    [
        (pa.Table.from_pandas, "to_pandas"),
        (dd.from_pandas, "compute"),
        (nw.from_native, "to_native"),
        (lambda X: X.iloc[0], r"DataFrame\(\[row"),
        (lambda X: X.iloc[0].to_dict(), r"DataFrame\(\[row"),
        (lambda X: X.to_dict("records"), r"DataFrame\(rows"),
    ],
)
def test_other_containers_are_refused_with_the_remedy(clf, convert, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        clf.decide(convert(table(5, 1)))


@pytest.mark.parametrize("retype", [str.upper, "{} ".format, lambda label: ""])
@pytest.mark.parametrize(
    "confidence", [None, ms.OutcomeConfidence(estimating(fit_queries=300))]
)
def test_a_respelt_outcome_is_refused_wherever_it_falls(retype, confidence):
    X, y = loans(200)
    clf = fit_estimating(approve, X, y, confidence)
    for row in range(0, 200, 40):
        odd = y.astype(object)
        odd[row] = retype(odd[row])
        with pytest.raises(ValueError, match="unknown label"):
            fit_estimating(approve, X, odd, confidence)
    with pytest.raises(ValueError, match="unknown label"):
        clf.calibrate(loans(200, seed=1)[0], odd)
    if retype is not str.upper:
        with pytest.raises(ValueError, match="unknown label"):
            fit_estimating(pipeline(LogisticRegression()), X, odd, confidence)


def test_a_job_title_with_a_trailing_space_stops_nothing(shared):
    X = (
        pd.read_csv(shared / "data" / "loans.csv")
        .drop(columns="grade")
        .sample(frac=1, random_state=0)
    )
    spy = Spy(lambda X: X["annual_income"] > 60_000)
    clf = ms.ConformalSelectiveClassifier(
        spy, confidence=estimating(fit_queries=1000), break_ties=True
    )
    clf.fit(X[:7000])
    spy.tables.clear()
    assert len(clf.triage(X[7000:], capacity=10).decisions) == 3000
    assert spy.tables[0]["emp_title"].equals(X["emp_title"][7000:])


@pytest.mark.parametrize(
    ("column", "cell"), [("region", "north "), ("region", 911), ("owner", "maybe")]
)
def test_one_odd_cell_goes_to_the_model_as_it_is(column, cell):
    X = loans(400)[0]
    X.loc[:40, "region"] = "North"
    clf = fit_estimating(lambda X: X["debt"] > 0.5, X)
    odd = X[:50].astype({column: object})
    odd.loc[3, column] = cell
    with pytest.warns(UserWarning, match=f"'{column}' holds {cell!r}.*gets it as it is"):
        assert len(clf.triage(odd, capacity=50).queue) == 50


def test_another_unicode_form_is_a_respelling():
    X = loans(400)[0].replace({"north": "Zürich"})
    clf = fit_estimating(lambda X: (X["region"] == "Zürich") & (X["age"] > 30), X)
    with pytest.warns(UserWarning, match="Unicode form"):
        decisions = clf.decide(
            X.replace({"Zürich": unicodedata.normalize("NFD", "Zürich")})
        )
    assert decisions.equals(clf.decide(X))


DAYS = pd.Series(pd.date_range("2026-01-01", periods=200))


@pytest.mark.parametrize(
    ("zone", "cell"),
    [
        (None, "2026-01-05T00:00:00+02:00"),
        (None, "2026-01-05 00:00Z"),
        ("UTC", "2026-01-05"),
    ],
)
def test_a_zone_that_comes_or_goes_in_text_is_refused(zone, cell):
    X = loans(200)[0].assign(day=DAYS.dt.tz_localize(zone))
    with pytest.raises(ValueError, match=r"'day'.*time zone"):
        fit_estimating(approve, X).decide(X[:1].assign(day=cell))
