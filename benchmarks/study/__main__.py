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
    remember = Memory(cache, verbose=0).cache
    model, X_train, X, rows = remember(scoring.prepare)(*cell.values(), folder)
    # DiCE and LORE get only these rows, so they are the ones on which all are ranked.
    common = rows.groupby("is_test").head(n_slow)
    search = remember(_search, ignore=["model", "X_train", "X"])
    records, correlations = [], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ties and bad Gamma fits show in the coverage
        for generator in scoring.GENERATORS:
            own = common if generator in scoring.SLOW else rows
            key = (cell, folder, len(own))
            scores = search(key, generator, model, X_train, X.loc[own.index], cell["seed"])[
                1
            ]
            correlations.append(evaluation.correlations(own, scores))
            for name, part in (("own", own), ("common", common)):
                table = pd.DataFrame(evaluation.every_variant(part, scores))
                # The baselines count once, with the first generator's rows.
                keep = ~table["method"].str.startswith("PlugIn") | (len(correlations) == 1)
                records.append(table[keep].assign(rows=name, **cell))
    r = pd.concat(correlations).rename_axis(["method", "metric", "aggregation"])
    return pd.concat(records), r.reset_index(name="r").assign(**cell)


def _search(key: tuple, generator: str, model, X_train, X, seed: int) -> tuple:
    return scoring.search(generator, model, X_train, X, seed)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--slow-rows", type=int, default=12, help="per split, for DiCE and LORE"
    )
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    parser.add_argument("--quick", action="store_true", help="two tiny cells, as a check")
    args = parser.parse_args()
    grid, n_slow = (tables.PAPER, models.MODELS, range(args.seeds)), args.slow_rows
    if args.quick:
        grid, n_slow = (["moons"], ["lightgbm", "xgboost"], [0]), 5
    cells = [
        dict(zip(("table", "model", "seed"), c, strict=True))
        for c in itertools.product(*grid)
    ]
    done = Parallel(-1, return_as="generator")(
        delayed(run_cell)(cell, n_slow, args.data, args.out / "cache") for cell in cells
    )
    records, correlations = zip(*tqdm(done, total=len(cells), unit="cell"), strict=True)
    report.write(pd.concat(records, ignore_index=True), pd.concat(correlations), args.out)


if __name__ == "__main__":
    main()
