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


def run(seed: int) -> dict[str, float]:
    code = "".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))
    found: dict = {}
    with contextlib.redirect_stdout(io.StringIO()):
        exec(code.replace("seed = 0", f"seed = {seed}"), found)
    return found["caught"] | {"errors": found["wrong"].sum(), "queue": found["size"]}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        results = pd.DataFrame({seed: run(seed) for seed in range(6)})
    show("Errors caught, by seed", results.assign(mean=results.mean(axis=1)), 0)


if __name__ == "__main__":
    main()
