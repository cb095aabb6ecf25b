"""How long Chromium takes to open a queue of 5,000 rows with 30 columns."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import mapie_scce as ms

from . import models, real_tables, tables
from .measuring import REPEATS, show, timed

PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
SEARCH = """const box = document.querySelector("[type=search]");
box.value = "car"; box.dispatchEvent(new Event("input", {bubbles: true}))"""


def main() -> None:
    X, y = tables.load("loans")
    others = real_tables.read("loans").filter(regex="^(num|total)_")
    X = X.combine_first(others).iloc[:, :30]
    model = models.fit_vendor("lightgbm", "loans", X[:2500], y[:2500])
    clf = ms.ConformalSelectiveClassifier(
        model.predict, confidence=ms.EstimatedDistance(), random_state=0
    )
    queue = clf.fit(X[2500:5000]).triage(X[5000:], capacity=5000).queue
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder) / "review.html"
        results = {"columns": X.shape[1], "to_html, s": timed(queue.to_html, path)[1]}
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def open_page(page) -> None:
            page.goto(path.as_uri())
            page.wait_for_function("() => document.querySelector('output').value")
            page.evaluate(PAINTED)

        def search(page) -> None:
            page.evaluate(SEARCH)
            page.evaluate(PAINTED)

        turns = []
        for _ in range(REPEATS):
            with browser.new_page() as page:
                turns.append([timed(step, page)[1] for step in (open_page, search)])
        results["open, s"], results["first search, s"] = np.median(turns, axis=0)
        results["MB"] = path.stat().st_size / 1e6
    show("The review page", {"value": results}, 2)


if __name__ == "__main__":
    main()
