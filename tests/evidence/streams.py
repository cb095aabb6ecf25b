"""Small ledgers whose error a test controls."""

import numpy as np
import pandas as pd

import mapie_scce as ms
from benchmarks.reading import after, text_of

from ..helpers import FirstColumn, first_is_positive, normal


def rows(size, seed, shift=0):
    X = pd.DataFrame(normal(size, seed=seed) + shift, columns=["x", "other"])
    return X.set_axis(pd.Index([f"{seed}/{i}" for i in range(size)], dtype=object))


def truth(X, error, seed):
    """The model is wrong on `error` of its answers, and on more of the rest."""
    chances = np.where(X["x"].abs() < 0.15, 0.45, error)
    flips = np.random.default_rng([seed, 1]).random(len(X)) < chances
    return pd.Series(first_is_positive(X) ^ flips, X.index)


def fitted(error=0.06, seed=1000, size=2400, **options):
    """With no `error`, it has no bound."""
    X = rows(size, seed)
    options = {"coverage": 0.85, "confidence": FirstColumn(), "random_state": 0} | options
    clf = ms.ConformalSelectiveClassifier(first_is_positive, **options)
    return clf.fit(X, None if error is None else truth(X, error, seed))


def month_name(number):
    return f"{2027 + number // 12}-{number % 12 + 1:02}-01"


def record(
    ledger, clf, number, error=0.06, *, size=600, known=1.0, shift=0, name=None, **triage
):
    """Record a month, and the first `known` share of its outcomes."""
    X = rows(size, number, shift)
    ledger.record(X, clf.triage(X, batch=name or month_name(number), **triage))
    ledger.add_outcomes(
        truth(X, error, number)[: int(known * size)], batch=name or month_name(number)
    )
    return X


def headline(page):
    """Return the colour and the words of a page's first box."""
    box = after(page, '<div class="verdict ', "</div>")
    return box.partition('"')[0], text_of(box.partition(">")[2])
