"""Rows of each class at which a search path can end, and how to find the near ones."""

import numpy as np
from array_api_compat import array_namespace

from .._utils._types import Array
from ._probing import Probes
from ._slots import Cells, Slots
from ._smooth import SmoothStudent

_FLAT = 0.5  # of a column's mean slope, added along its whole range in the layouts
_MAX_ANCHORS = 2048
_MAX_ANCHOR_CELLS = 2**21
# An anchor deep in its class offers larger moves, and so sparser counterfactuals.
_BOUNDARY_ANCHOR_WEIGHT = 0.2


class AnchoredStudent(SmoothStudent):
    """Keeps the anchors, laid out by how much each column sways their class."""

    def embed(self, cells: Cells, label: int) -> Array:
        """Return whole-number coordinates in which to look for the anchors of a class."""
        xp = array_namespace(cells.slot)
        return xp.astype(xp.round(cells.read(self.layouts[label])), xp.float32)

    def _survey_boundary(self, cells: Cells) -> None:
        """Note where the boundary lies in each column, and how much each one matters."""
        slots, n_classes = self.slots, len(self.effects)
        counts = np.bincount(cells.slot.ravel(), minlength=len(slots.width)) * (
            slots.width > 0
        )
        self.visits = (
            counts / np.maximum(np.bincount(slots.column, counts), 1)[slots.column]
        )
        active = self.hidden(cells) > 0
        self.layouts = np.empty_like(self.effects)
        for k in range(n_classes):
            contrast = (np.eye(n_classes)[k] * n_classes - 1) / (n_classes - 1)
            slopes = (active * (self.second @ contrast)) @ self.first[:-1].T
            effect = (
                contrast @ self.effects + slopes.mean(axis=0)[slots.column] * self.inputs
            )
            wobble = slopes.std(axis=0)[slots.column]
            steps = np.hypot(np.diff(effect, append=0), wobble * slots.width) * (
                slots.width > 0
            )
            steps += _FLAT * self._mean_slopes(steps)[slots.column] * slots.width
            lean = np.sign(np.bincount(slots.column, effect * self.inputs))[slots.column]
            jumps = effect + lean * wobble * self.inputs
            layout = np.where(
                slots.categorical[slots.column], jumps, np.cumsum(steps) - steps
            )
            self.layouts[k] = _fit_in_float32(layout, slots)

    def _mean_slopes(self, steps: np.ndarray) -> np.ndarray:
        per_width = self.visits / np.maximum(self.slots.width, 1e-12)
        return np.bincount(self.slots.column, steps * per_width)

    def _choose_anchors(
        self, cells: Cells, probes: Probes, rng: np.random.Generator
    ) -> None:
        """Keep them in the order of `Probes`, so that each stretch is of its own sort."""
        n_classes, d = len(self.effects), probes.codes.shape[1]
        most = int(np.clip(_MAX_ANCHOR_CELLS // (n_classes * d), 32, _MAX_ANCHORS))
        chosen = [
            _draw(np.flatnonzero(probes.labels == k), most, probes, rng)
            for k in range(n_classes)
        ]
        self.anchor_starts = [0, *np.cumsum([len(rows) for rows in chosen]).tolist()]
        rows = np.concatenate(chosen)
        self.anchors = probes.codes[rows]
        self.anchor_slots, self.anchor_fractions, self.anchor_beyond = cells.take(rows)
        self.anchor_active = self.hidden(cells.take(rows)) > 0
        self.anchor_places = np.vstack(
            [self.embed(cells.take(indices), k) for k, indices in enumerate(chosen)]
        )


def _fit_in_float32(layout: np.ndarray, slots: Slots) -> np.ndarray:
    """Centre and scale, so that squared distances stay exact whole numbers in float32."""
    layout[-1] = layout[-2]  # the last slot holds the intercept
    centred = (
        layout
        - (np.bincount(slots.column, layout) / np.bincount(slots.column))[slots.column]
    )
    centred[(slots.first + slots.sizes)[~slots.categorical]] = centred[-1] = 0
    extents = np.zeros(len(slots.first))
    np.maximum.at(extents, slots.column, np.abs(centred))
    return centred * 2000 / (np.linalg.norm(extents) or 1)


def _draw(
    rows: np.ndarray, count: int, probes: Probes, rng: np.random.Generator
) -> np.ndarray:
    weights = np.where(rows >= probes.n_mixed, _BOUNDARY_ANCHOR_WEIGHT, 1)
    return np.sort(rows[np.argsort(rng.exponential(size=len(rows)) / weights)[:count]])
