"""Import-linter checks the direction of imports. This checks what they reach for."""

import ast
from pathlib import Path

import mapie_scce

SOURCE = Path(mapie_scce.__file__).parent


def test_a_package_is_used_through_its_init():
    faults = []
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                leaves_package = node.level == 2 or path.parent == SOURCE
                names = [alias.name for alias in node.names]
                reaches_in = "." in (node.module or "") or any(n[0] == "_" for n in names)
                absolute = (node.module or "").startswith("mapie_scce")
                if absolute or (node.level and leaves_package and reaches_in):
                    faults.append(f"{path.relative_to(SOURCE)}:{node.lineno}")
    assert faults == []


def test_no_private_module_lies_loose():
    assert [path.name for path in SOURCE.glob("_*.py")] == ["__init__.py"]
