"""Sphinx settings. Neither the build nor the site uses the network."""

import inspect
from importlib import metadata

project = "discrim"
release = metadata.version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "code"  # Docstrings put names in single backticks.
smartquotes_action = "D"  # Dashes only: quotation marks are often Python's, or a transpose.

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # Docstrings give shapes, which say more than the annotations do.
napoleon_use_param = False
napoleon_custom_sections = [("Attributes", "params_style")]  # Lets attributes share a line.
strip_signature_backslash = True  # Keeps the underscore that ends a fitted attribute's name.

html_theme = "furo"
html_title = f"discrim {release}"
html_show_copyright = False


def skip_sklearn_members(app, what, name, member, skip, options):
    """Leave out scikit-learn's own methods, whose docstrings link to its manual."""
    module = getattr(member, "__module__", None) or ""
    return True if module.startswith("sklearn.") else None


def escape_docstring_markup(app, what, name, member, options, lines):
    """Undo napoleon's parsing of a colon in a property's docstring as a type, and escape the bars of a norm."""
    if what == "property" and lines:
        lines[:] = inspect.getdoc(member).splitlines()
    lines[:] = [line.replace("|", r"\|") for line in lines]


def setup(app):
    app.connect("autodoc-skip-member", skip_sklearn_members)
    app.connect("autodoc-process-docstring", escape_docstring_markup, priority=600)  # After napoleon.
