import shutil

import pytest
from playwright.sync_api import sync_playwright

from ..helpers import unavailable


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        unavailable("Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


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
        page.on("request", lambda r: r.url == path.as_uri() or faults.append(r.url))
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.goto(path.as_uri())
        return page

    yield visit
    for context in contexts.values():
        context.close()
    assert faults == []
