"""A year of decisions on a real table, of which the truth is known but only partly told."""

import copy
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import mapie_scce as ms

from . import models, real_tables, tables

# By table: a protected column, the group that a biased vendor declines, the label that
# grants, and a number that can shift.
TABLES = {
    "adult": ("sex", "Female", ">50K", "age"),
    "mortgages": ("afam", "yes", "no", "pirat"),
    "chile": ("sex", "F", "Y", "age"),
}
N_BATCHES = 12
BATCH_SIZE = 600
N_CHECKS = 50
TURN = 8  # the batch from which the error doubles, if it does


class Setting(NamedTuple):
    """The switches of a year."""

    outcomes: str = "all"  # or "none", or either or both of "granted" and "checks"
    is_late: bool = False  # and sooner for those who should not have been granted
    reviewers: str = "err"  # in a tenth of their verdicts, or else "follow" the model
    checks_every: int = 1  # batches
    capacity: int | None = None
    is_shifted: bool = False
    is_biased: bool = False
    has_bound: bool = True
    doubles: bool = False  # each prediction's error
    thins: bool = False  # no checks, and from the seventh month only 40% of outcomes
    skips: bool = False  # 60% of the wrong answers never get their outcome


class ScoreAlone(ms.BaseConfidence):
    """`EstimatedDistance` with no reasons, which would take most of a year's time."""

    def fit(self, model, X_reference, protected=None):
        explainer = ms.explainers.BoundarySearch(fit_queries=3000, random_state=0)
        self.distance_ = ms.EstimatedDistance(explainer)
        self.distance_.fit(model, X_reference, protected=protected)
        return self

    def score_samples(self, X):
        return self.distance_.score_samples(X)


class World:
    """A vendor trained on a third of a table, and the rest of it to draw rows from."""

    def __init__(self, table: str, folder: Path | None) -> None:
        self.column, self.group, self.granted, self.number = TABLES[table]
        X, y = (
            tables.load_raw(table, folder) if table == "adult" else real_tables.load(table)
        )
        X = X.drop(columns=["fnlwgt", "education"], errors="ignore")
        self.seen, *others = real_tables.thirds(X, y.to_numpy(object), seed=0)
        self.table, self.classes = table, np.unique(self.seen[1])
        self.model = models.fit_vendor("lightgbm", table, *self.seen)
        X, y = pd.concat([X for X, _ in others]), np.concatenate([y for _, y in others])
        self.replies: dict[int, np.ndarray] = {}
        self.reference, self.X, self.y = X[:500], X[500:], y[500:]

    def vendor(self, X: pd.DataFrame) -> np.ndarray:
        """The settings of a year ask about the same tables, so the replies are kept."""
        key = hash(pd.util.hash_pandas_object(X, index=False).to_numpy().tobytes())
        if key not in self.replies:
            self.replies[key] = self.model.predict(X)
        return self.replies[key]

    def biased(self, X: pd.DataFrame) -> np.ndarray:
        labels = self.vendor(X)
        is_refused = (X[self.column] == self.group) & (labels == self.granted)
        return np.where(is_refused, self.classes[self.classes != self.granted][0], labels)

    @functools.cache  # noqa: B019
    def fitted(self, is_biased: bool) -> ms.ConformalSelectiveClassifier:
        return ms.ConformalSelectiveClassifier(
            self.biased if is_biased else self.vendor,
            coverage=0.85,
            confidence=ScoreAlone(),
            calibration_size=0,
            protected={self.column: []},
            random_state=0,
        ).fit(self.reference)

    def calibrated(self, setting: Setting, seed: int) -> ms.ConformalSelectiveClassifier:
        rows = np.random.default_rng(seed).permutation(len(self.X))[:600]
        y = self.y[rows] if setting.has_bound else None
        return copy.copy(self.fitted(setting.is_biased)).calibrate(self.X.iloc[rows], y)

    def draw(
        self, rng: np.random.Generator, name: str, size: int, is_shifted: bool = False
    ) -> tuple[pd.DataFrame, pd.Series]:
        """Draw with replacement. Shifted rows are higher in one number."""
        weights = self.X[self.number].rank().to_numpy() ** (2 * is_shifted)
        rows = rng.choice(len(self.X), size, p=weights / weights.sum())
        ids = pd.Index([f"{name}/{i}" for i in range(size)], dtype=object)
        return self.X.iloc[rows].set_axis(ids), pd.Series(self.y[rows], ids, object)

    def other_label(self, labels: pd.Series, rng: np.random.Generator) -> np.ndarray:
        steps = rng.integers(1, len(self.classes), len(labels))
        return self.classes[(self.classes.searchsorted(labels) + steps) % len(self.classes)]

    def verdicts(
        self, table: pd.DataFrame, reviewers: str, rng: np.random.Generator
    ) -> pd.Series:
        """Return a verdict on each row of the queue. `table` has the `truth`."""
        errs = rng.random(len(table)) < 0.1
        verdicts = table["truth"].mask(errs, self.other_label(table["truth"], rng))
        if reviewers == "follow":
            verdicts = table["prediction"].astype(object)
        return verdicts.where(~table["accepted"] | table["spot_check"])


