"""Where a classifier abstains, over two columns."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from .._imitation._domain import snap
from .._table._containers import as_table
from .._table._encoded import Encoded, spread
from .._table._schema import Schema
from .._utils._labels import check_same_order
from .._utils._rendering import add_legend, literal
from .._utils._types import Model, Table
from ..models._nested import unwrap_estimator
from ..models._real_rows import made_up_rows, require_made_up_rows

_MARKERS = "o^sDvP*X<>"


class RejectionRegionDisplay:
    """Plot the predicted classes over two columns, and hatch the rejected region.

    Make one with `from_estimator`.

    Parameters
    ----------
    xx0, xx1 : ndarray of shape (n, n)
        The grid.
    predictions, accepted : ndarray of shape (n, n)
        The model's label and the decision at each point.
    names : pair of str
        The axis labels.

    Attributes
    ----------
    ax_, figure_ : matplotlib objects
        Where `plot` drew.

    See Also
    --------
    RiskCoverageDisplay : The error against the coverage.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> import mapie_scce as ms
    >>> X, y = load_iris(return_X_y=True)
    >>> from mapie_scce.display import RejectionRegionDisplay
    >>> clf = ms.PlugInRule(GaussianNB(), random_state=0).fit(X[:, :2], y)
    >>> display = RejectionRegionDisplay.from_estimator(clf, X[:, :2], y)
    >>> bool(display.accepted.all())
    False
    """

    def __init__(
        self,
        *,
        xx0: np.ndarray,
        xx1: np.ndarray,
        predictions: np.ndarray,
        accepted: np.ndarray,
        names: Sequence[str],
    ) -> None:
        self.xx0 = xx0
        self.xx1 = xx1
        self.names = names
        self.predictions = predictions
        self.accepted = accepted

    @classmethod
    def from_estimator(
        cls,
        estimator: Model,
        X: Table,
        y: ArrayLike | None = None,
        *,
        features: Sequence[Hashable] | None = None,
        grid_resolution: int = 100,
        ax: Axes | None = None,
    ) -> "RejectionRegionDisplay":
        """Plot a fitted selective classifier over the range of X.

        Parameters
        ----------
        estimator : selective classifier
            Or a Pipeline or search around one.
        X : table
            Sets the range. Other columns are held at their median or commonest value.
        y : array-like, default=None
            If given, the rows of X are drawn too, marked by these labels.
        features : pair of column names, default=None
            Two numeric columns. Needed when X has more than two.
        grid_resolution : int, default=100
            The points along each axis.
        ax : matplotlib Axes, default=None
            Where to draw.
        """
        check_same_order(X=X, y=y)
        X = as_table(X)
        schema = Schema(X)
        # The second argument of `position` is the parameter that its error message names.
        axis_columns = [
            schema.position(name, "features") for name in features or schema.table_names
        ]
        are_numeric = all(schema.kinds[j] in ("number", "decimal") for j in axis_columns)
        if len(set(axis_columns)) != 2 or not are_numeric:
            raise ValueError(
                "The plot needs two different numeric columns. Name them in features; "
                f"got {[schema.names[j] for j in axis_columns[:10]]}."
            )
        encoded = Encoded(schema, X)
        low, high, _ = spread(encoded.codes)  # each column's minimum and maximum
        axis_values = [np.linspace(low[j], high[j], grid_resolution) for j in axis_columns]
        xx0, xx1 = np.meshgrid(*axis_values)
        # The points are built as codes, with a float for each cell. Each is the typical
        # row with a grid point in the two plotted columns, and `snap` rounds it to values
        # that the columns can hold, such as whole numbers.
        points = np.tile(_typical_row(encoded), (xx0.size, 1))
        points[:, axis_columns] = np.column_stack([xx0.ravel(), xx1.ravel()])
        rounding_steps = np.array(schema.grids)
        points = snap(points, rounding_steps, schema.single_precision, low, high)
        # Back to a table like X. Every point counts as a variant of the first row.
        table = encoded.decode(points, source=np.zeros(len(points), int))
        # Find the selective classifier, and put the points through any Pipeline before it.
        selective, grid_rows = unwrap_estimator(estimator, table)
        # The points are no real rows, and a user can forbid sending such rows to a model.
        require_made_up_rows(selective, "This plot", "Plot RiskCoverageDisplay instead.")
        with made_up_rows(selective):  # marks the queries inside as made up
            predictions = selective.predict(grid_rows)
            accepted = selective.accept(grid_rows)
        display = cls(
            xx0=xx0,
            xx1=xx1,
            predictions=predictions.reshape(xx0.shape),
            accepted=accepted.reshape(xx0.shape),
            names=[schema.labels[j] for j in axis_columns],
        )
        labelled_rows = None if y is None else (encoded.codes[:, axis_columns], y)
        return display.plot(ax, points=labelled_rows)

    def plot(
        self, ax: Axes | None = None, *, points: tuple[np.ndarray, ArrayLike] | None = None
    ) -> "RejectionRegionDisplay":
        """Draw on `ax`, or on a new figure. `points` are coordinates and their labels.

        Examples
        --------
        >>> from mapie_scce.display import RejectionRegionDisplay
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X[:, 0] > 0).fit(X)
        >>> display = RejectionRegionDisplay.from_estimator(clf, X, grid_resolution=20)
        >>> display = display.plot()  # again, on new axes
        """
        ax = plt.subplots(layout="constrained")[1] if ax is None else ax
        classes, class_indices = np.unique(self.predictions, return_inverse=True)
        colours = {label: f"C{i}" for i, label in enumerate(classes.tolist())}
        grid = (self.xx0, self.xx1)
        class_indices = class_indices.reshape(self.xx0.shape)
        handles: list[Any] = []
        # Filling between the levels 0.5 and 1.5 of a mask paints where the mask is True.
        for i, (label, colour) in enumerate(colours.items()):
            ax.contourf(*grid, class_indices == i, [0.5, 1.5], colors=colour, alpha=0.25)
            handles.append(Patch(color=colour, alpha=0.25, label=f"predicts {label}"))
        ax.contourf(*grid, ~self.accepted, [0.5, 1.5], colors="none", hatches=["///"])
        handles.append(Patch(fill=False, hatch="///", label="sent to review"))
        if points is not None:
            check_consistent_length(*points)
            coordinates, given_labels = points
            labels = np.asarray(given_labels)
            for i, label in enumerate(np.unique(labels).tolist()):
                marker = _MARKERS[i % len(_MARKERS)]
                colour = colours.get(label, "0.4")  # grey if it is never predicted
                x0, x1 = coordinates[labels == label].T
                handles.append(
                    ax.scatter(x0, x1, s=12, c=colour, marker=marker, label=f"is {label}")
                )
        # `literal()` keeps matplotlib from reading a column's name as a formula.
        ax.set_xlabel(self.names[0], **literal())
        ax.set_ylabel(self.names[1], **literal())
        add_legend(ax, handles, loc="upper left", bbox_to_anchor=(1, 1))
        self.ax_ = ax
        self.figure_ = ax.figure
        return self


def _typical_row(encoded: Encoded) -> np.ndarray:
    """Return the median of each number, and the commonest of each category."""
    table = pd.DataFrame(encoded.codes)
    # `reindex` gives a row of NaN if every value is missing, and so there is no mode.
    commonest = table.mode().reindex([0]).iloc[0]
    medians = table.quantile(0.5, interpolation="lower")  # a value that some row has
    return np.where(encoded.schema.categorical, commonest, medians)
