"""Gain share of each confidence, beside two cheap rivals; and known boundaries."""

import itertools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from lightgbm import LGBMClassifier
from scipy.stats import spearmanr
from sklearn.model_selection import train_test_split

import mapie_scce as ms
from mapie_scce.explainers import BoundarySearch
from mapie_scce.metrics import risk_coverage_curve

from . import models, real_tables, tables
from .measuring import Metered, make_parser, show

VENDORS = ("lightgbm", "mlp", "forest")
SIGNED_DISTANCES = {
    "xor": lambda X: np.sign(X[:, 0] * X[:, 1]) * np.abs(X[:, :2]).min(axis=1),
    "ring": lambda X: np.hypot(X[:, 0], X[:, 1]) - 1.2,
    "plane": lambda X: X[:, 0] + 2 * X[:, 1] - X[:, 2],
}


def gain(y, predictions, confidence) -> float:
    """Return the error less its mean over coverages from one half to all."""
    risk = risk_coverage_curve(y, predictions, confidence)[1]
    return risk[-1] - risk[len(risk) // 2 :].mean()


def lightgbm_rival(X_fit, labels, X, predictions) -> np.ndarray:
    """Train default LightGBM on these labels; return its probability of each prediction."""
    both = pd.concat([X_fit, X])
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    rival = LGBMClassifier(verbose=-1, n_jobs=1).fit(both[: len(X_fit)], labels)
    own = predictions[:, None] == rival.classes_
    return (rival.predict_proba(both[len(X_fit) :]) * own).sum(axis=1)


def confidences(y_fit: np.ndarray, seed: int) -> dict:
    def estimate(**options):
        return ms.EstimatedDistance(BoundarySearch(random_state=seed, **options))

    def first(count):
        return np.where(np.arange(len(y_fit)) < count, y_fit, np.nan)

    return {
        "CounterfactualDistance": [
            ms.CounterfactualDistance(BoundarySearch(random_state=seed))
        ],
        "EstimatedDistance": [estimate()],
        "the same, 9,000 made up": [estimate(fit_queries=len(y_fit) + 9000)],
        "OutcomeConfidence": [ms.OutcomeConfidence(estimate()), y_fit],
        "the same, 300 labels": [ms.OutcomeConfidence(estimate()), first(300)],
        "the same, 50 labels": [ms.OutcomeConfidence(estimate()), first(50)],
        "EstimatedDistance, real rows only": [estimate()],
        "OutcomeConfidence, real rows only": [ms.OutcomeConfidence(estimate()), y_fit],
    }


def real_cell(table: str, name: str, seed: int, methods: list[str]) -> list[dict]:
    warnings.simplefilter("ignore", UserWarning)  # 50 labels may hold no error
    vendors, (X_fit, y_fit), (X, y) = real_tables.thirds(*tables.load(table), seed)
    model = models.fit_vendor(name, table, *vendors, seed)
    predictions, vendor = model.predict(X), Metered(model)
    results = {
        "surrogate": (lightgbm_rival(X_fit, model.predict(X_fit), X, predictions), 0, 1),
        "own model": (lightgbm_rival(X_fit, y_fit, X, predictions), 0, 1),
    }
    for method, (confidence, *labels) in confidences(y_fit, seed).items():
        if methods and not any(word in method for word in methods):
            continue
        vendor.reset()
        box = ms.BlackBox(vendor, real_rows_only="real rows only" in method)
        confidence.fit(box, X_fit, *labels)
        at_fit, scores = vendor.rows, confidence.score_samples(X)
        results[method] = scores, at_fit - len(X_fit), (vendor.rows - at_fit) / len(X)
    cell = {"table": table, "model": name}
    cell["softmax"] = gain(y, predictions, model.predict_proba(X).max(axis=1))
    return [
        cell
        | {
            "method": method,
            "gain": gain(y, predictions, scores),
            "at fit, beyond its rows": at_fit,
            "per row": per_row,
        }
        for method, (scores, at_fit, per_row) in results.items()
    ]


def paper_cell(table: str, name: str, seed: int, folder: Path | None) -> list[dict]:
    """Half of the rows, 1,500 at most, are the test. The model has seen the others."""
    X, y = tables.load(table, folder)
    X_train, X, y_train, y = train_test_split(
        X, y, test_size=min(len(X) // 2, 1500), stratify=y, random_state=seed
    )
    model = models.fit_model(name, table, X_train, y_train, seed)
    predictions = model.predict(X)
    scores = {
        "surrogate": lightgbm_rival(X_train, model.predict(X_train), X, predictions),
        "CounterfactualDistance": default_scores(model.predict, X_train, X, seed),
    }
    cell = {"table": table, "model": name}
    cell["softmax"] = gain(y, predictions, model.predict_proba(X).max(axis=1))
    return [
        cell | {"method": m, "gain": gain(y, predictions, s)} for m, s in scores.items()
    ]


def default_scores(predict, X_reference, X, seed):
    confidence = ms.CounterfactualDistance(BoundarySearch(random_state=seed))
    return confidence.fit(predict, X_reference).score_samples(X)


def rank_correlation(shape: str, seed: int) -> float:
    signed, rng = SIGNED_DISTANCES[shape], np.random.default_rng(seed)
    X_reference, X = rng.normal(size=(2000, 10)), rng.normal(size=(1000, 10))
    scores = default_scores(lambda X: signed(X) > 0, X_reference, X, seed)
    return spearmanr(scores, np.abs(signed(X)))[0]


def report(title: str, cells: list[list[dict]]) -> None:
    records = pd.DataFrame([record for cell in cells for record in cell])
    means = records.groupby(["method", "table", "model"], sort=False).mean()
    shares = means.pop("gain") / means.pop("softmax")
    summary = shares.groupby("method", sort=False).agg(["mean", "median", "min"])
    show(f"Gain share and queries, {title}", summary.join(means.groupby("method").mean()))
    show("By table", shares.groupby(["method", "table"], sort=False).mean().unstack(), 2)
    print("\nWorst cells:", *shares.groupby("method", sort=False).idxmin(), sep="\n")


def main() -> None:
    parts = ["real", "paper", "shapes"]
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4])
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--methods", nargs="+", help="parts of their names")
    args = parser.parse_args()
    parallel = Parallel(args.jobs, verbose=10)
    if "real" in args.parts:
        cells = itertools.product(real_tables.SOURCES, VENDORS, args.seeds, [args.methods])
        report("real tables", parallel(delayed(real_cell)(*cell) for cell in cells))
    if "paper" in args.parts:
        cells = itertools.product(tables.PAPER, models.MODELS, args.seeds, [args.data])
        report("the paper's tables", parallel(delayed(paper_cell)(*cell) for cell in cells))
    if "shapes" in args.parts:
        correlations = {
            shape: parallel(delayed(rank_correlation)(shape, seed) for seed in args.seeds)
            for shape in SIGNED_DISTANCES
        }
        show("Rank correlation", pd.DataFrame(correlations).agg(["mean", "min"]))


if __name__ == "__main__":
    main()
