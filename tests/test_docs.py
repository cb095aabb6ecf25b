import re
from pathlib import Path

import pytest
from matplotlib import pyplot as plt

from docs.refresh import PAGES, run_examples


def without_outputs(text):
    """Their last digits differ between processors."""
    return re.sub(r"```text\n.*?```", "OUTPUT", text, flags=re.DOTALL)


def check_image(path):
    assert path.is_file()
    assert plt.get_fignums() or Path(f"{path.stem}.html").is_file()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_without_warnings_and_show_output(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fresh = run_examples(page, check_image)
    assert without_outputs(fresh) == without_outputs(page.read_text("utf-8"))
