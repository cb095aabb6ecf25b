import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import mapie_scce as ms


class Spread(BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return X[:, 1]


def draw(n_rows, seed, least=0.1):
    rng = np.random.default_rng(seed)
    X = rng.uniform([0, least], 1, (n_rows, 2))
    return X, 5 * X[:, 0] + X[:, 1] * rng.normal(size=n_rows)


@pytest.mark.filterwarnings("ignore:Every row is")
@pytest.mark.parametrize(
    ("least", "tolerance", "coverage"), [(0.1, 1.0, 0.25), (0.999, 1.63, 0)]
)
def test_the_certificate_holds(least, tolerance, coverage):
    options = {"max_error": 0.1, "confidence_level": 0.9, "tolerance": tolerance}
    regressor = ms.SelectiveRegressor(
        lambda X: 5 * X[:, 0], variance_estimator=Spread(), calibration_size=600, **options
    )
    spreads, failures, coverages = np.linspace(least, 1, 2000), 0, []
    for seed in range(150):
        regressor.fit(*draw(620, seed, least))
        accepted = regressor.accept(np.column_stack([spreads, spreads]))
        errors = 2 * stats.norm.sf(tolerance / spreads[accepted])
        failures += errors.sum() > 0.1 * accepted.sum()
        coverages.append(accepted.mean())
    assert failures <= stats.binom.ppf(0.99, 150, 0.1)
    assert np.median(coverages) >= coverage


@pytest.mark.parametrize(
    "options", [{"max_error": 0.1}, {"tolerance": 1}, {"max_error": 0.1, "tolerance": -1}]
)
def test_bad_parameters(options):
    with pytest.raises(ValueError, match="tolerance"):
        ms.SelectiveRegressor(LinearRegression(), **options).fit(*draw(50, 0))


@pytest.mark.usefixtures("close_figures")
def test_a_reason_reverses_the_decision():
    regressor = ms.SelectiveRegressor(
        LinearRegression(), variance_estimator=LinearRegression(), coverage=0.6
    ).fit(*draw(800, 0))
    X = draw(30, 1)[0]
    reasons = ms.explain(regressor, X, names={1: "noise"})
    assert reasons.to_frame().drop(columns="reason").equals(regressor.decide(X))
    assert np.all(regressor.accept(reasons.counterfactuals) != regressor.accept(X))
    first = reasons.rejected()[0]
    assert first.counterfactual_label == pytest.approx(
        regressor.predict(first.counterfactual)[0]
    )
    assert "a large error is likely" in first.text
    assert "if noise were" in first.text
    first.plot()
    assert regressor.decide(X[:0]).columns.equals(regressor.decide(X).columns)


def test_where_all_rows_are_answered_there_is_no_change_to_show():
    regressor = ms.SelectiveRegressor(
        LinearRegression(), variance_estimator=Spread(), coverage=1
    ).fit(*draw(99, 0))
    assert "no allowed change" in regressor.explain(draw(2, 1)[0])[0].text


def test_a_variance_pipeline_gets_the_columns_by_name():
    X, y = draw(400, 0)
    X = pd.DataFrame(X, columns=["size", "spread"])
    variance = make_pipeline(
        make_column_transformer(("passthrough", ["spread"])), LinearRegression()
    )
    rule = ms.SelectiveRegressor(LinearRegression(), variance_estimator=variance).fit(X, y)
    assert rule.accept(X[:2].assign(spread=[0.2, 1.0])).tolist() == [True, False]


def test_a_regressor_takes_returning_customers():
    X, y = draw(800, 0)
    rule = ms.SelectiveRegressor(
        LinearRegression(),
        variance_estimator=Spread(),
        calibration_split=lambda X: np.arange(len(X)) // 2,
    ).fit(X, y)
    assert rule.accept(draw(1000, 1)[0]).mean() == pytest.approx(0.9, abs=0.07)


def test_a_regressor_needs_one_number_per_row():
    with pytest.raises(ValueError, match="returned 150 values for 75 rows"):
        ms.SelectiveRegressor(lambda X: X).fit(*draw(100, 0))


def test_a_regressor_needs_every_target():
    X, y = draw(100, 0)
    y[:3] = np.nan
    with pytest.raises(ValueError, match="NaN or None in 3 of 100 rows"):
        ms.SelectiveRegressor(LinearRegression()).fit(X, y)
