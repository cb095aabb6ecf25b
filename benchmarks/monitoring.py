"""The monitor: its false alarms, the changes that it catches, and what it costs."""

import copy
import functools
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import mapie_scce as ms
from mapie_scce.explainers import BoundarySearch

from . import models, real_tables, tables
from .measuring import REPEATS, make_parser, show, timed

QUIET_TABLES = ("moons", "adult", "mortgages", "chile", "spam7")
# A column to raise by two, one to rescale and to lose, and one to get a new category.
COLUMNS = {
    "loans": ("interest_rate", "annual_income", "loan_purpose"),
    "adult": ("age", "hours_per_week", "occupation"),
}
BATCH = 2_000


class Population:
    """A vendor's model, and the rest of its table to draw rows from, with replacement."""

    def __init__(self, table: str, folder: Path | None) -> None:
        X, y = tables.load(table, folder)
        self.table, self.read = table, X.columns
        if table == "loans":  # the rate gives the grade away, so the model does not read it
            X = X.assign(interest_rate=real_tables.read("loans")["interest_rate"])
        self.seen, *others = real_tables.thirds(X, y, seed=0)
        self.X = pd.concat([X for X, _ in others], ignore_index=True)
        self.y = np.concatenate([y for _, y in others])
        self.predict = self.train("lightgbm", *self.seen)

    def train(self, name: str, X: pd.DataFrame, y: np.ndarray):
        model = models.fit_vendor(name, self.table, X[self.read], y)
        return functools.partial(_ask, model)

    def deploy(self, seed: int, n_rows: int = 4_000) -> "Deployment":
        return Deployment(self, seed, n_rows)


def _ask(model, X: pd.DataFrame) -> np.ndarray:
    return model.predict(X[model.feature_names_in_])


class Deployment:
    """A classifier with its own reference and calibration rows."""

    def __init__(self, population: Population, seed: int, n_rows: int) -> None:
        warnings.simplefilter("ignore", UserWarning)  # repeated rows tie
        self.population, self.rng = population, np.random.default_rng(seed)
        rows = self.rng.integers(len(population.X), size=n_rows)
        # Each draw is a new row. A repeated index would mark it as a returning customer.
        X_fit = population.X.iloc[rows].reset_index(drop=True)
        self.clf = ms.ConformalSelectiveClassifier(
            population.predict,
            coverage=0.85,
            confidence=ms.EstimatedDistance(BoundarySearch(fit_queries=2_000)),
            random_state=seed,
        ).fit(X_fit, population.y[rows])
        self.decisions = self.clf.decide(population.X)

    def draw(self, size: int = BATCH) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
        rows = self.rng.integers(len(self.decisions), size=size)
        X, decisions = (
            table.iloc[rows].reset_index(drop=True)
            for table in (self.population.X, self.decisions)
        )
        return X, decisions, self.population.y[rows]


def quiet_stream(population: Population, seed: int) -> dict:
    deployment, alarmed = population.deploy(seed, n_rows=2_000), {}
    for size in (50, 20_000):
        # An unchanged model gives the same labels, so replaying them could raise no alarm.
        monitor = ms.Monitor(deployment.clf.with_model(None))
        for _ in range(100):
            X, decisions, y = deployment.draw(size)
            monitor.update(X, decisions)
            monitor.record_outcomes(decisions, y)
        alarmed[f"batches of {size}"] = not monitor.history["ok"].all()
    return alarmed


def after_quiet_batches(deployment: Deployment, count: int) -> ms.Monitor:
    monitor = ms.Monitor(deployment.clf.with_model(None))
    for _ in range(count):
        X, decisions, y = deployment.draw()
        monitor.update(X, decisions)
        monitor.record_outcomes(decisions, y)
    return monitor


