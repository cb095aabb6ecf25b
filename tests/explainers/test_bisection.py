import numpy as np
import pandas as pd
import pytest

from mapie_scce._imitation._batch import Batch
from mapie_scce._imitation._reference import Reference, read_training_set
from mapie_scce._imitation._student import Student
from mapie_scce._imitation._view import view_of
from mapie_scce._table._encoded import Encoded
from mapie_scce.explainers._paths import Bisection


@pytest.fixture(scope="module")
def bisect():
    """Bisect from (0, 0, "a") to (100, 1, "b"), changing the columns in table order."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"n": rng.integers(101, size=200), "x": rng.random(200), "c": list("ab") * 100}
    )
    reference = Reference(lambda X: X["n"] > 50, read_training_set(X), 0)
    ends = pd.DataFrame({"n": [0, 100], "x": [0.0, 1.0], "c": ["a", "b"]})
    batch = Batch(reference, ends[:1])
    view = view_of(Student(batch), batch)

    def run(rule, n_steps):
        asked = []

        def judge(points, source):
            asked.append(batch.encoded.decode(points, source))
            return np.asarray(rule(asked[-1]))

        end, source = Encoded(reference.schema, ends[1:]).codes, np.array([0])
        priorities = -reference.schema.places[None].astype(float)
        steps = np.array([n_steps])
        search = Bisection(
            view, reference.domain, judge, source, end, np.ones((1, 3)), priorities, steps
        )
        return batch.encoded.decode(search.run(), source).iloc[0].tolist(), pd.concat(asked)

    return run


def test_a_whole_number_is_found_exactly_and_no_point_is_asked_twice(bisect):
    point, asked = bisect(lambda X: X["n"] >= 37, 30)
    assert point == [37, 0, "a"]
    assert len(asked) <= 10
    assert not asked.duplicated().any()


def test_each_step_halves_the_bracket(bisect):
    (n, x, c), asked = bisect(lambda X: X["x"] > 0.3, 12)
    assert (n, c, len(asked)) == (100, "a", 12)
    assert 0.3 < x <= 0.3 + 3 / 2**12


def test_a_jump_is_made_whole(bisect):
    assert bisect(lambda X: X["c"] == "b", 30)[0] == [100, 1, "b"]
