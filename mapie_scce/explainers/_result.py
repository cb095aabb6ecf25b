"""What a search returns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._reference._batch import Batch
from .._saving._saved import Saved
from .._utils._types import Table


@dataclass(frozen=True, eq=False)
class Counterfactuals(Saved):
    """Rows to which the model gives another label than to the rows they vary.

    Parameters
    ----------
    rows : table
        The counterfactuals, in the user's table type and dtypes.
    source : ndarray of int
        The position in X that each belongs to, ascending.
    labels : ndarray
        The model's label for each.

    See Also
    --------
    BaseExplainer : Its `generate` returns these.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce.explainers import GrowingSpheres
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = GrowingSpheres(2, random_state=0).fit(lambda X: X[:, 0] > 0, X)
    >>> found = search.generate([[-0.5, 0.0], [0.5, 0.0]])
    >>> found.source.tolist(), found.labels.tolist()
    ([0, 0, 1, 1], [True, True, False, False])
    """

    rows: Table
    source: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.source)


class Found(NamedTuple):
    """Verified counterfactuals of a batch, as codes, ordered by `source`."""

    points: np.ndarray
    source: np.ndarray
    labels: np.ndarray
    unstable: np.ndarray  # per row of the batch: the model contradicted itself

    def rechecked(self, batch: Batch) -> np.ndarray:
        """Return `unstable`, after asking about a few of the points once more."""
        return self.unstable | batch.find_unstable(self.points, self.source, self.labels)
