"""The page keeps a reviewer's place, name and independence, in two browsers."""

import io

import pandas as pd
import pytest
from playwright.sync_api import expect

import mapie_scce as ms

from ..helpers import loans
from ..text.conftest import Router, make_tickets
from .test_every_page import BROKEN_WORDS
from .test_review import give_verdict

pytestmark = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)

LAPTOP = {"width": 1280, "height": 800}
X = loans(400, seed=1)[0].assign(income=lambda X: X["income"].round())
X.index = [f"APP-{14000 + k:06}" for k in range(400)]


@pytest.fixture(scope="module")
def tonight(clf):
    return clf.triage(X, capacity=150, spot_checks=3, batch="2027-03-03")


@pytest.fixture
def page(visit, tonight):
    return visit(tonight.queue.to_html(), viewport=LAPTOP)


def top_of(row):
    return row.evaluate("row => Math.round(row.getBoundingClientRect().top)")


def download(page):
    """Return the export's name and text. Playwright sees no download in Firefox."""
    page.evaluate("""() => {
      URL.createObjectURL = (blob) => ((window.file = blob), "#");
      HTMLAnchorElement.prototype.click = function () { window.saved = this.download; };
    }""")
    page.get_by_role("button", name="Export").click()
    return page.evaluate("saved"), io.StringIO(page.evaluate("file.text()"))


def test_back_and_reload_return_to_the_same_row(page, tonight):
    page.locator("[name=leaning]").select_option(label='"good"')
    mine = page.locator("details:not([hidden])").nth(40)
    mine = page.locator(f"#{mine.get_attribute('id')}")
    mine.locator("summary").click()
    top = top_of(mine)
    other = next(k for k, item in enumerate(tonight.queue) if item.prediction == "bad")
    page.evaluate("id => location.hash = `id=${id}`", tonight.queue.to_frame().index[other])
    expect(page.locator("summary").nth(other)).to_be_focused()
    for leave in lambda: page.evaluate("history.back()"), page.reload:
        leave()
        expect(mine.locator("summary")).to_be_focused()
        expect(page.locator("details[open]")).to_have_count(1)
        assert top_of(mine) == pytest.approx(top, abs=2)


def test_a_filter_set_after_a_link_survives_a_reload(page, tonight):
    page.goto(f"{page.url}#id={tonight.queue.to_frame().index[0]}")
    page.locator("[name=state]").select_option("done")
    page.reload()
    page.wait_for_timeout(200)
    expect(page.locator("[name=state]")).to_have_value("done")


def test_typing_in_the_toolbar_does_not_scroll(page):
    page.locator("summary").nth(80).click()
    before = page.evaluate("scrollY")
    page.get_by_label("Your name").focus()
    page.keyboard.type("desk one")
    assert page.evaluate("scrollY") == before


def test_the_link_is_copied(page, tonight):
    page.locator("summary").first.click()
    page.get_by_role("link").click()
    expect(page.get_by_role("link")).to_have_text("Link copied")
    page.get_by_label("Note").focus()
    page.keyboard.press("Control+v")
    link = f"{page.url}#id={tonight.queue.to_frame().index[0]}"
    expect(page.get_by_label("Note")).to_have_value(link)


def test_verdicts_keep_their_giver_all_the_way_to_a_ledger(page, tonight, tmp_path):
    ledger, name = ms.Ledger(tmp_path / "ledger.db"), page.get_by_label("Your name")
    ledger.record(X, tonight)
    give_verdict(page, 0, "good")
    name.fill("desk 1")
    give_verdict(page, 1, "bad")
    name.fill("desk 2")
    page.get_by_label("Note").nth(1).fill("called")
    export = pd.read_csv(download(page)[1], keep_default_na=False)
    assert export[["reviewer", "note"]].to_numpy().tolist() == [
        ["", ""],
        ["desk 1", "desk 2: called"],
    ]
    page.get_by_role("button", name="Sign 1 nameless as desk 2").click()
    file_name, file = download(page)
    assert file_name.startswith("verdicts-2027-03-03-desk-2-")
    ledger.add_verdicts(file)
    assert ledger.reviewers()["verdicts"].to_dict() == {"desk 1": 1, "desk 2": 1}
    expect(page.locator("#kept")).to_contain_text("only in this browser")


def test_a_spot_check_hides_the_model_until_its_verdict(page, tonight):
    row, label = page.locator("#checks details").last, tonight.queue[-1].prediction
    row.locator("summary").click()
    expect(row.get_by_role("radio", name="good")).to_be_visible()
    assert '"' not in row.inner_text()
    page.locator("[name=leaning]").select_option(label=f'"{label}"')
    expect(row).to_be_hidden()
    page.get_by_role("button", name="Clear filters").click()
    row.get_by_role("radio", name="good").check()
    assert f'The model says "{label}"' in row.inner_text()


def test_search_finds_parts_of_ids_and_numbers_with_commas(visit, clf):
    rows = X[:120].assign(income=[3103.0, *X["income"][1:120]])
    page = visit(clf.triage(rows, capacity=120).queue.to_html())
    for search, count in ("14099", 1), ("APP-0140", 100), ("3,103", 1):
        page.get_by_label("Search").fill(search)
        expect(page.locator("details:not([hidden])")).to_have_count(count)
    expect(page.locator("#filtered")).to_have_text(
        "Only 1 of 120 rows are shown. Search: 3,103."
    )


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (390, 800), (800, 390)])
def test_the_layout_leaves_room(visit, tonight, width, height):
    page = visit(tonight.queue[:20].to_html(), viewport={"width": width, "height": height})
    page.locator("summary").first.click()
    assert page.evaluate(BROKEN_WORDS) == [] or width > 390
    if width == 1280:
        expect(page.get_by_role("radio", name="good")).to_be_in_viewport()
    page.locator("summary").last.click()
    assert (top_of(page.locator("#tools")) >= 0) == (width == 1280)


def test_a_new_label_goes_from_the_page_through_the_ledger_into_a_refit(visit, tmp_path):
    texts = pd.Series(make_tickets(300)[0])
    clf = ms.ConformalSelectiveClassifier(Router(), random_state=0).fit(texts[:150])
    tonight, ledger = clf.triage(texts[150:], batch="b"), ms.Ledger(tmp_path / "l.db")
    give_verdict(visit(tonight.queue.to_html()), 0, "cards")
    page = visit(tonight.queue.to_html(labels=["loans"]))
    expect(page.get_by_role("status")).to_contain_text("1 of")
    for position in range(1, 5):
        give_verdict(page, position, "loans")
    ledger.record(texts[150:], tonight)
    ledger.add_labels(["loans"])
    ledger.add_verdicts(download(page)[1], reviewer="desk")
    clf.set_params(confidence=ms.OutcomeConfidence()).fit(*ledger.training_data())
    assert "loans" in clf.classes_
