"""The HTML report: one self-contained page with no scripts or network requests."""

from functools import cache, partial
from os import PathLike

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from discrim.analysis.result import Analysis
from discrim.io.atomic import replace_atomically
from discrim.report.content.cells import split_table
from discrim.report.content.sections import build_report
from discrim.report.panel import render_panel

MAX_TABLE_WIDTH = 128  # The characters that fit across a printed page.


def write_report(analysis: Analysis, path: str | PathLike[str] | None = None) -> str:
    """Return the page, and write it to `path` if one is given."""
    page = _load_template().render(report=build_report(analysis), standalone=True)
    if path is not None:
        with replace_atomically(path) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8", errors="replace", newline="\n")
    return page


def render_notebook_html(analysis: Analysis) -> str:
    """Return the report as an HTML fragment with scoped styles."""
    return _load_template().render(report=build_report(analysis), standalone=False)


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["split_table"] = partial(split_table, max_width=MAX_TABLE_WIDTH)
    environment.filters |= {"render_panel": render_panel, "type_name": lambda block: type(block).__name__}
    return environment.get_template("report.html")
