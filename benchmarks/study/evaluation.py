"""From one cell's scores to its correlations and its metrics at each coverage."""

import numpy as np
import pandas as pd

from mapie_scce import metrics
from mapie_scce._calibration._assessment import Assessment
from mapie_scce._calibration._bands_and_sets import Band
from mapie_scce.thresholds import gamma_threshold, percentile_threshold

COVERAGES = (0.99, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.65, 0.6, 0.55, 0.5)
RULES = {"percentile": percentile_threshold, "gamma": gamma_threshold}
DEFAULT = ("BoundarySearch", "learned", "mean")


def correlations(rows: pd.DataFrame, scores: pd.DataFrame) -> pd.Series:
    """Pearson's r with the largest probability, on the calibration rows."""
    calibration = rows[~rows["is_test"]]
    return scores.loc[calibration.index].corrwith(_softmax(calibration))


def every_variant(rows: pd.DataFrame, scores: pd.DataFrame) -> list[dict]:
    """Evaluate each variant and rule. `aurc` is on calibration rows, to choose by."""
    known, records = rows[~rows["is_test"]], []
    columns = {
        **dict(scores.loc[rows.index].items()),
        ("PlugInRule", "", ""): _softmax(rows),
    }
    is_test = rows["is_test"].to_numpy()
    outcome = rows.loc[is_test, "y"].to_numpy(), rows.loc[is_test, "prediction"].to_numpy()
    for variant, column in columns.items():
        calibration, test = column.to_numpy()[~is_test], column.to_numpy()[is_test]
        aurc = metrics.aurc(known["y"], known["prediction"], calibration)
        for rule in RULES if variant[1] else ["percentile"]:
            masks = [test >= RULES[rule](calibration, coverage) for coverage in COVERAGES]
            records += _records(variant, rule, aurc, outcome, masks)
    positive, test = known["positive"].to_numpy(), rows.loc[is_test, "positive"].to_numpy()
    assessed = Assessment(known["prediction"].to_numpy(), positive, positive=positive)
    bands = [Band.for_auc(assessed, known["y"].to_numpy() == 1, c) for c in COVERAGES]
    masks = [(test < band.low.score) | (test > band.high.score) for band in bands]
    return records + _records(("PlugInRuleAUC", "", ""), "percentile", 0, outcome, masks)


def choose(records: pd.DataFrame) -> pd.DataFrame:
    """Keep the default, and each method's variant with the least calibration AURC."""
    variant = ["method", "metric", "aggregation"]
    means = records.groupby(["table", *variant])["aurc"].mean()
    chosen = means.groupby(["table", "method"]).idxmin().tolist()
    default = records[(records[variant] == DEFAULT).all(axis=1)].assign(method="Default")
    kept = records[records.set_index(["table", *variant]).index.isin(chosen)]
    return pd.concat([default, kept], ignore_index=True)


def _records(
    variant: tuple, rule: str, aurc: float, outcome: tuple, masks: list
) -> list[dict]:
    wrong, accepted = outcome[0] != outcome[1], np.array(masks)
    n_wrong, n_right = wrong.sum(), (~wrong).sum()
    right_accepted, wrong_rejected = (accepted & ~wrong).sum(1), (~accepted & wrong).sum(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        odds = wrong_rejected / (n_right - right_accepted) * n_right / n_wrong
        columns = {
            "target": COVERAGES,
            "coverage": accepted.mean(axis=1),
            "answers": accepted.sum(axis=1),
            "NA": right_accepted / accepted.sum(axis=1),
            "CQ": (right_accepted + wrong_rejected) / len(wrong),
            "RQ": np.where(np.isfinite(odds), odds, np.nan),
        }
    fixed = dict(zip(("method", "metric", "aggregation"), variant, strict=True))
    fixed |= {"rule": rule, "aurc": aurc}
    return [
        fixed | dict(zip(columns, row, strict=True))
        for row in zip(*columns.values(), strict=True)
    ]


def _softmax(rows: pd.DataFrame) -> pd.Series:
    return np.maximum(rows["positive"], 1 - rows["positive"])
