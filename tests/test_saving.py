import gzip
import io
import json
import pickle
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from mapie_scce._imitation import _probing
from mapie_scce._saving import _migrations, _saved
from mapie_scce.explainers import ILS, LORE, DiCE, GrowingSpheres

from .helpers import approve, first_is_positive, loans, noisy_rows, normal, pipeline
from .saved import every_object, make, stores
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
        later.setattr(_saved, "FORMAT_VERSION", _saved.FORMAT_VERSION + 1)
        saved = pickle.dumps(clf)
    with pytest.raises(ValueError, match="Upgrade mapie-scce"):
        pickle.loads(saved)


def test_the_state_holds_no_pandas_object(X_new):
    X = X_new.astype({"region": "category"}).convert_dtypes()
    clf = ms.ConformalSelectiveClassifier(approve, coverage=0.5, by="region").fit(X)
    assert b"pandas.core" not in pickle.dumps(clf)


@pytest.mark.parametrize("version", ["1_without_flags", 1])
def test_files_of_every_released_format_still_decide_alike(version):
    saved = gzip.decompress(make.path_of(version).read_bytes())
    for estimator, expected in pickle.loads(saved):
        for name, values in make.outputs(estimator).items():
            if name == "score_samples":
                np.testing.assert_allclose(values, expected[name], rtol=1e-6)
            else:
                assert values == expected[name]


