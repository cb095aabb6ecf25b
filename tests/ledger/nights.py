"""Batches and verdicts for the tests of the ledger."""

import io

import numpy as np
import pandas as pd

import mapie_scce as ms

from ..helpers import FirstColumn, loans


def night(number, size=200):
    X, y = loans(size, seed=number)
    X.index = pd.Index([f"{number:02}{i:03}" for i in range(size)], name="applicant")
    return X, pd.Series(y, X.index)


def recorded(storage, clf, *numbers, **options):
    ledger = ms.Ledger(storage)
    for number in numbers:
        X = night(number)[0]
        ledger.record(X, clf.triage(X, batch=f"2027-03-{number:02}", **options), model="v7")
    return ledger


def verdicts(*lines):
    header = "row,verdict,note,batch,reviewer,time\n"
    return io.StringIO(header + "\n".join(lines))


def any_table_triage(X, batch="b"):
    clf = ms.PercentileSelectiveClassifier(
        lambda X: np.asarray(X)[:, 0] > 0.5, confidence=FirstColumn(), random_state=0
    )
    return clf.fit(X).triage(X, batch=batch)
