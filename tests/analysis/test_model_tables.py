"""The tables and JSON entries of the robust, sparse and mixture rules, and how the report shows them."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from discrim.analysis.analyze import analyze
from discrim.report.content.sections import build_report

OUTLIER_ROWS = [8, 41, 90]


def generate_table(row_count, column_count, shift):
    """Return two classes that differ by `shift` in x0 and x1."""
    codes, values = np.arange(row_count) % 2, np.random.default_rng(0).normal(size=(row_count, column_count))
    values[:, :2] += shift * codes[:, None]
    return pd.DataFrame(values).add_prefix("x").assign(y=np.array(["a", "b"])[codes])


def get_sections(analysis):
    return {section.key: section for section in build_report(analysis).sections}


def get_model_summary(analysis, name):
    return json.loads(json.dumps(analysis.to_dict(), allow_nan=False))["models"][name]


@pytest.fixture(scope="module")
def contaminated_table():
    table = generate_table(120, 3, 3)
    table.loc[np.subtract(OUTLIER_ROWS, 1), "x2"] = [40, -60, 20]
    table.loc[2, "y"] = None  # Row numbers must count this dropped row.
    return table


def test_outliers_have_their_row_numbers(contaminated_table):
    analysis = analyze(contaminated_table, "y", model="robust", transform="none")
    outliers = analysis.tables["robust_outliers"]
    assert outliers.index.tolist() == [41, 8, 90]
    assert outliers["actual"].tolist() == ["a", "b", "b"]
    assert_allclose(outliers["mahalanobis_sq"], [60**2, 40**2, 20**2], rtol=0.4)
    summary, sections = get_model_summary(analysis, "robust"), get_sections(analysis)
    assert (sorted(summary["outlier_rows"]), summary["settings"]["support_fraction"]) == (OUTLIER_ROWS, 0.75)
    assert [table.key for table in sections["rule"].tables] == ["robust_outliers"]
    methods, results = (block.text for block in sections["methods"].blocks)
    assert "minimum covariance determinant" in methods
    assert "3 of the 119 rows as outliers" in results


def test_tables_of_other_rules_are_not_prominent(contaminated_table):
    sections = get_sections(analyze(contaminated_table, "y", model="linear", transform="none"))
    assert "rule" not in sections
    assert [table.key for table in sections["other_rules"].tables] == ["robust_outliers"]


def test_absence_of_outliers_is_stated():
    analysis = analyze(generate_table(60, 2, 3), "y", model="robust")
    assert get_model_summary(analysis, "robust")["outlier_rows"] == []
    assert "no row far outside" in get_sections(analysis)["rule"].blocks[0].text


def test_sparse_report_lists_columns_and_draws_every_figure():
    table = generate_table(60, 80, 3)
    analysis = analyze(table, "y", model="sparse", transform="none")
    frequencies, summary = analysis.tables["selected_columns"]["frequency"], get_model_summary(analysis, "sparse")
    assert frequencies[["x0", "x1"]].tolist() == [1, 1]
    assert set(frequencies.index) == set(summary["settings"]["selected"]) < set(table)
    sections = get_sections(analysis)
    assert "Stepwise" not in sections["methods"].blocks[0].text
    coefficients = sections["rule_tables"].tables[-1]
    (*names, _), (*coef, intercept) = (column.values for column in coefficients.columns)
    log_proba = analysis.model.predict_log_proba(table)
    assert_allclose(table[names] @ coef + intercept, log_proba[:, 1] - log_proba[:, 0], atol=1e-8)
    assert 'aria-label="Sparse rule' in analysis.to_html()


def test_subclasses_match_the_generating_mixture():
    table = generate_table(200, 2, 0)
    table.loc[table["y"] == "b", "x0"] += np.repeat([-8, 8], [70, 30])
    analysis = analyze(table, "y", model="mixture", transform="none", dependence="none")
    assert_allclose(analysis.tables["subclasses"].loc["b"], [[0.7, 70], [0.3, 30]], rtol=0.01)
    assert_allclose(analysis.tables["subclass_means"].loc["x0", ["b (1)", "b (2)"]], [-8, 8], atol=0.5)
    assert get_model_summary(analysis, "mixture")["settings"]["n_subclasses"][1] == 2
    assert "2 in class 'b'" in get_sections(analysis)["methods"].blocks[1].text
