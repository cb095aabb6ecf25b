import gzip
import json
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from mapie_scce import _estimator
from mapie_scce.explainers import ILS, LORE, DiCE, GrowingSpheres

from .helpers import approve, loans, pipeline
from .saved import make
from .test_common import every_estimator

pytestmark = pytest.mark.filterwarnings(
    "ignore:Every row is", "ignore:No expert", "ignore:Ties"
)
ROOT = Path(__file__).parents[1]
MODEL = pipeline(LogisticRegression())


@pytest.fixture(scope="module")
def fitted():
    X, y = loans(300)
    X = X.astype({"region": "category"})
    regressor = ms.SelectiveRegressor(make.age).fit(X, X["age"] * X["debt"])
    return [regressor, *(estimator.fit(X, y) for estimator in every_estimator(MODEL))]


def test_pickle_and_joblib_into_a_fresh_process(fitted, tmp_path):
    others = [
        ms.PercentileSelectiveClassifier(
            approve,
            confidence=ms.CounterfactualDistance(explainer),
            calibration_size=1,
            random_state=0,
        ).fit(loans(100)[0])
        for explainer in (GrowingSpheres(), ILS(max_epochs=1), DiCE(), LORE())
    ]
    estimators = [*fitted, *others]
    (tmp_path / "a.pickle").write_bytes(pickle.dumps(estimators))
    joblib.dump(estimators, tmp_path / "b.joblib")
    code = """
import joblib, json, pickle, sys
from tests.saved.make import outputs
both = pickle.load(open(sys.argv[1], "rb")), joblib.load(sys.argv[2])
print(json.dumps([[outputs(e, 2) for e in estimators] for estimators in both]))
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", code, *sorted(tmp_path.iterdir())], cwd=ROOT
    )
    assert json.loads(printed) == [[make.outputs(e, 2) for e in estimators]] * 2


def test_skops(fitted):
    for estimator in fitted:
        saved = skops.io.dumps(estimator)
        loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
        assert make.outputs(loaded) == make.outputs(estimator)


def test_a_newer_format_is_refused(clf, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(_estimator, "FORMAT_VERSION", _estimator.FORMAT_VERSION + 1)
        saved = pickle.dumps(clf)
    with pytest.raises(ValueError, match="Upgrade mapie-scce"):
        pickle.loads(saved)


def test_the_state_holds_no_pandas_object(X_new):
    X = X_new.astype({"region": "category"}).convert_dtypes()
    clf = ms.ConformalSelectiveClassifier(approve, coverage=0.5, by="region").fit(X)
    assert b"pandas.core" not in pickle.dumps(clf)


@pytest.mark.parametrize(
    "version", ["1_without_flags", *range(1, _estimator.FORMAT_VERSION + 1)]
)
def test_files_of_every_released_format_still_decide_alike(version):
    saved = gzip.decompress(make.path_of(version).read_bytes())
    for estimator, expected in pickle.loads(saved):
        for name, values in make.outputs(estimator).items():
            if name == "score_samples":
                np.testing.assert_allclose(values, expected[name], rtol=1e-6)
            else:
                assert values == expected[name]
