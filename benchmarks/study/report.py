"""The study's tables and figures."""

from pathlib import Path

import pandas as pd
import scikit_posthocs
from matplotlib.figure import Figure
from scipy import stats

from ..measuring import show
from .evaluation import choose
from .scoring import ROW_BY_ROW, SLOW

METRICS = ["NA", "CQ", "RQ"]


def write(records: pd.DataFrame, correlations: pd.DataFrame, folder: Path) -> None:
    own, common = (records[records["rows"] == rows] for rows in ("own", "common"))
    chosen = choose(own)
    keys = ["table", "model", "method", "metric", "aggregation", "rule", "target"]
    _with_intervals(own, keys, ["coverage", *METRICS]).to_csv(folder / "every_variant.csv")
    _with_intervals(chosen, keys, ["coverage", *METRICS]).to_csv(folder / "chosen.csv")
    keys = ["table", "model", "method", "metric", "aggregation"]
    _with_intervals(correlations, keys, ["r"]).to_csv(folder / "correlations.csv")

    first = "model == 'lightgbm' and seed == 0"  # where every generator runs
    cosine = correlations.query(f"{first} and aggregation == 'min'").query(
        "metric == 'cosine' or (metric == 'learned' and method == 'BoundarySearch')"
    )
    show("Correlation, min", cosine.pivot_table("r", ["method", "metric"], "table"), 2)
    at_80 = "target == 0.8 and rule == 'percentile'"
    alike = choose(common.query(first)).query(at_80)
    show("NA at 80%, on the rows that all share", _cells(alike.assign(table="pooled")))
    everywhere = chosen[~chosen["method"].str.startswith(SLOW)]
    lightgbm = everywhere.query(f"{at_80} and model == 'lightgbm'")
    show("NA at 80%, LightGBM, every seed", _cells(lightgbm))
    means = everywhere.query("target == 0.8").groupby(["rule", "method"])
    show("Means over all tables and models at 80%", means[["coverage", *METRICS]].mean())
    curves = choose(own.query(first)).query("rule == 'percentile'")
    _draw_curves(curves, folder / "curves.png")
    _rank(everywhere.query("rule == 'percentile'"), folder / "critical_difference.png")


def _with_intervals(
    records: pd.DataFrame, keys: list[str], values: list[str]
) -> pd.DataFrame:
    """Return the mean over seeds, and the half-width of its 95% t interval."""
    groups = records.groupby(keys)[values]
    half_width = groups.sem() * stats.t.ppf(0.975, groups.count() - 1)
    return groups.mean().join(half_width, rsuffix="_half_width")


def _cells(records: pd.DataFrame) -> pd.DataFrame:
    """Pool the answers, and give the exact 95% interval of their accuracy."""

    def describe(own: pd.DataFrame) -> str:
        test = stats.binomtest(
            round((own["NA"] * own["answers"]).sum()), own["answers"].sum()
        )
        low, high = test.proportion_ci()
        return (
            f"{test.statistic:.2f}, {low:.2f} to {high:.2f} ({own['coverage'].mean():.0%})"
        )

    return records.groupby(["method", "table"]).apply(describe).unstack()


def _draw_curves(records: pd.DataFrame, path: Path) -> None:
    """Leave out DiCE and LORE, whose few rows would make the odds mostly noise."""
    records = records[~records["method"].isin(ROW_BY_ROW) & (records["target"] <= 0.95)]
    tables = records["table"].unique()
    figure = Figure(figsize=(3 * len(tables) + 2, 7.5), layout="constrained")
    axes = figure.subplots(len(METRICS), len(tables), sharex=True, squeeze=False)
    means = records.groupby(["table", "method", "target"])[["coverage", *METRICS]].mean()
    for table, column in zip(tables, axes.T, strict=True):
        column[0].set_title(table)
        column[-1].set_xlabel("Achieved coverage")
        for metric, ax in zip(METRICS, column, strict=True):
            ax.set_ylabel(metric)
            for method, curve in means.loc[table].groupby("method"):
                style = "--" if method.startswith("PlugIn") else "-"
                width = 2.5 if method == "Default" else 1
                ax.plot(curve["coverage"], curve[metric], style, lw=width, label=method)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(path, dpi=80)


def _rank(records: pd.DataFrame, path: Path) -> None:
    """Friedman's test and Nemenyi's, on NA over all coverages, by table and model."""
    blocks = records.pivot_table("NA", ["table", "model"], "method")
    ranks = blocks.rank(axis=1, ascending=False).mean()
    p_value = stats.friedmanchisquare(*blocks.to_numpy().T).pvalue
    show(f"Mean rank; Friedman p = {p_value:.2g}", {"rank": ranks.sort_values()}, 2)
    pairs = scikit_posthocs.posthoc_nemenyi_friedman(blocks.reset_index(drop=True))
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    scikit_posthocs.critical_difference_diagram(ranks, pairs, ax=figure.subplots())
    figure.savefig(path, dpi=100)
