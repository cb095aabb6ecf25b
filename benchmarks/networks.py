"""Networks trained to abstain, and a vote among competent models, on the seven tables."""

import itertools
import warnings

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mapie_scce as ms
from mapie_scce.nn import SelectionHead, SelectiveNetClassifier

from . import models, real_tables, tables
from .measuring import make_parser, show
from .quality import VENDORS

COVERAGES = (0.7, 0.9)


def pipeline(X: pd.DataFrame, model):
    numbers = (
        make_pipeline(SimpleImputer(), StandardScaler()),
        X.select_dtypes("number").columns.tolist(),
    )
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(make_column_transformer(numbers, remainder=categories), model)


def simulate_expert(X: pd.DataFrame, y: np.ndarray, seed: int) -> np.ndarray:
    """Right 98% of the time where the first number is above its median; else 70%."""
    rng, first = np.random.default_rng(seed), X.select_dtypes("number").iloc[:, 0]
    is_right = rng.random(len(y)) < np.where(first > first.median(), 0.98, 0.7)
    return np.where(is_right, y, (y + rng.integers(1, y.max() + 1, len(y))) % (y.max() + 1))


def networks(table: str, seed: int) -> tuple[list[dict], dict]:
    """Train on one third. `OutcomeConfidence` and the deferring rival learn on the next."""
    X_all, y_all = tables.load(table)
    (X_fit, y_fit), known, (X, y) = real_tables.thirds(X_all, y_all, seed)
    experts = [
        part[1]
        for part in real_tables.thirds(X_all, simulate_expert(X_all, y_all, seed), seed)
    ]
    errors = []
    for loss, coverages in [
        ("selectivenet", [0.7]),
        ("selectivenet", [0.9]),
        ("self_adaptive", COVERAGES),
        ("defer", COVERAGES),
    ]:
        net = pipeline(
            X, SelectiveNetClassifier(loss=loss, coverage=coverages[0], random_state=seed)
        )
        net.fit(
            X_fit,
            y_fit,
            **({"selectivenetclassifier__expert": experts[0]} if loss == "defer" else {}),
        )
        outcomes = ms.ConformalSelectiveClassifier(
            FrozenEstimator(net),
            confidence=ms.OutcomeConfidence(ms.SoftmaxResponse()),
            calibration_size=0,
            random_state=seed,
        )
        scores = {
            "SelectionHead": SelectionHead().fit(net, X_fit).score_samples(X),
            "its probabilities": net.predict_proba(X).max(axis=1),
            "OutcomeConfidence": outcomes.fit(*known).score_samples(X),
        }
        wrong = net.predict(X) != y
        errors += [
            {"table": table, "loss": loss, "coverage": coverage}
            | {
                name: wrong[
                    np.argsort(-s, kind="stable")[: round(coverage * len(y))]
                ].mean()
                for name, s in scores.items()
            }
            for coverage in coverages
        ]
    rival = ms.DeferringClassifier(
        FrozenEstimator(net), confidence=ms.SoftmaxResponse(), random_state=seed
    )
    return errors, {
        "table": table,
        "network": 1 - wrong.mean(),
        "expert": np.mean(experts[2] == y),
        "defer": np.mean(np.where(scores["SelectionHead"] > 0, ~wrong, experts[2] == y)),
        "DeferringClassifier": rival.fit(*known, expert=experts[1]).score(
            X, y, expert=experts[2]
        ),
    }


def votes(table: str, seed: int) -> dict:
    """Choose among five models. The rival takes the best on the user's rows."""
    vendors, known, (X, y) = real_tables.thirds(*tables.load(table), seed)
    trained = [models.fit_vendor(name, table, *vendors, seed) for name in VENDORS]
    trained += [
        pipeline(X, model).fit(*vendors)
        for model in (LogisticRegression(max_iter=500), KNeighborsClassifier(15))
    ]
    results = {
        "table": table,
        "best single model": max(trained, key=lambda model: model.score(*known)).score(
            X, y
        ),
        "plain vote": np.mean(
            stats.mode([model.predict(X) for model in trained]).mode == y
        ),
    }
    for n in (1, 3):
        selector = ms.DynamicSelectionClassifier(
            [model.predict for model in trained], n_selected=n, calibration_size=0.75
        )
        results[f"n_selected={n}"] = selector.fit(*known).score(X, y)
    return results


def by_table(records) -> pd.DataFrame:
    means = pd.DataFrame(records).groupby("table").mean()
    return pd.concat([means, means.mean().to_frame("mean").T])


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4])
    cells = list(itertools.product(real_tables.SOURCES, parser.parse_args().seeds))
    warnings.simplefilter("ignore", UserWarning)
    errors, teams = zip(*itertools.starmap(networks, cells), strict=True)
    errors = (
        pd.DataFrame(itertools.chain(*errors)).groupby(["loss", "coverage", "table"]).mean()
    )
    show("Error among the answers, by table", errors)
    show("Error among the answers", errors.groupby(["loss", "coverage"]).mean(), 4)
    show("Accuracy with a simulated expert", by_table(teams))
    show("Accuracy of a vote", by_table(itertools.starmap(votes, cells)), 4)


if __name__ == "__main__":
    main()
