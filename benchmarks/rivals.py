"""Plain dice-ml and lore-sa, with their own defaults, as their users would run them."""

import contextlib
import io

import numpy as np
import pandas as pd

from .measuring import timed


def dice_seconds_per_row(model, X_reference: pd.DataFrame, X: pd.DataFrame) -> float:
    import dice_ml

    X_reference, X = _plain(X_reference), _plain(X)
    outcome = model.predict_proba(X_reference).argmax(axis=1)
    data = dice_ml.Data(
        dataframe=X_reference.assign(outcome=outcome),
        continuous_features=X.select_dtypes("number").columns.tolist(),
        outcome_name="outcome",
    )
    dice = dice_ml.Dice(
        data, dice_ml.Model(model=model, backend="sklearn"), method="kdtree"
    )
    with contextlib.redirect_stderr(io.StringIO()):
        # Without its slow sparsity step, which is to its advantage here.
        seconds = timed(
            lambda: dice.generate_counterfactuals(X, 4, posthoc_sparsity_param=0)
        )[1]
    return seconds / len(X)


def lore_seconds_per_row(model, X_reference: pd.DataFrame, X: pd.DataFrame) -> float:
    from lore_sa.dataset import TabularDataset
    from lore_sa.encoder_decoder import ColumnTransformerEnc
    from lore_sa.lore import Lore
    from lore_sa.neighgen import GeneticGenerator
    from lore_sa.surrogate import DecisionTreeSurrogate

    X_reference, X = _plain(X_reference), _plain(X)

    class Box:
        def predict(self, rows):
            return model.predict(pd.DataFrame(np.asarray(rows, object), columns=X.columns))

    table = X_reference.assign(outcome=model.predict(X_reference))
    dataset = TabularDataset(table, "outcome", categorial_columns=["outcome"])
    encoder = ColumnTransformerEnc(dataset.descriptor)
    generator = GeneticGenerator(Box(), dataset, encoder, random_seed=0)
    lore = Lore(Box(), dataset, encoder, generator, DecisionTreeSurrogate())
    return timed(lambda: [lore.explain(row) for row in X.to_numpy()])[1] / len(X)


def _plain(X: pd.DataFrame) -> pd.DataFrame:
    """Neither package takes missing values."""
    text = X.columns.difference(X.select_dtypes("number").columns)
    return X.dropna().astype(dict.fromkeys(text, object))
