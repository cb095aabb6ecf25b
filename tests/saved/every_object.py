"""One fitted example of every public object, and the outputs that it must keep.

Saved files name the classes and functions of this module, so none may be renamed.
"""

import copy
import warnings

import numpy as np
import pandas as pd
import polars as pl
import torch
from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.ensemble import VotingClassifier

import mapie_scce as ms
from mapie_scce import explainers
from mapie_scce.metrics import make_selective_scorer
from mapie_scce.nn import SelectiveNetClassifier

from ..helpers import approve, grade, loans, margin
from .make import Oddness, age

SEEDED = {"random_state": 0}


class Scorecard:
    """A trained model with probabilities."""

    classes_ = np.array(["bad", "good"])

    def predict(self, X):
        return approve(X)

    def predict_proba(self, X):
        return expit(np.column_stack([-margin(X), margin(X)]))


class Trainable(Scorecard, BaseEstimator):
    def fit(self, X, y):
        return self


class Positions:
    """A member of an ensemble."""

    def __init__(self, cutoff=0):
        self.cutoff = cutoff

    def predict(self, X):
        return margin(X) > self.cutoff


class LeastSquares(BaseEstimator):
    def fit(self, X, y):
        self.weights_ = np.linalg.lstsq(X, y, rcond=None)[0]
        return self

    def predict(self, X):
        return X @ self.weights_


class Age(ms.BaseConfidence):
    def fit(self, model, X_reference):
        self.model_ = model
        return self

    def score_samples(self, X):
        return np.asarray(X["age"] + X["debt"])


class Doubled(ms.CounterfactualDistance):
    def score_samples(self, X):
        return 2 * super().score_samples(X)


class Donors(explainers.BaseExplainer):
    def propose(self, row, target, rng):
        return loans(30, seed=3)[0]


def is_adult(X):
    return X["age"] >= 21


def few(explainer=explainers.BoundarySearch, **options):
    return explainer(2, **SEEDED, **options)


