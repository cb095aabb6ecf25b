"""The quality of the default confidence, as gain share and against known boundaries."""

from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import spearmanr
from sklearn.model_selection import train_test_split

from mapie_scce import CounterfactualDistance
from mapie_scce.explainers import BoundarySearch
from mapie_scce.metrics import risk_coverage_curve

from . import models, tables
from .measuring import make_parser, show

SIGNED_DISTANCES = {
    "xor": lambda X: np.sign(X[:, 0] * X[:, 1]) * np.abs(X[:, :2]).min(axis=1),
    "ring": lambda X: np.hypot(X[:, 0], X[:, 1]) - 1.2,
    "plane": lambda X: X[:, 0] + 2 * X[:, 1] - X[:, 2],
}
SETS = {
    "paper": tables.PAPER,
    "development": tables.DEVELOPMENT,
    "held_out": tables.HELD_OUT,
}


def default_scores(predict, X_reference, X, seed):
    confidence = CounterfactualDistance(BoundarySearch(random_state=seed))
    return confidence.fit(predict, X_reference).score_samples(X)


def gain(y, predictions, confidence) -> float:
    """Return the error less its mean over coverages from one half to all."""
    risk = risk_coverage_curve(y, predictions, confidence)[1]
    return risk[-1] - risk[len(risk) // 2 :].mean()


def measure_cell(table: str, name: str, seed: int, folder: Path | None) -> dict:
    X, y = tables.load(table, folder)
    X_train, X, y_train, y = train_test_split(
        X, y, test_size=min(len(X) // 2, 1500), stratify=y, random_state=seed
    )
    model = models.fit_model(name, table, X_train, y_train, seed)
    predictions = model.predict(X)
    return {
        "table": table,
        "model": name,
        "ours": gain(y, predictions, default_scores(model.predict, X_train, X, seed)),
        "softmax": gain(y, predictions, model.predict_proba(X).max(axis=1)),
    }


def rank_correlation(shape: str, seed: int) -> float:
    signed, rng = SIGNED_DISTANCES[shape], np.random.default_rng(seed)
    X_reference, X = rng.normal(size=(2000, 10)), rng.normal(size=(1000, 10))
    scores = default_scores(lambda X: signed(X) > 0, X_reference, X, seed)
    return spearmanr(scores, np.abs(signed(X)))[0]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS))
    args, parallel = parser.parse_args(), Parallel(-1)
    for title in args.sets:
        cells = parallel(
            delayed(measure_cell)(table, name, seed, args.data)
            for table in SETS[title]
            for name in models.MODELS
            for seed in range(args.seeds)
        )
        means = pd.DataFrame(cells).groupby(["table", "model"], sort=False).mean()
        shares = means["ours"] / means["softmax"]
        summary = f"mean {shares.mean():.3f}, least {shares.min():.3f}"
        show(f"Gain share, {title}: {summary}", shares.unstack(sort=False), 2)
    correlations = {
        shape: parallel(
            delayed(rank_correlation)(shape, seed) for seed in range(args.seeds)
        )
        for shape in SIGNED_DISTANCES
    }
    show("Rank correlation", pd.DataFrame(correlations).agg(["mean", "min"]))


if __name__ == "__main__":
    main()
