"""The format-independent content of the report: cells, excerpts, sections and generated paragraphs."""

import io
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from scipy import stats

import discrim
from discrim.analysis.analyze import analyze
from discrim.analysis.result_tables import compute_cost_interval
from discrim.analysis.table import Table, Tables
from discrim.report.content.blocks import CellType, Gallery
from discrim.report.content.cells import format_apa_p_value, format_number, split_table
from discrim.report.content.sections import build_report
from discrim.report.content.table_truncation import PAGE_LIMITS, WORKBOOK_LIMITS, TableBuilder
from discrim.report.panel import render_panel
from discrim.report.terminal import print_analysis


def generate_table(row_count, column_count, class_count, separation=2.0):
    rng, codes = np.random.default_rng(1), np.arange(row_count) % class_count
    rows = rng.normal(size=(row_count, column_count)) + separation * rng.normal(size=(class_count, column_count))[codes]
    return pd.DataFrame(rows).add_prefix("x").assign(y=codes)


def get_sections(analysis):
    return {section.key: section for section in build_report(analysis).sections}


def render_titles(section):
    gallery = next(block for block in section.blocks if isinstance(block, Gallery))
    return [render_panel(figure).title for figure in gallery.build_figures()]


def convert_frame(frame, key="other"):
    return TableBuilder(Tables({key: Table("Title", frame)}), PAGE_LIMITS).build(key)


@pytest.fixture(scope="module")
def screening_analysis():
    table = generate_table(120, 3, 2, 1.5)
    table.loc[[3, 8], "x1"], table["x0"] = np.nan, np.exp(table["x0"])
    options = {"positive": 1, "prevalence": 0.02, "costs": {1: 20}, "transform": "log:x0", "model": "regularized"}
    return analyze(table, "y", **options)


@pytest.mark.parametrize(
    ("value", "expected"), [(12, "12"), (12345.6, "12,346"), (0.123456, "0.1235"), (1e200, "1e+200"), (np.inf, "∞")]
)
def test_format_number(value, expected):
    assert format_number(value) == expected


@pytest.mark.parametrize(
    ("p", "expected"),
    [(0, "p < .001"), (0.00099, "p < .001"), (0.0123, "p = .012"), (0.1, "p = .100"), (1, "p > .999")],
)
def test_p_values_follow_apa_style(p, expected):
    assert format_apa_p_value(p) == expected


def test_unknown_columns_get_headings_and_cell_types():
    frame = pd.DataFrame({"new_chi2": [1.234, np.nan], "new_p": [1e-9, 0.5], "new_df": 3.0, "is_new": [True, False]})
    [columns] = split_table(convert_frame(frame), 100)
    assert {column.heading: column.cells for column in columns} == {
        "New chi-square": ["1.23", "\N{EN DASH}"],
        "New p": ["< .001", ".500"],
        "New df": ["3", "3"],
        "Is new": ["yes", "no"],
    }


def test_class_names_that_equal_column_keys_are_verbatim():
    index = pd.Index(["f", "low", "p"], name="class")
    table = convert_frame(pd.DataFrame(np.full((3, 3), 1e-5), index, index.rename(None)))
    assert [column.heading for column in table.value_columns] == ["f", "low", "p"]
    assert {column.cell_type for column in table.value_columns} == {CellType.NUMBER}


def test_split_table_keeps_every_class_and_truncation_is_stated():
    index = pd.Index([f"class {code}" for code in range(150)], name="class")
    frame = pd.DataFrame(np.eye(150), index, index)
    table = convert_frame(frame.iloc[:40, :40])
    groups = split_table(table, 100)
    assert [column.heading for columns in groups for column in columns[1:]] == list(index[:40])
    assert all(columns[0].cells == list(index[:40]) and sum(c.width for c in columns) <= 100 for columns in groups)
    assert table.truncation_note == ""
    assert "80 of 150 rows" in convert_frame(frame).truncation_note


def test_long_tables_are_ranked_and_truncated():
    table = generate_table(400, 40, 2, 0.2)
    table["x37"] += table["y"] * 2
    table.loc[122, "x3"] = 98765.4321
    tables = {table.key: table for table in get_sections(analyze(table, "y"))["tables"].tables}
    assert tables["casewise"].label_columns[0].values[0] == 123
    assert "15 of 400 rows" in tables["casewise"].truncation_note
    assert tables["univariate"].label_columns[0].values[0] == "x37"
    assert "25 of 40 rows" in tables["univariate"].truncation_note
    assert tables["raw_coefficients"].label_columns[0].values[-1] == "(constant)"


def test_cost_is_the_headline_and_rates_are_labeled(screening_analysis):
    sections = get_sections(screening_analysis)
    held_out = screening_analysis.candidates.fitted["regularized"].held_out
    expected_cost = 0.98 * held_out.class_errors[0] + 0.02 * 20 * held_out.class_errors[1]
    assert float(sections["verdict"].blocks[0].metric.value) == pytest.approx(expected_cost, rel=0.01)
    assert render_titles(sections["comparison"])[0].startswith("Cross-validated cost")
    headings = [column.heading for column in sections["comparison"].tables[0].value_columns]
    assert headings[:2] == ["Cost a case", "Error (prior-weighted)"]
    assert "Training error (prior-weighted)" in headings


