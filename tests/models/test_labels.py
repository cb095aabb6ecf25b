"""Labels of every type that models give, and replies of any other type."""

import enum
import io

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given, settings, strategies as st
from mapie.classification import SplitConformalClassifier

import mapie_scce as ms
from mapie_scce._utils._labels import NO_LABEL

from ..helpers import approve, by_first_column, estimating, fit_estimating, grade, loans

NAMES = ["CARD_LOST", "CARD_FEE", "REFUND"]
Team = enum.Enum("Team", {name: name.lower() for name in NAMES}, type=str)
PlainTeam = enum.Enum("PlainTeam", {name: name.lower() for name in NAMES})
CONTAINERS = [list, tuple, pd.Series, lambda labels: np.array(labels, dtype=object)]


class Ticket(pydantic.BaseModel):
    team: str


@pytest.mark.filterwarnings("ignore:The model is wrong on 0.0%")
@pytest.mark.parametrize("kind", [Team, PlainTeam])
@pytest.mark.parametrize("declared", [False, True])
def test_three_members_of_an_enum_are_three_classes(kind, declared, tmp_path):
    members = dict(zip(["low", "mid", "top"], kind, strict=True))

    def model(X):
        return [members[label] for label in grade(X)]

    X = loans(300)[0]
    vendor = ms.RemoteModel(model, classes=kind if declared else None, cache=tmp_path / "c")
    clf = fit_estimating(vendor, X, pd.Series(model(X)))
    assert clf.classes_.tolist() == ["card_fee", "card_lost", "refund"]
    assert list(map(kind, clf.predict(X))) == model(X)
    assert clf.error_bound() < 0.1
    ledger = ms.Ledger(tmp_path / "ledger.db")
    ledger.record(X, clf.triage(X, batch="first"))
    ledger.add_outcomes(pd.Series(model(X)))
    ledger.add_verdicts(pd.DataFrame({"verdict": model(X)}), reviewer="desk")
    table = ledger.to_frame()
    assert list(table["prediction"]) == list(table["outcome"]) == list(table["verdict"])


@st.composite
def label_sets(draw):
    """Return three different labels as a model gives them, and as plain values."""
    texts = st.text(st.characters(codec="utf-8"), min_size=1, max_size=12)
    awkward = ["a", "A", "a ", "=a", "'=a", "'a", "1", "01", "1.0", "nan", "None", "é", "é"]
    texts = (texts | st.sampled_from(awkward)).filter(
        lambda text: text.strip() and not text.startswith(NO_LABEL)
    )
    whole = st.integers(-5, 5) | st.integers(2**53, 2**53 + 3) | st.integers()
    kind = draw(st.sampled_from([texts, whole, st.integers(-9, 9).map(float)]))
    values = draw(st.lists(kind, min_size=3, max_size=3, unique=True))
    members = dict(zip(NAMES, values, strict=True))
    forms = [
        values,
        list(enum.Enum("Label", members)),
        list(enum.Enum("Label", members, type=type(values[0]))),
    ]
    if np.array(values).tolist() == values:
        forms.append(list(np.array(values)))
    return draw(st.sampled_from(forms)), values


@settings(max_examples=60)
@given(label_sets(), st.sampled_from(CONTAINERS))
def test_any_labels_come_back_and_stay_different(tmp_path_factory, labels, container):
    given_as, values = labels
    X = pd.DataFrame({"x": np.arange(1.0, 31)}).rename_axis("id")

    def model(X):
        return container([given_as[int(x) % 3] for x in X["x"]])

    said = [values[int(x) % 3] for x in X["x"]]
    box = ms.BlackBox(model, classes=given_as)
    clf = by_first_column(box, coverage=0.5).fit(X)
    assert clf.predict(X).tolist() == said
    tonight = clf.triage(X, capacity=1.0, batch="first")
    ledger = ms.Ledger(tmp_path_factory.mktemp("labels") / "ledger.db")
    ledger.record(X, tonight)
    ledger.add_outcomes(pd.Series(model(X), dtype=object).set_axis(X.index))
    ledger.add_verdicts(exported(said), reviewer="desk")
    for column in "prediction", "outcome", "verdict":
        assert ledger.to_frame()[column].tolist() == said
    assert tonight.queue.read_verdicts(exported(said))["verdict"].tolist() == said


def exported(verdicts):
    """Write verdicts as the page does, with a quote before each."""
    cells = ["'" + str(verdict).replace('"', '""') for verdict in verdicts]
    lines = [f'{row},"{cell}"' for row, cell in enumerate(cells)]
    return io.StringIO("\n".join(["row,verdict", *lines]), newline="")


@pytest.mark.parametrize(
    "odd",
    [
        TimeoutError("slow"),
        ["good", "bad"],
        [],
        {"team": "good"},
        {"good"},
        Ticket(team="good"),
        np.zeros(2),
        object(),
    ],
)
@pytest.mark.parametrize("batch_size", [1, 500])
@pytest.mark.parametrize("classes", [None, ["bad", "good"]])
def test_one_reply_of_another_type_goes_to_review_and_is_recorded(
    odd, batch_size, classes, tmp_path
):
    def model(X):
        pairs = zip(X["debt"], approve(X), strict=True)
        return [odd if debt == 0.5 else label for debt, label in pairs]

    vendor = ms.RemoteModel(model, classes=classes)
    clf = fit_estimating(vendor, loans(100)[0])
    vendor.batch_size = batch_size
    X = loans(10, seed=1)[0]
    X.loc[7, "debt"] = 0.5
    ledger = ms.Ledger(tmp_path / "ledger.db")
    ledger.record(X, clf.triage(X, capacity=1, batch="first"))
    table = ledger.to_frame()
    assert table["cause"].tolist() == [""] * 7 + ["invalid_label", "", ""]
    assert table["prediction"].drop(7).tolist() == approve(X.drop(7)).tolist()


def test_a_failed_row_has_no_score():
    policy = ms.ScoreModel(ms.RemoteModel(lambda X: [700, OSError(), 500]), [620])
    assert policy.predict(np.zeros((3, 1))).tolist() == [1, None, 0]


@pytest.mark.parametrize(
    "kind", [ms.CounterfactualConformityScore, ms.CounterfactualMarginScore]
)
@pytest.mark.parametrize("reply", ["error", None, OSError()])
def test_in_mapie_an_invalid_reply_gets_every_label(kind, reply):
    def model(X):
        pairs = zip(X["age"], approve(X), strict=True)
        return [reply if age == 30 else label for age, label in pairs]

    box = ms.BlackBox(model, classes=["bad", "good"])
    score = kind(loans(200)[0], confidence=estimating(fit_queries=500))
    mapie = SplitConformalClassifier(box, 0.7, conformity_score=score)
    X = loans(300, seed=2)[0]
    sets = mapie.conformalize(*loans(300, seed=1)).predict_set(X)[1][:, :, 0]
    failing = (X["age"] == 30).to_numpy()
    assert failing.any()
    assert sets[failing].all()
    assert sets[~failing].sum(axis=1).mean() < 1.5
