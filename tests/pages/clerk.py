"""What a reviewer does on the page."""

import io

import pandas as pd
import pytest
from playwright.sync_api import expect

in_both_browsers = pytest.mark.parametrize(
    "browser", ["chromium", "firefox"], indirect=True
)


def expect_row(page, row_id):
    expect(page.locator("#row h2")).to_have_text(f"Row {row_id}")


def expect_done(page, count, total):
    expect(page.locator("#count")).to_have_text(f"{count} of {total} done")


def open_row(page, position):
    page.locator("#list a").nth(position).click()
    expect(page.locator("#list a").nth(position)).to_have_attribute("aria-current", "true")


def give_verdict(page, position, label, note=""):
    open_row(page, position)
    page.get_by_label("Note").fill(note)
    page.get_by_role("button", name=label, exact=True).click()


def choose(page, name, label):
    """Set one of the filters."""
    page.locator("#filters details").evaluate("more => (more.open = true)")
    page.locator(f"#filters [name={name}]").select_option(label=label)


def expect_matches(page, count):
    expect(page.locator("#filtered span")).to_contain_text(f"{count} of ")
    assert page.locator("#filtered span").text_content().split()[0] == str(count)


def download(page):
    """Return the export's name and text. Playwright sees no download in Firefox."""
    page.evaluate("""() => {
      window.saved = window.file = null;
      URL.createObjectURL = (blob) => ((window.file = blob), "#");
      HTMLAnchorElement.prototype.click = function () { window.saved = this.download; };
    }""")
    page.get_by_role("button", name="Export").click()
    name, text = page.evaluate("async () => [saved, await file?.text()]")
    return name, io.StringIO(text or "row,verdict", newline="")


def export(page, **options):
    return pd.read_csv(download(page)[1], **options)
