"""The manual's settings. Build it with: sphinx-build -W docs site"""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer
from sphinx.addnodes import pending_xref

import mapie_scce

project, release = "mapie_scce", mapie_scce.__version__
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.linkcode",
    "sphinx_copybutton",
]
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
templates_path, exclude_patterns = ["_templates"], ["_templates"]
default_role, smartquotes = "literal", False
autodoc_typehints, maximum_signature_line_length = "none", 70
numpydoc_show_class_members, toc_object_entries_show_parents = False, "hide"
copybutton_exclude = ".linenos, .gp, .go"  # the prompts, and what was printed

html_title, html_theme = project, "pydata_sphinx_theme"
html_static_path, html_css_files = ["_static"], ["manual.css"]
html_math_renderer = "mathml"  # which browsers typeset with no script and no network
html_show_sourcelink = html_show_copyright = False
html_theme_options = {"navbar_center": [], "secondary_sidebar_items": []}
html_sidebars = {"**": ["contents.html"]}

PACKAGE = Path(mapie_scce.__file__).parent
MODULES = [
    f"mapie_scce{part}"
    for part in ("", ".display", ".explainers", ".metrics", ".nn", ".thresholds")
]
PUBLIC = {
    name: f"{module}.{name}"
    for module in MODULES
    for name in importlib.import_module(module).__all__
}
del (
    PUBLIC["coverage"],
    PUBLIC["decide"],
    PUBLIC["explain"],
    PUBLIC["triage"],
)  # far oftener a parameter or a method


def our_methods(module, name):
    """List a class's public methods, but for those of scikit-learn and MAPIE."""
    members = inspect.getmembers(
        pkgutil.resolve_name(f"{module}:{name}"), inspect.isroutine
    )
    return [
        name
        for name, method in members
        if name[0] != "_" and str(getattr(method, "__module__", "")).startswith(project)
    ]


autosummary_context = {"our_methods": our_methods}
suppress_warnings = ["config.cache"]  # that function cannot be pickled


def link_public_names(app, doctree):
    """Link each public name in backticks to its page, so that the Markdown stays plain."""
    for literal in list(doctree.findall(nodes.literal)):
        name = re.fullmatch(r"(?:[\w.]*\.)?(\w+)(?:\(.*\))?", literal.astext())
        if name and name[1] in PUBLIC and isinstance(literal.parent, nodes.paragraph):
            link = pending_xref(
                "",
                literal.deepcopy(),
                refdomain="py",
                reftype="obj",
                reftarget=PUBLIC[name[1]],
            )
            literal.replace_self(link)


def typeset(translator, node):
    translator.body.append(tex2mathml(node.astext(), isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def linkcode_resolve(domain, info):
    """Link to the line that defines it. Unlike viewcode, this finds inherited methods."""
    value = pkgutil.resolve_name(f"{info['module']}:{info['fullname']}")
    value = inspect.unwrap(getattr(value, "fget", value))
    if not (callable(value) and value.__module__.startswith("mapie_scce")):
        return None
    path = Path(inspect.getfile(value)).relative_to(PACKAGE)
    return f"../source/{path.as_posix()}.html#line-{inspect.getsourcelines(value)[1]}"


DARK_SOURCE = b"""@media (prefers-color-scheme: dark) {
  html { background: #fff; filter: invert(.9) hue-rotate(180deg); }
}"""


def write_sources(app, error):
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE).as_posix()
        formatter = HtmlFormatter(
            full=True, title=name, encoding="utf-8", linenos="inline", lineanchors="line"
        )
        page = Path(app.outdir, "source", f"{name}.html")
        page.parent.mkdir(parents=True, exist_ok=True)
        html = highlight(path.read_text("utf-8"), PythonLexer(), formatter)
        page.write_bytes(html.replace(b"</style>", DARK_SOURCE + b"</style>", 1))


def setup(app):
    app.connect("doctree-read", link_public_names)
    app.connect("build-finished", write_sources)
    app.add_html_math_renderer("mathml", (typeset, None), (typeset, None))
