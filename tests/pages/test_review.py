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

CAUTION = "This describes the model, and is not advice."
X, y = loans(150, seed=1)
X.index -= 50


@pytest.fixture(scope="module")
def tonight(clf):
    return clf.triage(X, capacity=12, spot_checks=3, names={"age": "years"})


def give_verdict(page, position, label, note=""):
    row = page.locator("details").nth(position)
    row.locator("summary").click()
    row.get_by_role("radio", name=label, exact=True).check()
    row.get_by_label("Note").fill(note)


def export(page, **options):
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    return pd.read_csv(download.value.path(), **options)


def test_a_row_shows_its_gist_and_then_all_that_decides_it(visit, tonight):
    first = tonight.queue[0]
    row = visit(tonight.queue.to_html()).locator("details").first
    expect(row.locator("summary")).to_contain_text(f'says "{first.prediction}"')
    expect(row.locator("summary")).to_contain_text("instead of")
    expect(row.locator("ul")).to_be_hidden()
    row.locator("summary").click()
    assert [li.split()[0] for li in row.locator("li").all_inner_texts()] == [
        "income",
        "years",
        "debt",
        "owner",
        "region",
    ]
    expect(row.locator("caption")).to_contain_text("factors")
    expect(row.locator("p")).to_have_text(first.text.removesuffix(CAUTION))


def test_columns_choose_the_values(visit, tonight):
    page = visit(tonight.queue.to_html(columns=["region", "age"]))
    row = tonight.queue[0].row.iloc[0]
    expect(page.locator("#row-1 li")).to_have_text(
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
    expect(page.locator("#waiting details.rejected")).to_have_count(len(reasons.rejected()))
    expect(page.locator("section").first.locator("h2")).to_have_text("Waiting for review")
    expect(page.locator("#waiting details.accepted")).to_have_count(0)
    expect(page.locator("#row-1 summary")).to_contain_text("unlike the known rows")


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
        visit(queue.to_html()).locator(".chips li").count()
        == queue.changes["feature"].nunique()
        > 10
    )


def test_search_filters_and_progress(visit, tonight):
    page = visit(tonight.queue.to_html())
    shown = page.locator("details:visible")
    give_verdict(page, 1, "bad", "called the employer")
    expect(page.get_by_role("status")).to_have_text("1 of 12 done.")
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
        page.locator(f"select[name={name}]").select_option(label=option)
        expect(shown).to_have_count(count)
        page.locator(f"select[name={name}]").select_option("")


def test_the_keyboard_suffices(visit, tonight):
    page = visit(tonight.queue.to_html())
    page.locator("summary").first.press("Enter")
    expect(page.get_by_role("radio", name="undecided")).to_be_visible()
    for key in ["Tab", "ArrowLeft", "Tab", "x", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#row-2 summary")).to_be_focused()
    assert export(page).iloc[0, 1:3].tolist() == ["good", "x"]


def test_verdicts_survive_a_reload_and_stay_with_their_queue(visit, tonight):
    page, other_tab = visit(tonight.queue.to_html()), visit(tonight.queue.to_html())
    give_verdict(page, 0, "good", "seen")
    expect(other_tab.get_by_role("status")).to_have_text("1 of 12 done.")
    page.reload()
    expect(page.get_by_role("radio", name="good")).to_be_checked()
    expect(page.get_by_label("Note")).to_have_value("seen")
    expect(visit(tonight.queue[:11].to_html()).get_by_role("status")).to_have_text(
        "0 of 11 done."
    )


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
    page.locator("summary").first.click()
    page.get_by_label("The right answer", exact=True).fill("-1.5")
    assert export(page)["verdict"][0] == -1.5


def test_without_script_every_row_can_be_read(visit, tonight):
    page = visit(tonight.queue.to_html(), java_script_enabled=False)
    page.locator("summary").last.click()
    assert (
        page.locator("details p").last.inner_text() + f" {CAUTION}"
        == tonight.queue[-1].text
    )
    assert page.content().count("not advice") == 1
    expect(page.locator("#tools")).to_be_hidden()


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
        row = page.locator("details").nth(k)
        row.locator("summary").click()
        row.get_by_role("radio").nth(k).check()
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    verdicts = queue.read_verdicts(download.value.path())["verdict"]
    assert sorted(verdicts) == sorted(labels)
