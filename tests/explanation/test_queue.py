"""A triage's summary, and the verdicts that its queue cannot place."""

import io

import pandas as pd
import pytest

from ..helpers import by_first_column, first_is_positive, normal


def triage(index):
    X = pd.DataFrame(normal(200), columns=["x", "other"])
    return (
        by_first_column(first_is_positive).fit(X).triage(X[:4].set_axis(index), capacity=3)
    )


def test_the_repr_counts_the_rows_and_the_queue():
    assert repr(triage(list("abcd"))) == "Triage(4 rows, 3 in the queue)"


@pytest.mark.parametrize(
    ("index", "source", "words"),
    [
        ("abcd", pd.DataFrame({"verdict": [1, 0]}), "may only number the lines"),
        ("abcd", "name,verdict\na,1", "need the columns 'row' and 'verdict'"),
        ("aaaa", "row,verdict\na,1", "The index repeats"),
    ],
)
def test_verdicts_that_name_no_one_row_are_refused(index, source, words):
    source = io.StringIO(source) if isinstance(source, str) else source
    with pytest.raises(ValueError, match=words):
        triage(list(index)).queue.read_verdicts(source)
