"""A vendor's model over HTTP: concurrency, the cache, and scores and grades."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import mapie_scce as ms
from tests.vendor import Server

from . import models, real_tables, tables
from .measuring import make_parser, show, timed
from .quality import gain, lightgbm_rival


def concurrency(X: pd.DataFrame) -> dict:
    with Server(lambda X: np.zeros(len(X), int), latency=0.02) as server:
        return {
            n: timed(
                ms.RemoteModel(server.client, batch_size=50, concurrency=n).predict, X
            )[1]
            for n in (1, 8)
        }


def cache(X: pd.DataFrame) -> dict:
    X = X.sample(1_000_000, replace=True, random_state=0).assign(id=range(1_000_000))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vendor.db"
        vendor = ms.RemoteModel(lambda X: X["age"] > 40, batch_size=50_000, cache=path)
        vendor.predict(X)
        rates = {
            f"rows per second, {n:,} at a time": n / timed(vendor.predict, X[:n])[1]
            for n in (20_000, 1_000_000)
        }
        assert vendor.n_queries_ == len(X)
        return rates | {"MB": path.stat().st_size / 1e6}


def gains(table: str, folder: Path | None, seed: int) -> dict:
    """The vendor gives whole points, or five grades; the policy cuts at even odds."""
    vendors, (X_fit, _), (X, y) = real_tables.thirds(*tables.load(table, folder), seed)
    model = models.fit_vendor("lightgbm", table, *vendors, seed)

    def points(X):
        return np.floor(600 + 40 * model.predict(X, raw_score=True))

    def grades(X):
        return np.digitize(points(X), [480, 540, 600, 660])

    predictions = model.predict(X)
    scores = {
        "softmax": model.predict_proba(X).max(axis=1),
        "surrogate": lightgbm_rival(X_fit, model.predict(X_fit), X, predictions),
        "the grade alone": np.abs(grades(X) - 2.5),
    }
    policies = {
        "points": ms.ScoreModel(points, [600]),
        "grades": ms.ScoreModel(grades, [3], order=range(5)),
    }
    for name, policy in policies.items():
        confidence = ms.ScoreMargin(ms.explainers.BoundarySearch(random_state=seed))
        scores[f"ScoreMargin, {name}"] = confidence.fit(policy, X_fit).score_samples(X)
    return {name: gain(y, predictions, own) for name, own in scores.items()}


def main() -> None:
    folder = make_parser(__doc__).parse_args().data
    X = tables.load("adult", folder)[0]
    show(
        "5,000 rows in requests of 50, at 20 ms",
        {"seconds": concurrency(X[["age"]][:5000])},
        2,
    )
    show("A cache of a million rows", {"value": cache(X)}, 0)
    shares = {}
    for table in ("adult", "german", "mortgages", "email", "spam7"):
        means = pd.DataFrame([gains(table, folder, seed) for seed in (3, 4)]).mean()
        shares[table] = means / means["softmax"]
    show("Gain share", shares, 2)


if __name__ == "__main__":
    main()
