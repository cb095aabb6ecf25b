"""A clerk works through the queue: one key or one click a row, and never a row unseen."""

import random
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect

import mapie_scce as ms

from ..helpers import loans
from ..text.conftest import Router, make_tickets
from .clerk import (
    choose,
    download,
    expect_done,
    expect_row,
    export,
    give_verdict,
    in_both_browsers,
    open_row,
)

pytestmark = in_both_browsers

LABELS = ["bad", "good"]
X = loans(200, seed=1)[0].rename("APP-{:04}".format)
IS_IN_VIEW = """() => ["#row h2", "#choices button:last-child"].every((selector) => {
  const box = document.querySelector(selector).getBoundingClientRect();
  const seen = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
  return !scrollY && seen?.closest(selector);
})"""


@pytest.fixture(scope="module")
def tonight(clf):
    return clf.triage(X, capacity=40, batch="2027-03-03")


@pytest.fixture(scope="module")
def ids(tonight):
    return tonight.queue.to_frame().index.tolist()


@pytest.fixture
def page(visit, tonight):
    return visit(tonight.queue.to_html())


@pytest.mark.parametrize("by_key", [True, False])
@pytest.mark.parametrize(("width", "height"), [(1280, 600), (390, 667)])
def test_forty_rows_take_forty_keys_or_clicks(
    visit, browser, tonight, ids, by_key, width, height
):
    taps = width == 390 and browser.browser_type.name == "chromium"
    size = {"width": width, "height": height}
    page = visit(
        tonight.queue.to_html(), viewport=size, **({"has_touch": True} if taps else {})
    )
    page.evaluate(
        "() => { const real = setTimeout; setTimeout = (f) => real(f); }"
    )  # no pause
    for k, row in enumerate(ids):
        expect_row(page, row)
        assert page.evaluate(IS_IN_VIEW)
        button = page.get_by_role("button", name=LABELS[k % 2])
        if by_key:
            page.keyboard.press(str(k % 2 + 1))
        else:
            (button.tap if taps else button.click)()
    expect(page.locator("#message")).to_contain_text("export your verdicts")
    assert export(page, index_col="row")["verdict"].to_dict() == dict(
        zip(ids, LABELS * 20, strict=True)
    )


def test_a_double_click_or_a_held_key_gives_one_verdict(page, ids):
    good = page.get_by_role("button", name="good")
    good.dblclick()
    expect_done(page, 1, 40)
    good.click()
    expect(good).to_be_enabled()
    good.dispatch_event("click", {"detail": 2})  # a second half, after the page's pause
    expect_done(page, 2, 40)
    for key in "1", "Enter":
        good.focus()
        expect(good).to_be_enabled()
        for _ in range(3):
            page.keyboard.down(key)
            page.wait_for_timeout(200)
        page.keyboard.up(key)
    expect_done(page, 4, 40)
    page.get_by_role("button", name="Skip").dblclick()
    expect_row(page, ids[5])


def test_typing_gives_no_verdict(page, ids):
    expect_row(page, ids[0])
    page.get_by_label("Your name").click()
    page.keyboard.type("desk 1\n" + "n12 u\nj")
    page.keyboard.press("Escape")
    expect_done(page, 0, 40)
    page.keyboard.press("2")
    assert export(page).iloc[0, :3].tolist() == [ids[0], "good", "12 u\nj"]


def test_seventy_seven_labels(visit, tonight):
    more = [f"kitchen_and_dining_number_{k}" for k in range(3, 78)]
    page = visit(tonight.queue.to_html(labels=more), viewport={"width": 390, "height": 667})
    expect_done(page, 0, 40)
    page.keyboard.type("02" + "99" + "77" + "fnumber 41\n")
    page.get_by_role("button", name="number_60").click()
    assert export(page)["verdict"].tolist() == ["good", more[-1], more[38], more[57]]
    assert page.locator("#choices").evaluate("e => e.scrollWidth <= e.clientWidth")


