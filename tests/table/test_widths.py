"""Numbers at the edges of their dtypes, and dtypes that need pyarrow."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mapie_scce as ms

from ..helpers import Spy, approve, estimating, first_is_positive, loans, normal


def rule(model):
    confidence = estimating(fit_queries=300)
    return ms.ConformalSelectiveClassifier(model, confidence=confidence, random_state=0)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_the_model_gets_the_float_width_of_fit_unless_a_value_overflows_it(container):
    spy = Spy(first_is_positive)
    clf = rule(spy).fit(container(normal(200).astype(np.float32)))
    spy.tables.clear()
    clf.triage(container(normal(40, seed=1)))
    assert {np.asarray(table).dtype.name for table in spy.tables} == {"float32"}
    clf.predict(container(np.array([[1e300, 1.0]])))
    assert np.asarray(spy.tables[-1]).tolist() == [[1e300, 1.0]]


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("dtype", [np.uint64, np.int64])
def test_integers_near_the_top_of_their_dtype(container, dtype):
    top = np.iinfo(dtype).max
    values = np.random.default_rng(0).integers(
        top // 4, top, (200, 2), dtype, endpoint=True
    )
    values[::9] = top
    X, spy = container(values), Spy(lambda X: np.asarray(X)[:, 0] > top // 2)
    tonight = rule(spy).fit(X).triage(X)
    assert np.array_equal(tonight.decisions["prediction"], values[:, 0] > top // 2)
    assert {np.asarray(table).dtype for table in spy.tables} == {np.dtype(dtype)}
    assert min(np.asarray(table).min() for table in spy.tables) > 0


def test_a_string_column_opens_without_pyarrow(tmp_path):
    X = loans(200)[0].astype({"region": "string[pyarrow]"})
    clf = rule(approve).fit(X)
    (tmp_path / "a").write_bytes(pickle.dumps((clf, clf.explain(X[:30]))))
    code = """
import pickle, sys
sys.modules["pyarrow"] = None
from tests.helpers import loans
clf, queue = pickle.load(open(sys.argv[1], "rb"))
print(clf.explain(loans(200)[0][:30])[0].text == queue[0].text)
"""
    command = [sys.executable, "-c", code, tmp_path / "a"]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2]) == b"True\n"
