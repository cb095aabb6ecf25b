"""Search once per cell and generator, and score the counterfactuals in every way."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import train_test_split

import mapie_scce as ms
from mapie_scce._imitation._batch import Batch
from mapie_scce._imitation._student import Student
from mapie_scce.confidence._counterfactual import AGGREGATIONS, aggregate
from mapie_scce.explainers import (
    ILS,
    LORE,
    BoundarySearch,
    DiCE,
    GrowingSpheres,
)
from mapie_scce.explainers._distances import METRICS, fit_distance
from mapie_scce.explainers._latent import LatentDistance

from .. import models, tables

# The paper asks for 32 counterfactuals per row. BoundarySearch keeps its default of 4.
GENERATORS = {
    "BoundarySearch": BoundarySearch(),
    "GrowingSpheres": GrowingSpheres(32, max_queries=4000),
    "ILS": ILS(
        32, batch_size=4, learning_rate=1e-4, sigma=0.5, max_epochs=2000, patience=50
    ),
    "DiCE": DiCE(32),
    "LORE": LORE(32),
}
# Where the paper's ILS differs from the above.
ILS_SETTINGS = {
    "adult": {"patience": 70},
    "moons": {"n_components": 3, "batch_size": 16, "learning_rate": 1e-3, "sigma": 1.0},
}
ILS_ROWS = 1_000  # four rows a step are slow
ROW_BY_ROW = ("DiCE", "LORE")
SLOW = ("ILS", *ROW_BY_ROW)


def has_slow_generators(cell: dict) -> bool:
    return cell["model"] == "lightgbm" and cell["seed"] == 0


def prepare(table: str, name: str, seed: int, folder: Path | None) -> tuple:
    """Split 55/20/25 and fit. `rows` describes the calibration and the test rows."""
    X, y = tables.load(table, folder)
    X_train, X, y_train, y = train_test_split(
        X, y, train_size=0.55, stratify=y, random_state=seed
    )
    sizes = (
        {"train_size": 300, "test_size": 500}
        if table == "adult"
        else {"test_size": 25 / 45}
    )
    X_cal, X_test, y_cal, y_test = train_test_split(
        X, y, stratify=y, random_state=seed, **sizes
    )
    model = models.fit_model(name, table, X_train, y_train, seed)
    X = pd.concat([X_cal, X_test], ignore_index=True)
    rows = pd.DataFrame(
        {
            "is_test": np.arange(len(X)) >= len(X_cal),
            "y": np.concatenate([y_cal, y_test]),
            "prediction": model.predict(X),
            "positive": model.predict_proba(X)[:, 1],
        }
    )
    return model, X_train, y_train, X, rows


def search(generator: str, table: str, model, X_train, X, seed: int) -> pd.DataFrame:
    """Return a column of scores per variant."""
    explainer = clone(GENERATORS[generator]).set_params(random_state=seed)
    if generator == "ILS":
        explainer.set_params(**ILS_SETTINGS.get(table, {}))
        X_train = X_train[:ILS_ROWS]
    explainer.fit(model, X_train)
    batch = Batch(explainer.reference_, X)
    points, source, *_ = explainer._find(batch)
    student = explainer._student or Student(batch)
    distances = {}
    for metric in METRICS:
        distance = fit_distance(metric, None, batch.reference).using(student)
        distances[generator, metric] = distance(batch, points, source)
        if generator == "ILS":
            latent = LatentDistance(explainer._latent_space, metric, None)(
                batch, points, source
            )
            distances["ILS latent", metric] = latent
    scores = {
        (*key, aggregation): np.nan_to_num(aggregate(values, source, len(X), aggregation))
        for key, values in distances.items()
        for aggregation in AGGREGATIONS
    }
    return pd.DataFrame(scores, index=X.index)


def one_query(confidence: str, model, X_train, y_train, X, seed: int) -> tuple:
    """Return the predictions and scores."""
    clf = ms.PercentileSelectiveClassifier(
        clone(model) if confidence == "OutcomeConfidence" else model.predict,
        confidence=getattr(ms, confidence)(),
        calibration_size=0,
        random_state=seed,
    ).fit(X_train, y_train)
    scores = {(confidence, "estimate", ""): clf.score_samples(X)}
    return clf.predict(X), pd.DataFrame(scores, index=X.index)