def test_a_random_walk_never_loses_the_place_or_a_verdict(page, ids):
    rng, given, replaced, n_pages = random.Random(0), {}, [], 0
    expect_row(page, ids[0])
    for _ in range(45):
        row = page.locator("#row h2").all_text_contents()
        action = rng.choice(["verdict"] * 3 + ["undo", "filter", "link", "back", "reload"])
        before = page.evaluate("location.hash")
        if action == "verdict" and row:
            key = rng.choice("12")
            replaced.append((row[0][4:], given.get(row[0][4:])))
            given[row[0][4:]] = LABELS[int(key) - 1]
            page.locator("#row").press(key)
        elif action == "undo" and replaced:
            given.update([replaced.pop()])
            page.locator("#row").press("u")
        elif action == "filter":
            name, label = rng.choice(
                [("state", "still to do"), ("state", "all rows"), ("leaning", '"good"')]
            )
            choose(page, name, label)
        elif action == "link":
            page.evaluate("id => (location.hash = `id=${id}`)", rng.choice(ids))
        elif action == "back" and n_pages:
            page.evaluate(
                "() => new Promise((done) => { onpopstate = done; history.back(); })"
            )
            n_pages -= 1
        elif action == "reload":
            page.reload()
        place = page.evaluate("location.href")
        n_pages += action != "back" and not place.endswith(before)
        named = parse_qs(urlsplit(place).fragment)
        expect_row(page, named["id"][0])
        expect(page.locator("[name=state]")).to_have_value(named.get("state", [""])[0])
        verdicts = export(page, index_col="row")["verdict"].dropna().to_dict()
        assert verdicts == {row: label for row, label in given.items() if label}


def test_back_returns_to_the_row_that_was_just_done(page, ids):
    choose(page, "state", "still to do")
    open_row(page, 30)
    page.keyboard.press("1")
    expect_row(page, ids[31])
    page.evaluate("history.back()")
    expect_row(page, ids[30])
    page.reload()
    expect_row(page, ids[30])
    expect(page.get_by_role("button", name="bad")).to_have_attribute("aria-pressed", "true")


def test_an_undone_verdict_is_exported_only_to_withdraw_it(page, tonight, tmp_path):
    ledger = ms.Ledger(tmp_path / "ledger.db")
    ledger.record(X, tonight)
    expect_done(page, 0, 40)
    page.keyboard.type("12u")
    assert len(export(page)) == 1
    ledger.add_verdicts(download(page)[1], reviewer="desk")
    page.keyboard.press("u")
    ledger.add_verdicts(download(page)[1], reviewer="desk")
    assert len(ledger.pending()) == 40


def test_names_are_asked_for_corrected_and_kept(page, tonight, tmp_path):
    ledger, name = ms.Ledger(tmp_path / "ledger.db"), page.get_by_label("Your name")
    ledger.record(X, tonight)
    give_verdict(page, 0, "good")
    download(page)
    expect(page.locator("#message")).to_contain_text("1 of 1 have no name")
    name.fill("dsek 1")
    page.get_by_role("button", name='Sign 1 nameless as "dsek 1"').click()
    name.fill("desk 1")
    page.get_by_role("button", name='Sign 1 of "dsek 1" as "desk 1"').click()
    name.fill("desk 2")
    give_verdict(page, 1, "bad")
    open_row(page, 0)
    page.get_by_label("Note").fill("called")
    assert export(page)["note"][0] == "desk 2: called"
    file_name, file = download(page)
    assert file_name.startswith("verdicts-2027-03-03-desk-2-")
    ledger.add_verdicts(file)
    assert ledger.reviewers()["verdicts"].to_dict() == {"desk 1": 1, "desk 2": 1}


def test_the_link_is_copied_or_shown(page, ids):
    page.get_by_role("button", name="Copy link").click()
    expect(page.locator("#message")).to_have_text("The link is copied.")
    page.get_by_label("Note").press("Control+v")
    assert page.get_by_label("Note").input_value().endswith(f"#id={ids[0]}")
    page.evaluate("Object.defineProperty(navigator, 'clipboard', {}) && 0")
    page.get_by_role("button", name="Copy link").click()
    expect(page.locator("#message")).to_contain_text(f"#id={ids[0]}")


def test_a_new_label_goes_from_the_page_through_the_ledger_into_a_refit(visit, tmp_path):
    texts = pd.Series(make_tickets(300)[0])
    clf = ms.ConformalSelectiveClassifier(Router(), random_state=0).fit(texts[:150])
    tonight, ledger = clf.triage(texts[150:], batch="b"), ms.Ledger(tmp_path / "l.db")
    give_verdict(visit(tonight.queue.to_html()), 0, "cards")
    page = visit(tonight.queue.to_html(labels=["loans"]))
    expect_done(page, 1, len(tonight.queue))
    page.keyboard.type("4444")
    ledger.record(texts[150:], tonight)
    ledger.add_labels(["loans"])
    ledger.add_verdicts(download(page)[1], reviewer="desk")
    clf.set_params(confidence=ms.OutcomeConfidence()).fit(*ledger.training_data())
    assert "loans" in clf.classes_
