"""Out-of-fold scores, so that a small table need not give up calibration rows."""

import copy
from numbers import Integral
from typing import Any

from sklearn import model_selection

from .._black_box import is_trained
from .._chunks import join
from .._table import Table, take_rows
from ..confidence._base import Evidence


def check_cv(rule: Any) -> None:
    if rule.cv is not None and is_trained(rule.estimator):
        raise ValueError(
            "cv refits the model on each fold, and a trained model is never refitted. "
            "Pass an unfitted model, or use calibration_size instead of cv."
        )


def out_of_fold_evidence(
    rule: Any, X: Table, y: Any, groups: Any, fit_params: dict[str, Any]
) -> Evidence:
    cv = rule.cv
    if isinstance(cv, Integral):
        folding = (
            model_selection.StratifiedKFold
            if groups is None
            else model_selection.StratifiedGroupKFold
        )
        cv = folding(cv, shuffle=True, random_state=rule._seed)
    folds = []
    for training, held_out in model_selection.check_cv(cv).split(X, y, groups):
        fold = copy.copy(rule)
        fold._fit_parts(X, y, training, fit_params)
        folds.append(fold._gather(take_rows(X, held_out), y[held_out]))
    return join(folds)
