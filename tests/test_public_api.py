"""Pins the public names and signatures, against accidental breaks.

After a change that docs/changelog.md explains, run:
python -m tests.test_public_api > tests/public_api.txt
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import mapie_scce

MODULES = ["", ".display", ".explainers", ".metrics", ".nn", ".thresholds"]


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def describe():
    for suffix in MODULES:
        module = importlib.import_module(f"mapie_scce{suffix}")
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            yield path if is_error else path + signature(value)
            for attribute in dir(value) if inspect.isclass(value) else ():
                owner = next(c for c in value.__mro__ if attribute in vars(c))
                if attribute.startswith("_") or "mapie_scce" not in owner.__module__:
                    continue
                if attribute.endswith("_request"):  # scikit-learn generates these
                    continue
                member = getattr(value, attribute)
                if callable(member):
                    yield f"{path}.{attribute}{signature(member)}"
                elif isinstance(member, property):
                    yield f"{path}.{attribute}"


def test_names_and_signatures_are_as_released():
    pinned = Path(__file__).with_name("public_api.txt").read_text().splitlines()
    assert list(describe()) == pinned


def test_no_other_module_offers_a_new_name():
    for found in pkgutil.walk_packages(mapie_scce.__path__, "mapie_scce."):
        if "._" not in found.name and found.name.removeprefix("mapie_scce") not in MODULES:
            offered = getattr(importlib.import_module(found.name), "__all__", [])
            assert set(offered) <= set(mapie_scce.__all__)


if __name__ == "__main__":
    print("\n".join(describe()))
