import os

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from mapie_scce import (
    BaseConfidence,
    ConformalSelectiveClassifier,
    CounterfactualDistance,
    EstimatedDistance,
)
from mapie_scce.explainers import BoundarySearch

NUMBERS = ["income", "age", "debt"]


def unavailable(what):
    (pytest.fail if "CI" in os.environ else pytest.skip)(f"Needs {what}.")


def loans(n, seed=0):
    """A mixed table with gaps, and noisy labels."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": np.where(rng.random(n) < 0.05, np.nan, rng.normal(50, 15, n)),
            "age": rng.integers(18, 80, n),
            "debt": rng.random(n),
            "owner": rng.random(n) < 0.5,
            "region": rng.choice(["north", "south", "east"], n),
        }
    )
    return X, np.where(margin(X) + rng.logistic(0, 0.4, n) > 0, "good", "bad")


def margin(X):
    income = np.nan_to_num(np.asarray(X["income"], dtype=float), nan=45)
    age, debt, owner = (np.asarray(X[c], dtype=float) for c in ("age", "debt", "owner"))
    north = np.asarray(X["region"], dtype=object) == "north"
    return (income - 50) / 15 + (age - 45) / 25 - 2 * debt + 0.7 * owner - 0.5 * north + 0.8


def approve(X):
    return np.where(margin(X) > 0, "good", "bad")


def grade(X):
    return np.array(["low", "mid", "top"])[np.digitize(margin(X), [-0.7, 0.7])]


def first_is_positive(X):
    return (np.asarray(X)[:, 0] > 0).astype(int)


def normal(n, d=2, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def pipeline(model):
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS),
        (OneHotEncoder(handle_unknown="ignore"), ["owner", "region"]),
    )
    return make_pipeline(encoder, model)


def searching(**options):
    return CounterfactualDistance(BoundarySearch(random_state=0, **options))


class Spy:
    """A vendor's model that notes what it is asked."""

    def __init__(self, function):
        self.function, self.tables = function, []

    def predict(self, X):
        self.tables.append(X)
        return self.function(X)

    @property
    def n_rows(self):
        return sum(len(table) for table in self.tables)


class FirstColumn(BaseConfidence):
    """The size of the first column: a confidence whose distribution a test controls."""

    def fit(self, model, X_reference):
        return self

    def score_samples(self, X):
        return np.abs(np.asarray(X)[:, 0].astype(float))


def estimating(**options):
    return EstimatedDistance(BoundarySearch(random_state=0, **options))


def named(decisions):
    """Name a batch by its contents, so that the monitor takes its outcomes unseen."""
    return decisions.assign(batch=str(pd.util.hash_pandas_object(decisions).sum()))


def noisy_rows():
    """Two normal columns, and labels that follow the first one loosely."""
    return normal(400), first_is_positive(normal(400) + normal(400, seed=1))


def by_first_column(model, **options):
    options = {"confidence": FirstColumn(), "random_state": 0} | options
    return ConformalSelectiveClassifier(model, **options)


def fit_estimating(model, X, y=None, confidence=None, **fit):
    confidence = confidence or estimating(fit_queries=600)
    return ConformalSelectiveClassifier(
        model, coverage=0.85, confidence=confidence, random_state=0
    ).fit(X, y, **fit)
