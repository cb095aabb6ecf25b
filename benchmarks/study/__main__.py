"""Run the study. Finished searches are cached, so an interrupted run resumes."""

import itertools
import warnings
from pathlib import Path

import pandas as pd
from joblib import Memory, Parallel, delayed
from tqdm import tqdm

from .. import models, tables
from ..measuring import make_parser
from . import evaluation, report, scoring


def run_cell(cell: dict, n_slow: int, folder: Path | None, cache: Path) -> tuple:
    warnings.simplefilter("ignore")  # ties and bad Gamma fits show in the coverage
    remember = Memory(cache, verbose=0).cache
    model, X_train, y_train, X, rows = remember(scoring.prepare)(*cell.values(), folder)
    # DiCE and LORE get only these rows, so all are compared on them too.
    common, results = rows.groupby("is_test").head(n_slow), []
    run = remember(_run, ignore=["function", "args"])
    for generator in scoring.GENERATORS:
        if scoring.has_slow_generators(cell) or generator not in scoring.SLOW:
            own = common if generator in scoring.ROW_BY_ROW else rows
            args = generator, cell["table"], model, X_train, X.loc[own.index], cell["seed"]
            key = generator, cell, folder, len(own)
            results.append((own, run(key, scoring.search, args)))
    for confidence in ("EstimatedDistance", "OutcomeConfidence"):
        args = confidence, model, X_train, y_train, X, cell["seed"]
        predictions, scores = run((confidence, cell, folder), scoring.one_query, args)
        results.append((rows.assign(prediction=predictions), scores))
    records = []
    for position, (own, scores) in enumerate(results):
        for name, part in (("own", own), ("common", own.loc[common.index])):
            table = pd.DataFrame(evaluation.every_variant(part, scores))
            # The baselines count once, with the first generator's rows.
            keep = ~table["method"].str.startswith("PlugIn") | (position == 0)
            records.append(table[keep].assign(rows=name, **cell))
    r = pd.concat([evaluation.correlations(*result) for result in results])
    r = r.rename_axis(["method", "metric", "aggregation"])
    return pd.concat(records), r.reset_index(name="r").assign(**cell)


def _run(key: tuple, function, args: tuple):
    """Cached by `key` alone, since a fitted model hashes differently each time."""
    return function(*args)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument(
        "--slow-rows", type=int, default=100, help="per split, for DiCE and LORE"
    )
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    parser.add_argument("--quick", action="store_true", help="two tiny cells, as a check")
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    grid, n_slow = (tables.PAPER, models.MODELS, range(args.seeds)), args.slow_rows
    if args.quick:
        grid, n_slow = (["moons"], ["lightgbm", "forest"], [0]), 5
        scoring.ILS_SETTINGS["moons"]["max_epochs"], args.jobs = 2, 1
    cells = [
        dict(zip(("table", "model", "seed"), c, strict=True))
        for c in itertools.product(*grid)
    ]
    done = Parallel(args.jobs, return_as="generator")(
        delayed(run_cell)(cell, n_slow, args.data, args.out / "cache") for cell in cells
    )
    records, correlations = zip(*tqdm(done, total=len(cells), unit="cell"), strict=True)
    report.write(pd.concat(records, ignore_index=True), pd.concat(correlations), args.out)


if __name__ == "__main__":
    main()
