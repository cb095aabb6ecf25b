"""Figures that once misled, and odd cells and neighbours that once stopped a night."""

import datetime
import json
import os
import pickle
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from dateutil import tz
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, HalvingGridSearchCV
from sklearn.pipeline import make_pipeline

import mapie_scce as ms
from mapie_scce.metrics import make_selective_scorer

from .helpers import (
    FirstColumn,
    Spy,
    approve,
    estimating,
    first_is_positive,
    loans,
    normal,
    pipeline,
)


def fitted(model, X, y=None, confidence=None, **fit):
    confidence = confidence or estimating(fit_queries=600)
    return ms.ConformalSelectiveClassifier(
        model, coverage=0.85, confidence=confidence, random_state=0
    ).fit(X, y, **fit)


def customers(seed, noise):
    X, y = loans(600, seed)
    groups = np.repeat(np.arange(600), 4)
    X = X.iloc[groups].reset_index(drop=True)
    return X.assign(debt=X["debt"] + noise * normal(2400, 1)[:, 0]), y[groups], groups


def test_near_copies_in_groups_do_not_flatter_the_expected_error():
    X, y, groups = customers(0, 1e-4)
    clf = fitted(approve, X, y, ms.OutcomeConfidence(), groups=groups)
    X_new, y_new = loans(8000, seed=1)
    answers = clf.decide(X_new).assign(y=y_new).query("accepted")
    truth = np.mean(answers["prediction"] != answers["y"])
    assert answers["error_probability"].mean() == pytest.approx(truth, rel=0.3)


def test_the_bound_counts_a_group_that_errs_together_as_one():
    X, y = normal(8000, 1), np.random.default_rng(1).random(8000) < 0.2
    misses = []
    for start in range(0, 8000, 100):
        groups = np.repeat(np.arange(start, start + 100), 8)
        clf = ms.PercentileSelectiveClassifier(
            first_is_positive,
            coverage=1,
            confidence=FirstColumn(),
            calibration_size=0.8,
            random_state=0,
        ).fit(
            X[groups] + normal(800, 1) * 1e-9,
            (first_is_positive(X) ^ y)[groups],
            groups=groups,
        )
        misses.append(clf.error_bound(0.95) < 0.2)
    assert np.mean(misses) <= 0.1


def test_exact_copies_draw_a_warning():
    with pytest.warns(UserWarning, match="75% of the labelled rows are copies"):
        fitted(approve, *customers(0, 0)[:2], ms.OutcomeConfidence())


@pytest.mark.parametrize("retype", [str.upper, "{} ".format, lambda label: ""])
@pytest.mark.parametrize(
    "confidence", [None, ms.OutcomeConfidence(estimating(fit_queries=300))]
)
def test_a_respelt_outcome_is_refused_wherever_it_falls(retype, confidence):
    X, y = loans(200)
    clf = fitted(approve, X, y, confidence)
    for row in range(0, 200, 40):
        odd = y.astype(object)
        odd[row] = retype(odd[row])
        with pytest.raises(ValueError, match="unknown label"):
            fitted(approve, X, odd, confidence)
    with pytest.raises(ValueError, match="unknown label"):
        clf.calibrate(loans(200, seed=1)[0], odd)
    if retype is not str.upper:
        with pytest.raises(ValueError, match="unknown label"):
            fitted(pipeline(LogisticRegression()), X, odd, confidence)


@pytest.mark.parametrize(
    "rule",
    [
        ms.ConformalSelectiveClassifier(approve),
        ms.RiskControlledClassifier(approve, max_error=0.3),
    ],
)
def test_another_model_has_no_bound_until_it_is_calibrated(rule):
    clf = rule.set_params(confidence=estimating(fit_queries=600), random_state=0).fit(
        *loans(800)
    )
    with pytest.warns(UserWarning, match="differently"):
        other = clf.with_model(lambda X: approve(X.assign(age=X["age"] + 3)))
    for void in (
        other,
        other.with_model(None),
        *([other.with_coverage(0.5)] if hasattr(other, "coverage") else []),
    ):
        with pytest.raises(ValueError, match="no error bound"):
            void.error_bound()
    assert other.with_model(approve).error_bound() == clf.error_bound()
    assert other.calibrate(*loans(400, seed=1)).error_bound() < 0.5


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_softmax_is_recognised_at_its_own_precision(dtype):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Softmax(1)).to(dtype)
    X = normal(300)
    own = module(torch.tensor(X, dtype=dtype)).detach().double().numpy().max(axis=1)
    assert np.array_equal(ms.SoftmaxResponse().fit(module, X).score_samples(X), own)


class Embedded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.last, self.seen = (
            torch.nn.Embedding(5, 1),
            torch.nn.Linear(2, 1),
            set(),
        )

    def forward(self, X):
        self.seen |= set(X[:, 0].tolist())
        return (
            self.last(torch.hstack([self.table(X[:, 0].long()) / 100, X[:, 1:]])) / 100
            + 0.5
        )


