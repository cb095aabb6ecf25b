"""A lender's year through a ledger: refits, a new model version, and what goes wrong."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone

import mapie_scce as ms
from mapie_scce.display import audit_report
from mapie_scce.metrics import compare_models

from . import models, reading
from .simulation import World

NEW_LABEL = "fraud"
# The month in which each thing happens.
BAD_NIGHT, DISPUTE, ERASURE, ADDED, NEW_VERSION, RENAMED, NEW_KIND = 2, 3, 4, 5, 6, 8, 10


def run_second_year(
    world: World, folder: Path, seed: int, size: int = 600, confidence: object = None
) -> tuple[dict[str, list], pd.Series]:
    """Return the checks and the bill. Both pages are written to the folder.

    Granted rows and spot checks get their outcome a month later, and reviewers err.
    """
    rng, old_name = np.random.default_rng(seed), world.number
    newer = models.fit_vendor("forest", world.table, *world.seen)

    def vendor(model: object, version: str) -> ms.RemoteModel:
        def ask(X: pd.DataFrame) -> np.ndarray:
            return model.predict(X.rename(columns={"renamed": old_name})[world.X.columns])

        options = {"cache": folder / "vendor.db", "version": version, "batch_size": 20_000}
        return ms.RemoteModel(ask, classes=world.classes, **options)

    vendors, bill = {"v7": vendor(world.model, "v7"), "v8": vendor(newer, "v8")}, {}

    def charge(item: str) -> None:
        spent = sum(remote.n_queries_ for remote in vendors.values())
        bill[item] = bill.get(item, 0) + spent - sum(bill.values())

    past = rng.permutation(len(world.X))[: 3 * size]
    clf = ms.ConformalSelectiveClassifier(
        vendors["v7"],
        coverage=0.85,
        confidence=confidence or ms.OutcomeConfidence(),
        protected={world.column: []},
        random_state=seed,
    ).fit(world.X.iloc[past], world.y[past])
    charge("the first fit")
    monitor, ledger = ms.Monitor(clf), ms.Ledger(folder / "lending.db")
    truths, feed, alarms, comparison = [], None, {}, None
    for month in range(12):
        name, version = f"2028-{month + 1:02}-04", "v7" if month < NEW_VERSION else "v8"
        X, y = world.draw(rng, name, size)
        if truths:  # some of last month's people apply again
            X.index = y.index = [*truths[-1].index[-10:], *X.index[10:]]
        if month == NEW_VERSION:
            comparison = compare_models(world.model.predict(X), newer.predict(X), y)
        if month >= ADDED:
            X["channel"] = rng.choice(["branch", "web"], size)
        rename = {old_name: "renamed"} if month >= RENAMED else {}
        X = X.rename(columns=rename)
        if month:
            # The added column joins the classifier once three months have it.
            since = f"2028-{ADDED + 1:02}-01" if month >= ADDED + 3 else None
            rows, labels = ledger.training_data(since=since, rename=rename)
            rows = rows if since else rows.drop(columns="channel", errors="ignore")
            refit = clone(clf).set_params(estimator=vendors[version]).fit(rows, labels)
            monitor.switch_to(refit)
            charge(f"refit {month}")
        known = list(monitor.clf.feature_names_in_)
        if month == BAD_NIGHT:
            faulty = X.assign(**{old_name: 100 * X[old_name]})
            ledger.record(faulty, monitor.clf.triage(faulty, batch=name), model=version)
            alarms["the bad night"] = monitor.sync(ledger).alarms
            ledger.void(name, reason="a column came in another unit")
            charge("the bad night")
        tonight = monitor.clf.triage(X[known], spot_checks=50, batch=name)
        ledger.record(X, tonight, model=version)
        charge("decisions and reasons")
        table = tonight.decisions.assign(truth=y)
        if month == NEW_KIND:
            ledger.add_labels([NEW_LABEL])
        truths.append(review(world, ledger, table, month, rng))
        if month == ERASURE:
            ledger.forget([feed.index[len(feed) // 2]])
        if feed is not None:
            left_over = ledger.add_outcomes(feed, unmatched="skip")
            alarms["left over", month] = left_over["cause"].tolist()
        is_told = table["spot_check"] | table["accepted"] & (
            table["prediction"] == world.granted
        )
        feed = truths[-1].rename(columns={"truth": "outcome"})[is_told]
        report = monitor.sync(ledger)
        alarms[month] = report.alarms
        charge("model checks")
    monitor.to_html(folder / "monitor.html")
    audit_report(monitor.clf, ledger=ledger, since="2028-01-01", path=folder / "audit.html")
    charge("the audit")
    checks = _check(world, monitor, ledger, pd.concat(truths), str(report), folder)
    kinds = [alarm.kind for month in range(12) for alarm in alarms[month]]
    left_over = [c for month in range(1, 12) for c in alarms["left over", month]]
    checks |= {
        "the bad night alarms": [old_name in [a.column for a in alarms["the bad night"]]],
        "only the erased ID is left over": [left_over == ["unknown ID"]],
        "an error alarm": ["error" in kinds],
        "another alarm": [bool(set(kinds) - {"error", "erasure"})],
        "the versions differ": [comparison.differ > 0],
    }
    return checks, pd.Series(bill)


def review(
    world: World,
    ledger: ms.Ledger,
    table: pd.DataFrame,
    month: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Give the queue its verdicts, and return each row's batch and truth."""
    verdicts = table[["batch"]].assign(verdict=world.verdicts(table, "err", rng)).dropna()
    if month >= NEW_KIND:
        found = table.index[~table["accepted"]][:5]
        table.loc[found, "truth"] = verdicts.loc[found, "verdict"] = NEW_LABEL
    ledger.add_verdicts(verdicts, reviewer="desk 1")
    if month == DISPUTE:
        other = verdicts[:3].assign(verdict=world.other_label(verdicts["verdict"][:3], rng))
        ledger.add_verdicts(other, reviewer="desk 2")
        ledger.add_verdicts(
            other.assign(verdict=table["truth"]), reviewer="lead", final=True
        )
    return table[["batch", "truth"]]


def _check(
    world: World,
    monitor: ms.Monitor,
    ledger: ms.Ledger,
    truths: pd.DataFrame,
    notes: str,
    folder: Path,
) -> dict[str, list]:
    table = ledger.to_frame()
    table = table[table.index.notna()].set_index("batch", append=True, drop=False)
    table["truth"] = truths.set_index("batch", append=True)["truth"]
    table = table.reset_index(drop=True)
    groups = ledger.training_data()[0][world.column].reset_index(drop=True)
    page, history = (folder / "audit.html").read_text(), monitor.history
    return {
        **reading.check_history(history, table),
        **reading.check_notes(notes, table),
        **reading.check_audit(page, table, groups),
        "one history": [len(history) == history["classifier"].nunique() == 12],
        "both versions": [set(ledger.classifiers()["model"]) == {"v7", "v8"}],
        "the dispute is settled": [not table["disputed"].any()],
        "the new label is learned": [NEW_LABEL in set(ledger.training_data()[1])],
        "the pages list the void": [
            "was voided on" in (folder / name).read_text()
            for name in ("audit.html", "monitor.html")
        ],
    }
