import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from benchmarks.measuring import raw_problem
from mapie_scce import ConformalSelectiveClassifier as Conformal

from .helpers import Spy, approve, first_is_positive, loans, margin, normal

FORMS = {
    "object": lambda X: X.astype(object),
    "string": lambda X: X.astype({"region": "string"}),
    "category": lambda X: X.astype(
        {"region": pd.CategoricalDtype(["south", "x", "north", "east"])}
    ),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "reordered": lambda X: X[X.columns[::-1]],
    "multi_index": lambda X: X.set_axis(pd.MultiIndex.from_frame(X[["owner", "region"]])),
}


def any_form(X):
    X = X.to_pandas() if isinstance(X, pl.DataFrame) else X
    return approve(X.assign(income=X["income"].astype("Float64").fillna(45)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.filterwarnings("ignore:The index repeats")
def test_the_form_of_a_table_changes_no_decision(form, X_new):
    X, convert = loans(1200)[0], FORMS[form]
    clf = Conformal(approve, coverage=0.8, random_state=0).fit(X)
    refitted = Conformal(any_form, coverage=0.8, random_state=0).fit(convert(X))
    expected = clf.decide(X_new)
    for decisions in (clf.decide(convert(X_new)), refitted.decide(convert(X_new))):
        for column in expected:
            assert_array_equal(decisions[column], expected[column])


def test_an_array_gets_the_scores_of_its_dataframe():
    X = normal(200, 4)
    scores = [
        Conformal(first_is_positive, random_state=0).fit(table).score_samples(table)
        for table in (X, pd.DataFrame(X, columns=list("zyxw")))
    ]
    assert_array_equal(*scores)


def test_thousands_of_texts_infinities_and_an_empty_column():
    def sample(n, seed):
        X = loans(n, seed)[0].assign(
            empty=None, ratio=np.resize([np.inf, 1, 2, -np.inf], n)
        )
        return X.assign(
            employer=[
                f"firm {i}" for i in np.random.default_rng(seed).integers(9000, size=n)
            ]
        )

    def model(X):
        shift = np.array([zlib.crc32(name.encode()) % 3 for name in X["employer"]]) / 10
        return margin(X) + shift + np.tanh(X["ratio"]) / 2 > 0.3

    X = sample(300, 1)
    untouched = X.copy()
    with pytest.warns(UserWarning, match="depends on the column 'employer'"):
        explanations = Conformal(model, random_state=0).fit(sample(6000, 0)).explain(X)
    assert all(0 < explanation.confidence < np.inf for explanation in explanations)
    assert np.all(model(pd.concat([e.counterfactual for e in explanations])) != model(X))
    pd.testing.assert_frame_equal(X, untouched)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_magnitudes(scale):
    X = normal(300)
    clf = Conformal(first_is_positive, random_state=0).fit(X * scale)
    assert np.corrcoef(clf.score_samples(X * scale), np.abs(X[:, 0]))[0, 1] > 0.9


@pytest.mark.full_training
def test_a_thousand_columns():
    clf = Conformal(first_is_positive, random_state=0).fit(normal(400, 1000))
    X = normal(100, 1000, seed=1)
    assert np.corrcoef(clf.score_samples(X), np.abs(X[:, 0]))[0, 1] > 0.9


def test_a_class_that_one_row_in_ten_thousand_has():
    X = normal(60_000)
    clf = Conformal(lambda X: X[:, 0] > 3.7, calibration_size=100, random_state=0).fit(X)
    assert clf.decide(X[:50])["counterfactual_found"].all()


@pytest.mark.parametrize(
    ("X", "model", "message"),
    [
        (np.zeros((4, 10_001)), first_is_positive, "limit is 10,000"),
        (normal(400), lambda X: np.arange(len(X)), "limit is 200"),
    ],
)
def test_sizes_past_the_limits_are_refused(X, model, message):
    with pytest.raises(ValueError, match=message):
        Conformal(model).fit(X)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ConnectionError])
@pytest.mark.parametrize("method", ["fit", "calibrate", "decide"])
def test_a_failure_midway_leaves_the_object_as_it_was(error, method, X_new):
    def failing(X):
        if len(spy.tables) > 4:
            raise error
        return approve(X)

    spy = Spy(approve)
    clf = Conformal(spy, random_state=0).fit(X_new)
    state, expected = dict(vars(clf)), clf.decide(X_new)
    spy.function, spy.tables = failing, []
    with pytest.raises((error, RuntimeError)):
        getattr(clf, method)(loans(300, 5)[0])
    spy.function = approve
    assert all(vars(clf)[name] is value for name, value in state.items())
    pd.testing.assert_frame_equal(clf.decide(X_new), expected)


@pytest.mark.filterwarnings(
    "ignore:.*found no counterfactual", "ignore:Ties", "ignore:The search failed"
)
def test_a_model_that_contradicts_itself_is_reported(X_new):
    rng, spy = np.random.default_rng(0), Spy(approve)
    clf = Conformal(spy, random_state=0).fit(X_new)
    spy.function = lambda X: np.where(margin(X) > rng.normal(0, 0.2, len(X)), "good", "bad")
    for method in (clf.decide, clf.fit):
        with pytest.warns(UserWarning, match="different labels for the same row"):
            method(X_new)


def test_two_threads_can_share_one_object(clf):
    tables = [loans(500, seed)[0] for seed in range(6)]
    with ThreadPoolExecutor(2) as pool:
        for X, decisions in zip(tables, pool.map(clf.decide, tables), strict=True):
            pd.testing.assert_frame_equal(decisions, clf.decide(X))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")  # old LightGBM
@pytest.mark.full_training
def test_the_raw_adult_table(shared):
    model, (X_fit, _), (X, y) = raw_problem("adult", shared / "data")
    spy = Spy(model.predict)
    clf = Conformal(spy, coverage=0.8, random_state=0).fit(X_fit)
    spy.tables.clear()
    accepted = clf.accept(X)
    assert spy.n_rows <= 10 * len(X)
    assert accepted.mean() == pytest.approx(0.8, abs=0.02)
    assert np.mean((model.predict(X) == y)[accepted]) >= 0.92
    assert np.mean([len(e.changes) for e in clf.explain(X[~accepted][:300])]) <= 2.5
