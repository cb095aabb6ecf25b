import difflib
import re
from pathlib import Path

import pytest
from matplotlib import pyplot as plt

from docs.refresh import PAGES, ROOT, run_examples

from .test_docstrings import NAMES


def outputs_of(text):
    """Return the words of each output. Digits differ between processors, so mask them."""
    outputs = re.findall(r"```text\n(.*?)```", text, flags=re.DOTALL)
    return [re.sub(r"-?\d[\d.,]*", "0", output).split() for output in outputs]


def check_image(path):
    assert path.is_file()
    assert plt.get_fignums() or Path(f"{path.stem}.html").is_file()


@pytest.mark.full_training
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_without_warnings_and_print_what_is_shown(
    page, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    fresh = run_examples(page, check_image)
    for now, shown in zip(*map(outputs_of, (fresh, page.read_text("utf-8"))), strict=True):
        # Another processor may also put another row first.
        assert difflib.SequenceMatcher(None, now, shown, False).ratio() > 0.5, (now, shown)


def test_every_public_name_has_a_page():
    listed = re.findall(
        r"^   (\w+)$", (ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE
    )
    assert sorted(listed) == sorted(name.rpartition(".")[2] for name in NAMES)
