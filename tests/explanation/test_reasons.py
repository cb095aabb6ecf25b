import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_array_equal
from sklearn.neighbors import LocalOutlierFactor

import mapie_scce as ms
from mapie_scce.explainers import ILS, LORE, BoundarySearch, DiCE, GrowingSpheres

from ..helpers import Spy, approve, estimating, loans, margin, normal
from ..saved.every_object import Age


def fitted(model, X, seed=0, **options):
    options = {"confidence": ms.EstimatedDistance(), "coverage": 0.8} | options
    return ms.ConformalSelectiveClassifier(model, random_state=seed, **options).fit(X)


def test_no_change_can_be_dropped_and_close_rows_have_one(clf, X_new):
    X_new = X_new.assign(income=1.5 * X_new["income"])
    explanations = clf.explain(X_new, lock=["income"])
    assert {len(item.changes) for item in explanations.rejected()} == {1}
    assert max(len(item.changes) for item in explanations) > 1
    variants, changes = explanations.counterfactuals, explanations.changes
    for column, rows in changes.groupby("feature")["row"]:
        undone = variants.loc[rows].assign(**{column: X_new[column]})
        assert_array_equal(approve(undone), approve(X_new.loc[rows]))


def test_a_bump_is_passed_over_for_a_flip_that_holds():
    def bumpy(X):
        return (X[:, 0] > 0.6) | (np.abs(X[:, 1] - 0.1) < 0.05)

    item = fitted(bumpy, normal(1500)).explain(np.zeros((1, 2)))[0]
    assert item.changes["feature"].tolist() == [0]
    assert 0.6 < item.counterfactual[0, 0] <= 0.7


def test_the_least_shift_in_percentile_is_shown_whatever_the_seed():
    X = pd.DataFrame(normal(2000, 3), columns=["weak", "strong", "idle"]) * [1000, 1, 1]
    rows = pd.DataFrame({"weak": 0.0, "strong": np.linspace(-0.3, -0.06, 20), "idle": 0.0})
    for seed in (0, 1):
        clf = fitted(lambda X: X["weak"] / 4000 + X["strong"] > 0, X, seed)
        assert set(clf.explain(rows).changes["feature"]) == {"strong"}


def test_a_leap_through_a_thin_tail_is_no_small_change():
    X = normal(3000)
    X[:, 0] = np.exp(1.5 * X[:, 0])
    start, end = np.quantile(X[:, 0], [0.98, 0.995])
    clf = fitted(lambda X: (X[:, 0] > end) | (X[:, 1] > 0.15), X)
    assert clf.explain([[start, 0]])[0].changes["feature"].tolist() == [1]


def test_few_queries_beyond_the_confidences_own(X_new):
    spy = Spy(approve)
    clf = fitted(spy, loans(600)[0])
    spy.tables.clear()
    queue = clf.triage(X_new).queue
    assert spy.n_rows - len(X_new) <= 8 * len(queue)


def test_a_reason_depends_on_its_row_alone(clf, X_new):
    together = [item.text for item in clf.explain(X_new)[:8]]
    assert [clf.explain(X_new[i : i + 1])[0].text for i in range(8)] == together


def test_factors_are_the_models_own_terms(X_new):
    X = X_new.dropna()
    # With no change, every column has a factor.
    clf = fitted(ms.BlackBox(approve, real_rows_only=True), loans(3000)[0])
    explanations, side = clf.explain(X), np.sign(margin(X))
    weights = explanations.factors.pivot(index="row", columns="feature", values="weight")
    for column, slope in {
        "income": 1 / 15,
        "age": 1 / 25,
        "debt": -2,
        "owner": 0.7,
    }.items():
        term = side * slope * (X[column] - X[column].mean())
        assert weights[column].corr(term) > 0.9
    item = explanations[0]
    assert item.factors.columns.tolist() == ["feature", "value", "weight"]
    assert item.factors["weight"].abs().is_monotonic_decreasing
    assert item.factors.set_index("feature")["value"].to_dict() == X.iloc[0].to_dict()
    assert f"{item.factors['feature'][0]} is " in item.text


