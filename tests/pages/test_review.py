import enum
import io

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import LocalOutlierFactor

import mapie_scce as ms

from ..helpers import approve, by_first_column, estimating, loans, named, normal
from .clerk import (
    choose,
    expect_done,
    export,
    give_verdict,
    open_row,
)

CAUTION = "This describes the model, and is not advice."
X, y = loans(150, seed=1)
X.index -= 50


@pytest.fixture(scope="module")
def tonight(clf):
    return clf.triage(X, capacity=12, spot_checks=3, names={"age": "years"})


def test_a_row_shows_its_reason_once_and_then_all_that_decides_it(visit, tonight):
    row = visit(tonight.queue.to_html()).locator("#row")
    expect(row.locator("caption")).to_contain_text("factors")
    assert " ".join([*row.locator("p").all_inner_texts(), CAUTION]) == tonight.queue[0].text
    names = [item.split()[0] for item in row.locator("li").all_inner_texts()]
    assert names == ["income", "years", "debt", "owner", "region"]


def test_columns_choose_the_values(visit, tonight):
    page = visit(tonight.queue.to_html(columns=["region", "age"]))
    row = tonight.queue[0].row.iloc[0]
    expect(page.locator("#row li")).to_have_text(
        [f"region {row['region']}", f"years {row['age']}"]
    )
    with pytest.raises(ValueError, match="unknown"):
        tonight.queue.to_html(columns=["height"])


def test_waiting_rows_come_first_whatever_their_confidence(visit):
    clf = ms.ConformalSelectiveClassifier(
        approve,
        confidence=estimating(fit_queries=600),
        by="region",
        novelty=LocalOutlierFactor(novelty=True),
        random_state=0,
    ).fit(loans(800)[0])
    reasons = clf.explain(X.assign(age=np.where(X.index == 7, 900, X["age"])))
    page = visit(reasons.to_html())
    expect(page.locator("#row")).to_contain_text("unlike the known rows")
    causes = page.locator("#list small").all_inner_texts()
    assert causes.index("Answered") == len(reasons.rejected())


def test_every_column_behind_a_review_is_listed(visit):
    X = pd.DataFrame(normal(900, 14))
    clf = ms.ConformalSelectiveClassifier(
        lambda X: X.max(axis=1) > 1.7,  # so that each column decides some rows
        coverage=0.7,
        confidence=estimating(fit_queries=900),
        random_state=0,
    )
    queue = clf.fit(X[:400]).triage(X[400:]).queue
    assert (
        visit(queue.to_html()).locator("[name=blamed] option").count() - 1
        == queue.changes["feature"].nunique()
        > 10
    )


def test_search_filters_and_progress(visit, tonight):
    page = visit(tonight.queue.to_html())
    shown = page.locator("#list a")
    give_verdict(page, 1, "bad", "called the employer")
    expect_done(page, 1, 12)
    for words, count in [("EMPLOYER", 1), ("no such thing", 0), ("", 12)]:
        page.get_by_label("Search").fill(words)
        expect(shown).to_have_count(count)
    n_good = sum(item.prediction == "good" for item in tonight.queue.rejected())
    for name, option, count in [
        ("state", "still to do", 11),
        ("state", "with a verdict", 1),
        ("leaning", '"good"', n_good),
        ("cause", "Spot check", 3),
    ]:
        choose(page, name, option)
        expect(shown).to_have_count(count)
        page.locator(f"select[name={name}]").select_option("")


def test_verdicts_survive_a_reload_and_stay_with_their_queue(visit, tonight):
    page, other_tab = visit(tonight.queue.to_html()), visit(tonight.queue.to_html())
    give_verdict(page, 0, "good", "seen")
    expect_done(other_tab, 1, 12)
    page.reload()
    open_row(page, 0)
    expect(page.locator("[aria-pressed=true] span")).to_have_text("good")
    expect(page.get_by_label("Note")).to_have_value("seen")
    expect_done(visit(tonight.queue[:11].to_html()), 0, 11)


def test_the_export_feeds_the_monitor(visit, clf, tonight):
    page = visit(tonight.queue.to_html())
    for position, is_right in [(9, True), (10, True), (11, False)]:
        is_good = (tonight.queue[position].prediction == "good") == is_right
        give_verdict(page, position, "good" if is_good else "bad")
    verdicts = export(page, index_col="row")
    assert verdicts.index.equals(tonight.queue.to_frame().index[9:])
    monitor = ms.Monitor(clf)
    monitor.record_outcomes(named(tonight.decisions), verdicts["verdict"].reindex(X.index))
    assert (
        0
        < monitor.history["error_low"].item()
        < 1 / 3
        < monitor.history["error_high"].item()
    )


def test_a_regressors_verdict_is_a_number(visit):
    X = normal(400)
    y = X[:, 0] + X[:, 1].clip(0) * normal(400, seed=1)[:, 0]
    regressor = ms.SelectiveRegressor(LinearRegression(), coverage=0.5).fit(X, y)
    page = visit(regressor.explain(X[:9]).to_html())
    page.get_by_label("The right answer", exact=True).fill("-1.5")
    page.keyboard.press("Enter")
    assert export(page)["verdict"][0] == -1.5


def test_without_script_every_row_can_be_read(visit, tonight):
    page = visit(tonight.queue.to_html(), java_script_enabled=False)
    expect(page.locator("article:visible")).to_have_count(12)
    told = page.locator("article").nth(8).locator("p").all_inner_texts()
    assert " ".join([*told, CAUTION]) == tonight.queue[8].text
    assert page.locator("body").inner_text().count("not advice") == 1
    expect(page.locator("#desk")).to_be_hidden()


def test_an_export_that_was_saved_again_is_read_or_named(tonight):
    row = tonight.queue.to_frame().index[0]
    spaced = io.StringIO(f'row, verdict, note, reviewer\n{row}, good, "a, b", Zoe\u0301 \n')
    assert tonight.queue.read_verdicts(spaced).loc[
        row, ["verdict", "note", "reviewer"]
    ].tolist() == ["good", "a, b", "Zoé"]
    with pytest.raises(ValueError, match="empty"):
        tonight.queue.read_verdicts(io.StringIO(""))


@pytest.mark.parametrize(
    "labels",
    [
        [2**53, 2**53 + 1, -1],
        ["=a", "'=a", "A", "a", "a ", "01", "1", "nan", "a\nb", "\u00e9", "e\u0301"],
        list(enum.Enum("Team", {"CARD_LOST": "lost", "CARD_FEE": "fee"}, type=str)),
    ],
)
def test_different_labels_stay_different_through_the_export(visit, labels):
    rows = pd.DataFrame({"x": np.arange(40.0)})
    box = ms.BlackBox(
        lambda X: [labels[int(x) % len(labels)] for x in X["x"]], classes=labels
    )
    clf = by_first_column(box, coverage=0.5).fit(rows)
    queue = clf.triage(rows, capacity=len(labels)).queue
    page = visit(queue.to_html())
    page.get_by_label("Your name").fill("desk")
    for k in range(len(labels)):
        page.locator("#choices button").nth(k).click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    verdicts = queue.read_verdicts(download.value.path())["verdict"]
    assert sorted(verdicts) == sorted(labels)