def test_a_file_that_names_former_modules_is_the_first_import_of_a_process():
    code = """
import pickle, sys
for path in "distances._gower GowerDistance", "conformal._margin CounterfactualMarginScore":
    for name in [name for name in sys.modules if name.startswith("mapie_scce")]:
        del sys.modules[name]
    print(pickle.loads(f"cmapie_scce.{path} .".replace(" ", chr(10)).encode()).__name__)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == ["GowerDistance", "CounterfactualMarginScore"]


def assert_same_outputs(example, expected):
    actual = every_object.outputs(example)
    assert actual.keys() == expected.keys()
    for name, table in expected.items():
        pd.testing.assert_frame_equal(
            pd.DataFrame(actual[name])[list(table)],
            pd.DataFrame(table),
            rtol=1e-6,
            obj=name,
        )


def names_in(saved):
    """Return what a pickle imports from this library."""
    names = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Noting(io.BytesIO(saved)).load()
    return {name for name in names if name.startswith("mapie_scce")}


def load_every_object(version):
    saved = make.path_of(f"{version}_every_object").read_bytes()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InconsistentVersionWarning)  # a forest among them
        return pickle.loads(gzip.decompress(saved))


@pytest.fixture(scope="module")
def every_saved_object():
    return load_every_object(1)


@pytest.mark.parametrize("version", range(1, _saved.FORMAT_VERSION + 1))
def test_every_object_of_every_format_keeps_its_outputs(version):
    for example, expected in load_every_object(version).values():
        assert_same_outputs(example, expected)


def load_skops(version):
    saved = gzip.decompress((stores.FOLDER / f"format_{version}.skops.gz").read_bytes())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        return skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))


def test_the_skops_file_of_format_1_decides_like_its_pickle():
    pickled = pickle.loads(gzip.decompress(make.path_of(1).read_bytes()))
    for estimator, (twin, _) in zip(load_skops(1).values(), pickled, strict=True):
        assert make.outputs(estimator) == make.outputs(twin)


@pytest.mark.parametrize("version", [2, 3, 4])
def test_later_skops_files_keep_their_outputs(version):
    pickled = load_every_object(version)
    for name, example in load_skops(version).items():
        assert_same_outputs(example, pickled[name][1])


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("pandas", [2, 3])
def test_a_saved_queue_opens_whole(version, pandas):
    path = stores.FOLDER / f"format_{version}_queue_pandas_{pandas}.pickle.gz"
    triage, part, expected = pickle.loads(gzip.decompress(path.read_bytes()))
    assert stores.read_queue(triage) == expected
    assert [item.text for item in part] == [item.text for item in triage.queue[:2]]
    assert triage.queue.to_frame().index[0] in triage.queue.to_html()


def test_a_saved_selection_head_keeps_its_scores():
    saved = (stores.FOLDER / "format_4_head.pickle.gz").read_bytes()
    clf, scores = pickle.loads(gzip.decompress(saved))
    np.testing.assert_allclose(clf.score_samples(noisy_rows()[0][:20]), scores, atol=1e-5)


def test_a_stored_cache_still_hits(tmp_path):
    remote = ms.RemoteModel(len, cache=stores.unpack("cache.db", tmp_path), version="v7")
    frame, array, texts = (remote.predict(X).tolist() for X in stores.vendor_tables())
    assert frame == array == [f"answer {i}" for i in range(40)]
    assert texts == [f"answer {i % 3}" for i in range(40)]
    assert remote.n_queries_ == 0


def test_upgraded_objects_are_saved_again_under_public_names_alone(every_saved_object):
    saved = pickle.dumps(every_saved_object)
    assert not {name for name in names_in(saved) if "._" in name}
    for example, expected in pickle.loads(saved).values():
        assert_same_outputs(example, expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_new_objects_name_only_public_classes_and_keep_their_outputs():
    examples = every_object.examples()
    saved = pickle.dumps(examples)
    public = Path(__file__).with_name("public_api.txt").read_text().splitlines()
    assert names_in(saved) <= {line.partition("(")[0] for line in public}
    for name, loaded in pickle.loads(saved).items():
        assert_same_outputs(loaded, every_object.outputs(examples[name]))


def test_format_1_can_exchange_its_model(every_saved_object, X_new):
    clf = every_saved_object["conformal"][0]
    assert clf.check_model() == 0
    assert clf.with_model(None).with_model(approve).decide(X_new).equals(clf.decide(X_new))
    without_rows = every_saved_object["auc"][0]
    with pytest.raises(ValueError, match="Fit it again"):
        without_rows.check_model()
    with pytest.warns(UserWarning, match="not compared"):
        without_rows.with_model(every_object.Scorecard())


@pytest.mark.parametrize("version", ["1_without_flags", 1])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_first_files_can_be_recalibrated(version):
    X, y = loans(12, seed=3)
    for estimator, _ in pickle.loads(gzip.decompress(make.path_of(version).read_bytes())):
        if hasattr(estimator, "calibrate"):
            scores = estimator.score_samples(X)
            assert np.array_equal(estimator.calibrate(X, y).calibration_scores_, scores)


def test_skops_with_a_missing_group(X_new):
    table = X_new.assign(region=X_new["region"].replace("east", None))
    clf = ms.PlugInRule(
        pipeline(LogisticRegression()), by="region", coverage=0.5, random_state=0
    )
    saved = skops.io.dumps(clf.fit(table, approve(table)))
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert loaded.group_thresholds_ == clf.group_thresholds_
    assert None in loaded.group_thresholds_


def test_a_classifier_of_embeddings_is_saved_small():
    X = normal(1000, 384).astype(np.float32)
    clf = ms.ConformalSelectiveClassifier(first_is_positive, random_state=0)
    with pytest.MonkeyPatch.context() as full_size:
        full_size.setattr(_probing, "_PROBES_PER_ROW", 16)
        saved = pickle.dumps(clf.set_params(calibration_size=20).fit(X))
    assert len(saved) < 15e6
    assert pickle.loads(saved).decide(X[:20]).equals(clf.decide(X[:20]))


def test_a_migration_does_not_call_todays_classifier():
    state = {"clf": SimpleNamespace(classes_=np.arange(2)), "_records": ()}
    state |= {"max_error": None, "_adapter": None, "_promises": {"error": 0.1}}
    upgraded = _migrations.upgrade_format_3({"Monitor"}, state)
    assert upgraded["_before_terms"]["error_bound"] == 0.1
