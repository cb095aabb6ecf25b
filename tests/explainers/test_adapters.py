import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn

from mapie_scce.explainers import ILS, LORE, DiCE

from ..helpers import Spy, approve, first_is_positive, loans, normal


def test_kdtree_does_not_relabel_the_reference_rows(X_new):
    spy = Spy(approve)
    dice = DiCE(random_state=0).fit(spy, loans(500)[0])
    spy.tables.clear()
    assert len(dice.generate(X_new[:3])) == 12
    assert spy.n_rows == 3 * (1 + 4)


def test_kdtree_is_not_ruled_by_a_large_column():
    X = normal(300) * [1, 1e6]
    found = DiCE(1, random_state=0).fit(first_is_positive, X).generate(X[:3])
    for row, nearest in zip(X[:3], found.rows, strict=True):
        unlike = X[(X[:, 0] > 0) != (row[0] > 0)]
        expected = unlike[np.linalg.norm((unlike - row) / X.std(axis=0), axis=1).argmin()]
        np.testing.assert_allclose(
            nearest / X.std(axis=0), expected / X.std(axis=0), atol=1e-5
        )


@pytest.mark.parametrize(
    "explainer",
    [
        *(DiCE(method=m, max_queries=3000) for m in ("kdtree", "random", "genetic")),
        LORE(n_neighbors=40, n_generations=2),
    ],
    ids=repr,
)
def test_a_row_that_cannot_flip_does_not_sink_the_batch(explainer):
    explainer.set_params(immutable=[0], random_state=0)
    explainer.fit(lambda X: np.all(X > 0, axis=1), normal(200))
    with pytest.warns(UserWarning, match="1 of 2 rows"):
        assert set(explainer.generate(np.array([[-1.0, 0.5], [1.0, 0.5]])).source) == {1}


def test_the_models_own_error_is_not_swallowed(X_new):
    spy = Spy(approve)
    dice = DiCE(method="random").fit(spy, X_new)
    spy.function = lambda X: approve(X) if len(X) < 10 else 1 / 0
    with pytest.raises(RuntimeError, match=r"made-up rows.*ZeroDivisionError"):
        dice.generate(X_new[:1])


def test_workers_give_the_same_rows_and_show_progress(X_new, capsys):
    dice = DiCE(random_state=0).fit(approve, X_new)
    expected = dice.generate(X_new[:4]).rows
    found = dice.set_params(n_jobs=2, verbose=1).generate(X_new[:4])
    pd.testing.assert_frame_equal(found.rows, expected)
    assert "4/4" in capsys.readouterr().err


def test_global_state_and_the_console_are_left_alone():
    code = """
import logging, random, warnings
import numpy as np
from mapie_scce.explainers import LORE, DiCE
def state():
    return repr((warnings.filters, logging.root.handlers, random.getstate(),
                 np.random.get_state()))
X, before = np.random.default_rng(0).normal(size=(100, 2)), state()
for explainer in LORE(n_neighbors=30), DiCE(method="random"):
    explainer.set_params(random_state=0)
    assert len(explainer.fit(lambda X: X[:, 0] > 0, X).generate(X[:1]))
assert state() == before
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("explainer", "module", "extra"),
    [(DiCE, "dice_ml", "dice"), (LORE, "lore_sa.lore", "lore"), (ILS, "torch", "torch")],
)
def test_a_missing_extra_names_the_install_command(explainer, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        explainer().fit(first_is_positive, normal(20))


@pytest.mark.parametrize(
    ("explainer", "module"),
    [(DiCE(), "dice_ml"), (LORE(), "lore_sa.lore"), (ILS(max_epochs=1), "torch")],
)
def test_a_saved_explainer_names_its_missing_extra(explainer, module, monkeypatch):
    saved = pickle.dumps(explainer.fit(first_is_positive, normal(20)))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match="pip install"):
        pickle.loads(saved).generate(normal(2))


def test_lore_under_pandas_output(X_new, monkeypatch):
    lore = LORE(neighborhood="random", random_state=0).fit(approve, X_new)
    with sklearn.config_context(transform_output="pandas"):
        assert len(lore.generate(X_new[:1])) > 0
    monkeypatch.setattr(LORE, "_run", lambda *args: 1 / 0)
    with pytest.warns(UserWarning, match="first error was ZeroDivisionError"):
        lore.generate(X_new[:1])
