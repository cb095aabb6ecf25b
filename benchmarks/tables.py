"""The tables that the benchmarks run on."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

from . import real_tables

PAPER = ("german", "adult", "wisconsin", "moons")


def load(name: str, folder: Path | None = None) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table and its labels, numbered from 0."""
    if name in ("adult", "german"):
        X, y = load_raw(name, folder)
        X = X.drop(columns=["fnlwgt", "education"], errors="ignore")
    elif name in real_tables.SOURCES:
        X, y = real_tables.load(name)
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


_BUILDERS = {
    "wisconsin": lambda: datasets.load_breast_cancer(return_X_y=True),
    "moons": lambda: datasets.make_moons(1000, noise=0.3, random_state=0),
}
