import shutil
import subprocess
import tarfile

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import mapie_scce as ms
from mapie_scce.display import audit_report

from ..helpers import estimating, loans, normal, unavailable
from .clerk import expect_done, export, give_verdict

MARKUP = "</script><img src=x onerror=alert(1)>'\"&{{1}}"
LABELS = np.array([f"={MARKUP}", "@доход"])
PAGES = ["review", "audit", "monitor"]


def make_pages(clf, X, y, groups, **about):
    monitor, shifted = ms.Monitor(clf), X.assign(**{X.columns[0]: X.iloc[:, 0] + 50})
    for batch in (X, shifted):
        monitor.update(batch, clf.decide(batch))
    monitor.record_outcomes(clf.decide(X), y)
    return {
        "review": clf.triage(X, capacity=6).queue.to_html(**about),
        "audit": audit_report(clf, X, y, groups, **about),
        "monitor": monitor.to_html(**about),
    }


@pytest.fixture(scope="module")
def plain(clf):
    X, y = loans(1619, seed=1)
    return make_pages(clf, X, y, X["owner"])


@pytest.fixture(scope="module")
def hostile():
    X = pd.DataFrame({MARKUP: normal(600)[:, 0], "$a$b^": np.tile([MARKUP, "-1+1"], 300)})
    X.index = [f"+{i}{MARKUP}" for i in range(600)]
    clf = ms.ConformalSelectiveClassifier(
        lambda X: LABELS[1 * (X[MARKUP] > 0)],
        confidence=estimating(fit_queries=500),
        random_state=0,
    ).fit(X[:300])
    X = X[300:]
    return make_pages(
        clf, X, clf.predict(X), X["$a$b^"], title=MARKUP, details={MARKUP: MARKUP}
    )


@pytest.mark.parametrize("name", PAGES)
def test_users_text_stays_text(visit, hostile, name):
    page = visit(hostile[name])
    assert (
        page.title()
        == page.inner_text("h1")
        == page.locator("dt").last.evaluate(
            "e => e.parentNode.previousElementSibling.lastChild.textContent"
        )
        == MARKUP
    )
    assert page.text_content("main").count(MARKUP[:30]) > 4
    assert page.locator("img[onerror]").count() == 0
    assert page.locator("script").count() == (name == "review")


def test_users_text_stays_text_in_the_script_and_the_export(visit, hostile):
    page = visit(hostile["review"])
    notes = [f"=1+1,\n{MARKUP}", "-2", "@a", "'quoted"]
    for position, note in enumerate(notes):
        give_verdict(page, position, LABELS[position % 2], note)
    page.reload()
    table = export(page, dtype=str).iloc[: len(notes), :3]
    assert table.stack().str.startswith("'").all()
    table = table.map(lambda cell: cell.removeprefix("'"))
    assert table["note"].tolist() == notes
    assert table["verdict"].tolist() == [*LABELS] * 2
    assert table["row"].str.endswith(MARKUP).all()
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("name", PAGES)
def test_the_policy_allows_no_other_script(visit, plain, name):
    page = visit(
        plain[name].replace("</main>", "</main><script>document.title = 1</script>")
    )
    assert page.title() != "1"
    assert "default-src 'none'" in page.locator("meta[http-equiv]").get_attribute("content")


BROKEN_WORDS = """() => {
  const walker = document.createTreeWalker(document.querySelector("main"), 4), found = [];
  for (let node; (node = walker.nextNode()); )
    for (const word of node.data.matchAll(/[\\w.,%]+/g)) {
      const range = new Range();
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      const boxes = [...range.getClientRects()];
      if (boxes.length > 1 || boxes[0]?.right > innerWidth) found.push(word[0]);
    }
  return found;
}"""


