import inspect
import pydoc

import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

from .test_public_api import MODULES

NAMES = [
    f"mapie_scce{suffix}.{name}"
    for suffix in MODULES
    for name in pydoc.locate(f"mapie_scce{suffix}").__all__
]


@pytest.mark.parametrize("name", NAMES)
def test_the_docstring_is_complete(name):
    optional = {"GL01", "ES01"}  # where the summary starts, and a longer one
    if not inspect.isclass(pydoc.locate(name)):
        optional |= {"SA01", "EX01", "RT01", "RT03", "RT04"}
    assert [error for error in validate(name)["errors"] if error[0] not in optional] == []


@pytest.mark.parametrize("name", NAMES)
def test_the_source_can_be_shown(name):
    assert f" {name.rpartition('.')[2]}" in inspect.getsource(pydoc.locate(name))


@pytest.mark.parametrize("name", NAMES)
def test_the_stated_defaults_are_those_of_the_signature(name):
    value = pydoc.locate(name)
    methods = (
        inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else []
    )
    ours = [f for key, f in methods if key[0] != "_" and "mapie_scce" in f.__module__]
    for function in [value, *ours]:
        for names, kind, _ in NumpyDocString(inspect.getdoc(function) or "")["Parameters"]:
            for parameter in names.split(", ") if kind else ():
                default = inspect.signature(function).parameters[parameter].default
                stated = kind.partition("default=")[2]
                assert (eval(stated) if stated else inspect.Parameter.empty) == default, (
                    function,
                    parameter,
                )
