"""Simulated years: the figures and alarms of the monitor and the audit, and the truth."""

import copy
import functools
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import mapie_scce as ms
from mapie_scce._evidence._findings import judge
from mapie_scce.display import audit_report
from mapie_scce.metrics import compare_models

from . import models, reading
from .measuring import make_parser, show
from .second_year import run_second_year
from .simulation import (
    BATCH_SIZE,
    N_BATCHES,
    TABLES,
    TURN,
    Setting,
    World,
    as_of,
    decide_year,
    tell,
)

SETTINGS = {
    "all outcomes": Setting(),
    "those of spot checks": Setting("checks", has_bound=False),
    "those, and of the granted": Setting("granted, checks"),
    "the same, checks every other month": Setting("granted, checks", checks_every=2),
    "of the granted alone": Setting("granted", has_bound=False),
    "late, and sooner for one class": Setting(is_late=True, has_bound=False),
    "late, with a bound": Setting(is_late=True),
    "all, and then 40%": Setting(thins=True),
    "spot checks, of which errors are skipped": Setting("checks", skips=True),
    "none; reviewers err": Setting("none"),
    "none; reviewers follow": Setting("none", reviewers="follow"),
    "a tight capacity": Setting("granted, checks", capacity=70),
    "shifted rows": Setting(is_shifted=True),
    "a biased vendor": Setting(is_biased=True),
    "doubled: all outcomes": Setting(doubles=True),
    "doubled: no bound": Setting(doubles=True, has_bound=False),
    "doubled: no bound, the granted": Setting("granted", doubles=True, has_bound=False),
    "doubled: no bound, spot checks": Setting("checks", doubles=True, has_bound=False),
    "doubled: verdicts alone": Setting("none", doubles=True),
}
world_of = functools.cache(World)


def run_years(
    table: str, folder: Path | None, seed: int, settings: dict[str, Setting]
) -> dict[str, dict[str, list]]:
    """Return each setting's checks. Settings that decide alike share their decisions."""
    world = world_of(table, folder)

    @functools.cache
    def decided(setting: Setting) -> tuple[pd.DataFrame, pd.DataFrame]:
        return decide_year(world, world.calibrated(setting, seed), setting, seed)

    @functools.cache
    def watched(setting: Setting) -> ms.Monitor:
        monitor = ms.Monitor(world.calibrated(setting, seed))
        monitor.update(*decided(setting._replace(has_bound=True)))
        return monitor

    results = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # rows that are drawn twice tie
        for name, setting in settings.items():
            deciding = Setting(
                capacity=setting.capacity,
                is_shifted=setting.is_shifted,
                is_biased=setting.is_biased,
            )
            X, decisions = decided(deciding)
            monitor = copy.copy(watched(deciding._replace(has_bound=setting.has_bound)))
            told = tell(world, decisions, setting, seed)
            results[name] = check_year(world, monitor, X, told, setting)
    return results


def check_year(
    world: World, monitor: ms.Monitor, X: pd.DataFrame, told: pd.DataFrame, setting: Setting
) -> dict[str, list]:
    alarmed = not monitor.history["ok"].all()
    for month in range(N_BATCHES - 1) if setting.is_late else ():
        news = told[told["month"].between(month - 4, month)]
        alarmed |= not monitor.record_outcomes(*as_of(news, month)).ok
    decisions, y = as_of(told, N_BATCHES - 1)
    report, history = monitor.record_outcomes(decisions, y), monitor.history
    truths = decisions.assign(truth=told["truth"])
    checks = reading.check_history(history, truths) | reading.check_notes(
        str(report), truths
    )
    if setting.doubles:
        erring = history["alarms"].str.contains("error")
        checks |= {"caught at once": [erring.iloc[TURN]], "caught": [erring[TURN:].any()]}
        if setting != Setting(doubles=True):
            return checks
    elif setting.is_shifted:
        checks["caught"] = [history["alarms"].str.contains("column").any()]
    else:
        checks["false alarm"] = [alarmed or not report.ok]
    if "overruled" in history and not setting.doubles and setting.reviewers == "err":
        answers = told[told["accepted"]]
        # A reviewer who errs picks any other label, and so at times the model's.
        error = reading.error_of(answers)
        rate = 0.1 * (1 - error) + error * (1 - 0.1 / (len(world.classes) - 1))
        sentence = reading.after(str(report), "that reviewers overruled ", "\n")
        checks["overruled"] = reading.holds(sentence, rate)
    page = audit_report(monitor.clf, X, y, decisions=decisions)
    headline = reading.text_of(reading.after(page, '<div class="verdict', "</div>"))
    if setting.is_biased:
        checks["the headline names it"] = ["0.0%" in headline and world.group in headline]
    if setting.is_shifted:
        checks["the headline names it"] = ["shifted" in headline]
    checks |= reading.check_audit(page, truths, X[world.column])
    if "false alarm" in checks:
        checks["false alarm or broken"] = [
            checks["false alarm"][0] or checks["called broken"][0]
        ]
    return checks


