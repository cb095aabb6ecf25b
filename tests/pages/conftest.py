import shutil

import pytest
from playwright.sync_api import sync_playwright

from ..helpers import unavailable

# Playwright loses track of a page that Firefox restores from memory.
_NO_PAGE_CACHE = {"browser.sessionhistory.max_total_viewers": 0}


@pytest.fixture(scope="module")
def browser(request):
    """Chromium, unless a test asks for Firefox through `indirect` parameters."""
    name = getattr(request, "param", "chromium")
    path = (
        shutil.which(name) or shutil.which(f"{name}-esr") or shutil.which(f"{name}-browser")
    )
    if path is None:
        unavailable(f"{name} on the PATH")
    with sync_playwright() as playwright:
        channel = "moz-firefox" if name == "firefox" else None  # the ordinary build
        yield getattr(playwright, name).launch(
            executable_path=path, channel=channel, firefox_user_prefs=_NO_PAGE_CACHE
        )


@pytest.fixture
def visit(browser, tmp_path):
    """Open a page's text as a file. No page may make a request, or raise an error."""
    contexts, faults = {}, []

    def visit(text, name="page", **options):
        path = tmp_path / f"{name}.html"
        path.write_text(text, "utf-8")
        key = str(options)
        contexts[key] = contexts.get(key) or browser.new_context(**options)
        page = contexts[key].new_page()
        page.on(
            "request",
            lambda r: r.url.startswith((path.as_uri(), "data:")) or faults.append(r.url),
        )
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.goto(path.as_uri())
        return page

    yield visit
    for context in contexts.values():
        context.close()
    assert faults == []
