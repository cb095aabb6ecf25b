"""Learning from the labels that turn up in use, and holding the workload."""

import itertools
import tempfile
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib import pyplot as plt
from sklearn.base import clone

import mapie_scce as ms
from mapie_scce.explainers import BoundarySearch

from . import models, real_tables, tables
from .measuring import make_parser, raw_problem, show
from .quality import VENDORS, gain

REVIEWED, MONTHS = 0.15, 6


def biased_labels(table: str, name: str, seed: int) -> dict:
    """Return the gain with each kind of label, for one vendor."""
    warnings.simplefilter("ignore", UserWarning)
    vendors, (X_fit, y_fit), (X, y) = real_tables.thirds(*tables.load(table), seed)
    model, rng = models.fit_vendor(name, table, *vendors, seed), np.random.default_rng(seed)
    base = ms.EstimatedDistance(BoundarySearch(random_state=seed)).fit(model.predict, X_fit)
    scores, said, n = base.score_samples(X_fit), model.predict(X_fit), len(X_fit)
    queue, n_classes = scores <= np.quantile(scores, REVIEWED), y_fit.max() + 1
    mistaken = (y_fit + rng.integers(1, n_classes, n)) % n_classes
    regimes = {
        "the queue": (queue, y_fit),
        "the queue, and 2% at random": (queue | (rng.random(n) < 0.02), y_fit),
        "the queue, and one predicted class": (
            queue | (said == np.bincount(said).argmax()),
            y_fit,
        ),
        "the queue, a fifth wrong": (queue, np.where(rng.random(n) < 0.2, mistaken, y_fit)),
    }
    predictions = model.predict(X)
    gains = {"softmax": gain(y, predictions, model.predict_proba(X).max(axis=1))}
    gains["none"] = gain(y, predictions, base.score_samples(X))
    for regime, (known, labels) in regimes.items():
        learned = ms.OutcomeConfidence(base).fit(
            model.predict, X_fit, np.where(known, labels, np.nan)
        )
        gains[regime] = gain(y, predictions, learned.score_samples(X))
    return {"table": table, "vendor": name, **gains}