def run_refits(table: str, folder: Path | None, seed: int) -> dict[str, dict[str, list]]:
    """Follow streams whose outcomes all come, with or without a new threshold each month.

    The rows are real. Where a case names the error, the labels are drawn to give it.
    """
    world = world_of(table, folder)
    bad_month = seed % N_BATCHES

    def stream(n_months: int, error_in: Any, refits: bool) -> tuple[ms.Monitor, list]:
        rng = np.random.default_rng([seed, 3])

        def month(number: int) -> tuple[pd.DataFrame, pd.Series]:
            X, y = world.draw(rng, f"m{number}", BATCH_SIZE)
            if error_in is None:
                return X, y
            said = pd.Series(world.vendor(X), X.index, object)
            flips = rng.random(len(X)) < error_in(number, monitor)
            return X, said.mask(flips, world.other_label(said, rng))

        monitor, months = None, []
        for number in range(-1, n_months):
            if number == 0 or (refits and number > 0):
                X, y = map(pd.concat, zip(*months[-6:], strict=True))
                at = rng.permutation(len(X))[:BATCH_SIZE]
                clf = copy.copy(world.fitted(False)).calibrate(X.iloc[at], y.iloc[at])
                monitor = monitor.switch_to(clf) if monitor else ms.Monitor(clf)
            months.append(month(number))
            if monitor:
                name = f"{2027 + number // 12}-{number % 12 + 1:02}-01"
                decisions = monitor.clf.decide(months[-1][0]).assign(batch=name)
                monitor.record_outcomes(decisions, months[-1][1])
        findings = judge([record.counted for record in monitor._records]).findings
        return monitor, [f for f in findings if f.state == "broken"]

    def twice_the_bound(number: int, monitor: ms.Monitor | None) -> float:
        return 2 * max(monitor.clf.error_bound(), 0.06) if number == bad_month else 0.045

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # rows that are drawn twice tie
        honest, falsely_broken = stream(N_BATCHES, None, refits=True)
        once, named = stream(N_BATCHES, twice_the_bound, refits=False)
        creeping, crept = stream(24, lambda n, _: 0.05 + 0.1 * max(n, 0) / 23, refits=True)
    month = f"2027-{bad_month + 1:02}"
    return {
        "honest, with monthly refits": {
            "the monitor alarms": [not honest.history["ok"].all()],
            "the audit says broken": [bool(falsely_broken)],
        },
        "one month at twice the bound": {
            "the monitor alarms": [not once.history["ok"].iloc[bad_month]],
            "the audit says broken": [
                any(f.month == month and f.promise == "error" for f in named)
            ],
        },
        "from 5% to 15% in two years, with monthly refits": {
            "the monitor alarms": [not creeping.history["ok"].all()],
            "the audit says broken": [any(f.promise == "error" for f in crept)],
        },
    }


def gather(runs: list[dict[str, dict[str, list]]]) -> pd.DataFrame:
    """Return the mean of each check by setting, or NaN where it never applied."""
    values = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for name, checks in run.items():
            for check, results in checks.items():
                values[name][check] += results
    return pd.DataFrame(values).map(lambda v: np.mean(v or np.nan), na_action="ignore").T


def second_year(table: str, folder: Path | None, seed: int) -> tuple[dict, pd.Series]:
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return run_second_year(world_of(table, folder), Path(scratch), seed)


def comparisons(world: World, n_runs: int, n_labels: int = 100) -> dict[str, float]:
    """Compare a forest with the vendor, on rows drawn anew in each run."""
    old = world.model.predict(world.X)
    new = models.fit_vendor("forest", world.table, *world.seen).predict(world.X)
    losses = (new != world.y).astype(int) - (old != world.y)
    scores = world.fitted(False).score_samples(world.X)
    is_queued, runs = scores < np.quantile(scores, 0.15), []
    for seed in range(n_runs):
        rows = np.random.default_rng(seed).integers(len(old), size=5000)
        pair, y = (old[rows], new[rows]), pd.Series(world.y[rows])
        first = compare_models(*pair, random_state=seed).to_label[:n_labels]
        found = compare_models(*pair, y[first], random_state=seed)
        queue = compare_models(*pair, y[is_queued[rows]], random_state=seed)
        runs.append(
            {
                "differ": found.differ,
                "holds the table's": found.low <= losses.mean() <= found.high,
                "holds those rows'": found.low <= losses[rows].mean() <= found.high,
                "width": found.high - found.low,
                "a queue gives an estimate": not np.isnan(queue.difference),
                "its bound holds": queue.low <= losses[rows].mean() <= queue.high,
            }
        )
    means = pd.DataFrame(runs).mean()
    # The rival: the normal interval of the paired differences on random rows.
    needed = (2 * 1.96 * losses.std() / means["width"]) ** 2
    return {**means, f"random labels worth these {n_labels}": needed}


def main() -> None:
    parser, parts = make_parser(__doc__), ["evidence", "limits", "refits", "versions"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--runs", type=int, default=200, help="of each setting")
    parser.add_argument("--years", type=int, default=3, help="with refits")
    parser.add_argument("--jobs", type=int, default=-1)
    args, names = parser.parse_args(), list(TABLES)

    def run(function, n_runs: int, *more) -> list:
        return Parallel(args.jobs, backend="multiprocessing")(
            delayed(function)(names[seed % len(names)], args.data, seed, *more)
            for seed in range(n_runs)
        )

    if "versions" in args.parts:
        found = {name: comparisons(world_of(name, args.data), args.runs) for name in names}
        show("compare_models", found)
    if "refits" in args.parts:
        checks, bills = zip(*run(second_year, args.years), strict=True)
        show(f"{args.years} years with refits", gather([{"share": c} for c in checks]).T)
        show("Their queries", pd.concat(bills, axis=1))
    if "limits" in args.parts:
        show(f"Shares of {args.runs} streams", gather(run(run_refits, args.runs)))
    if "evidence" in args.parts:
        runs = run(run_years, args.runs, SETTINGS)
        show(f"Shares of {args.runs} runs, on {', '.join(names)} in turn", gather(runs))
        for k, name in enumerate(names):
            figures = gather(runs[k :: len(names)])
            show(name, figures[["the year's error", "width", "false alarm", "caught"]])


if __name__ == "__main__":
    main()
