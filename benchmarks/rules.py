"""Label sets, an ensemble's agreement and certified regression, on real tables."""

import warnings

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.frozen import FrozenEstimator

import mapie_scce as ms

from . import models, real_tables, tables
from .measuring import show
from .quality import gain, lightgbm_rival

SEEDS = (3, 4)
LEVEL = 0.95


def label_sets(table: str, seed: int) -> dict:
    """The rival is the same rule on the model's own probabilities."""
    vendors, known, (X, y) = real_tables.thirds(*tables.load(table), seed)
    model, results = models.fit_vendor("lightgbm", table, *vendors, seed), {}
    confidences = {"estimate": ms.EstimatedDistance(), "softmax": ms.SoftmaxResponse()}
    for name, confidence in confidences.items():
        clf = ms.SetSizeClassifier(
            FrozenEstimator(model),
            confidence_level=LEVEL,
            confidence=confidence,
            calibration_size=0.5,
            random_state=seed,
        ).fit(*known)
        accepted, sets = clf.accept(X), clf.predict_set(X)
        results |= {
            f"holds the truth, {name}": sets[np.arange(len(y)), y].mean(),
            f"size, {name}": sets.sum(axis=1).mean(),
            f"answered, {name}": accepted.mean(),
            f"wrong answers, {name}": np.mean(accepted & (model.predict(X) != y)),
        }
    return results


def agreement(table: str, seed: int) -> dict:
    vendors, (X_fit, _), (X, y) = real_tables.thirds(*tables.load(table), seed)
    model = models.fit_vendor("forest", table, *vendors, seed)
    predictions = model.predict(X)
    scores = {
        kind: ms.EnsembleAgreement(kind).fit(model, X_fit).score_samples(X)
        for kind in ("epistemic", "aleatoric", "total")
    }
    scores["surrogate"] = lightgbm_rival(X_fit, model.predict(X_fit), X, predictions)
    scores["softmax"] = model.predict_proba(X).max(axis=1)
    return {name: gain(y, predictions, own) for name, own in scores.items()}


def regression(table: str, target: str, tolerance: float, seed: int) -> dict:
    """The rival answers as many rows: those with the smallest predictions."""
    X = tables.load(table)[0]
    y = X.pop(target).to_numpy(float)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    vendors, known, (X, y) = real_tables.thirds(X, y, seed)
    model = LGBMRegressor(verbose=-1, n_jobs=1).fit(*vendors)
    regressor = ms.SelectiveRegressor(
        model.predict,
        max_error=0.1,
        tolerance=tolerance,
        calibration_size=0.5,
        random_state=seed,
    )
    accepted, predictions = regressor.fit(*known).accept(X), model.predict(X)
    off = np.abs(predictions - y) > tolerance
    return {
        "off, all rows": off.mean(),
        "answered": accepted.mean(),
        "off, answers": off[accepted].mean(),
        "off, the smallest predictions": off[
            predictions.argsort()[: accepted.sum()]
        ].mean(),
    }


def over_seeds(function, *args) -> pd.Series:
    return pd.DataFrame([function(*args, seed) for seed in SEEDS]).mean()


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)  # what is rejected is in the tables
    sets = pd.DataFrame({t: over_seeds(label_sets, t) for t in real_tables.SOURCES})
    show(f"Label sets at {LEVEL}", sets.assign(mean=sets.mean(axis=1)))
    gains = pd.DataFrame({t: over_seeds(agreement, t) for t in real_tables.SOURCES})
    shares = (gains / gains.loc["softmax"]).agg(["mean", "median", "min"], axis=1)
    show("Gain share with a forest", shares, 2)
    problems = [("diamonds", "price", 500), ("loans", "total_credit_limit", 100_000)]
    show("At most 10% off", {p[1]: over_seeds(regression, *p) for p in problems})


if __name__ == "__main__":
    main()