def examples():
    X, y = loans(60)
    gower = ms.CounterfactualDistance(few(explainers.GrowingSpheres), metric="gower")
    cheap = {"confidence": gower, **SEEDED}
    conformal = ms.ConformalSelectiveClassifier(approve, coverage=0.6, **SEEDED)
    groups = {"coverage": 0.6, "calibration_size": 35, "by": "region", "break_ties": True}
    novelty = {"novelty": Oddness(), "novelty_rate": 0.1}
    estimators = {
        "conformal": conformal,
        "groups": ms.ConformalSelectiveClassifier(grade, **groups, **novelty, **cheap),
        "uncalibrated": ms.ConformalSelectiveClassifier(
            approve, calibration_size=0, **cheap
        ),
        "own confidence": ms.PercentileSelectiveClassifier(
            approve, confidence=Age(), **groups, **SEEDED
        ),
        "replaced score": ms.PercentileSelectiveClassifier(
            approve, confidence=Doubled(few(Donors), metric="l1"), **SEEDED
        ),
        "gamma": ms.GammaSelectiveClassifier(approve, coverage=0.7, **cheap),
        "risk": ms.RiskControlledClassifier(approve, max_error=0.6, **cheap),
        "caps": ms.RiskControlledClassifier(
            approve,
            max_missed={"bad": 0.6},
            calibration_size=30,
            calibration_split="last",
            **cheap,
        ),
        "cost": ms.CostSelectiveClassifier(
            approve, rejection_cost=0.2, error_costs=[[0, 1], [3, 0]], **cheap
        ),
        "plug-in": ms.PlugInRule(
            Trainable(), coverage=0.7, cv=2, by="prediction", **novelty, **SEEDED
        ),
        "auc": ms.PlugInRuleAUC(Scorecard(), coverage=0.7, break_ties=True, **SEEDED),
        "cascade": ms.CascadeClassifier(ms.PlugInRule(Scorecard(), **SEEDED), approve),
        "neighbors": ms.DynamicSelectionClassifier([approve, grade]),
        "clusters": ms.DynamicSelectionClassifier([approve, grade], competence="clusters"),
        "dynamic": ms.DynamicSelectionClassifier([approve], competence="confidence"),
        "deferring": ms.DeferringClassifier(approve, coverage=0.6, confidence=gower),
        "margin": ms.CounterfactualMarginClassifier(grade, confidence=gower),
    }
    made = {name: estimator.fit(X, y) for name, estimator in estimators.items()}
    made["margin"].fit(X)
    made["polars"] = ms.PlugInRule(Scorecard(), **SEEDED).fit(pl.from_pandas(X), y)
    made["regressor"] = ms.SelectiveRegressor(
        age, variance_estimator=LeastSquares(), coverage=0.7
    ).fit(X, X["age"] * X["debt"])
    made["black box"] = ms.BlackBox(approve, classes=["bad", "good"])
    parts = {
        "softmax": ms.SoftmaxResponse(),
        "learned": ms.CounterfactualDistance(few(explainers.GrowingSpheres)),
        "latent": ms.CounterfactualDistance(
            few(explainers.ILS, max_epochs=2), space="latent"
        ),
        "boundary": few(immutable=["age"], bounds={"region": ["north", "south"]}),
        "rules": few(linked=[["owner", "region"]], direction={"age": "up"}, valid=is_adult),
        "spheres": few(explainers.GrowingSpheres),
        "ils": few(explainers.ILS, max_epochs=2),
        "dice": few(explainers.DiCE),
        "lore": few(explainers.LORE, neighborhood="random"),
    }
    made |= {name: part.fit(Scorecard(), X) for name, part in parts.items()}
    for score in (ms.CounterfactualConformityScore, ms.CounterfactualMarginScore):
        mapie = SplitConformalClassifier(
            made["black box"], 0.7, conformity_score=score(X, **cheap)
        )
        made[score.__name__] = mapie.conformalize(*loans(30, seed=5))
    made["explanations"] = conformal.explain(loans(12, seed=7)[0])
    made["novel explanations"] = made["groups"].explain(
        loans(12, seed=7)[0].assign(age=900)
    )
    made["counterfactuals"] = made["spheres"].generate(X[:3])
    outcomes = ms.OutcomeConfidence(
        ms.EstimatedDistance(few(fit_queries=300)), exposure="age"
    )
    made["outcomes"] = ms.ConformalSelectiveClassifier(
        approve, coverage=0.6, confidence=outcomes, **SEEDED
    ).fit(X, y)
    made["triage"] = made["outcomes"].triage(
        loans(12, seed=7)[0], capacity=6, spot_checks=2
    )
    made["sets"] = ms.SetSizeClassifier(grade, confidence_level=0.7, **cheap).fit(
        X, grade(X)
    )
    made["sets by class"] = ms.SetSizeClassifier(
        Scorecard(),
        confidence_level=0.6,
        confidence=ms.SoftmaxResponse(),
        by_class=True,
        **SEEDED,
    ).fit(X, y)
    score = ms.CounterfactualMarginScore(by_class=True, **cheap)
    cross = CrossConformalClassifier(made["black box"], 0.7, score, cv=2, **SEEDED)
    made["cross conformal"] = cross.fit_conformalize(X, y)
    made["remote"] = ms.RemoteModel(margin, batch_size=7, max_queries=10**6)
    made["bands"] = ms.ScoreModel(made["remote"], [0], classes=["bad", "good"])
    made["score margin"] = ms.ConformalSelectiveClassifier(
        made["bands"],
        coverage=0.6,
        confidence=ms.ScoreMargin(few(fit_queries=300)),
        **SEEDED,
    ).fit(X, y)
    made["decider"] = ms.Decider(made["score margin"])
    made["certified"] = ms.SelectiveRegressor(
        age, variance_estimator=LeastSquares(), max_error=0.8, tolerance=20
    ).fit(X, X["age"] * X["debt"])
    made["handover"] = made["regressor"].explain(X[:4])
    voters = VotingClassifier([("a", Trainable())], voting="hard")
    voters.estimators_, voters.classes_ = [Positions(), Positions(0.5)], Scorecard.classes_
    made["ensemble"] = ms.EnsembleAgreement().fit(voters, X)
    monitor = made["monitor"] = ms.Monitor(made["outcomes"], window=50)
    for rows, truth in (loans(40, seed=5), loans(20, seed=6)):
        monitor.update(rows, made["outcomes"].decide(rows))
        monitor.record_outcomes(made["outcomes"].decide(rows), truth)
    made["protected"] = ms.ConformalSelectiveClassifier(
        Scorecard(),
        coverage=0.6,
        confidence=ms.EstimatedDistance(few(fit_queries=300)),
        protected=["owner"],
        **SEEDED,
    ).fit(X, y)
    adapting = made["adapting"] = ms.Monitor(made["protected"], adapt=True, window=50)
    adapting.update(X[:40], adapting.clf.decide(X[:40]).assign(batch="monday"))
    text = ms.OutcomeConfidence(ms.TextDistance(["region"], encoder=lengths))
    rows = X.assign(region=X["region"].astype(str) + " of town")
    made["text"] = ms.ConformalSelectiveClassifier(
        is_north, coverage=0.6, confidence=text, **SEEDED
    ).fit(rows, y)
    made["words"] = made["text"].explain(rows[:12])
    network = SelectiveNetClassifier(torch.nn.Linear(1, 4), max_epochs=2, random_state=0)
    made["network"] = network.fit(X[["age"]], y)
    made["scorer"] = make_selective_scorer("aurc")
    return made