def changes_caught(population: Population, seed: int) -> dict:
    deployment, (X_seen, y_seen) = population.deploy(seed), population.seen
    raised, income, category = COLUMNS[population.table]
    X_new, _, y_new = deployment.draw(len(X_seen))
    updates = {
        "vendor: retrained on other rows": population.train("lightgbm", X_new, y_new),
        "vendor: retrained on 95% of its rows": population.train(
            "lightgbm", X_seen[len(X_seen) // 20 :], y_seen[len(X_seen) // 20 :]
        ),
        "vendor: another kind of model": population.train("mlp", X_seen, y_seen),
    }
    edits = {
        "a column up by two": (raised, lambda X: X[raised] + 2),
        "a column in thousands": (income, lambda X: X[income] / 1000),
        "a column all missing": (income, np.nan),
        "a new category in 10%": (
            category,
            lambda X: X[category].mask(X.index % 10 == 0, "new"),
        ),
    }
    caught = {}
    for count in (0, 50):
        monitor = after_quiet_batches(deployment, count)

        def alarms(model, X, monitor=monitor):
            decisions = deployment.clf.with_model(model).decide(X)
            own = copy.deepcopy(monitor)
            own.clf = own.clf._copy_with(model)
            report = own.update(X, decisions)
            return [alarm[:2] for alarm in report.alarms]

        for name, model in updates.items():
            caught[name, count] = ("model", None) in alarms(model, deployment.draw()[0])
        for name, (column, values) in edits.items():
            X = deployment.draw()[0].assign(**{column: values})
            caught[name, count] = ("column", column) in alarms(population.predict, X)
    return caught


def outcomes(population: Population, seed: int) -> dict:
    """Double the error of a binary table's answers; and measure it by spot checks."""
    deployment, results = population.deploy(seed), {}
    answered = deployment.decisions["accepted"]
    error = np.mean((deployment.decisions["prediction"] != population.y)[answered])
    for count in (0, 50):
        monitor, (_, decisions, y) = (
            after_quiet_batches(deployment, count),
            deployment.draw(),
        )
        spoiled = deployment.rng.random(len(y)) < error / (1 - error)
        report = monitor.record_outcomes(
            decisions.assign(batch="spoiled"),
            np.where(spoiled, 1 - decisions["prediction"], y),
        )
        results[f"doubled error caught after {count} batches"] = not report.ok
    monitor = ms.Monitor(deployment.clf)
    for night in range(40):
        _, decisions, y = deployment.draw()
        checked = decisions["accepted"] & (deployment.rng.random(len(y)) < 0.06)
        known = np.where(checked | ~decisions["accepted"], y, np.nan)
        monitor.record_outcomes(
            decisions.assign(spot_check=checked, batch=str(night)), known
        )
    low, high = monitor.history[["error_low", "error_high"]].to_numpy().T
    return results | {
        "error": error,
        "spot checks' interval covers it": np.mean((low <= error) & (error <= high)),
    }


def recalibration(population: Population, seed: int) -> dict:
    """The stream turns to the less confident half of the rows."""
    deployment = population.deploy(seed)
    confidence, monitor = deployment.decisions["confidence"], ms.Monitor(deployment.clf)
    harder = population.X[confidence < confidence.median()]
    for X in (deployment.draw()[0], harder.sample(BATCH, replace=True, random_state=seed)):
        monitor.update(X, deployment.clf.decide(X))
    return {
        "review rate after a shift": 1 - deployment.clf.accept(harder).mean(),
        "recalibrated": 1 - monitor.recalibrated().accept(harder).mean(),
    }


def cost(population: Population) -> dict:
    deployment, turns, sizes = population.deploy(0), [], []
    monitor = ms.Monitor(deployment.clf)
    for _ in range(REPEATS):
        monitor.clf = monitor.clf._copy_with(deployment.clf.estimator_)
        X, _, y = deployment.draw(200_000)
        decisions, seconds = timed(deployment.clf.decide, X)
        turns.append([seconds, timed(monitor.update, X, decisions)[1]])
        monitor.record_outcomes(decisions, y)
        monitor.clf = monitor.clf._copy_with(None)
        sizes.append(len(pickle.dumps(monitor)))
    deciding, updating = np.median(turns, axis=0)
    return {
        "decide, s": deciding,
        "update, s": updating,
        "update over decide": updating / deciding,
        "kB per batch": np.diff(sizes).max() / 1e3,
    }


def main() -> None:
    parts = ["changes", "outcomes", "cost", "quiet"]
    parser = make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--streams", type=int, default=40, help="quiet ones, per table")
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    population = functools.cache(lambda table: Population(table, args.data))

    def run(function, table: str, seeds: range) -> pd.DataFrame:
        tasks = (delayed(function)(population(table), seed) for seed in seeds)
        return pd.DataFrame(Parallel(args.jobs)(tasks))

    if "changes" in args.parts:
        caught = {t: run(changes_caught, t, range(5)).sum() for t in COLUMNS}
        show("Caught on the first batch, of 5, by quiet batches before", caught)
        rates = pd.concat([run(recalibration, t, range(5)) for t in COLUMNS])
        show("At a target of 15%", rates.agg(["mean", "min", "max"]))
    if "outcomes" in args.parts:
        binary = ("adult", "mortgages", "email", "spam7")
        show("Outcomes", {t: run(outcomes, t, range(5)).mean() for t in binary})
    if "cost" in args.parts:
        show("200,000 rows", {table: cost(population(table)) for table in COLUMNS})
    if "quiet" in args.parts:
        alarmed = {
            table: run(quiet_stream, table, range(40 * i, 40 * i + args.streams)).sum()
            for i, table in enumerate(QUIET_TABLES)
        }
        show(f"Streams with an alarm in 100 batches, of {args.streams} per table", alarmed)


if __name__ == "__main__":
    main()
