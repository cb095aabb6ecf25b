import re
import runpy
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if "```python" in page.read_text()
]


@pytest.mark.usefixtures("close_figures")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_each_page_run_without_warnings(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    module = types.ModuleType("example")  # a real one, so that its classes can be pickled
    monkeypatch.setitem(sys.modules, "example", module)
    namespace = vars(module)
    for block in blocks:
        included = re.fullmatch(r'--8<-- "(.*)"\n', block)
        exec((ROOT / included[1]).read_text() if included else block, namespace)
    assert "ms" in namespace or "ConformalSelectiveClassifier" in namespace


@pytest.mark.usefixtures("close_figures")
def test_the_quickstart_writes_a_page_and_the_readmes_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["readme_figure.py", "."])
    runpy.run_path(str(ROOT / "docs/examples/readme_figure.py"))
    assert "Sent to review" in Path("review.html").read_text()
    assert Path("explanation.png").stat().st_size > 10_000