def is_north(X):
    return np.where(X["region"].astype(str).str.contains("north"), "good", "bad")


def lengths(texts):
    return [[len(text), 1] for text in texts]


def outputs(example):
    """Return tables of plain values, by name."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # so few rows draw many
        return {
            name: pd.DataFrame(table).to_dict("list") for name, table in _tables(example)
        }


def _tables(example):
    X, y = loans(16, seed=7)
    if isinstance(example, ms.Monitor):
        monitor, shifted = copy.copy(example), X.assign(age=900)
        monitor.update(shifted, monitor.clf.decide(shifted))
        yield "history", monitor.history
        yield "recalibrated", monitor.recalibrated().decide(X)
    elif isinstance(example, ms.Triage):
        yield "batch", example.decisions
        yield "factors", example.queue.factors
        yield from _tables(example.queue)
    elif isinstance(example, ms.Explanations):
        yield "decisions", example.to_frame().drop(columns="reason")
        yield "changes", pd.concat([item.changes for item in example])
        yield "rows", pd.concat([item.counterfactual for item in example])
    elif isinstance(example, explainers.Counterfactuals):
        yield "rows", example.rows.assign(source=example.source, label=example.labels)
    elif isinstance(example, explainers.BaseExplainer):
        yield from _tables(example.generate(X[:2]))
    elif isinstance(example, SplitConformalClassifier | CrossConformalClassifier):
        yield "sets", example.predict_set(X)[1][:, :, 0]
    elif isinstance(example, SelectiveNetClassifier):
        yield "probabilities", example.predict_proba(X[["age"]])
    elif callable(example):
        yield "score", [example(ms.PlugInRule(Scorecard(), **SEEDED).fit(X), X, y)]
    else:
        yield from _methods(example, X)
        if hasattr(example, "calibrate"):
            other = copy.copy(example).calibrate(*loans(50, seed=8))
            yield "recalibrated", other.decide(X)


def _methods(example, X):
    methods = [
        "predict",
        "predict_proba",
        "decision_function",
        "score_samples",
        "route",
        "predict_set",
    ]
    if hasattr(example, "calibration_scores_"):
        methods += ["accept", "decide"]
        yield "calibration_scores_", example.calibration_scores_
    for name in methods:
        if hasattr(example, name):
            yield name, getattr(example, name)(X)
    for name in ("threshold_", "group_thresholds_", "band_"):
        if hasattr(example, name):
            yield name, [getattr(example, name)]
    is_calibrated = hasattr(example, "calibration_scores_")
    has_caps_alone = getattr(example, "max_missed", None) and not example.max_error
    if hasattr(example, "error_bound") and is_calibrated and not has_caps_alone:
        yield "error_bound", [example.error_bound()]
