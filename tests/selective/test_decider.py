import json
import os
import subprocess
import sys

import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_is_fitted

import mapie_scce as ms

from ..helpers import first_is_positive, normal


def test_reasons_are_given_for_rejected_rows(clf, X_new, as_frame):
    decider = clone(ms.Decider(clf, reasons=True)).fit()
    check_is_fitted(decider)
    X = as_frame(X_new[:40].set_axis([7] * 40))
    expected = ["" if item.accepted else item.text for item in clf.explain(X)]
    assert list(decider.predict(X)["reason"]) == expected
    assert any(expected)


@pytest.mark.filterwarnings("ignore")  # MLflow's own
@pytest.mark.parametrize("serialization", ["cloudpickle", "skops"])
def test_mlflow_serves_the_table_of_decide(
    serialization, clf, X_new, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    import mlflow
    import skops.io

    decider = ms.Decider(clf)
    with mlflow.start_run():
        logged = mlflow.sklearn.log_model(
            decider,
            name="decider",
            serialization_format=serialization,
            skops_trusted_types=skops.io.get_untrusted_types(data=skops.io.dumps(decider)),
            pip_requirements=["mapie-scce"],
        )
    served = mlflow.pyfunc.load_model(logged.model_uri)
    pd.testing.assert_frame_equal(served.predict(X_new), clf.decide(X_new))


def noisy():
    X = normal(400)
    return X, first_is_positive(X + normal(400, seed=1))


@pytest.mark.parametrize(
    "rule",
    [
        ms.ConformalSelectiveClassifier(LogisticRegression(), coverage=1),
        ms.PlugInRuleAUC(LogisticRegression()),
    ],
)
def test_a_deciders_table_is_valid_json(rule):
    X, y = noisy()
    served = ms.Decider(rule.fit(X, y)).predict(X)
    assert len(json.loads(json.dumps(served.to_dict("records"), allow_nan=False))) == 400


def test_the_manuals_line_for_mlflow_loads_in_a_fresh_process(tmp_path):
    script = """
import mlflow, numpy as np, mapie_scce as ms
def vendor(X):
    return X[:, 0] > 0
X = np.random.default_rng(0).normal(size=(200, 2))
decider = ms.Decider(ms.ConformalSelectiveClassifier(vendor, coverage=1).fit(X))
mlflow.set_tracking_uri("sqlite:///runs.db")
logged = mlflow.sklearn.log_model(
    decider, name="decider", serialization_format="cloudpickle", pip_requirements=[]
)
print(logged.model_uri)
"""
    load = """
import io, json, sys, mlflow, numpy as np
from mlflow.pyfunc.scoring_server import predictions_to_json
mlflow.set_tracking_uri("sqlite:///runs.db")
reply = io.StringIO()
predictions_to_json(mlflow.pyfunc.load_model(sys.argv[1]).predict(np.ones((1, 2))), reply)
print(json.loads(reply.getvalue(), parse_constant=sys.exit)["predictions"][0]["prediction"])
"""

    def run(*arguments):
        environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"}
        return subprocess.check_output(
            [sys.executable, "-c", *arguments], cwd=tmp_path, text=True, env=environment
        ).split()[-1]

    assert run(load, run(script)) == "True"
