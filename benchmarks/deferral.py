"""What happens after "I don't know". The expert here is simulated."""

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

import mapie_scce as ms

from . import models, real_tables, tables
from .measuring import make_parser, raw_problem, show
from .quality import VENDORS


def cascade(folder) -> dict:
    costly, (X_fit, y_fit), (X, y) = raw_problem("adult", folder)
    cheap = clone(costly).set_params(lgbmclassifier=LogisticRegression(max_iter=1000))
    first = ms.ConformalSelectiveClassifier(cheap, coverage=0.6, random_state=0)
    team = ms.CascadeClassifier(first, costly.predict).fit(X_fit, y_fit)
    low, high = np.mean(team.selective_.predict(X) == y), costly.score(X, y)
    both = team.score(X, y)
    return {
        "logistic": low,
        "LightGBM": high,
        "cascade": both,
        "coverage": np.mean(team.route(X) == 0),
        "share of the gap": (both - low) / (high - low),
    }


def dynamic_selection(table: str, seed: int = 0) -> dict:
    """Choose among three vendors' models. The rival takes the best on the user's rows."""
    vendors, known, test = real_tables.thirds(*tables.load(table), seed)
    trained = [models.fit_vendor(name, table, *vendors, seed) for name in VENDORS]
    best = max(trained, key=lambda model: model.score(*known))
    votes = np.mean([model.predict_proba(test[0]) for model in trained], axis=0)
    results = {
        "best single model": best.score(*test),
        "mean probability": np.mean(votes.argmax(axis=1) == test[1]),
    }
    for name, options in {
        "neighbors": {},
        "clusters": {"competence": "clusters"},
        "confidence": {"competence": "confidence"},
        "outcomes": {"competence": "confidence", "confidence": ms.OutcomeConfidence()},
    }.items():
        selector = ms.DynamicSelectionClassifier(
            [model.predict for model in trained], calibration_size=0.75, **options
        )
        results[name] = selector.fit(*known).score(*test)
    return results | {"oracle": selector.oracle_score(*test)}


def simulated_expert(folder) -> dict:
    """Right 95% of the time on married people, where the model is weak; else 70%."""
    model, (X_fit, y_fit), (X, y) = raw_problem("adult", folder)
    rng = np.random.default_rng(0)

    def answers(X, y):
        skill = np.where(X["marital_status"] == "Married-civ-spouse", 0.95, 0.7)
        wrong = np.where(y == model.classes_[0], *model.classes_[::-1])
        return np.where(rng.random(len(y)) < skill, y, wrong)

    known = np.where(rng.random(len(y_fit)) < 0.3, answers(X_fit, y_fit), None)
    expert, predictions = answers(X, y), model.predict(X)
    team = ms.DeferringClassifier(model.predict).fit(X_fit, y_fit, expert=known)
    plain = ms.ConformalSelectiveClassifier(model.predict, random_state=0).fit(X_fit)
    confidence = plain.score_samples(X)
    on_confidence = [
        np.mean(np.where(confidence >= threshold, predictions, expert) == y)
        for threshold in np.quantile(confidence, np.linspace(0, 1, 51))
    ]
    return {
        "model": np.mean(predictions == y),
        "expert": np.mean(expert == y),
        "confidence alone, at its best rate": max(on_confidence),
        "team": team.score(X, y, expert=expert),
        "share deferred": team.defer(X).mean(),
    }


def probabilities(table: str, folder, seed: int) -> dict:
    model, (X_fit, y_fit), (X, y) = raw_problem(table, folder, seed)
    margins = ms.CounterfactualMarginClassifier(model.predict).fit(X_fit)
    calibrated = CalibratedClassifierCV(FrozenEstimator(margins), ensemble=False, cv=2)
    both = {"hidden": model, "recovered": calibrated.fit(X_fit, y_fit)}
    scores = {name: estimator.predict_proba(X)[:, 1] for name, estimator in both.items()}
    return {
        f"{metric_name}, {name}": metric(y == model.classes_[1], values)
        for metric_name, metric in [("AUC", roc_auc_score), ("Brier", brier_score_loss)]
        for name, values in scores.items()
    }


def main() -> None:
    folder = make_parser(__doc__).parse_args().data
    show("Cascade on Adult", {"value": cascade(folder)})
    accuracy = pd.DataFrame({t: dynamic_selection(t) for t in real_tables.SOURCES})
    show("Dynamic selection", accuracy.assign(mean=accuracy.mean(axis=1)))
    show("A simulated expert on Adult", {"value": simulated_expert(folder)})
    recovered = {
        table: pd.DataFrame(
            [probabilities(table, folder, s) for s in range(n_seeds)]
        ).mean()
        for table, n_seeds in [("adult", 1), ("german", 5)]
    }
    show("Probabilities from labels", recovered)


if __name__ == "__main__":
    main()
