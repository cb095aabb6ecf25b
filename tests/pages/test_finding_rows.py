"""Filters, links, Back and the keyboard, in two browsers."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import mapie_scce as ms

from ..helpers import estimating
from .clerk import (
    choose,
    download,
    expect_done,
    expect_matches,
    expect_row,
    in_both_browsers,
    open_row,
)

pytestmark = in_both_browsers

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
    return clf.triage(X[400:], capacity=230).queue


def test_a_column_filters_by_value_and_by_range(visit, queue):
    page, rows = visit(queue.to_html()), X.loc[queue.to_frame().index]
    choose(page, "column", "sex")
    choose(page, "value", "Male")
    expect_matches(page, int((rows["sex"] == "Male").sum()))
    expect(page.get_by_label("At least")).to_be_hidden()
    for column, least, most in [("hours", 9, 40.5), ("day", "2026-02-01", "2026-02-10")]:
        choose(page, "column", column)
        page.get_by_label("At least").fill(str(least))
        page.get_by_label("At most").fill(str(most))
        expect_matches(page, int(rows[column].between(least, most).sum()))
    page.get_by_role("button", name="Clear filters").click()
    expect(page.locator("#list a").last).to_have_text("130 later rows")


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
        expect_matches(page, int(found.sum()))


def test_search_finds_parts_of_ids_and_numbers_with_commas(visit, clf):
    rows = X[:120].assign(hours=[3103.0, *X["hours"][1:120]])
    page = visit(clf.triage(rows, capacity=120).queue.to_html())
    for search, count in ("0099", 1), ("ID 00", 100), ("3,103", 1):
        page.get_by_label("Search").fill(search)
        expect_matches(page, count)
    expect_row(page, X.index[0])


def test_rows_are_found_by_the_column_in_their_reason(visit, queue):
    page, column = visit(queue.to_html()), queue[0].changes["feature"][0]
    count = int((queue.changes["feature"] == column).sum())
    choose(page, "blamed", f"{column} ({count})")
    expect_matches(page, count)


def test_a_link_opens_the_same_person_in_another_queue(visit, queue):
    page, person = visit(queue[:20].to_html()), queue.to_frame().index[3]
    link = page.locator("#list a").nth(3).get_attribute("href")
    other = visit(queue[::-1].to_html(), "regenerated")
    other.evaluate("link => (location.hash = link)", link)
    expect_row(other, person)
    other.reload()
    expect_row(other, person)
    without = visit(queue[4:20].to_html(), "without")
    without.evaluate("link => (location.hash = link)", link)
    expect(without.locator("#row")).to_contain_text("not in this queue")
    without.keyboard.press("1")
    expect_done(without, 0, 16)


def test_back_from_another_page_restores_the_filters(visit, queue):
    page, rows = visit(queue[:30].to_html()), X.loc[queue.to_frame().index[:30]]
    choose(page, "column", "sex")
    choose(page, "value", "Male")
    page.goto("about:blank")
    page.go_back(wait_until="commit")
    expect(page.locator("#filters [name=value]")).to_have_value("=Male")
    expect_matches(page, int((rows["sex"] == "Male").sum()))


def test_a_phone_has_the_list_and_the_search_below_the_row(visit, queue):
    page = visit(queue[:30].to_html(), viewport={"width": 360, "height": 700})
    expect_done(page, 0, 30)
    page.keyboard.press("/")
    expect(page.get_by_label("Search")).to_be_focused()
    open_row(page, 20)
    expect(page.locator("#row h2")).to_be_in_viewport()
    page.get_by_role("button", name="List").click()
    expect(page.locator("#list")).to_be_hidden()
    assert not page.locator("#row").evaluate("e => e.scrollWidth > e.clientWidth")


def test_no_verdict_is_ever_cleared_since_its_export_may_have_failed(visit, queue):
    page = visit(queue[:5].to_html())
    page.get_by_role("button", name="no", exact=True).click()
    download(page)
    page.reload()
    expect_done(page, 1, 5)
