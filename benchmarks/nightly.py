"""The nightly job: its time, queries and memory, and the cost that its queue catches."""

import functools

import numpy as np
import pandas as pd

import mapie_scce as ms

from . import models, real_tables, tables
from .measuring import Metered, make_parser, raw_problem, show, timed
from .quality import lightgbm_rival
from .speed import peak_megabytes

CONFIDENCES = (ms.CounterfactualDistance(), ms.EstimatedDistance(), ms.OutcomeConfidence())
REVIEWED = 0.15
COSTS = np.array([[0, 1], [5, 0]])  # lending to a defaulter costs five times a refusal


def on_adult(folder) -> None:
    model, known, (X, _) = raw_problem("adult", folder)
    results, memory = {}, {}
    for confidence in CONFIDENCES:
        vendor, name = Metered(model), type(confidence).__name__
        clf = ms.ConformalSelectiveClassifier(
            vendor, coverage=1 - REVIEWED, confidence=confidence, random_state=0
        )
        result = {"fit, s": timed(clf.fit, *known)[1], "fit, queries": vendor.rows}
        for method in (clf.decide, clf.accept, clf.triage):
            vendor.reset()
            seconds = timed(method, X)[1]
            result[f"{method.__name__}, queries per row"] = vendor.rows / len(X)
            result[f"{method.__name__}, rows per second"] = len(X) / seconds
        # In turns, so that a slow spell of the machine falls on both.
        turns = [[timed(f, X)[1] for f in (clf.decide, model.predict)] for _ in range(9)]
        result["decide, time over plain predict"] = np.median(
            np.divide(*np.transpose(turns))
        )
        result["decide, one row, ms"] = 1e3 * np.median(
            [timed(clf.decide, X[i : i + 1])[1] for i in range(21)]
        )
        results[name] = result
        if name == "EstimatedDistance":
            for size in (250_000, 1_000_000):
                large = X.sample(size, replace=True, random_state=0)
                triage = functools.partial(clf.triage, capacity=300)
                tonight, seconds = timed(triage, large)
                memory[size] = {
                    "seconds": seconds,
                    "peak MB": peak_megabytes(triage, large),
                    "MB of decisions": tonight.decisions.memory_usage().sum() / 1e6,
                }
    show("Adult", results, 2)
    show("triage, capacity=300", memory, 1)


def cost_caught(folder, seed: int) -> dict:
    X, y = tables.load("german", folder)
    vendors, known, (X, y) = real_tables.thirds(X, y, seed)
    model = models.fit_model("lightgbm", "german", *vendors, seed)
    amount = next(column for column in X if "amount" in column)
    predictions, size = model.predict(X), round(REVIEWED * len(X))
    costs = COSTS[y, predictions] * X[amount].to_numpy()
    stakes = COSTS[1 - predictions, predictions] * X[amount].to_numpy()
    rivals = {
        "softmax": model.predict_proba(X).max(axis=1),
        "the largest stakes": -stakes,
        "own model, by expected cost": (lightgbm_rival(*known, X, predictions) - 1)
        * stakes,
    }
    caught = {name: costs[np.argsort(s)[:size]].sum() for name, s in rivals.items()}
    for confidence in (
        *CONFIDENCES[:2],
        ms.OutcomeConfidence(error_costs=COSTS, exposure=amount),
    ):
        clf = ms.ConformalSelectiveClassifier(
            model.predict, confidence=confidence, random_state=seed
        )
        decisions = clf.fit(*known).triage(X, capacity=size).decisions
        caught[type(confidence).__name__] = costs[~decisions["accepted"]].sum()
    return {name: cost / costs.sum() for name, cost in caught.items()}


def main() -> None:
    folder = make_parser(__doc__).parse_args().data
    on_adult(folder)
    shares = pd.DataFrame([cost_caught(folder, seed) for seed in range(10)])
    show("Error cost in a 15% queue, German Credit", shares.agg(["mean", "min"]).T)


if __name__ == "__main__":
    main()
