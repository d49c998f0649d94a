"""The Word, Excel and LaTeX reports, read back by independent programs."""

import io
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import docx
import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook
from rich.console import Console

from discrim import InputError
from discrim.analysis.analyze import analyze
from discrim.analysis.table import Table, Tables
from discrim.report.formats.docx import write_docx
from discrim.report.formats.excel import write_excel
from discrim.report.formats.latex import write_latex
from discrim.report.terminal import print_analysis

CLASSES = ["007", "<r>&</r>", "=1+1", r"[a]_#$%{\x}~^", "é λ Жук 漢字"]
COLUMNS = ["*a--b", "p", "tab\tnull\0", "_x0041_"]
ADDED_TITLE = "An added table"

requires_pdflatex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="pdflatex or pdftotext is not on PATH"
)


@pytest.fixture(scope="module")
def analysis():
    """An analysis whose names need escaping, with tables that no renderer knows."""
    rng, codes = np.random.default_rng(0), np.arange(100) % 5
    table = pd.DataFrame(rng.normal(size=(100, 4)) + 4 * np.eye(5, 4)[codes], columns=COLUMNS)
    result = analyze(table.assign(**{"y_%\x07": np.array(CLASSES)[codes]}), "y_%\x07")
    added = Table(ADDED_TITLE, pd.DataFrame({"added_value": [1.5, np.nan, np.inf]}))
    entries = dict.fromkeys(["added", "Added", "a/b:c[d]*?" * 5], added)
    return replace(result, tables=Tables(result.tables.entries | entries))


def compile_latex(path):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", path.name]
    process = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, errors="replace", check=False)
    assert process.returncode == 0, process.stdout[-2000:]
    return subprocess.check_output(["pdftotext", "-layout", path.with_suffix(".pdf"), "-"], text=True)


def get_titles(analysis):
    return [analysis.tables.entries[key].title for key in analysis.tables]


def test_word_has_every_table_and_figure(analysis, tmp_path):
    write_docx(analysis, tmp_path / "report.docx")
    document = docx.Document(tmp_path / "report.docx")
    captions = [paragraph.text for paragraph in document.paragraphs if paragraph.style.name == "Caption"]
    assert set(get_titles(analysis)) <= {caption.partition(". ")[2] for caption in captions}
    assert len(document.inline_shapes) == analysis.to_html().count('role="img"')
    cells = {cell.text for table in document.tables for row in table.rows for cell in row.cells}
    assert {*CLASSES, r"tab\tnull\x00", "Wilks' lambda", "< .001", "Added value", "∞"} <= cells


def test_excel_has_unrounded_numbers_and_no_formulas(analysis, tmp_path):
    write_excel(analysis, path := tmp_path / "report.xlsx")
    workbook = CalamineWorkbook.from_path(path)
    sheets = {
        name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in workbook.sheet_names
    }
    assert set(get_titles(analysis)) <= {rows[0][0] for rows in sheets.values()}
    np.testing.assert_allclose([row[1:] for row in sheets["Univariate"][4:]], analysis.tables["univariate"], rtol=1e-14)
    assert [row[0] for row in sheets["Univariate"][4:]] == ["*a--b", "p", r"tab\tnull\x00", "_x0041_"]
    assert sheets["Confusion"][3][1:] == [row[0] for row in sheets["Confusion"][4:]] == CLASSES
    assert len(sheets["Casewise"]) == 4 + 100
    with zipfile.ZipFile(path) as archive:
        assert not any(re.search(b"<f[ >]", archive.read(name)) for name in archive.namelist())


@requires_pdflatex
def test_latex_compiles_and_prints_names_literally(analysis, tmp_path):
    write_latex(analysis, tmp_path / "report.tex")
    text = compile_latex(tmp_path / "report.tex")
    expected = [*CLASSES[:4], "*a--b", "é λ", "[U+6F22]", "< .001", "Methods.", ADDED_TITLE, "Sequential Wilks tests"]
    assert [phrase for phrase in expected if phrase not in text] == []


@requires_pdflatex
def test_to_latex_of_every_table_compiles(iris_analysis, analysis, tmp_path):
    fragments = [frame.head(5).to_latex(float_format="%.2f") for frame in iris_analysis.tables.values()]
    fragments += [analysis.tables["univariate"].to_latex(), analysis.tables["centroids"].head(4).round(1).to_latex()]
    body = "\n".join(fragments)
    source = f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}{body}\\end{{document}}"
    (tmp_path / "tables.tex").write_text(source)
    assert "< .001" in compile_latex(tmp_path / "tables.tex")


def test_to_latex_accepts_pandas_options(iris_analysis):
    wilks = iris_analysis.tables["wilks"]
    source = wilks.to_latex(columns=["wilks", "rao_p"], header=["$L$", "$p$"], index=False, float_format="%.3f")
    assert "$L$ & $p$" in source
    assert "\n0.023 & \\textless{} .001" in source
    assert wilks.to_latex(escape=True) == pd.DataFrame(wilks).to_latex(escape=True)


def test_added_table_is_in_the_terminal_and_html(analysis):
    print_analysis(analysis, Console(file=(output := io.StringIO()), width=100))
    assert ADDED_TITLE in output.getvalue()
    assert not re.search("[\0\a\t]", output.getvalue())
    assert f'<a href="#table-added">{ADDED_TITLE}</a>' in analysis.to_html()


@pytest.mark.parametrize("write_document", [write_excel, write_latex])
def test_missing_directory_raises(iris_analysis, tmp_path, write_document):
    with pytest.raises(InputError, match="no directory"):
        write_document(iris_analysis, tmp_path / "absent" / "report")


def test_terminal_imports_no_document_or_plot_library():
    script = (
        "import sys; from rich.console import Console; from sklearn.datasets import load_iris; import discrim;"
        "from discrim.report.terminal import print_analysis;"
        "print_analysis(discrim.analyze(load_iris(as_frame=True).frame, 'target'), Console());"
        "assert not {'docx', 'xlsxwriter', 'matplotlib', 'jinja2'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
