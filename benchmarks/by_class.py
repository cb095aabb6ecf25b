"""Prediction sets and caps on a rare class, on real tables, beside the cheapest rivals."""

import itertools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin

import mapie_scce as ms

from . import models, real_tables, tables
from .measuring import make_parser, show

LEVEL = 0.9
MAX_MISSED = 0.15
N_CALIBRATIONS = 200
MANY_CLASSES = ("loans", "diamonds", "chile")
TWO_CLASSES = ("mortgages", "caravan", "email", "spam7", "adult")
VENDORS = ("lightgbm", "mlp")
HIDDEN = "the hidden probabilities"


class Stored(ms.BaseConfidence):
    """Reads a confidence that was worked out beforehand, from the first column."""

    def fit(self, model, X_reference):
        return self

    def score_samples(self, X):
        return X[:, 0]


def stored_prediction(X: np.ndarray) -> np.ndarray:
    return X[:, 1].astype(int)


class AllClasses(ClassifierMixin, BaseEstimator):
    """Gives a rival a column for every class, even one that it never saw."""

    def __init__(self, model, n_classes: int) -> None:
        self.model = model
        self.n_classes = n_classes
        self.classes_ = np.arange(n_classes)

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)

    def predict_proba(self, X):
        probabilities = np.zeros((len(X), self.n_classes))
        probabilities[:, self.model.classes_] = self.model.predict_proba(X)
        return probabilities


def rivals(table: str, model, X: pd.DataFrame, y: np.ndarray, seed: int) -> dict:
    """Return the models whose probabilities one could use instead of us."""
    targets = {"the surrogate": model.predict(X), "your own model": y}
    fitted = {HIDDEN: model}
    for name, target in targets.items():
        if len(np.unique(target)) > 1:
            defaults = {"max_depth": -1, "learning_rate": 0.1}
            fitted[name] = models.fit_model("lightgbm", table, X, target, seed, **defaults)
    return {name: AllClasses(rival, y.max() + 1) for name, rival in fitted.items()}


def lac_sets(known: np.ndarray, y: np.ndarray, new: np.ndarray, by_class: bool):
    """Return the classes whose probability is high enough, by row of `new`."""
    scores = 1 - known[np.arange(len(y)), y]
    quantiles = []
    for label in range(new.shape[1]):
        own = np.append(np.sort(scores[y == label] if by_class else scores), np.inf)
        quantiles.append(own[int(np.ceil(LEVEL * len(own) - 1e-9)) - 1])
    return 1 - new <= quantiles


def measure_sets(table: str, vendor: str, seed: int) -> list[dict]:
    warnings.simplefilter("ignore", UserWarning)
    vendors, (X_user, y_user), (X, y) = real_tables.thirds(*tables.load(table), seed)
    model = models.fit_vendor(vendor, table, *vendors, seed)
    n_fit = 2 * len(y_user) // 3
    X_fit, X_known = X_user[:n_fit], X_user[n_fit:]
    y_fit, y_known = y_user[:n_fit], y_user[n_fit:]

    sets = {}
    for name, rival in rivals(table, model, X_fit, y_fit, seed).items():
        known, new = rival.predict_proba(X_known), rival.predict_proba(X)
        for by_class in False, True:
            sets[name, by_class] = lac_sets(known, y_known, new, by_class)
    box = ms.BlackBox(model.predict, classes=model.classes_)
    ours = {
        "EstimatedDistance": {"confidence": ms.EstimatedDistance()},
        "OutcomeConfidence": {"y_reference": y_fit},
    }
    for name, options in ours.items():
        score = ms.CounterfactualMarginScore(X_fit, random_state=seed, **options)
        mapie = SplitConformalClassifier(box, LEVEL, score).conformalize(X_known, y_known)
        for score.by_class in False, True:
            sets[name, score.by_class] = mapie.predict_set(X)[1][:, :, 0]

    records = []
    for (name, by_class), own in sets.items():
        is_held = pd.Series(own[np.arange(len(y)), y])
        records.append(
            {"table": table, "score": name, "by_class": by_class}
            | {"size": own.sum(axis=1).mean(), "coverage": is_held.mean()}
            | {"worst class": is_held.groupby(y).mean().min()}
            | {f"class {k}": held for k, held in is_held.groupby(y).mean().items()}
        )
    return records