def decide_year(
    world: World, clf: ms.ConformalSelectiveClassifier, setting: Setting, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a year's rows, and their decisions with the `month` and the `truth`."""
    rng, rows, decided = np.random.default_rng([seed, 1]), [], []
    for month in range(N_BATCHES):
        name = f"2027-{month + 1:02}-01"
        X, y = world.draw(rng, name, BATCH_SIZE, setting.is_shifted)
        triage = clf.triage(X, capacity=setting.capacity, spot_checks=N_CHECKS, batch=name)
        rows.append(X)
        decided.append(triage.decisions.assign(month=month, truth=y))
    return pd.concat(rows), pd.concat(decided)


def tell(world: World, table: pd.DataFrame, setting: Setting, seed: int) -> pd.DataFrame:
    """Add each row's `verdict`, and the month in which its outcome is `known`, if ever."""
    rng, table = np.random.default_rng([seed, 2]), table.copy()
    table["spot_check"] &= table["month"] % setting.checks_every == 0
    table["spot_check"] &= not setting.thins
    if setting.doubles:
        wrong = (table["prediction"] != table["truth"]).where(table["accepted"])
        error = wrong.astype(float).groupby(table["prediction"]).transform("mean")
        spoils = (rng.random(len(table)) < error / (1 - error)) & (table["month"] >= TURN)
        others = world.other_label(table["prediction"], rng)
        table["truth"] = table["truth"].mask(spoils, others)
    is_granted = table["accepted"] & (table["prediction"] == world.granted)
    is_told = (
        (setting.outcomes == "all")
        | (is_granted & ("granted" in setting.outcomes))
        | (table["spot_check"] & ("checks" in setting.outcomes))
    )
    delay = rng.integers(0, np.where(table["truth"] == world.granted, 5, 2))
    if setting.thins:
        is_told &= (table["month"] < 6) | (rng.random(len(table)) < 0.4)
    if setting.skips:
        is_told &= (table["prediction"] == table["truth"]) | (rng.random(len(table)) < 0.4)
    return table.assign(
        verdict=world.verdicts(table, setting.reviewers, rng),
        known=(table["month"] + delay * setting.is_late).where(is_told),
    )


def as_of(table: pd.DataFrame, month: int) -> tuple[pd.DataFrame, pd.Series]:
    """Return what a ledger's `to_frame` and `training_data` would hold in that month."""
    table = table.assign(outcome=table["truth"].where(table["known"] <= month))
    labels = table["outcome"].where(table["outcome"].notna(), table["verdict"])
    return table.drop(columns=["truth", "known", "month"]), labels
