"""The tables that the benchmarks run on."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

PAPER = ("german", "adult", "wisconsin", "moons")
# The default search was developed on PAPER and DEVELOPMENT, and never on HELD_OUT.
DEVELOPMENT = (
    "digits",
    "four_classes",
    "imbalanced",
    "wide",
    "interactions",
    "wine",
    "diabetes",
    "circles",
    "hastie",
    "mixed",
    "category_pairs",
    "adult_marital",
    "adult_relationship",
)
HELD_OUT = ("shells", "friedman", "odd_digits", "claims", "adult_office", "german_housing")
# A column to predict instead, its values that stay classes, and columns that give it away.
_OTHER_TARGETS = {
    "adult_marital": (
        "marital_status",
        ["Never-married", "Married-civ-spouse"],
        ["relationship"],
    ),
    "adult_relationship": (
        "relationship",
        ["Own-child", "Not-in-family"],
        ["marital_status"],
    ),
    "adult_office": ("occupation", ["Exec-managerial", "Prof-specialty"], []),
    "german_housing": ("housing", ["own"], []),
}


def load(name: str, folder: Path | None = None) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table and its labels, numbered from 0."""
    if name.startswith(("adult", "german")):
        X, y = _census_or_credit(name, folder)
    else:
        X, y = _BUILDERS[name]()
    return pd.DataFrame(X).rename(columns=str), np.unique(y, return_inverse=True)[1]


def load_raw(name: str, folder: Path | None) -> tuple[pd.DataFrame, pd.Series]:
    """Return Adult or German Credit as it is, from a folder of CSVs or from OpenML."""
    file, target, openml_id = {
        "adult": ("adult.csv", "income", 1590),
        "german": ("german_credit.csv", "default", 31),
    }[name]
    if folder is None:
        X, y = datasets.fetch_openml(data_id=openml_id, return_X_y=True)
        return X.rename(columns=lambda column: column.replace("-", "_")), y
    X = pd.read_csv(folder / file)
    return X, X.pop(target)


def _census_or_credit(name: str, folder: Path | None) -> tuple[pd.DataFrame, pd.Series]:
    X, y = load_raw(name.split("_")[0], folder)
    X = X.drop(columns=["fnlwgt", "education"], errors="ignore")
    if name in _OTHER_TARGETS:
        target, kept, dropped = _OTHER_TARGETS[name]
        X = X.iloc[:12_000].drop(columns=dropped).dropna(subset=target)
        y = X.pop(target).astype(str)
        y = y.where(y.isin(kept), "other")
    return X, y


def _generated(**options: object) -> tuple[np.ndarray, np.ndarray]:
    return datasets.make_classification(4000, random_state=0, **options)


def _interactions() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 10))
    logit = 2 * X[:, 0] * X[:, 1] + 2 * np.sin(2 * X[:, 2]) * X[:, 3] + X[:, 4]
    return X, logit + rng.logistic(size=len(X)) * 0.6 > 0


def _mixed() -> tuple[pd.DataFrame, np.ndarray]:
    """Skewed numbers and categories, with gaps and a slope that differs by region."""
    rng, n = np.random.default_rng(0), 4000
    region, plan = rng.integers(6, size=n), rng.integers(20, size=n)
    spend, calls = rng.lognormal(3, 1, n), rng.poisson(3, n)
    logit = rng.normal(size=20)[plan] + 0.5 * (calls - 3)
    logit += np.linspace(-1, 2, 6)[region] * (np.log(spend) - 3)
    X = pd.DataFrame(
        {
            "region": [f"r{value}" for value in region],
            "plan": [f"p{value}" for value in plan],
            "spend": np.where(rng.random(n) < 0.1, np.nan, spend),
            "calls": calls,
            "tenure": rng.integers(120, size=n),
        }
    )
    return X, logit + rng.logistic(size=n) * 0.6 > 0


def _category_pairs() -> tuple[pd.DataFrame, np.ndarray]:
    """Categories that act in pairs, and one number."""
    rng, n = np.random.default_rng(0), 4000
    sizes = (3, 4, 5, 6, 8, 2)
    codes, amount = [rng.integers(size, size=n) for size in sizes], rng.normal(size=n)
    logit = 0.5 * amount + 0.7 * rng.normal(size=8)[codes[4]]
    for a, b in ((0, 1), (2, 3)):
        logit += 1.3 * rng.normal(size=(sizes[a], sizes[b]))[codes[a], codes[b]]
    X = pd.DataFrame({f"c{j}": [f"v{v}" for v in own] for j, own in enumerate(codes)})
    return X.assign(amount=amount), logit + rng.logistic(size=n) * 0.6 > 0


def _claims() -> tuple[pd.DataFrame, np.ndarray]:
    """Noisy business rules, on categories, a flag, skewed numbers and gaps."""
    rng, n = np.random.default_rng(0), 5000
    X = pd.DataFrame(
        {
            "kind": rng.choice(["car", "home", "travel", "health"], n),
            "channel": rng.choice(["web", "agent", "phone"], n, p=[0.6, 0.3, 0.1]),
            "office": [f"o{value}" for value in rng.zipf(1.6, n) % 30],
            "witness": rng.choice(["yes", "no"], n),
            "amount": rng.lognormal(7, 1, n).round(2),
            "months": rng.integers(1, 120, n),
            "earlier": rng.poisson(0.8, n),
            "delay": np.where(rng.random(n) < 0.2, np.nan, rng.exponential(10, n)),
        }
    )
    logit = 0.7 * X["earlier"] - 2 + 0.6 * (np.log(X["amount"]) - 7)
    logit += 2.5 * ((X["kind"] == "travel") & (X["witness"] == "no"))
    logit += 2 * ((X["channel"] == "web") & (X["months"] < 24))
    logit += 1.5 * (X["delay"].isna() & (X["kind"] == "car"))
    return X, logit + rng.logistic(size=n) * 0.6 > 0


def _friedman() -> tuple[np.ndarray, np.ndarray]:
    X, value = datasets.make_friedman1(4000, noise=1, random_state=0)
    return X, np.digitize(value, np.quantile(value, [0.3, 0.7]))


def _odd_digits() -> tuple[np.ndarray, np.ndarray]:
    X, digit = datasets.load_digits(return_X_y=True)
    return X, digit % 2


def _diabetes() -> tuple[np.ndarray, np.ndarray]:
    X, progress = datasets.load_diabetes(return_X_y=True)
    return X, progress > np.median(progress)


_BUILDERS = {
    "wisconsin": lambda: datasets.load_breast_cancer(return_X_y=True),
    "moons": lambda: datasets.make_moons(1000, noise=0.3, random_state=0),
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "four_classes": lambda: _generated(n_features=12, n_informative=6, n_classes=4),
    "imbalanced": lambda: _generated(n_features=15, n_informative=5, weights=[0.92]),
    "wide": lambda: _generated(n_features=120, n_informative=10, n_redundant=10),
    "interactions": _interactions,
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "diabetes": _diabetes,
    "circles": lambda: datasets.make_circles(2000, noise=0.2, factor=0.5, random_state=0),
    "hastie": lambda: datasets.make_hastie_10_2(4000, random_state=0),
    "mixed": _mixed,
    "category_pairs": _category_pairs,
    "claims": _claims,
    "friedman": _friedman,
    "odd_digits": _odd_digits,
    "shells": lambda: datasets.make_gaussian_quantiles(
        n_samples=4000, n_features=6, n_classes=3, random_state=0
    ),
}
