"""Filters, links, Back and the keyboard, in two browsers."""

import json

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import mapie_scce as ms

from ..helpers import estimating

pytestmark = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "sex": rng.choice(["Male", "Female"], 900),
        "years_of_education_completed": rng.integers(1, 17, 900),
        "hours": rng.normal(40, 9, 900).round(1),
        "day": pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(0, 90, 900), "D"),
    },
    index=[f"ID {i:04}/é" for i in range(900)],
)
YEARS = "years_of_education_completed"


@pytest.fixture(scope="module")
def clf():
    def model(X):
        return np.where(X["hours"] + X[YEARS] > 48, "Married-civ-spouse-or-partner", "no")

    return ms.ConformalSelectiveClassifier(
        model, confidence=estimating(fit_queries=900), random_state=0
    ).fit(X[:400])


@pytest.fixture(scope="module")
def queue(clf):
    return clf.triage(X[400:], capacity=230).queue  # past 200, rows are packed


def shown(page):
    return page.locator("details:not([hidden])")


def row_of(page, row_id):
    return page.locator("details", has_text=f"Row {row_id}")


def test_a_column_filters_by_value_and_by_range(visit, queue):
    page, rows = visit(queue.to_html()), X.loc[queue.to_frame().index]
    page.locator("[name=column]").select_option(label="sex")
    page.locator("#tools [name=value]").select_option(label="Male")
    expect(shown(page)).to_have_count(int((rows["sex"] == "Male").sum()))
    expect(page.get_by_label("At least")).to_be_hidden()
    for column, least, most in [("hours", 9, 40.5), ("day", "2026-02-01", "2026-02-10")]:
        page.locator("[name=column]").select_option(label=column)
        page.get_by_label("At least").fill(str(least))
        page.get_by_label("At most").fill(str(most))
        expect(shown(page)).to_have_count(int(rows[column].between(least, most).sum()))
    page.get_by_role("button", name="Clear filters").click()
    expect(shown(page)).to_have_count(230)


def test_search_takes_whole_words(visit, queue):
    page, rows = visit(queue.to_html()), X.loc[queue.to_frame().index]
    for words, found in [
        ("male", rows["sex"] == "Male"),
        ("sex=Female", rows["sex"] == "Female"),
        (f"{YEARS} 1", rows[YEARS] == 1),
        ("hours 40", rows["hours"] == 40),
        (rows.index[-1], rows.index == rows.index[-1]),
    ]:
        page.get_by_label("Search").fill(words)
        expect(shown(page)).to_have_count(int(found.sum()))


def test_the_counts_filter_and_follow_the_work(visit, queue):
    page, column = visit(queue.to_html()), queue[0].changes["feature"][0]
    count, chip = (
        int((queue.changes["feature"] == column).sum()),
        page.locator(f".chips [value={column}]"),
    )
    chip.click()
    expect(shown(page)).to_have_count(count)
    page.locator("summary").first.click()
    page.get_by_label("Note").fill("ask again")
    expect(page.locator("summary").first).to_have_attribute("data-work", "✎ Has a note")
    page.get_by_role("radio", name="no", exact=True).check()
    expect(chip.locator("b")).to_have_text(str(count - 1))
    expect(page.locator(".tiles b").first).to_have_text("229")


def test_a_link_opens_the_same_person_in_another_queue(visit, queue):
    page, person = visit(queue[:20].to_html()), queue.to_frame().index[3]
    row_of(page, person).locator("summary").click()
    link = page.get_by_role("link").get_attribute("href")
    other = visit(queue[::-1].to_html(), "regenerated")
    other.goto(other.url + link)
    expect(other.locator("details[open] summary b")).to_have_text(f"Row {person}")
    other.reload()
    expect(other.locator("details[open] summary b")).to_have_text(f"Row {person}")
    without = visit(queue[4:20].to_html(), "without")
    without.goto(without.url + link)
    expect(without.get_by_role("status")).to_contain_text("not in this queue")
    expect(without.locator("details[open]")).to_have_count(0)


@pytest.mark.parametrize("leave_to", ["a row's link", "another page"])
def test_back_shows_the_rows_that_the_controls_say(visit, queue, leave_to):
    page, rows = visit(queue[:30].to_html()), X.loc[queue.to_frame().index[:30]]
    woman = row_of(page, rows.index[rows["sex"] == "Female"][0])
    woman.locator("summary").click()
    link = woman.get_by_role("link").get_attribute("href")
    page.locator("[name=column]").select_option(label="sex")
    page.locator("#tools [name=value]").select_option(label="Male")
    if leave_to == "another page":
        page.goto("about:blank")
    else:
        page.goto(page.url + link)
        expect(shown(page)).to_have_count(30)
    page.go_back(wait_until="commit")
    expect(page.locator("#tools [name=value]")).to_have_value("=Male")
    expect(shown(page)).to_have_count(int((rows["sex"] == "Male").sum()))


def test_the_keyboard_suffices_on_a_phone(visit, queue):
    page = visit(queue[:30].to_html(), viewport={"width": 360, "height": 700})
    page.locator("summary").nth(20).press("Enter")
    expect(page.get_by_role("radio", name="undecided")).to_be_visible()
    wider = "e => e.scrollWidth > e.clientWidth"
    assert not page.locator("details[open] > div").evaluate(wider)
    assert not page.locator("html").evaluate(wider)
    for key in ["Tab", "ArrowLeft", "Tab", "/", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("summary").nth(21)).to_be_focused()
    expect(page.get_by_role("status")).to_have_text("1 of 30 done.")
    expect(page.locator("details").nth(20)).to_have_attribute("data-note", "/")
    page.keyboard.press("/")
    expect(page.get_by_label("Search")).to_be_focused()
    expect(page.get_by_label("Search")).to_be_in_viewport()


def test_no_verdict_is_ever_cleared_since_its_export_may_have_failed(visit, queue):
    page = visit(queue[:5].to_html())
    page.locator("summary").first.click()
    page.get_by_role("radio", name="no", exact=True).check()
    page.get_by_role("button", name="Export").click()
    old = json.dumps({"verdict": "1", "time": "2020-01-01", "exported": 0})
    page.evaluate("old => localStorage.setItem('mapie_scce:old:0', old)", old)
    page.reload()
    expect(page.get_by_role("status")).to_have_text("1 of 5 done.")
    assert page.evaluate("localStorage.getItem('mapie_scce:old:0')") == old
