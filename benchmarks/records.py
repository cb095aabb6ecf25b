"""The ledger's speed; what protecting columns costs; and finding weak segments."""

import functools
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sqlalchemy as sa

import mapie_scce as ms
from mapie_scce.display import audit_report
from mapie_scce.metrics import weak_segments

from . import models, real_tables, tables
from .measuring import make_parser, raw_problem, show, timed
from .quality import gain


def peak_megabytes(function, *args) -> float:
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def ledger(data: Path | None, folder: Path) -> dict:
    """Store nights of 100,000 Adult rows, and compare the first ones with the last."""
    model, (X_fit, _), (X, y) = raw_problem("adult", data)
    clf = ms.ConformalSelectiveClassifier(
        model.predict,
        confidence=ms.EstimatedDistance(),
        protected={"sex": []},
        random_state=0,
    ).fit(X_fit)
    book, monitor, results = ms.Ledger(folder / "ledger.db"), ms.Monitor(clf), {}
    for night in range(1, 12):
        at = np.random.default_rng(night).integers(len(X), size=100_000)
        rows = X.iloc[at].set_axis([f"{night}-{i}" for i in range(len(at))])
        triage = clf.triage(rows, capacity=300, batch=f"night {night}")
        seconds = {"record": timed(book.record, rows, triage)[1]}
        if night in (2, 11):
            seconds["sync, MB"] = peak_megabytes(monitor.sync, book)
        else:
            seconds["sync"] = timed(monitor.sync, book)[1]
        if night in (1, 10):
            plain = sa.create_engine(f"sqlite:///{folder / f'{night}.db'}")
            seconds["to_sql"] = timed(
                rows.join(triage.decisions).to_sql, "decisions", plain
            )[1]
            seconds["lookup"] = np.median(
                [timed(book.lookup, i)[1] for i in rows.index[:20]]
            )
            verdicts = pd.Series(y[at], rows.index)[~triage.decisions["accepted"]]
            add = functools.partial(book.add_verdicts, reviewer="desk")
            seconds["add_verdicts"] = timed(add, verdicts.to_frame("verdict"))[1]
            seconds["add_outcomes"] = timed(
                book.add_outcomes, pd.Series(y[at], rows.index)
            )[1]
            seconds["sync of those"] = timed(monitor.sync, book)[1]
            audit = functools.partial(audit_report, clf, ledger=book)
            seconds["audit"] = timed(audit)[1]
            seconds["audit, MB"] = peak_megabytes(audit)
        if night in (2, 11):  # on other nights, since tracing takes time
            seconds["lookup, MB"] = peak_megabytes(book.lookup, rows.index[0])
        if night in (1, 2, 10, 11):
            results[f"night {night}"] = seconds
    return results


def protection(data: Path | None) -> dict:
    """Gain share on Adult, with a LightGBM that reads every column, over two seeds."""
    records = []
    for seed in (3, 4):
        model, known, (X, y) = raw_problem("adult", data, seed)
        predictions = model.predict(X)
        best = gain(y, predictions, model.predict_proba(X).max(axis=1))
        for confidence in (ms.EstimatedDistance(), ms.OutcomeConfidence()):
            for columns in ([], ["sex", "race"], ["sex", "race", "relationship"]):
                clf = ms.ConformalSelectiveClassifier(
                    model.predict,
                    confidence=confidence,
                    protected=dict.fromkeys(columns, ()),  # and no proxy beyond those
                    random_state=seed,
                )
                share = gain(y, predictions, clf.fit(*known).score_samples(X)) / best
                records.append(
                    [type(confidence).__name__, ", ".join(columns) or "none", share]
                )
    table = pd.DataFrame(records, columns=["confidence", "protected", "share"])
    return table.pivot_table("share", "protected", "confidence")


def planted(
    n_rows: int, n_columns: int, ratio: float, seed: int
) -> tuple[bool, bool, float]:
    """Errors are 10%, and `ratio` times that in a 3% segment. Is any found, and is it?"""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((n_rows, n_columns))).add_prefix("x")
    X["x0"] = rng.choice(list("abcde"), n_rows)
    inside = (X["x0"] == "c") & (X["x1"] > 0.85)
    wrong = rng.random(n_rows) < np.where(inside, 0.1 * ratio, 0.1)
    found, seconds = timed(weak_segments, X, wrong, np.zeros(n_rows, bool))
    overlaps = [
        (rows & inside).sum() / (rows | inside).sum()
        for rows in map(X.eval, found["query"])
    ]
    return len(found) > 0, max(overlaps, default=0) > 0.5, seconds


def real_segments(table: str) -> pd.DataFrame:
    vendors, *others = real_tables.thirds(*tables.load(table), 3)
    X, y = (
        pd.concat([part[0] for part in others]),
        np.concatenate([part[1] for part in others]),
    )
    predictions = models.fit_vendor("lightgbm", table, *vendors).predict(X)
    found = weak_segments(X, y, predictions).drop(columns=["query", "reviewed"])
    return found.assign(error_of_all=np.mean(predictions != y))[:3]


def main() -> None:
    data = make_parser(__doc__).parse_args().data
    warnings.simplefilter("ignore", UserWarning)
    runs = {
        "planted": [planted(10_000, 10, 3, seed) for seed in range(100)],
        "random errors": [planted(10_000, 10, 1, seed) for seed in range(200)],
        "100,000 rows, 50 columns": [planted(100_000, 50, 3, 0)],
    }
    means = {name: np.mean(results, axis=0) for name, results in runs.items()}
    show("Segments", pd.DataFrame(means, ["any found", "that one found", "seconds"]))
    for table in ("mortgages", "email", "spam7", "loans"):
        show(f"Segments of {table}", real_segments(table))
    with tempfile.TemporaryDirectory() as folder:
        show("The ledger, in seconds", ledger(data, Path(folder)), 4)
    show("Gain share with protected columns", protection(data))


if __name__ == "__main__":
    main()
