"""The reasons of rows sent to review: how short, stable and cheap, beside NICE and DiCE."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import clone

import mapie_scce as ms
from mapie_scce.explainers import DiCE

from . import models, real_tables, rivals, tables
from .measuring import Metered, make_parser, show, timed

TABLES = ("adult", "german", "loans", "mortgages")


def changed_cells(X: pd.DataFrame, variants: pd.DataFrame) -> pd.DataFrame:
    own = X.loc[variants.index]
    return (own != variants) & ~(own.isna() & variants.isna())


def size_of(X: pd.DataFrame, variants: pd.DataFrame) -> float:
    """Return the mean change of a number, in its standard deviations, each 3 at most."""
    numbers = X.select_dtypes("number").astype(float)
    shifts = (variants[numbers.columns].astype(float) - numbers).abs() / numbers.std()
    return shifts[shifts > 0].stack().dropna().clip(upper=3).mean()


def judge(
    model, X: pd.DataFrame, variants: pd.DataFrame, rate: float, queries: float
) -> dict:
    """Undo each change of each variant in turn, and see if the label stays changed."""
    changed, own = changed_cells(X, variants), X.loc[variants.index]
    labels, droppable = model.predict(own), np.zeros(len(own), dtype=bool)
    for column in X.columns[changed.any()]:
        undone = model.predict(variants.assign(**{column: own[column]}))
        droppable |= changed[column].to_numpy() & (undone != labels)
    return {
        "found": np.sum(model.predict(variants) != labels) / len(X),
        "changes": changed.sum(axis=1).mean(),
        "size": size_of(X, variants),
        "droppable": droppable.mean(),
        "cites noise": changed["noise"].mean(),
        "queries": queries,
        "rows per second": rate,
    }


def factor_correlation(pipeline, X: pd.DataFrame, factors: pd.DataFrame) -> float:
    """Correlate with LightGBM's contributions to the log-odds of its label."""
    encoded = pipeline[0].transform(X)
    parts = (
        pipeline[-1]
        .predict(encoded, pred_contrib=True)
        .reshape(len(X), -1, encoded.shape[1] + 1)
    )
    if parts.shape[1] == 1:
        parts = np.hstack([0 * parts, parts])
    scores = parts.sum(axis=2)
    own = scores == scores.max(axis=1, keepdims=True)
    sides = own - softmax(np.where(own, -np.inf, scores), axis=1)
    leads = np.einsum("rk,rkf->rf", sides, parts)[:, :-1]
    names = [name.partition("__")[2] for name in pipeline[0].get_feature_names_out()]
    owners = [max((c for c in X if name.startswith(c)), key=len) for name in names]
    theirs = pd.DataFrame(leads.T, owners, X.index).groupby(level=0).sum().T.stack()
    ours = factors.set_index(["row", "feature"])["weight"]
    # A changed column has no factor, and is left out.
    return theirs.reindex(ours.index).corr(ours)


def measure(table: str, name: str, folder, n_rivals: int) -> dict:
    X, y = tables.load(table, folder)
    X = X.assign(noise=np.random.default_rng(1).normal(size=len(X)))
    vendors, (X_fit, _), (X, _) = real_tables.thirds(X, y, seed=0)
    model = models.fit_vendor(name, table, *vendors)
    vendor = Metered(model)
    clf = ms.ConformalSelectiveClassifier(
        vendor, coverage=0.85, confidence=ms.EstimatedDistance()
    )
    first, second = (clone(clf).set_params(random_state=seed).fit(X_fit) for seed in (0, 1))
    X = X[~first.accept(X)]
    vendor.reset()
    reasons, seconds = timed(first.explain, X)
    ours = judge(
        model, X, reasons.counterfactuals, len(X) / seconds, vendor.rows / len(X) - 1
    )
    columns = [
        e.changes.groupby("row")["feature"].first() for e in (reasons, second.explain(X))
    ]
    ours["same first column"] = columns[0].eq(columns[1]).mean()
    if name == "lightgbm":
        ours["factors' correlation"] = factor_correlation(model, X, reasons.factors)

    if not n_rivals:
        return {("ours", table, name): ours}
    few = X[:n_rivals]
    dice = DiCE(1, method="random", random_state=0).fit(vendor, X_fit)
    vendor.reset()
    found, seconds = timed(dice.generate, few)
    variants = found.rows.set_axis(few.index[found.source])
    return {
        ("ours", table, name): ours,
        ("NICE", table, name): judge(model, few, *rivals.run_nice(model, X_fit, few)),
        ("DiCE", table, name): judge(
            model, few, variants, len(few) / seconds, vendor.rows / len(few)
        ),
    }


def seconds_on_a_wide_table(n_columns: int) -> float:
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(700, n_columns)))
    clf = ms.ConformalSelectiveClassifier(
        lambda X: X[0] + X[1] > 0, confidence=ms.EstimatedDistance(), random_state=0
    )
    return timed(clf.fit(X[100:]).explain, X[:100])[1]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--rival-rows", type=int, default=100)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--columns", type=int, nargs="*", default=[1_000, 3_000, 10_000])
    args, results = parser.parse_args(), {}
    warnings.simplefilter("ignore", UserWarning)  # what is not found is in the table
    for table in args.tables:
        for name in ("lightgbm", "mlp"):
            results |= measure(table, name, args.data, args.rival_rows)
    results = pd.DataFrame(results).T.sort_index(level=0, sort_remaining=False)
    show("Reasons", results.reset_index(names=["method", "table", "model"]))
    show("Means", results.groupby(level=0).mean())
    seconds = {d: seconds_on_a_wide_table(d) for d in args.columns}
    show("explain, 100 rows, by columns", {"seconds": seconds}, 1)


if __name__ == "__main__":
    main()
