"""A year of monthly refits, beside never refitting: the errors caught, and the bill."""

import itertools
import tempfile
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import mapie_scce as ms

from . import models, real_tables, tables
from .measuring import make_parser, show

REVIEWED = 0.15
REVIEWERS_ERR = 0.1


def run_year(table: str, known: str, seed: int) -> dict:
    """The vendor trains on a quarter, the first fit gets another, and half is the year."""
    warnings.simplefilter("ignore", UserWarning)
    X, y = tables.load(table)
    X, y = X.rename_axis("id"), pd.Series(y).rename_axis("id")
    rng = np.random.default_rng(seed)
    vendors, past, year = np.split(rng.permutation(len(X)), [len(X) // 4, len(X) // 2])
    model = models.fit_vendor("lightgbm", table, X.iloc[vendors], y.iloc[vendors], seed)
    is_wrong = model.predict(X) != y
    mistaken = (y + rng.integers(1, y.nunique(), len(y))) % y.nunique()
    verdicts = y.mask(rng.random(len(y)) < REVIEWERS_ERR, mistaken).rename("verdict")
    earlier = X.iloc[past], y.iloc[past]

    with tempfile.TemporaryDirectory() as folder:
        vendor = ms.RemoteModel(model.predict, cache=f"{folder}/vendor.db")
        first = ms.ConformalSelectiveClassifier(
            vendor,
            coverage=1 - REVIEWED,
            confidence=ms.OutcomeConfidence(),
            random_state=seed,
        ).fit(*earlier)
        monitor, ledger = ms.Monitor(first), ms.Ledger(f"{folder}/ledger.db")
        n_refits = 0
        for month, rows in enumerate(np.array_split(year, 12), start=1):
            batch = X.iloc[rows]
            tonight = monitor.clf.triage(batch, capacity=REVIEWED, batch=f"2027-{month:02}")
            ledger.record(batch, tonight)
            reviewed = verdicts[tonight.queue.to_frame().index]
            ledger.add_verdicts(reviewed.to_frame(), reviewer="simulated")
            if known == "all outcomes":
                ledger.add_outcomes(y.iloc[rows])
            monitor.sync(ledger)
            if month < 12:
                n_refits += "Switched" in repr(monitor.refit(ledger, *earlier))
        bill = vendor.n_queries_
        refitted = ~ledger.to_frame()["accepted"]
        never = pd.concat(
            ~first.triage(X.iloc[rows], capacity=REVIEWED).decisions["accepted"]
            for rows in np.array_split(year, 12)
        )
    wrong = is_wrong.iloc[year]
    return {"table": table, "known": known, "errors": wrong.sum()} | {
        "refitted": (wrong & refitted).sum(),
        "never": (wrong & never).sum(),
        "caught by one alone": (wrong & (refitted != never)).sum(),
        "refits": n_refits,
        "rows": len(year),
        "bill": bill,
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    cells = itertools.product(real_tables.SOURCES, ["queue labels", "all outcomes"])
    years = pd.DataFrame(
        Parallel(args.jobs)(delayed(run_year)(*c, args.seed) for c in cells)
    )
    # McNemar's statistic: below -2, refitting has caught clearly fewer.
    gains = years["refitted"] - years["never"]
    years["z"] = gains / np.sqrt(years.pop("caught by one alone").clip(1))
    show("A year of refits", years.set_index(["known", "table"]).sort_index(), 1)


if __name__ == "__main__":
    main()
