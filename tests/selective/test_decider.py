import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

import mapie_scce as ms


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
