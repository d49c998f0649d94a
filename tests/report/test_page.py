"""Content, truncation and reproducibility of the HTML report."""

import html
import re
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest

from discrim.analysis.analyze import analyze
from discrim.cli.demo_data import load_demo_table
from discrim.report.page import write_report


def generate_table(n, p, k, separation=3.0):
    rng, codes = np.random.default_rng(1), np.arange(n) % k
    rows = rng.normal(size=(n, p)) + separation * rng.normal(size=(k, p))[codes]
    return pd.DataFrame(rows).add_prefix("x").assign(y=codes)


def test_verdict_is_first_and_every_table_is_shown_or_explained(iris_analysis, tmp_path):
    page = write_report(iris_analysis, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_bytes() == page.encode()
    assert re.findall("<h2>(.*?)</h2>", page)[:3] == ["Verdict", "Findings", "The rules compared"]
    page_text = html.unescape(re.sub("<[^>]*>", "", page))
    assert iris_analysis.verdict.text in page_text
    assert iris_analysis.decision.text in page_text
    assert all(finding.text in page_text for finding in iris_analysis.findings)
    for key, table in iris_analysis.tables.entries.items():
        assert table.title in page_text
        assert key == "models" or table.note in page_text


def test_two_classes_get_every_plot():
    table = load_demo_table("tilted")
    analysis = analyze(table, "class", positive=table["class"][0], prevalence=0.4)
    titles = re.findall('role="img" aria-label="(.*?)"', write_report(analysis))
    first_words = "Cross Confusion ROC Cost Calibration Linear Canonical Fisher Stability Chi"
    assert [re.split(r"\W", title)[0] for title in titles] == first_words.split()


def test_output_is_reproducible_without_pyplot(iris_analysis, tmp_path):
    script = (
        "import sys; from discrim.analysis.analyze import analyze;"
        "from discrim.cli.demo_data import load_demo_table;"
        "analyze(load_demo_table('iris'), 'class').to_html(sys.argv[1]);"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "other.html"], check=True)
    assert (tmp_path / "other.html").read_bytes() == write_report(iris_analysis).encode()


def test_rcparams_are_unchanged(iris_analysis):
    before = dict(dict.items(matplotlib.rcParams))
    write_report(iris_analysis)
    assert dict(dict.items(matplotlib.rcParams)) == before


def generate_separator_table():
    table = generate_table(40, 3, 2)
    return table.assign(x0=table["y"])


def generate_equal_means_table(p):
    half = generate_table(20, p, 1).drop(columns="y").round(1) * 10
    rows = pd.concat([half, -half], ignore_index=True)
    return pd.concat([rows.assign(y=0), (4 * rows).assign(y=1)], ignore_index=True)


def generate_scaled_table(p, unit):
    table = generate_table(40, p, 2)
    return (table * unit).assign(y=table["y"])


EDGE_CASES = {
    "one column": lambda: generate_table(60, 1, 3),
    "one column, two classes": lambda: generate_table(80, 1, 2),
    "many classes": lambda: generate_table(330, 3, 55),
    "wide": lambda: generate_table(20, 300, 2, 0.5),
    "noise": lambda: generate_table(60, 3, 2, 0),
    "separator": generate_separator_table,
    "constant column": lambda: generate_table(40, 2, 2).assign(x1=7.0),
    "one column of three varies": lambda: generate_table(40, 3, 2).assign(x1=7.0, x2=0.0),
    "no axis": lambda: generate_equal_means_table(2),
    "no axis in four columns": lambda: generate_equal_means_table(4),
    "huge": lambda: generate_scaled_table(2, 1e200),
    "tiny": lambda: generate_scaled_table(2, 1e-200),
    "huge in three columns": lambda: generate_scaled_table(3, 1e200),
    "tiny in three columns": lambda: generate_scaled_table(3, 1e-200),
    "extreme outlier": lambda: generate_table(80, 3, 2).assign(x0=lambda t: t["x0"].mask(t.index == 4, 1e9)),
}


@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_cases_give_finite_plots(case):
    page = write_report(analyze(EDGE_CASES[case](), "y"))
    svg_elements = re.findall('role="img".*', page)
    assert len(svg_elements) >= 4
    assert not re.search(r"(?<![a-z])(nan|inf)(?![a-z])", "".join(svg_elements))
    assert len(page) < 1_500_000


def test_separator_has_largest_loading_and_missing_tables_are_explained():
    analysis = analyze(generate_separator_table(), "y")
    page = html.unescape(write_report(analysis))
    assert re.search('class="annotation normal"[^>]*>x0<', page)
    assert analysis.tables.entries["structure"].note in page


def test_zero_weight_rows_and_classes_are_supported():
    table = generate_table(90, 3, 3)
    table["w"] = (table["y"] > 0) * (np.arange(90) % 4)
    assert "rule, refitted" in write_report(analyze(table, "y", weights="w", weight_type="frequency"))


def test_validity_warning_is_displayed():
    analysis = analyze(generate_table(60, 4, 2, 1), "y", stepwise=True)
    assert analysis.validity in write_report(analysis)