def test_the_long_tables(clf, X_new, as_frame):
    X = as_frame(X_new.set_axis(range(500, 700)))
    queue = clf.explain(X).rejected()
    assert list(queue.counterfactuals.dtypes) == list(X.dtypes)
    assert_array_equal(
        approve(queue.counterfactuals), [item.counterfactual_label for item in queue]
    )
    index = np.flatnonzero(~clf.accept(X)) + 500 * isinstance(X, pd.DataFrame)
    assert (
        queue.changes["row"].tolist()
        == queue.factors["row"].unique().tolist()
        == list(index)
    )
    assert (
        len(queue[:0].counterfactuals)
        == len(queue[:0].changes)
        == len(queue[:0].factors)
        == 0
    )


@pytest.mark.parametrize("kind", ["counterfactual", "acceptance", "semifactual"])
def test_names_and_locks_change_the_words_and_no_decision(clf, X_new, kind):
    X, names = X_new[:60], {"debt": "the debt ratio"}
    explanations = ms.explain(clf, X, kind, names=names, lock=["age", "income"])
    assert explanations.to_frame().drop(columns="reason").equals(clf.decide(X))
    assert "debt" in set(explanations.changes["feature"]) <= {"debt", "owner", "region"}
    page = explanations.to_html()
    assert page.count("debt") == page.count("the debt ratio") > 0
    assert "eject" not in " ".join(item.text for item in explanations)
    assert all(f'says "{i.prediction}"' in i.text for i in explanations.rejected())


@pytest.mark.parametrize("options", [{"names": {"dept": "debt"}}, {"lock": ["dept"]}])
def test_an_unknown_column_is_refused_before_any_query(options, X_new):
    clf = fitted(Spy(approve), X_new)
    clf.estimator_.tables.clear()
    for method in (clf.explain, clf.triage):
        with pytest.raises(ValueError, match="unknown column 'dept'"):
            method(X_new, **options)
    assert clf.estimator_.n_rows == 0


def test_a_novel_row_and_another_confidence_are_worded_truthfully(X_new):
    novelty = LocalOutlierFactor(novelty=True)
    clf = fitted(approve, loans(600)[0], confidence=Age(), novelty=novelty)
    text = clf.explain(X_new[:1].assign(income=900), names={"income": "pay"})[0].text
    assert "pay is 900." in text
    assert "low confidence" in clf.explain(X_new).rejected()[-1].text


def people(n, seed):
    rng = np.random.default_rng(seed)
    X = loans(n, seed)[0]
    X["email"] = [f"secret{seed}x{i}@example.org" for i in range(n)]
    X["note"] = [f"secret{seed}note{i}" if i % 25 == 0 else "none" for i in range(n)]
    X["job"] = np.where(rng.random(n) < 0.03, f"secret{seed}job", "clerk")
    return X


def reads_notes(X):
    return approve(
        X.assign(age=X["age"] + 60 * (X["note"] != "none") + 60 * (X["job"] != "clerk"))
    )


@pytest.mark.filterwarnings("ignore:Ties", "ignore:.*found no counterfactual")
@pytest.mark.usefixtures("close_figures")
@pytest.mark.parametrize(
    "explainer",
    [
        BoundarySearch(),
        GrowingSpheres(),
        ILS(max_epochs=2),
        DiCE(),
        LORE(neighborhood="random"),
    ],
    ids=repr,
)
def test_8_no_reason_quotes_anyone_else(explainer):
    clf = fitted(
        reads_notes,
        people(200, 0),
        confidence=estimating(),
        explainer=explainer,
        coverage=0.3,
    )
    for kind in ("counterfactual", "acceptance", "semifactual"):
        explanations = clf.explain(people(40, 1), kind)
        tables = [explanations.changes, explanations.factors, explanations.counterfactuals]
        shown = [explanations.to_html(), *(table.to_csv() for table in tables)]
        shown += [text.get_text() for text in explanations[0].plot().findobj(Text)]
        assert len(explanations.changes) > 10
        assert "secret0" not in " ".join(shown)


def test_identifiers_are_left_alone_and_a_model_that_reads_one_is_named():
    X = people(400, 0)
    found = BoundarySearch(random_state=0).fit(approve, X).generate(X[:50])
    assert_array_equal(found.rows["email"], X["email"].iloc[found.source])
    with pytest.warns(UserWarning, match="depends on the column 'email'.*cannot see"):
        BoundarySearch().fit(lambda X: X["email"].str.contains("1@") | (X["age"] > 60), X)
