"""Hashes of rows: to break ties, and to notice rows that are no new evidence."""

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
    """Return a number in (0, 1) for each row, from its values and the seed."""
    return uniform(row_hashes(schema, X, seed), _TIE_STREAM, 1)[:, 0]


def fingerprint(schema: Schema, X: Table) -> np.ndarray:
    """Return the sorted hashes of the rows."""
    return np.sort(row_hashes(schema, X, 0))


def share_seen(schema: Schema, seen: np.ndarray, X: Table) -> float:
    """Return the share of X's rows that were `seen`, or 0 if chance explains that."""
    hashes = fingerprint(schema, X)
    overlap = np.isin(hashes, seen).mean()
    # Fresh rows repeat old ones about as often as the old ones repeat each other.
    singles = np.sum(np.unique(seen, return_counts=True)[1] == 1)
    by_chance = 1 - singles / len(seen)
    noise = np.sqrt(by_chance * (1 - by_chance) * (1 / len(seen) + 1 / len(hashes)))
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
    if not count_rows(X):
        return np.zeros(0, np.uint64)
    chunks = gen_batches(count_rows(X), max(2**19 // X.shape[1], 256))
    return np.concatenate([_hash_chunk(schema, take_rows(X, at), seed) for at in chunks])


def _hash_chunk(schema: Schema, X: Table, seed: int) -> np.ndarray:
    if is_sparse(X):
        return hash_rows(X[:, schema.places], seed)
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
    rows = pd.DataFrame({"hash": row_hashes(schema, take_rows(X, known), 0), "y": y[known]})
    repeats = rows.duplicated("hash")
    if (
        repeats.mean() < _MANY_REPEATS
        or np.sum(repeats & ~rows.duplicated()) > 0.005 * repeats.sum()
    ):
        return ""
    codes = Encoded(schema, take_rows(X, known)).codes
    shuffled = np.random.default_rng(0).permuted(codes, axis=0)
    if pd.Index(hash_rows(shuffled, 0)).duplicated().mean() >= repeats.mean() / 2:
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
    """Warn if a trained model errs far less on `rows` than a learner that is new to X.

    It may then have been trained on them. Nothing can prove that.
    """
    if y is None or rows.wrong is None or is_sparse(X) or schema.text_names:
        return
    wrong = np.asarray(rows.with_known_truth().wrong)
    most = upper_bound(wrong.sum(), len(wrong), 0.01)
    suspicious = max(2 * most, most + _LEAST_GAP)  # a learner's error, from which we warn
    known = np.random.default_rng(0).permutation(np.flatnonzero(pd.notna(y)))
    known = known[:_MAX_LEARNED]
    truth = pd.factorize(y[known])[0]
    error_of_guessing = 1 - np.bincount(truth).max() / len(truth)
    if len(known) < _LEAST_CHECKED or error_of_guessing < suspicious:
        return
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