def six_months(table: str, name: str, seed: int) -> list[dict]:
    """Return the errors in each month's queue. Reviewers label it, and 2% are spot checks.

    The vendor trains on a quarter of the table. The rest makes seven equal parts: the rows
    that the user starts with, unlabelled, and six months.
    """
    warnings.simplefilter("ignore", UserWarning)
    X, y = tables.load(table)
    order = np.random.default_rng(seed).permutation(len(X))
    vendors, rest = np.split(order, [len(X) // 4])
    start, *months = np.array_split(rest, MONTHS + 1)
    model = models.fit_vendor(name, table, X.iloc[vendors], y[vendors], seed)
    if len(np.unique(model.predict(X.iloc[start]))) == 1:
        print(f"Left out, since it gives every row one label: {table}, {name}, seed {seed}")
        return []
    first = ms.ConformalSelectiveClassifier(
        model.predict,
        coverage=1 - REVIEWED,
        confidence=ms.EstimatedDistance(),
        random_state=seed,
    ).fit(X.iloc[start])
    clf, records = first, []
    with tempfile.TemporaryDirectory() as folder:
        ledger = ms.Ledger(f"{folder}/ledger.db")
        for month, rows in enumerate(months, 1):
            batch, truth = X.iloc[rows], pd.Series(y[rows], X.index[rows])
            wrong, size = (
                model.predict(batch) != truth.to_numpy(),
                round(REVIEWED * len(rows)),
            )
            n_checks = round(0.02 * len(rows))
            tonight = clf.triage(
                batch, capacity=size + n_checks, spot_checks=n_checks, batch=str(month)
            )
            caught = {
                "refitted each month": wrong[~tonight.decisions["accepted"]].sum(),
                "never refitted": wrong[
                    np.argsort(first.score_samples(batch))[:size]
                ].sum(),
                "the vendor's hidden probabilities": wrong[
                    np.argsort(model.predict_proba(batch).max(axis=1))[:size]
                ].sum(),
            }
            records.append(
                {"table": table, "month": month, "errors": wrong.sum(), **caught}
            )
            ledger.record(batch, tonight, model=name)
            ledger.add_verdicts(
                truth[tonight.queue.to_frame().index].to_frame("verdict"),
                reviewer="simulated",
            )
            if month < MONTHS:
                X_past, y_past = ledger.training_data()
                # A capacity needs no threshold, so few rows are set aside for one.
                clf = clone(first).set_params(
                    confidence=ms.OutcomeConfidence(), calibration_size=20
                )
                clf.fit(
                    pd.concat([X.iloc[start], X_past]), [None] * len(start) + list(y_past)
                )
    return records


def own_model(table: str, seed: int) -> dict:
    """Return the error of the surest 85%, for a LightGBM that we fit on two thirds."""
    warnings.simplefilter("ignore", UserWarning)
    first, second, (X, y) = real_tables.thirds(*tables.load(table), seed)
    known = pd.concat([first[0], second[0]]), np.append(first[1], second[1])
    model = models.fit_vendor("lightgbm", table, *known, seed)

    def error(predictions, scores):
        return np.mean((predictions != y)[np.argsort(-scores)[: round(0.85 * len(y))]])

    results = {
        "own probabilities, all rows": error(
            model.predict(X), model.predict_proba(X).max(axis=1)
        )
    }
    outcomes = {
        "confidence": ms.OutcomeConfidence(),
        "coverage": 0.85,
        "random_state": seed,
    }
    for name, clf in {
        "OutcomeConfidence, cv=3": ms.PercentileSelectiveClassifier(
            clone(model), cv=3, **outcomes
        ),
        "PlugInRule": ms.PlugInRule(clone(model), coverage=0.85, random_state=seed),
        "OutcomeConfidence": ms.ConformalSelectiveClassifier(clone(model), **outcomes),
    }.items():
        decisions = clf.fit(*known).decide(X)
        results[name] = error(
            decisions["prediction"].to_numpy(), decisions["confidence"].to_numpy()
        )
    return {"table": table, **results}


def adapting(folder) -> dict:
    """Thirty nights of Adult, shifted toward the married, whom the model finds harder."""
    model, (X_fit, y_fit), (X, _) = raw_problem("adult", folder)
    clf = ms.ConformalSelectiveClassifier(
        model.predict,
        coverage=1 - REVIEWED,
        confidence=ms.EstimatedDistance(),
        random_state=0,
    ).fit(X_fit, y_fit)
    weights, results = 1 + 3 * (X["marital_status"] == "Married-civ-spouse"), {}
    for size, adapt in itertools.product((20, 200, 2000), (False, True)):
        monitor = ms.Monitor(clf, adapt=adapt)
        for night in range(30):
            batch = X.sample(size, weights=weights, replace=True, random_state=night)
            monitor.update(batch, monitor.clf.decide(batch).assign(batch=str(night)))
        history = monitor.history
        results[f"{size} rows, adapt={adapt}"] = {
            "review share": history["review_rate"].mean(),
            "nights with an alarm": (~history["ok"]).sum(),
        }
    return results


def plot_months(shares: pd.DataFrame, path: str) -> None:
    ax = shares.plot(style=["o-", "s--", "k:"], figsize=(7, 4), xlabel="Month")
    ax.set(ylabel="Share of the model's errors in a 15% queue")
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.spines[["right", "top"]].set_visible(False)
    plt.savefig(path, dpi=130, bbox_inches="tight")


def main() -> None:
    parts = ["labels", "months", "own", "adapt"]
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4])
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--image", default="months.png")
    args = parser.parse_args()
    cells = list(itertools.product(real_tables.SOURCES, VENDORS, args.seeds))

    def run(function, cells):
        return Parallel(args.jobs)(delayed(function)(*cell) for cell in cells)

    if "labels" in args.parts:
        means = pd.DataFrame(run(biased_labels, cells)).groupby(["table", "vendor"]).mean()
        shares = means.div(means.pop("softmax"), axis=0)
        changes = (
            shares.sub(shares["none"], axis=0)
            .agg(["mean", "min"])
            .add_suffix(" change", axis=0)
        )
        show(
            "Gain share, by what has a label",
            pd.concat([shares.agg(["mean", "min"]), changes]).T,
        )
    if "own" in args.parts:
        errors = pd.DataFrame(
            run(own_model, itertools.product(real_tables.SOURCES, args.seeds))
        )
        errors = errors.groupby("table").mean()
        show("Error at 85% coverage", pd.concat([errors, errors.agg(["mean"])]), 4)
    if "months" in args.parts:
        records = pd.DataFrame(itertools.chain(*run(six_months, cells)))
        totals = records.groupby(["table", "month"]).sum()
        shares = totals.div(totals.pop("errors"), axis=0)
        show("Errors caught, by month", shares.groupby("month").mean())
        show("In the last three months", shares.query("month > 3").groupby("table").mean())
        plot_months(shares.groupby("month").mean(), args.image)
    if "adapt" in args.parts:
        show("Shifted Adult", pd.DataFrame(adapting(args.data)).T)


if __name__ == "__main__":
    main()