@pytest.mark.parametrize("name", PAGES)
def test_on_a_phone_in_the_dark(visit, plain, name):
    page = visit(plain[name], viewport={"width": 390, "height": 800}, color_scheme="dark")
    assert page.evaluate(BROKEN_WORDS) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(page.locator("html")).to_have_css("background-color", "rgb(20, 24, 30)")


@pytest.fixture(scope="module")
def axe(tmp_path_factory):
    """The source of the accessibility checker axe-core, from its makers' npm package."""
    if not shutil.which("npm"):
        unavailable("npm on the PATH")
    folder = tmp_path_factory.mktemp("axe")
    subprocess.run(["npm", "pack", "axe-core@4.14.1"], cwd=folder, check=True)
    with tarfile.open(next(folder.glob("*.tgz"))) as package:
        return package.extractfile("package/axe.min.js").read().decode()


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_nothing_serious_bars_a_reader(visit, plain, axe, name, scheme, width):
    page = visit(plain[name], color_scheme=scheme, viewport={"width": width, "height": 700})
    if name == "review":
        expect_done(page, 0, 6)
        page.keyboard.type("1k/")
        page.evaluate(
            "document.querySelectorAll('details').forEach((d) => (d.open = true))"
        )
    page.evaluate(axe)
    found = page.evaluate("axe.run()")["violations"]
    serious = [fault for fault in found if fault["impact"] in ("serious", "critical")]
    assert [(fault["id"], fault["nodes"][0]["html"]) for fault in serious] == []


def printed_sheets(page):
    if not shutil.which("pdftotext"):
        unavailable("pdftotext on the PATH")
    text = subprocess.check_output(["pdftotext", "-", "-"], input=page.pdf()).decode()
    return text.split("\f")


@pytest.mark.parametrize("script", [True, False])
def test_print_keeps_the_reasons(visit, plain, script):
    text = "".join(printed_sheets(visit(plain["review"], java_script_enabled=script)))
    assert text.count("Sent to review") == 6
    assert "Export" not in text


@pytest.mark.parametrize("script", [True, False])
def test_the_end_of_a_long_queue_is_read_searched_and_printed(visit, clf, script):
    X = loans(210, seed=1)[0]
    queue = clf.triage(X, capacity=210, names={"age": f"</noscript>{MARKUP}"}).queue
    page = visit(queue.to_html(columns=["age"]), java_script_enabled=script)
    if script:
        page.get_by_label("Search").fill(f"{MARKUP} {queue[-1].row['age'].iloc[0]}")
        assert 0 < page.locator("#list a").count() < 30
    assert page.locator("img").count() == 0
    assert "".join(printed_sheets(page)).count("Sent to review") == 210


def test_print_keeps_verdicts_and_notes(visit, plain):
    page = visit(plain["review"])
    give_verdict(page, 0, "good", "called the employer")
    text = "".join(printed_sheets(page))
    assert "Verdict: good" in text
    assert "Note: called the employer" in text


def test_print_keeps_a_table_with_its_heading(visit, plain):
    page = visit(plain["audit"])
    for push in range(0, 1000, 100):
        page.evaluate(f"document.querySelector('h1').style.marginTop = '{push}px'")
        sheet = next(sheet for sheet in printed_sheets(page) if "Groups by owner" in sheet)
        assert "True" in sheet.split("Groups by owner")[1]


def test_the_deciding_words_are_marked_and_markup_stays_text(visit):
    texts = [
        f"<img src=x onerror=alert({i})>  my {'refund' if i % 3 else 'card'} &amp; </mark>"
        for i in range(90)
    ]
    clf = ms.ConformalSelectiveClassifier(
        lambda texts: ["refund" in text for text in texts], break_ties=True, random_state=0
    )
    page = visit(clf.fit(texts).explain(texts[1:2]).to_html())
    assert page.locator("li b").last.text_content() == texts[1]
    assert page.locator("mark.gone").all_text_contents() == ["refund"]
    assert (
        page.locator("small .gone").text_content() == "without this, the model says False"
    )
    assert page.locator("img").count() == 0
