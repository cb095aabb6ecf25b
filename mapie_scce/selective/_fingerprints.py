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

# Keeps the tiebreaks independent of other random numbers that come from the same hashes.
_TIE_STREAM = 1

# Rows are hashed in chunks of about this many cells, to limit the memory.
_CELLS_PER_CHUNK = 2**19
_LEAST_ROWS_PER_CHUNK = 256

# With fewer labelled rows, `warn_of_copies` and `warn_if_too_good` check nothing.
_LEAST_LABELLED_ROWS = 100

# For `warn_of_copies`.
_MAX_ROWS_HASHED = 50_000
_LEAST_REPEAT_SHARE = 0.15  # of the rows; fewer repeats get no warning
_MAX_RELABELLED_SHARE = 0.005  # of the repeats; if more have another label, they are chance

# For `warn_if_too_good`.
_MAX_ROWS_LEARNED = 2_000
_LEAST_ERROR_GAP = 0.05  # a good model may well be a little better than a new learner


def tiebreak(schema: Schema, X: Table, seed: int) -> np.ndarray:
    """Return a number in (0, 1) for each row, by which to order rows of equal confidence.

    It looks random, but depends only on the row's values and the seed. So a row gets the
    same decision in any batch.
    """
    hashes = row_hashes(schema, X, seed)
    draws = uniform(hashes, stream=_TIE_STREAM, size=1)  # shape (n_rows, 1)
    return draws[:, 0]


def fingerprint(schema: Schema, X: Table) -> np.ndarray:
    """Return the sorted hashes of the rows."""
    return np.sort(row_hashes(schema, X, seed=0))


def share_seen(schema: Schema, seen: np.ndarray, X: Table) -> float:
    """Return the share of X's rows that were `seen`, or 0 if chance explains that."""
    hashes = fingerprint(schema, X)
    overlap = np.isin(hashes, seen).mean()
    # Fresh rows repeat old ones about as often as the old ones repeat each other. This is
    # the Good-Turing estimate.
    _, occurrences = np.unique(seen, return_counts=True)
    n_seen_once = np.sum(occurrences == 1)
    chance_overlap = 1 - n_seen_once / len(seen)
    # The standard error of a difference between two shares, one from each set of rows.
    standard_error = np.sqrt(
        chance_overlap * (1 - chance_overlap) * (1 / len(seen) + 1 / len(hashes))
    )
    # Against false alarms, allow four standard errors and five percentage points more.
    tolerated_overlap = chance_overlap + 4 * standard_error + 0.05
    # Where nearly all rows repeat, that allows any overlap. So test for the same table too.
    is_reused = overlap > tolerated_overlap or np.array_equal(hashes, seen)
    return float(overlap) if is_reused else 0.0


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
    rows_per_chunk = max(_CELLS_PER_CHUNK // X.shape[1], _LEAST_ROWS_PER_CHUNK)
    chunks = gen_batches(count_rows(X), rows_per_chunk)
    hashes = [_hash_chunk(schema, take_rows(X, chunk), seed) for chunk in chunks]
    return np.concatenate(hashes)


def _hash_chunk(schema: Schema, X: Table, seed: int) -> np.ndarray:
    """Hash each row of a chunk, with its columns in the schema's own order."""
    if is_sparse(X):
        return hash_rows(X[:, schema.places], seed)  # `places` lists that order
    # With no `kinds`, the table of fit was sparse, so these rows hold only numbers.
    codes = Encoded(schema, X).codes if schema.kinds else np.asarray(X, dtype=float)
    return hash_rows(codes, seed)


def warn_of_copies(schema: Schema, X: Table, y: np.ndarray | None) -> str:
    """Warn if rows seem to have been copied with their true labels, and return that flaw.

    Rows that are alike by chance are fine. Those are common only where the columns have
    few values, and their labels then differ now and then.
    """
    can_make_codes = not is_sparse(X) and bool(schema.kinds)
    if y is None or not can_make_codes or pd.notna(y).sum() < _LEAST_LABELLED_ROWS:
        return ""
    labelled_indices = np.flatnonzero(pd.notna(y))[:_MAX_ROWS_HASHED]
    X_labelled = take_rows(X, labelled_indices)
    hashes = row_hashes(schema, X_labelled, seed=0)
    rows = pd.DataFrame({"hash": hashes, "y": y[labelled_indices]})

    # A repeat has the values of an earlier row. It is relabelled if its label is new too.
    is_repeat = rows.duplicated("hash")
    is_relabelled = is_repeat & ~rows.duplicated(["hash", "y"])
    repeat_share = is_repeat.mean()
    labels_vary = np.sum(is_relabelled) > _MAX_RELABELLED_SHARE * is_repeat.sum()
    if repeat_share < _LEAST_REPEAT_SHARE or labels_vary:
        return ""

    # Shuffling each column on its own breaks up copies, and leaves the repeats of chance.
    codes = Encoded(schema, X_labelled).codes
    shuffled = np.random.default_rng(0).permuted(codes, axis=0)
    share_by_chance = pd.Index(hash_rows(shuffled, seed=0)).duplicated().mean()
    if share_by_chance >= repeat_share / 2:  # chance explains half of the repeats or more
        return ""
    flaw = (
        f"{repeat_share:.0%} of the labelled rows are copies of others, with the same "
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
        return  # the learners need true labels, and a dense table with no free text
    wrong = np.asarray(rows.with_known_truth().wrong)
    model_error_bound = upper_bound(wrong.sum(), len(wrong), risk=0.01)
    # A rival with an error below this comes close to the model, which clears the model.
    close_error = max(2 * model_error_bound, model_error_bound + _LEAST_ERROR_GAP)

    labelled_indices = np.flatnonzero(pd.notna(y))
    sample = np.random.default_rng(0).permutation(labelled_indices)[:_MAX_ROWS_LEARNED]
    y_true, _ = pd.factorize(y[sample])
    # The first rival always guesses the commonest class.
    error_of_guessing = 1 - np.bincount(y_true).max() / len(y_true)
    if len(sample) < _LEAST_LABELLED_ROWS or error_of_guessing < close_error:
        return

    # The model reads the protected columns, so the learners get their true values too.
    codes = Encoded(schema, take_rows(X, sample)).true_codes
    features = Features(codes, schema.categorical).standardise(codes)
    folds = KFold(5, shuffle=True, random_state=0)
    forest = RandomForestClassifier(n_estimators=30, random_state=0)
    for learner in RidgeClassifier(), forest:  # the warning quotes the last one's error
        predictions = cross_val_predict(learner, features, y_true, cv=folds)
        error = np.mean(predictions != y_true)
        if error < close_error:
            return
    warn(
        f"The model is wrong on {wrong.mean():.1%} of the calibration rows, and a "
        f"cross-validated forest on {error:.1%} of such rows. If the model was trained on "
        "them, every error bound and certificate is void. Pass rows that are new to it."
    )
