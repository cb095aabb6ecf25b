"""What the benchmarks share: a metered model, the data folder and printed tables."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from . import models, tables

REPEATS = 5


class Metered:
    """Hides a model behind `predict`, and counts its rows and seconds."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.reset()

    def reset(self) -> None:
        self.rows, self.seconds = 0, 0.0

    def predict(self, X: Any) -> np.ndarray:
        return self._meter(self.model.predict, X)

    def _meter(self, method: Callable[..., np.ndarray], X: Any) -> np.ndarray:
        start = time.perf_counter()
        output = method(X)
        self.seconds += time.perf_counter() - start
        self.rows += len(X)
        return output


class MeteredWithProbabilities(Metered):
    """For ILS, which reads them."""

    @property
    def classes_(self) -> np.ndarray:
        return self.model.classes_

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._meter(self.model.predict_proba, X)


def timed(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder with adult.csv and german_credit.csv; else OpenML",
    )
    return parser


def raw_problem(name: str, folder: Path | None, seed: int = 0) -> tuple[Any, ...]:
    """Return LightGBM, trained on half of a raw table, and two further quarters."""
    X, y = tables.load_raw(name, folder)
    X_train, X, y_train, y = train_test_split(X, y, test_size=0.5, random_state=seed)
    X_fit, X_test, y_fit, y_test = train_test_split(X, y, test_size=0.5, random_state=seed)
    model = models.fit_model("lightgbm", name, X_train, y_train, seed)
    return model, (X_fit, y_fit.to_numpy()), (X_test, y_test.to_numpy())


def show(title: str, table: Any, digits: int = 3) -> None:
    print(f"\n## {title}\n\n{pd.DataFrame(table).round(digits).to_markdown()}", flush=True)
