"""What speaks for a row's label, and what against, as the student sees it."""

import numpy as np
from scipy import special

from ._student import Student


def find_factors(
    student: Student, codes: np.ndarray, labels: np.ndarray, reference: np.ndarray
) -> np.ndarray:
    """Return each cell's effect, less its mean over the `reference` rows.

    It is the effect on the label's lead over the other classes, of which the likelier
    count for more, in units of a typical margin.
    """
    slots, d = student.slots, codes.shape[1]
    own = labels[:, None] == np.arange(len(student.effects))
    others = np.where(own, -np.inf, student.blended_scores(codes))
    sides = own - special.softmax(others, axis=1)
    cells, known = slots.locate(codes), slots.locate(reference)
    active = np.mean(student.hidden(known) > 0, axis=0)
    factors = np.zeros(codes.shape)
    for k, effects in enumerate(student.effects):
        slopes = student.first[:-1] @ (active * student.second[:, k])
        table = effects + slopes[slots.column] * student.inputs + slopes[student.flags]
        factors += sides[:, [k]] * (cells.read(table) - known.read(table).mean(axis=0))
    factors /= student.unit
    if student.trees is not None:
        parts = student.trees.contributions(*map(student.network_inputs, (cells, known)))
        parts = np.einsum("rk,krf->rf", sides, parts) / student.tree_unit
        factors += parts[:, :d]
        for slot in np.flatnonzero(student.flags < student.n_features - 1):
            factors[:, slots.column[slot]] += parts[:, student.flags[slot]]
        factors /= student.blend_unit
    return np.where(slots.sizes > 0, np.round(factors, 9), 0)
