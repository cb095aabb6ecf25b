import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mapie_scce._imitation import _smooth
from mapie_scce._imitation._batch import Batch
from mapie_scce._imitation._reference import Reference, read_training_set
from mapie_scce._imitation._smooth import Slots
from mapie_scce._imitation._student import Student
from mapie_scce._imitation._view import view_of
from mapie_scce._table._encoded import Encoded

from ..helpers import approve, grade, loans, normal

pytestmark = pytest.mark.full_training


@pytest.mark.parametrize("model", [approve, grade])
def test_gradients_equal_finite_differences(model, monkeypatch):
    reference, rng = (
        Reference(model, read_training_set(loans(80)[0]), 0),
        np.random.default_rng(0),
    )
    slots, checked = Slots(reference.schema, reference.codes), []

    def check(objective, start, steps):
        point = [array + rng.normal(0, 0.3, array.shape) for array in start]
        for k, gradient in enumerate(objective(*point)[1]):
            for _ in range(5):
                step = 1e-6 * rng.normal(size=gradient.shape)
                up, down = (
                    objective(*point[:k], point[k] + s, *point[k + 1 :])[0]
                    for s in (step, -step)
                )
                assert (up - down) / 2 == pytest.approx(np.sum(gradient * step), rel=1e-4)
            checked.append(k)
        return point

    monkeypatch.setattr(_smooth, "_minimise", check)
    cells = slots.locate(reference.codes)
    trainer = _smooth.Trainer(slots, cells, reference.labels, len(reference.classes))
    trainer.fit_additive()
    features = np.hstack([rng.normal(size=(80, 5)), rng.random((80, 2)) < 0.5])
    trainer.fit_jointly(features, np.array([0, 3]), rng)
    assert checked == [0, 0, 1, 2]


def test_slots_interpolate_numbers_and_set_gaps_apart():
    X = pd.DataFrame({"x": np.arange(101.0) ** 2, "kind": list("ab") * 50 + ["c"]})
    reference = Reference(lambda X: X["x"] > 900, read_training_set(X), 0)
    slots, (x, kind) = (
        Slots(reference.schema, reference.codes),
        map(reference.schema.names.index, X),
    )
    rows = pd.DataFrame(
        {"x": [0, 1234.5, 10_000, -50, 12_000, np.nan], "kind": [*"abc", "new", None, "a"]}
    )
    cells = slots.locate(Encoded(reference.schema, rows).codes)
    knots = np.zeros(len(slots.column))
    knots[slots.first[x] :][: slots.sizes[x]] = slots.knots[x, : slots.sizes[x]]
    restored = cells.read(knots)[:, x] + cells.beyond[:, x] * reference.scale[x]
    assert_allclose(restored[:5], rows["x"][:5])
    assert cells.slot[5, x] == slots.first[x] + slots.sizes[x]
    assert_array_equal(cells.slot[:, kind] - slots.first[kind], [0, 1, 2, 3, 3, 0])


def test_costs_follow_the_models_weights_and_add_up_along_a_column():
    X = normal(1500, 3)
    reference = Reference(lambda X: 3 * X[:, 0] + X[:, 1] > 0, read_training_set(X), 0)
    batch = Batch(reference, np.zeros((1, 3)))
    view = view_of(Student(batch), batch)

    def costs(*steps):
        points = np.array(steps, dtype=float)[:, reference.schema.places]
        return view.costs(points, np.zeros(len(points), dtype=int)).sum(axis=1)

    strong, weak, idle = costs(*0.5 * np.eye(3))
    assert strong / weak == pytest.approx(3, rel=0.25)
    assert 0 < idle < weak / 4
    assert costs([0, 0, 0]) == 0
    assert costs([0.5, 0.5, 0.5]) == pytest.approx(strong + weak + idle)
    assert np.all(np.diff(costs(*[[step, 0, 0] for step in (0.1, 0.5, 2, 5, 50)])) > 0)
