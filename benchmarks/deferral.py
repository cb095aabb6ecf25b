"""What happens after "I don't know". The expert here is simulated."""

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.tree import DecisionTreeClassifier

import mapie_scce as ms

from .measuring import make_parser, raw_problem, show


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


def dynamic_selection() -> dict:
    """The boundary is an oblique plane on the left, and a staircase on the right."""
    X = np.random.default_rng(0).uniform(-1, 1, (8000, 3))
    left = X[:, 0] < 0
    y = np.where(left, X[:, 1] + X[:, 2] > 0, (X[:, 1] > 0.3) == (X[:, 2] > -0.3))
    specialists = [
        FrozenEstimator(model.fit(X[:2000][own[:2000]], y[:2000][own[:2000]]))
        for model, own in [
            (LogisticRegression(), left),
            (DecisionTreeClassifier(random_state=0), ~left),
        ]
    ]
    X_fit, y_fit, X, y = X[2000:6000], y[2000:6000], X[6000:], y[6000:]
    results = {f"model {i}": model.score(X, y) for i, model in enumerate(specialists)}
    for competence in ("neighbors", "clusters", "confidence"):
        selector = ms.DynamicSelectionClassifier(specialists, competence=competence)
        results[competence] = selector.fit(X_fit, y_fit).score(X, y)
    return results | {"oracle": selector.oracle_score(X, y)}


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


def regression() -> dict:
    rng = np.random.default_rng(0)
    X = rng.random((8000, 4))
    y = np.sin(6 * X[:, 0]) + rng.normal(size=8000) * (0.1 + X[:, 1])
    results = {}
    for coverage in (1.0, 0.8, 0.6, 0.4):
        regressor = ms.SelectiveRegressor(
            HistGradientBoostingRegressor(random_state=0), coverage=coverage
        )
        decisions = regressor.fit(X[:4000], y[:4000]).decide(X[4000:])
        errors = (decisions["prediction"] - y[4000:])[decisions["accepted"]]
        results[coverage] = {
            "achieved": decisions["accepted"].mean(),
            "MSE": np.mean(errors**2),
        }
    return results


def main() -> None:
    folder = make_parser(__doc__).parse_args().data
    show("Cascade on Adult", {"value": cascade(folder)})
    show("Dynamic selection", {"accuracy": dynamic_selection()})
    show("A simulated expert on Adult", {"value": simulated_expert(folder)})
    recovered = {
        table: pd.DataFrame(
            [probabilities(table, folder, s) for s in range(n_seeds)]
        ).mean()
        for table, n_seeds in [("adult", 3), ("german", 10)]
    }
    show("Probabilities from labels", recovered)
    show("Selective regression", regression())


if __name__ == "__main__":
    main()