def test_regions_and_tuning_are_those_of_the_recommended_rule(screening_analysis, iris_analysis):
    regions, tuning = render_titles(get_sections(screening_analysis)["regions"])
    assert (regions.split()[0], tuning) == ("Regularized", "Tuning path")
    assert render_titles(get_sections(iris_analysis)["regions"]) == ["Linear rule, refitted in the canonical plane"]


def test_screening_needs_a_request_or_a_rare_class(screening_analysis):
    table = generate_table(80, 2, 2)
    assert "screening" in get_sections(screening_analysis)
    assert "screening" in get_sections(analyze(table, "y", positive=1))
    assert "screening" not in get_sections(analyze(table, "y"))
    assert "screening" in get_sections(analyze(table[(table["y"] == 0) | (table.index < 16)], "y"))


def test_methods_state_what_was_done(screening_analysis, iris_analysis):
    methods, results = (block.text for block in get_sections(screening_analysis)["methods"].blocks)
    phrases = [f"discrim {version('discrim')}", "120 rows", "missing values (n = 2)", "(log: 'x0')"]
    phrases += ["(0.98 for class 0, 0.02 for class 1)", "20 for class 1 assigned to 0", "10 folds"]
    phrases += ["regularized rule was specified", "complete rows (n = 118)"]
    assert [phrase for phrase in phrases if phrase not in methods] == []
    assert "prior-weighted error rate" in results
    methods, results = (block.text for block in get_sections(iris_analysis)["methods"].blocks)
    assert not any(word in methods for word in ["missing", "transform", "Stepwise", "weight"])
    assert "Wilks' lambda = 0.0234, F(8, 288) = 199.15, p < .001" in results  # From R's manova.
    assert "98.0% of its rows correctly under leave-one-out (kappa 0.97" in results


def test_cost_interval_scales_the_wilson_interval():
    table = generate_table(100, 2, 2, 0.7)
    result = discrim.cross_validate(discrim.LinearDiscriminant(), table[["x0", "x1"]], table["y"])
    result = replace(result, decision=replace(result.decision, specified_costs=np.array([[0, 7.0], [0, 0]])))
    expected = stats.binomtest(result.confusion[0, 1], 50).proportion_ci(method="wilson")
    np.testing.assert_allclose(compute_cost_interval(result), 0.5 * 7 * np.array(expected), rtol=1e-3)


def test_terminal_labels_transformed_coefficients(screening_analysis):
    print_analysis(screening_analysis, Console(file=(output := io.StringIO()), width=100))
    assert "log(x0)" in output.getvalue()
    assert "Classification results, leave-one-out" in output.getvalue()


def test_named_transforms_are_labeled_in_tables_and_plots(screening_analysis):
    tables = {table.key: table for table in get_sections(screening_analysis)["tables"].tables}
    assert tables["raw_coefficients"].label_columns[0].values == ["log(x0)", "x1", "x2", "(constant)"]
    assert [column.heading for column in tables["within_correlations"].value_columns] == ["log(x0)", "x1", "x2"]
    figures = get_sections(screening_analysis)["directions"].blocks[0].build_figures()
    svg = "".join(render_panel(figure).svg for figure in figures)
    assert ">log(x0)<" in svg
    assert ">x0<" not in svg


def test_learned_transforms_label_the_rule_and_not_the_classical_tables():
    table = generate_table(300, 2, 2, 0).assign(x0=lambda table: np.exp(2 * (table["x0"] + 2.5 * table["y"])))
    sections = get_sections(analyze(table, "y", model="linear"))
    assert sections["rule_tables"].tables[-1].label_columns[0].values[0].endswith("log(x0)")
    tables = {table.key: table for table in sections["tables"].tables}
    assert tables["raw_coefficients"].label_columns[0].values[0] == "x0"
    assert "do not use the learned transforms" in sections["tables"].blocks[0].text


def test_stepwise_table_that_differs_from_the_rule_is_explained():
    table = generate_table(200, 3, 2, 0)
    table["x0"] += 2 * table["y"]
    table.loc[40:, "x1"] += 2 * table["y"]  # It separates the classes only in the incomplete rows.
    table.loc[40:, "x2"] = np.nan
    methods = get_sections(analyze(table, "y", stepwise=True, dependence="none"))["methods"].blocks[0].text
    assert "omits 'x1'" in methods


def test_every_p_value_column_is_typed(iris_analysis):
    columns = [*table.value_columns for table in build_report(iris_analysis, WORKBOOK_LIMITS).sections[-1].tables]
    headings = {column.heading for column in columns if column.cell_type is CellType.P_VALUE}
    assert headings == {"p", "p (Holm)", "Skewness p", "Kurtosis p", "Canonical p", "p of F", "p of chi-square"}


def test_verdict_states_prior_weighting(screening_analysis, iris_analysis):
    assert "weighted by the priors" in screening_analysis.verdict.text
    assert "weighted" not in iris_analysis.verdict.text
