"""Speed on Adult, side by side in one run, and growth with rows, columns and categories."""

import tracemalloc

import numpy as np
import pandas as pd

from mapie_scce import ConformalSelectiveClassifier

from . import rivals
from .measuring import REPEATS, make_parser, raw_problem, show, timed


def peak_megabytes(function, *args) -> float:
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def on_adult(folder) -> None:
    model, (X_fit, _), (X, _) = raw_problem("adult", folder)
    clf = ConformalSelectiveClassifier(model.predict, coverage=0.8, random_state=0).fit(
        X_fit
    )
    large = X.sample(20_000, replace=True, random_state=0)
    clf.set_params(n_jobs=2).decide(X)  # starts the workers
    # In turns, so that a slow spell of the machine falls on both.
    turns = [
        [timed(clf.set_params(n_jobs=n).decide, large)[1] for n in (1, 2)]
        for _ in range(REPEATS)
    ]
    ours, two_workers = np.median(turns, axis=0) / len(large)
    seconds = {
        "decide": ours,
        "decide, two workers": two_workers,
        "dice-ml kdtree": rivals.dice_seconds_per_row(model, X_fit, X.dropna()[:100]),
        "NICE": 1 / rivals.run_nice(model, X_fit, X[:100])[1],
        "lore-sa genetic": rivals.lore_seconds_per_row(model, X_fit, X.dropna()[:10]),
    }
    rates = 1 / pd.Series(seconds)
    show("Side by side", {"rows per second": rates, "time over decide's": 1 / rates / ours})


def made_up(n_rows: int, n_columns: int, n_categories: int) -> dict:
    """Time a nearly free model, so that only the library's own work counts."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).rename(columns=str)
    X["text"] = pd.Series(rng.integers(n_categories, size=n_rows)).map("c{}".format)
    clf = ConformalSelectiveClassifier(
        lambda X: X["0"] + X["1"] > 0, calibration_size=1000, random_state=0
    )
    return {
        "fit, s": timed(clf.fit, X)[1],
        "fit, MB": peak_megabytes(clf.fit, X),
        "decide, s": timed(clf.decide, X)[1],
        "decide, MB": peak_megabytes(clf.decide, X),
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--part", choices=["adult", "growth", "all"], default="all")
    args = parser.parse_args()
    if args.part != "growth":
        on_adult(args.data)
    if args.part != "adult":
        sizes = [
            (20_000, 30, 500),
            (100_000, 30, 500),
            (20_000, 300, 500),
            (20_000, 30, 5000),
        ]
        results = {" x ".join(map(str, size)): made_up(*size) for size in sizes}
        show("Rows x columns x categories", pd.DataFrame(results).T, 1)


if __name__ == "__main__":
    main()
