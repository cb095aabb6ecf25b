import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.text import Text

from mapie_scce import ConformalSelectiveClassifier

from ..helpers import normal

NAMES = ["<b>bold</b>", "$a$b^", "доход"]
LABELS = np.array(["<script>alert(1)</script>", "$x_$"])


@pytest.fixture(scope="module")
def explanations():
    X = pd.DataFrame(normal(300, 3), columns=NAMES, index=[f"<i>{i}" for i in range(300)])
    clf = ConformalSelectiveClassifier(
        lambda X: LABELS[1 * (X.sum(axis=1) > 0)], random_state=0
    )
    return clf.fit(X).explain(X)


def test_pages_are_small_and_notebooks_get_a_few_rows(explanations):
    assert len(explanations.to_html()) < 2000 * len(explanations)
    assert explanations._repr_html_().count("<details") == 20
    assert "&lt;script&gt;" in explanations[0]._repr_html_()


@pytest.mark.usefixtures("close_figures")
def test_users_text_stays_text_on_the_callers_figure(explanations):
    explanation = next(e for e in explanations if "$a$b^" in e.text)
    figure = plt.figure()
    assert explanation.plot(figure) is figure
    figure.savefig(io.BytesIO())  # would raise if read as mathematics
    assert "$a$b^" in [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.usefixtures("close_figures")
def test_thirty_long_changes_do_not_overlap():
    names = [f"a rather long name for the column with number {j}" for j in range(30)]
    X = pd.DataFrame(np.random.default_rng(0).random((400, 30)) < 0.02, columns=names)
    X.iloc[:150] = True
    clf = ConformalSelectiveClassifier(lambda X: X.all(axis=1), coverage=1, random_state=0)
    explanation = clf.fit(X).explain(X[:1] & False)[0]
    assert len(explanation.changes) == 30
    figure = explanation.plot()
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[2].texts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_repeated_index_is_warned_of_on_the_page(clf, X_new):
    queue = clf.triage(pd.concat([X_new, X_new])).queue
    with pytest.warns(UserWarning, match="index repeats.*reset_index"):
        queue.to_html()


@pytest.mark.usefixtures("close_figures")
def test_changes_beyond_forty_are_summed_up():
    X = pd.DataFrame(np.random.default_rng(0).random((200, 42)) < 0.02).add_prefix("c")
    X.iloc[:80] = True
    clf = ConformalSelectiveClassifier(lambda X: X.all(axis=1), coverage=1, random_state=0)
    figure = clf.fit(X).explain(X[:1] & False)[0].plot()
    assert "2 more columns" in [text.get_text() for text in figure.axes[2].texts]
