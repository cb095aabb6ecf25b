"""Which values a made-up row may take."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._saving import saved_as
from .._table import Schema, differs


@saved_as("domain")
class Domain:
    """The grid, locks and bounds of each column, as arrays over codes."""

    def __init__(
        self,
        schema: Schema,
        immutable: Iterable[Hashable] | None,
        bounds: Mapping[Hashable, Any] | None,
    ) -> None:
        n_columns = len(schema.names)
        self.categorical = schema.categorical
        self.single_precision = schema.single_precision
        self.grid = np.array(schema.grids)
        self.locked = np.zeros(n_columns, dtype=bool)
        self.bounded = np.zeros(n_columns, dtype=bool)
        self.low = np.where(self.categorical, 0, -np.inf)
        self.high = np.array([len(levels) - 1.0 for levels in schema.levels])
        self.high[~self.categorical] = np.inf
        self.allowed: dict[int, np.ndarray] = {}
        if isinstance(immutable, str | int):
            immutable = [immutable]
        for name in () if immutable is None else immutable:
            self.locked[schema.position(name, "immutable")] = True
        if self.locked.all():
            raise ValueError("immutable locks every column. Leave one free to change.")
        if not isinstance(bounds, Mapping | None):
            raise TypeError(
                f"bounds must map columns to limits, as in {{'age': (18, 90)}}; "
                f"got {bounds!r}."
            )
        for name, limits in (bounds or {}).items():
            self._bound(schema, schema.position(name, "bounds"), limits)

    def _bound(self, schema: Schema, column: int, limits: Any) -> None:
        problem = f"bounds[{schema.names[column]!r}] is {limits!r}, but must be"
        listed = list(limits) if np.iterable(limits) and not isinstance(limits, str) else []
        try:
            codes = schema.read_values(column, listed)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{problem} values of the column's own kind.") from error
        self.bounded[column] = True
        if self.categorical[column]:
            if not (len(codes) and np.all(codes >= 0)):
                known = schema.levels[column][:20]
                raise ValueError(f"{problem} a list of known categories, like {known}.")
            self.allowed[column] = codes
            return
        if len(codes) != 2 or codes[0] > codes[1]:
            raise ValueError(f"{problem} (low, high), with None for an open end.")
        low, high = np.where(np.isnan(codes), [-np.inf, np.inf], codes)
        if grid := self.grid[column]:
            low, high = np.ceil(low * grid) / grid, np.floor(high * grid) / grid
        elif self.single_precision[column]:
            ends = np.array([low, high], dtype=np.float32)
            outside = [float(ends[0]) < low, float(ends[1]) > high]
            low, high = np.where(outside, np.nextafter(ends, ends[::-1]), ends)
        if low > high:
            raise ValueError(f"{problem} wide enough to hold a value of the column.")
        self.low[column], self.high[column] = low, high

    @property
    def is_constrained(self) -> bool:
        return bool(self.locked.any() or self.bounded.any())

    def project(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Make each point a legal variant of its row, undoing illegal changes."""
        snapped = snap(points, self.grid, self.single_precision, self.low, self.high)
        illegal = self.locked | (self.bounded & np.isnan(points))
        illegal |= self.categorical & ((points < 0) | (points > self.high + 0.5))
        for column, allowed in self.allowed.items():
            illegal[:, column] |= ~np.isin(snapped[:, column], allowed)
        return np.where(differs(rows, points) & ~illegal, snapped, rows)


def snap(values: Any, grid: Any, single_precision: Any, low: Any, high: Any) -> Any:
    """Return the nearest values that the columns can hold, within the bounds."""
    xp = array_namespace(values)
    on_grid = grid > 0
    scale = xp.where(on_grid, grid, 1.0)
    values = xp.where(on_grid, xp.round(values * scale) / scale, values)
    if xp.any(single_precision):
        single = xp.astype(xp.astype(values, xp.float32), xp.float64)
        values = xp.where(single_precision, single, values)
    return xp.minimum(xp.maximum(values, low), high)