def test_an_embedding_gets_no_index_out_of_range():
    module, X = Embedded(), np.column_stack([np.arange(20) % 5, normal(20, 1)])
    assert ms.BlackBox(module).predict(X).all()  # far rows show it to be a logit
    assert module.seen == {0, 1, 2, 3, 4}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_frozen_module_gets_its_own_float_type():
    module, X = torch.nn.Linear(2, 3).double().eval(), normal(20)
    frozen = torch.jit.freeze(torch.jit.script(module))
    assert np.array_equal(ms.BlackBox(frozen).predict(X), ms.BlackBox(module).predict(X))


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
    clf = fitted(lambda X: X["debt"] > 0.5, X)
    odd = X[:50].astype({column: object})
    odd.loc[3, column] = cell
    with pytest.warns(UserWarning, match=f"'{column}' holds {cell!r}.*gets it as it is"):
        assert len(clf.triage(odd, capacity=50).queue) == 50


def test_another_unicode_form_is_a_respelling():
    X = loans(400)[0].replace({"north": "Zürich"})
    clf = fitted(lambda X: (X["region"] == "Zürich") & (X["age"] > 30), X)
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
        fitted(approve, X).decide(X[:1].assign(day=cell))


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
    assert len(fitted(spy, X).triage(X, capacity=5).queue) == 5
    assert all(table["c"].dtype == column.dtype for table in spy.tables)


def test_a_repeated_index_is_warned_of_on_the_page(clf, X_new):
    queue = clf.triage(pd.concat([X_new, X_new])).queue
    with pytest.warns(UserWarning, match="index repeats.*reset_index"):
        queue.to_html()


def test_the_documented_way_to_parquet(clf, X_new, tmp_path):
    reasons = clf.explain(X_new)
    reasons.changes.astype({"value": str, "counterfactual": str}).to_parquet(tmp_path / "a")
    reasons.factors.astype({"value": str}).to_parquet(tmp_path / "b")
    assert len(pd.read_parquet(tmp_path / "b")) == len(reasons.factors)


class Stateless(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return -X


def noisy():
    X = normal(400)
    return X, first_is_positive(X + normal(400, seed=1))


def test_a_stateless_step_and_a_dict_of_scorers_with_weights():
    (X, y), rule = noisy(), ms.PlugInRule(LogisticRegression(), random_state=0)
    steps = make_pipeline(Stateless(), "passthrough", Stateless(), rule).fit(X, y)
    assert ms.decide(steps, X).equals(rule.decide(X))
    scorers = {name: make_selective_scorer(name) for name in ("aurc", "coverage")}
    search = GridSearchCV(
        rule, {"coverage": [0.7, 0.9]}, scoring=scorers, refit="coverage", cv=2
    )
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        search.fit(X, y, sample_weight=np.ones(400))
    assert search.best_params_ == {"coverage": 0.9}


def test_a_halving_search_gets_the_groups():
    search = HalvingGridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=GroupKFold(2))
    assert (
        ms.PlugInRule(search)
        .fit(*noisy(), groups=np.arange(400) // 4)
        .estimator_.best_params_
    )


@pytest.mark.parametrize(
    "rule",
    [
        ms.ConformalSelectiveClassifier(LogisticRegression(), coverage=1),
        ms.PlugInRuleAUC(LogisticRegression()),
    ],
)
def test_a_deciders_table_is_valid_json(rule):
    X, y = noisy()
    served = ms.Decider(rule.fit(X, y)).predict(X)
    assert len(json.loads(json.dumps(served.to_dict("records"), allow_nan=False))) == 400


def test_the_manuals_line_for_mlflow_loads_in_a_fresh_process(tmp_path):
    script = """
import mlflow, numpy as np, mapie_scce as ms
def vendor(X):
    return X[:, 0] > 0
X = np.random.default_rng(0).normal(size=(200, 2))
decider = ms.Decider(ms.ConformalSelectiveClassifier(vendor, coverage=1).fit(X))
mlflow.set_tracking_uri("sqlite:///runs.db")
logged = mlflow.sklearn.log_model(
    decider, name="decider", serialization_format="cloudpickle", pip_requirements=[]
)
print(logged.model_uri)
"""
    load = """
import io, json, sys, mlflow, numpy as np
from mlflow.pyfunc.scoring_server import predictions_to_json
mlflow.set_tracking_uri("sqlite:///runs.db")
reply = io.StringIO()
predictions_to_json(mlflow.pyfunc.load_model(sys.argv[1]).predict(np.ones((1, 2))), reply)
print(json.loads(reply.getvalue(), parse_constant=sys.exit)["predictions"][0]["prediction"])
"""

    def run(*arguments):
        environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"}
        return subprocess.check_output(
            [sys.executable, "-c", *arguments], cwd=tmp_path, text=True, env=environment
        ).split()[-1]

    assert run(load, run(script)) == "True"
