"""The tutorial's result under other seeds, which split the table and seed each fit."""

import contextlib
import io
import os
import re
import tempfile
from pathlib import Path

import pandas as pd

from .measuring import show

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def run(seed: int) -> pd.DataFrame:
    code = "".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))
    found: dict = {}
    with contextlib.redirect_stdout(io.StringIO()):
        exec(code.replace("seed = 0", f"seed = {seed}"), found)
    return pd.DataFrame(found["table"], ["errors avoided", "reviewed", "billed"]).T


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        results = pd.concat({seed: run(seed) for seed in (1, 2, 3)})
    show("By seed", results, 0)
    show("Mean", results.groupby(level=1, sort=False).mean(), 0)


if __name__ == "__main__":
    main()
