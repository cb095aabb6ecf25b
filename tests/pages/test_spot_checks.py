"""A spot check's verdict is given blind, and is final once its prediction was shown."""

import gzip
import pickle
import random
from pathlib import Path

import pytest
from playwright.sync_api import expect

import mapie_scce as ms

from ..text.conftest import Router, make_tickets
from .clerk import choose, expect_done, expect_matches, export, in_both_browsers, open_row
from .test_every_page import printed_sheets

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(scope="module")
def checks():
    texts = make_tickets(400)[0]
    clf = ms.ConformalSelectiveClassifier(Router(), random_state=0).fit(texts[:300])
    return clf.triage(texts[300:], capacity=3, spot_checks=3).queue


def shows_the_model(page):
    text = page.locator("body").inner_text()
    return 'says "' in text or "points to" in text or page.locator("mark").count() > 0


@in_both_browsers
def test_no_key_or_filter_shows_the_prediction(visit, checks):
    page, rng = visit(checks.to_html()), random.Random(0)
    expect_done(page, 0, 3)
    for key in ["ArrowLeft", "ArrowDown", "ArrowRight", "Enter", " ", "j", "k"]:
        page.keyboard.press(key)
    expect_done(page, 0, 3)
    for key in rng.choices("123ujk", k=30):
        page.keyboard.press(key)
        assert not shows_the_model(page)
    for label in "cards", "refunds", "transfers":
        choose(page, "leaning", f'"{label}"')
        expect_matches(page, 0)
    page.get_by_role("button", name="Clear filters").click()
    page.get_by_label("Search").fill(f'says "{checks[0].prediction}"')
    expect_matches(page, 0)


@pytest.mark.parametrize("script", [True, False])
def test_nor_does_a_printout_or_a_browser_without_script(visit, checks, script):
    page = visit(checks.to_html(), java_script_enabled=script)
    assert not shows_the_model(page)
    text = "".join(printed_sheets(page))
    assert text.count("Spot check") == 3
    assert 'says "' not in text


@in_both_browsers
def test_the_verdict_is_final_once_the_prediction_was_shown(visit, checks):
    page, other_tab = visit(checks.to_html()), visit(checks.to_html())
    expect_done(page, 0, 3)
    expect(page.locator("#reveal")).to_be_hidden()
    page.keyboard.type("1u2")
    open_row(page, 0)
    page.locator("#reveal").click()
    expect(page.locator("#row")).to_contain_text(f'says "{checks[0].prediction}"')
    expect(other_tab.get_by_role("button", name="cards", exact=True)).to_be_disabled()
    for tab in page, other_tab:
        tab.locator("#row").focus()
        tab.keyboard.type("3u")
    page.reload()
    expect_done(page, 1, 3)
    page.keyboard.type("1unseen")
    assert export(page)[["verdict", "note"]].to_numpy().tolist() == [["refunds", "seen"]]


def test_verdicts_that_the_released_page_has_stored_survive(visit):
    released = gzip.decompress((SAVED / "review_4.html.gz").read_bytes()).decode()
    queue = pickle.loads(gzip.decompress((SAVED / "review_4_queue.pickle.gz").read_bytes()))
    old = visit(released)
    old.get_by_label("Your name").fill("desk")
    for row in old.locator("details").first, old.locator("#checks details").last:
        row.locator("summary").click()
        row.get_by_role("radio", name="good").check()
        row.get_by_label("Note").fill("seen")
    before = export(old)
    page = visit(queue.to_html())
    expect_done(page, 2, len(queue))
    assert export(page).equals(before)
    open_row(page, len(queue) - 1)  # that page showed its prediction
    expect(page.get_by_role("button", name="bad", exact=True)).to_be_disabled()