def load_with_rare_class(table: str, folder: Path | None) -> tuple:
    """Return a table whose rarer label is 1. Adult is cut down to 5% of those."""
    X, y = tables.load(table, folder)
    y = (y == np.bincount(y).argmin()).astype(int)
    if table != "adult":
        return X, y
    is_kept = (y == 0) | (np.cumsum(y) <= np.sum(y == 0) / 19)
    return X[is_kept], y[is_kept]


def certify_often(scores, predictions, y, seed: int, **caps) -> dict:
    """Calibrate on draws from these rows, and judge each certificate on them all."""
    rng = np.random.default_rng(seed)
    rows = np.column_stack([scores, predictions, np.arange(len(y))])
    model = ms.BlackBox(stored_prediction, classes=[0, 1])
    clf = ms.RiskControlledClassifier(
        model, confidence=Stored(), calibration_size=0, **caps
    )
    clf.fit(rows[:2] - [0, 0, 0.5], [0, 1])
    reviewed, failed = [], []
    for _ in range(N_CALIBRATIONS):
        drawn = rng.integers(len(y), size=len(y))
        sample = np.column_stack([rows[drawn, :2], rng.random(len(y))])
        accepted = clf.calibrate(sample, y[drawn]).accept(rows)
        is_wrong = accepted & (predictions != y)
        has_failed = is_wrong[y == 1].mean() > MAX_MISSED
        for label, cap in caps.get("max_error", {}).items():
            answers = accepted & (predictions == label)
            has_failed |= is_wrong[answers].sum() > cap * answers.sum()
        reviewed.append(1 - accepted.mean())
        failed.append(has_failed)
    return {"reviewed": np.mean(reviewed), "failed": np.mean(failed)}


def measure_caps(table: str, vendor: str, seed: int, folder: Path | None) -> list[dict]:
    warnings.simplefilter("ignore", UserWarning)
    parts = real_tables.thirds(*load_with_rare_class(table, folder), seed)
    vendors, (X_fit, y_fit), (X, y) = parts
    model = models.fit_vendor(vendor, table, *vendors, seed)
    if len(np.unique(model.predict(X_fit))) == 1:
        print(f"Left out, since it gives every row one label: {table}, {vendor}, {seed}")
        return []
    predictions = model.predict(X)
    scores = {
        name: rival.predict_proba(X)[np.arange(len(y)), predictions]
        for name, rival in rivals(table, model, X_fit, y_fit, seed).items()
    }
    for confidence in ms.EstimatedDistance(), ms.OutcomeConfidence():
        clf = ms.ConformalSelectiveClassifier(
            model.predict, confidence=confidence, calibration_size=0, random_state=seed
        )
        scores[type(confidence).__name__] = clf.fit(X_fit, y_fit).score_samples(X)
    missed = {"max_missed": {1: MAX_MISSED}}
    records = [
        {"table": table, "score": name} | certify_often(own, predictions, y, seed, **missed)
        for name, own in scores.items()
    ]
    both = certify_often(
        scores["OutcomeConfidence"], predictions, y, seed, **missed, max_error={1: 0.3}
    )
    return [*records, {"table": table, "score": "OutcomeConfidence, two caps"} | both]


def show_sets(records: pd.DataFrame) -> None:
    for by_class, own in records.groupby("by_class"):
        sizes = own.pivot_table("size", "score", "table")
        ratios = sizes / sizes.loc[HIDDEN]
        summary = own.groupby("score")[["coverage", "worst class"]].mean()
        show(f"Size, by_class={by_class}", sizes, 2)
        table = ratios.assign(mean=ratios.mean(axis=1)).join(summary)
        show(f"Over {HIDDEN}, by_class={by_class}", table)
    own = records.query("by_class and score == 'OutcomeConfidence'")
    by_table = own.filter(regex="^table|^class ").groupby("table").mean()
    show("Coverage of each class, with outcomes and by_class", by_table)


def show_caps(records: pd.DataFrame) -> None:
    for figure in "reviewed", "failed":
        shares = records.pivot_table(figure, "score", "table")
        show(f"Share {figure}", shares.assign(mean=shares.mean(axis=1)))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--parts", nargs="+", default=["sets", "caps"])
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()

    def run(function, names, *options) -> pd.DataFrame:
        cells = itertools.product(names, VENDORS, args.seeds)
        results = Parallel(args.jobs)(delayed(function)(*cell, *options) for cell in cells)
        return pd.DataFrame(itertools.chain(*results))

    if "sets" in args.parts:
        show_sets(run(measure_sets, MANY_CLASSES))
    if "caps" in args.parts:
        show_caps(run(measure_caps, TWO_CLASSES, args.data))


if __name__ == "__main__":
    main()
