"""The paper's four models, as Pipelines that take a raw table."""

import warnings

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

MODELS = ("lightgbm", "mlp", "forest", "xgboost")

_CLASSES = {
    "forest": (
        RandomForestClassifier,
        ("n_estimators", "max_depth", "min_samples_split", "min_samples_leaf"),
    ),
    "mlp": (MLPClassifier, ("hidden_layer_sizes", "learning_rate_init", "max_iter")),
    "xgboost": (
        XGBClassifier,
        ("n_estimators", "max_depth", "learning_rate", "min_child_weight"),
    ),
    "lightgbm": (LGBMClassifier, ("n_estimators", "max_depth", "learning_rate")),
}
# Table 5 of the paper. Other tables take the settings of Wisconsin.
_SETTINGS = {
    "german": [(50, 10, 2, 1), (64, 0.001, 150), (150, 6, 0.1, 1), (100, 10, 0.05)],
    "adult": [(150, 30, 5, 4), (32, 0.01, 300), (150, 6, 0.1, 1), (100, 30, 0.05)],
    "wisconsin": [(50, 10, 5, 1), (64, 0.01, 300), (150, 9, 0.1, 3), (100, -1, 0.05)],
    "moons": [(50, 10, 5, 1), (32, 0.1, 500), (50, None, 0.01, 3), (50, 30, 0.01)],
}


def fit_model(
    name: str, table: str, X: pd.DataFrame, y: np.ndarray, seed: int = 0, **settings: object
) -> Pipeline:
    """Fit one of `MODELS`, on one thread. `settings` replace the paper's."""
    model_class, parameters = _CLASSES[name]
    values = _SETTINGS.get(table, _SETTINGS["wisconsin"])[list(_CLASSES).index(name)]
    model = model_class(**dict(zip(parameters, values, strict=True)), random_state=seed)
    model.set_params(**settings)
    if name != "mlp":
        model.set_params(n_jobs=1, **({"verbose": -1} if name == "lightgbm" else {}))
    numbers = X.select_dtypes("number").columns.tolist()
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the paper caps the epochs
        return make_pipeline(encoder, model).fit(X, y)


def fit_vendor(
    name: str, table: str, X: pd.DataFrame, y: np.ndarray, seed: int = 0
) -> Pipeline:
    """As `fit_model`. The paper's MLP overfits so badly that anything beats its softmax."""
    return fit_model(name, table, X, y, seed, **({"alpha": 0.5} if name == "mlp" else {}))
