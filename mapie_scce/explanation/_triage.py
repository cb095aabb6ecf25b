"""A batch's decisions, and its queue."""

from dataclasses import dataclass

from .._saving import Saved
from .._table import Table
from ._explanations import Explanations


@dataclass(frozen=True, eq=False)
class Triage(Saved):
    """What `triage` returns.

    Parameters
    ----------
    decisions : DataFrame
        The table of `decide`, with a boolean `spot_check` column.
    queue : Explanations
        The rows for a person: the rejected ones, most urgent first, then the spot
        checks. It may be empty.

    See Also
    --------
    Monitor : Checks the decisions.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> clf = ms.ConformalSelectiveClassifier(lambda X: X[:, 0] > 0, random_state=0).fit(X)
    >>> tonight = clf.triage(X[:100] + 0.5, capacity=10, spot_checks=2)
    >>> len(tonight.decisions), len(tonight.queue)
    (100, 10)
    """

    decisions: Table
    queue: Explanations

    def __repr__(self) -> str:
        return f"Triage({len(self.decisions)} rows, {len(self.queue)} in the queue)"
