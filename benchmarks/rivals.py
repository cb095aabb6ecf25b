"""Plain dice-ml, lore-sa and NICE, as their users would run them."""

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


def run_nice(model, X_reference: pd.DataFrame, X: pd.DataFrame) -> tuple:
    """Return NICE's sparse counterfactuals, its rows per second and its queries per row.

    It reads probabilities, and takes floats: coded categories, and no gaps. It pins an
    old pandas that it does not need, so: pip install --no-deps NICEx==0.2.3
    """
    from nice import NICE

    both, queries = pd.concat([X_reference, X]), []
    numbers = both.select_dtypes("number").columns
    gaps = both[numbers].min() - 1
    levels = {c: pd.Index(both[c].unique()) for c in both.columns.difference(numbers)}
    coded = both.fillna(gaps).assign(
        **{c: own.get_indexer(both[c]) for c, own in levels.items()}
    )

    def decode(rows: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame(rows, columns=X.columns)
        table[numbers] = table[numbers].mask(table[numbers] == gaps)
        return table.assign(**{c: own[table[c].astype(int)] for c, own in levels.items()})

    def predict(rows: np.ndarray) -> np.ndarray:
        queries.append(len(rows))
        return model.predict_proba(decode(rows))

    known, new = np.split(coded.to_numpy(float), [len(X_reference)])
    categories = [X.columns.get_loc(c) for c in levels]
    nice = NICE(predict, known, cat_feat=categories, justified_cf=False)
    queries.clear()
    rows, seconds = timed(lambda: np.vstack([nice.explain(row[None]) for row in new]))
    return decode(rows).set_axis(X.index), len(X) / seconds, sum(queries) / len(X)


def _plain(X: pd.DataFrame) -> pd.DataFrame:
    """Neither package takes missing values."""
    text = X.columns.difference(X.select_dtypes("number").columns)
    return X.dropna().astype(dict.fromkeys(text, object))
