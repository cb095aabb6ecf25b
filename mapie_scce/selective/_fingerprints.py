"""Hashes of rows: to break ties, and to notice rows that are no new evidence.

`seen` is the `fingerprint` of the rows of fit. A *flaw* is a sentence that says why the
calibration rows bound no error, or "" if nothing is wrong. *Codes* are a table's values as
one float per cell. A schema with no `kinds` was fitted on a sparse table, and cannot make
codes.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.utils import gen_batches

from .._calibration._assessment import Assessment
from .._calibration._bounds import upper_bound
from .._table._containers import count_rows, is_sparse, take_rows
from .._table._encoded import Encoded, Features
from .._table._hashing import hash_rows, uniform
from .._table._schema import Schema
from .._utils._checks import warn
from .._utils._types import Table

_TIE_STREAM = 1
_LEAST_CHECKED = 100  # labelled rows
_MAX_CHECKED = 50_000
_MANY_REPEATS = 0.15  # a share of the rows
_MAX_LEARNED = 2_000  # rows, for the learner that a trained model is compared with
_LEAST_GAP = 0.05  # between their errors: a good model may well be a little better


def tiebreak(schema: Schema, X: Table, seed: int) -> np.ndarray:
    """Return a number in (0, 1) for each row, by which to order rows of equal confidence.

    It looks random, but depends only on the row's values and the seed. So a row gets the
    same decision in any batch.
    """
    return uniform(row_hashes(schema, X, seed), stream=_TIE_STREAM, size=1)[:, 0]


def fingerprint(schema: Schema, X: Table) -> np.ndarray:
    """Return the sorted hashes of the rows."""
    return np.sort(row_hashes(schema, X, seed=0))


def share_seen(schema: Schema, seen: np.ndarray, X: Table) -> float:
    """Return the share of X's rows that were `seen`, or 0 if chance explains that."""
    hashes = fingerprint(schema, X)
    overlap = np.isin(hashes, seen).mean()
    # Fresh rows repeat old ones about as often as the old ones repeat each other. This is
    # the Good-Turing estimate.
    singles = np.sum(np.unique(seen, return_counts=True)[1] == 1)
    by_chance = 1 - singles / len(seen)
    noise = np.sqrt(by_chance * (1 - by_chance) * (1 / len(seen) + 1 / len(hashes)))
    # The overlap must exceed chance by four standard errors and five points more. Where
    # nearly all rows repeat it cannot, so the very same table counts as reused too.
    reused = overlap > by_chance + 4 * noise + 0.05 or np.array_equal(hashes, seen)
    return float(overlap) if reused else 0.0


def warn_if_seen(schema: Schema, seen: np.ndarray, X: Table) -> str:
    """Warn if X's rows were `seen`, and return that flaw."""
    share = share_seen(schema, seen, X)
    if not share:
        return ""
    warn(
        f"{share:.0%} of these rows were given to fit, so any guarantee from them is "
        "void. Use rows that neither the model nor the confidence has seen."
    )
    return "the calibration rows were given to fit. Calibrate on new ones."


def row_hashes(schema: Schema, X: Table, seed: int = 0) -> np.ndarray:
    """Return a 64-bit hash of each row's values, with shape (n_rows,)."""
    if not count_rows(X):
        return np.zeros(0, np.uint64)
    # Encode about half a million cells at a time, to limit the memory.
    chunks = gen_batches(count_rows(X), max(2**19 // X.shape[1], 256))
    return np.concatenate([_hash_chunk(schema, take_rows(X, at), seed) for at in chunks])


def _hash_chunk(schema: Schema, X: Table, seed: int) -> np.ndarray:
    """Hash each row of a chunk, with its columns in the schema's own order."""
    if is_sparse(X):
        return hash_rows(X[:, schema.places], seed)  # `places` lists that order
    codes = Encoded(schema, X).codes if schema.kinds else np.asarray(X, dtype=float)
    return hash_rows(codes, seed)


def warn_of_copies(schema: Schema, X: Table, y: np.ndarray | None) -> str:
    """Warn if rows seem to have been copied with their true labels, and return that flaw.

    Rows that are alike by chance are fine. Those are common only where the columns have
    few values, and their labels then differ now and then.
    """
    if y is None or is_sparse(X) or not schema.kinds or pd.notna(y).sum() < _LEAST_CHECKED:
        return ""
    known = np.flatnonzero(pd.notna(y))[:_MAX_CHECKED]
    hashes = row_hashes(schema, take_rows(X, known), seed=0)
    rows = pd.DataFrame({"hash": hashes, "y": y[known]})
    repeats = rows.duplicated("hash")
    with_new_label = repeats & ~rows.duplicated()
    if repeats.mean() < _MANY_REPEATS or np.sum(with_new_label) > 0.005 * repeats.sum():
        return ""
    # Shuffling each column on its own breaks up copies, and leaves the repeats of chance.
    codes = Encoded(schema, take_rows(X, known)).codes
    shuffled = np.random.default_rng(0).permuted(codes, axis=0)
    repeats_by_chance = pd.Index(hash_rows(shuffled, seed=0)).duplicated()
    if repeats_by_chance.mean() >= repeats.mean() / 2:
        return ""
    flaw = (
        f"{repeats.mean():.0%} of the labelled rows are copies of others, with the same "
        "true label, and a copy is no new evidence. Drop the copies, or pass groups= to "
        "fit, with one value per original row."
    )
    warn(f"There is no error bound: {flaw}")
    return flaw


def warn_if_too_good(
    schema: Schema, X: Table, y: np.ndarray | None, rows: Assessment
) -> None:
    """Warn if a trained model errs far less than learners that are cross-validated on X.

    The model's error is measured on `rows`, the assessed calibration rows. If it beats both
    a linear model and a forest by far, it may have been trained on those rows. Nothing can
    prove that, so this only warns.
    """
    if y is None or rows.wrong is None or is_sparse(X) or schema.text_names:
        return
    wrong = np.asarray(rows.with_known_truth().wrong)
    model_bound = upper_bound(wrong.sum(), len(wrong), risk=0.01)  # on the model's error
    # We warn only if guessing, and each learner, has at least this error.
    suspicious = max(2 * model_bound, model_bound + _LEAST_GAP)
    known = np.random.default_rng(0).permutation(np.flatnonzero(pd.notna(y)))
    known = known[:_MAX_LEARNED]
    truth = pd.factorize(y[known])[0]
    error_of_guessing = 1 - np.bincount(truth).max() / len(truth)
    if len(known) < _LEAST_CHECKED or error_of_guessing < suspicious:
        return
    # The model reads the protected columns, so the learners get their true values too.
    codes = Encoded(schema, take_rows(X, known)).true_codes
    features = Features(codes, schema.categorical).standardise(codes)
    folds = KFold(5, shuffle=True, random_state=0)
    for learner in RidgeClassifier(), RandomForestClassifier(30, random_state=0):
        error = np.mean(cross_val_predict(learner, features, truth, cv=folds) != truth)
        if error < suspicious:
            return
    warn(
        f"The model is wrong on {wrong.mean():.1%} of the calibration rows, and a "
        f"cross-validated forest on {error:.1%} of such rows. If the model was trained on "
        "them, every error bound and certificate is void. Pass rows that are new to it."
    )
