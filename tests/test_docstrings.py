import doctest
import inspect
import pydoc
import re

import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

from docs.conf import PACKAGE, linkcode_resolve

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
        optional |= {"SA01", "RT01", "RT03", "RT04"}
    assert [error for error in validate(name)["errors"] if error[0] not in optional] == []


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


def members_of(name):
    """Return a public object and its public methods and properties, by their names."""
    value = pydoc.locate(name)
    found = inspect.getmembers(value) if inspect.isclass(value) else []
    return {name: value} | {
        f"{name}.{key}": member
        for key, member in found
        if key[0] != "_" and "mapie_scce" in str(getattr(member, "__module__", ""))
    }


MEMBERS = {key: member for name in NAMES for key, member in members_of(name).items()}
# An inherited method is run once.
EXAMPLES = {
    doc: name
    for name, member in MEMBERS.items()
    if ">>>" in (doc := inspect.getdoc(member) or "")
}


@pytest.mark.parametrize("text", EXAMPLES, ids=EXAMPLES.values())
def test_an_example_runs_when_pasted_and_prints_what_it_shows(
    text, tmp_path, monkeypatch, close_figures
):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(text, {"__name__": "example"}, "", None, 0)
    assert doctest.DocTestRunner().run(test).failed == 0
    assert all(path.suffix != ".db" for path in tmp_path.iterdir())


@pytest.mark.parametrize("name", NAMES)
def test_each_source_link_leads_to_its_definition(name):
    module = name.rpartition(".")[0]
    for key in members_of(name):
        link = linkcode_resolve(
            "py", {"module": module, "fullname": key[len(module) + 1 :]}
        )
        path, line = re.fullmatch(r"\.\./source/(.*)\.html#line-(\d+)", link).groups()
        lines = (PACKAGE / path).read_text("utf-8").splitlines()[int(line) - 1 :]
        first = next(text for text in lines if re.match(" *(def|class) ", text))
        assert f" {key.rpartition('.')[2]}" in first


def test_every_public_method_has_an_example():
    # scikit-learn and MAPIE call these, and no user does.
    hooks = (
        r"\.(get_params|set_params|get_metadata_routing|get_\w*(sets|scores)|set_[er]\w+)$"
    )
    assert [
        name
        for name, member in MEMBERS.items()
        if inspect.isfunction(member)
        and ">>>" not in inspect.getdoc(member)
        and not re.search(hooks, name)
    ] == []
