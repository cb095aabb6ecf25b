"""The smooth part of the student, along which a search can walk."""

import numpy as np
from array_api_compat import array_namespace, device

from .._utils._arrays import match_device, on_grid
from .._utils._types import Array
from ._probing import Probes
from ._slots import Cells, Slots, one_input_per_column
from ._training import _BITS, Penalty, Trainer, additive_scores

_BLOCK_CELLS = 2**20
_MAX_FLAGS = 128  # the commonest slots get an input of their own
_LEAST_FLAGGED_ROWS = 50  # a rarer slot has too few rows to learn from
# A gain is the share of errors near the boundary that the network cuts.
_FULL_GAIN = 0.15  # earns it a weight of 1
_LEAST_GAIN = 0.03  # earns it nothing
_LEAST_TRUST = 0.1  # the weight that it keeps in any case
_STRAIGHT = Penalty(10.0, 0.1, bend=0.0)  # for a second fit, with straight effects
_LINES_SAY = 1.5  # the most weight that those lines get
_SLACK = 0.03  # keeps a ratio of two small errors steady


class SmoothStudent:
    """Scores each class by an effect per column, plus a network for the interactions."""

    slots: Slots

    def hidden(self, cells: Cells) -> Array:
        """Return the input to each hidden unit."""
        return self.network_inputs(cells) @ self.first[:-1] + self.first[-1]

    def scores(self, cells: Cells, hidden: Array = None) -> Array:
        """Return a score per class. `hidden` saves computing it."""
        xp = array_namespace(cells.slot)
        hidden = self.hidden(cells) if hidden is None else hidden
        n_classes = self.effects.shape[0]
        sums = [
            xp.sum(on_grid(cells.read(self.effects[k]), _BITS), axis=1)
            for k in range(int(n_classes == 2), n_classes)
        ]
        if n_classes == 2:  # the first class has no effects
            sums.insert(0, xp.zeros_like(sums[0]))
        network = xp.maximum(hidden, xp.zeros_like(hidden[:1])) @ self.second
        return xp.stack(sums, axis=1) + self.effects[:, -1] + network

    def network_inputs(self, cells: Cells) -> Array:
        """Return the network's inputs: one per column, the flags, and an unused one."""
        xp, (n, d) = array_namespace(cells.slot), cells.slot.shape
        features = xp.zeros(
            (n, self.n_features), dtype=xp.float64, device=device(cells.slot)
        )
        step = _BLOCK_CELLS // d + 1  # so that the temporary arrays stay small
        for start in range(0, n, step):
            rows = slice(start, start + step)
            features[rows, :d] = on_grid(cells.take(rows).read(self.inputs), _BITS)
        features[match_device(np.arange(n)[:, None], features), self.flags[cells.slot]] = (
            1.0
        )
        return features

    def _train(
        self, cells: Cells, probes: Probes, n_classes: int, rng: np.random.Generator
    ) -> None:
        """Fit the effects and the network, and weigh the two."""
        trainer = Trainer(self.slots, cells, probes.labels, n_classes)
        additive = trainer.fit_additive()
        self.inputs = one_input_per_column(self.slots, additive, cells)
        flagged = self._choose_flags(cells)
        joint, first, second = trainer.fit_jointly(
            self.network_inputs(cells)[:, :-1], self.slots.column[flagged], rng
        )
        # The last input has no weight.
        self.first = on_grid(np.insert(first, -1, 0, axis=0), _BITS)

        def blend(trust: float) -> None:
            self.effects = on_grid((1 - trust) * additive + trust * joint, _BITS).T.copy()
            self.second = on_grid(trust * second, _BITS)

        near, errors = slice(min(probes.n_mixed, len(probes.labels) - 1), None), []
        for trust in (0, 1):
            blend(trust)
            errors.append(
                np.mean(self.scores(cells.take(near)).argmax(1) != probes.labels[near])
            )
        # Labels show how deep in its class a row lies only through the additive part's
        # rigidity, so the network gets no more say than it needs.
        gain = (errors[0] - errors[1] - _LEAST_GAIN) / (_FULL_GAIN - _LEAST_GAIN)
        blend(float(np.clip(gain, _LEAST_TRUST, 1)))
        self.roughness = float(min(errors))  # what no smooth boundary reproduces
        self._add_lines(trainer, cells, probes, near)

    def _add_lines(
        self, trainer: Trainer, cells: Cells, probes: Probes, near: slice
    ) -> None:
        """Add straight effects, as far as they explain the labels near the boundary.

        Bent ones flatten out past the boundary, and lose the order of the rows there.
        """
        trainer.restart(_STRAIGHT)
        lines = trainer.fit_additive().T.copy()
        guesses = additive_scores(lines, cells.take(near)).argmax(axis=1)
        error = np.mean(guesses != probes.labels[near])
        merit = (self.roughness + _SLACK) / (error + _SLACK)
        self.effects += on_grid(_LINES_SAY * min(merit, 1) ** 4 * lines, _BITS)

    def _choose_flags(self, cells: Cells) -> np.ndarray:
        """Give common categories and gaps an input each, so that each can interact."""
        slots, d = self.slots, cells.slot.shape[1]
        discrete = slots.categorical[slots.column]
        discrete[slots.first + slots.sizes] = True
        counts = np.bincount(cells.slot.ravel(), minlength=len(discrete)) * discrete
        common = np.argsort(-counts, kind="stable")[:_MAX_FLAGS]
        flagged = common[counts[common] >= _LEAST_FLAGGED_ROWS]
        self.n_features = d + len(flagged) + 1
        self.flags = np.full(len(counts), self.n_features - 1)
        self.flags[flagged] = d + np.arange(len(flagged))
        return flagged
