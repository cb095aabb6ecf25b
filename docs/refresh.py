"""Run the manual's examples, and write what they print and draw into it.

python docs/refresh.py [PAGE ...]

A `text` block after an example gets its output. An image after that gets its figure,
or a screenshot of the HTML file of the same name.
"""

import contextlib
import io
import os
import re
import shutil
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path

from matplotlib import pyplot as plt

ROOT = Path(__file__).resolve().parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if "```python" in page.read_text("utf-8")
]
SELF_CONTAINED = {"gallery.md", "index.md"}  # each example there runs when copied alone
EXAMPLE = re.compile(
    r"(?P<source>```(?:python|\{literalinclude\} (?P<file>\S+))\n(?P<code>.*?)```\n)"
    r"(?:\n```text\n.*?```\n)?"
    r"(?P<image>\n!\[[^\n]*\]\((?P<path>[^)]*)\)\n)?",
    re.DOTALL,
)


def run_examples(page: Path, save_image: Callable[[Path], None]) -> str:
    """Run a page in the current folder, and return its text with fresh outputs."""
    module = types.ModuleType("example")  # a real one, so that its classes can be pickled
    sys.modules["example"] = module

    def run(example: re.Match) -> str:
        if page.name in SELF_CONTAINED:
            vars(module).clear()
            module.__name__ = "example"
        code = (
            (page.parent / example["file"]).read_text()
            if example["file"]
            else example["code"]
        )
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, vars(module))
        if example["image"]:
            save_image(page.parent / example["path"])
        plt.close("all")
        text = re.sub(r" +\n", "\n", printed.getvalue())
        output = f"\n```text\n{text}```\n" if text else ""
        return example["source"] + output + (example["image"] or "")

    text = EXAMPLE.sub(run, page.read_text("utf-8"))
    if server := vars(module).get("server"):  # the nightly job's stand-in for a vendor
        server.shutdown()
        server.server_close()
    return text


def save_image(path: Path) -> None:
    if plt.get_fignums():
        plt.savefig(path, dpi=90, bbox_inches="tight")
        return
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 900, "height": 1220})
        page.goto(Path(f"{path.stem}.html").resolve().as_uri())
        if page.locator("#desk").count():  # the review page fills its window
            page.set_viewport_size({"width": 1100, "height": 660})
            page.locator("#row article").wait_for()
            # Invalid replies come first in a queue, but make a poor picture of a reason.
            while "no valid label" in page.locator("#row article").inner_text():
                page.keyboard.press("j")
                page.wait_for_timeout(500)
        page.screenshot(path=path)


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            page.write_text(run_examples(page, save_image), "utf-8")
            os.chdir(ROOT)
