"""The sections of the report: the one description from which every format is rendered."""

from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pandas as pd

from discrim.analysis.model_selection import RARE_CLASS_RATIO
from discrim.analysis.model_tables import TABLE_KEYS_BY_MODEL
from discrim.analysis.result import Analysis
from discrim.analysis.result_tables import compute_cost_interval
from discrim.analysis.screening import Screening
from discrim.analysis.table import Table
from discrim.core.runtime.findings import Finding, format_labels
from discrim.core.runtime.number_formatting import format_percent, format_percent_range, format_rate_difference
from discrim.report.content.blocks import Block, Gallery, Headline, Metric, Paragraph, Report, Section
from discrim.report.content.cells import format_apa_p_value, format_number
from discrim.report.content.criteria import PRIOR_WEIGHTED_LABEL, is_judged_by_cost, is_prior_weighted
from discrim.report.content.narrative import describe_classical_differences, describe_methods
from discrim.report.content.results_text import describe_results
from discrim.report.content.rule_details import build_coefficient_table, build_rule_details
from discrim.report.content.table_truncation import PAGE_LIMITS, TableBuilder, TableLimits
from discrim.report.labels import truncate_label
lazy from discrim.report.content import figures

SCREENING_MEASURES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
}


def build_report(analysis: Analysis, limits: TableLimits = PAGE_LIMITS) -> Report:
    """Every table of `analysis.tables` that no other section claims goes into the last one."""
    builder, dataset = TableBuilder.for_classical_tables(analysis, limits), analysis.dataset
    regions = Gallery(lambda: figures.build_region_figures(analysis))
    sections = [
        *build_summary_sections(analysis, builder),
        Section("methods", "Methods and results", [describe_methods(analysis), describe_results(analysis)]),
        *_build_rule_sections(analysis, builder),
        Section("regions", "Decision regions", [*_describe_plotted_sample(analysis), regions]),
        Section("directions", "Directions and checks", [Gallery(lambda: figures.build_diagnostic_figures(analysis))]),
    ]
    claimed_keys = {table.key for section in sections for table in section.tables}
    tables = [builder.build(key) for key in analysis.tables if key not in claimed_keys]
    notes = [Paragraph(text) for text in describe_classical_differences(analysis)]
    warnings = [Finding("invalid_tests", "warning", analysis.validity)] if analysis.validity else []
    sections.append(
        Section("tables", "Classical tables", [*warnings, *notes, *tables, *_describe_missing_tables(analysis)])
    )
    source = f" in {truncate_label(dataset.source, 80)}" if dataset.source else ""
    title = f"Discriminant analysis of {truncate_label(dataset.label, 80)}{source}"
    footer = f"Made by discrim {version('discrim')}. Rows are numbered from 1, in the order in which they were read."
    return Report(title, describe_size(analysis), sections, footer)


def build_summary_sections(analysis: Analysis, builder: TableBuilder) -> list[Section]:
    """Return the sections that the terminal shares with the documents."""
    sections = [
        Section("verdict", "Verdict", _build_verdict(analysis)),
        Section("findings", "Findings", [*analysis.findings] or [Paragraph("No check found anything amiss.")]),
        Section("comparison", "The rules compared", _build_comparison(analysis, builder)),
        Section("decision", "Priors and costs", _build_decision(analysis, builder)),
    ]
    if details := build_rule_details(analysis, builder, analysis.model_name):
        sections.insert(2, Section("rule", f"What the {analysis.model_name} rule found", details))
    if analysis.test is not None:
        sections.append(Section("test", "The test rows", _build_test_results(analysis, builder)))
    if (screening := analysis.screening) is not None and _is_screening_relevant(analysis):
        title = f"Screening for class {truncate_label(screening.positive, 60)}"
        sections.append(Section("screening", title, _build_screening(screening, analysis.model_name, builder)))
    return sections


def describe_size(analysis: Analysis) -> str:
    dataset = analysis.dataset
    row_count, column_count = len(dataset.data), analysis.sample.rows.shape[1]
    rows = f"{row_count:,}" + f" of {dataset.rows_read:,}" * (row_count < dataset.rows_read)
    total_count = dataset.data.rows.shape[1]
    columns = f"{column_count:,}" + f" of {total_count:,}" * (column_count < total_count)
    return f"{rows} rows, {columns} column{'s' * (total_count > 1)}, {len(dataset.data.classes):,} classes"


def _build_rule_sections(analysis: Analysis, builder: TableBuilder) -> list[Section]:
    """Return the tables of the recommended rule, and then the details of the other compared rules."""
    name = analysis.model_name
    blocks: list[Block] = [builder.build("confusion"), builder.build("training_confusion")]
    blocks += [build_coefficient_table(analysis, builder)] if name in ("linear", "sparse") else []
    details = [*build_rule_details(analysis, builder, key) for key in analysis.candidates.fitted if key != name]
    sections = [Section("rule_tables", f"Tables of the {name} rule", blocks)]
    return sections + [Section("other_rules", "What the other rules found", details)] * bool(details)


def _is_screening_relevant(analysis: Analysis) -> bool:
    """With two classes, `analysis.screening` exists even if the user named no positive class."""
    weights = analysis.sample.sum_class_weights()
    is_rare = min(weights.min() / weights.sum(), analysis.decision.priors.min()) < RARE_CLASS_RATIO / len(weights)
    return analysis.is_screening_requested or bool(is_rare)


def _build_verdict(analysis: Analysis) -> list[Block]:
    verdict, held_out = analysis.verdict, analysis.candidates.fitted[analysis.model_name].held_out
    is_negative, is_weighted = verdict.recommended == "none", is_prior_weighted(analysis)
    subject = " of the linear rule" * is_negative
    if is_judged_by_cost(analysis):
        low, high = compute_cost_interval(held_out)
        detail = f"95% interval {low:.3g} to {high:.3g}; {held_out.constant_cost:.3g} for the best fixed answer"
        metric = Metric(f"{held_out.expected_cost:.3g}", f"expected cost a case{subject}", detail)
    else:
        detail = f"95% interval {format_percent_range(verdict.cv_interval)}; "
        detail += f"{format_percent(analysis.chance_error)} by chance"
        metric = Metric(
            format_percent(verdict.cv_error), f"expected error{subject}{PRIOR_WEIGHTED_LABEL * is_weighted}", detail
        )
    advice, separator, reasons = verdict.text.partition(". ")
    note = (
        "Overall error rates and costs are prior-weighted: each class counts by its prior, and not by its "
        "share of these rows. They therefore differ from the fractions of rows in the confusion tables."
    )
    headline = Headline(advice + separator.strip(), reasons, metric, is_negative)
    return [headline, *[Paragraph(note, is_note=True)] * is_weighted]


def _build_comparison(analysis: Analysis, builder: TableBuilder) -> list[Block]:
    frame, has_costs = analysis.tables["models"].rename_axis("rule"), is_judged_by_cost(analysis)
    frame = frame[["expected_cost"] * has_costs + [key for key in frame.columns if key != "expected_cost"]]
    suffix = PRIOR_WEIGHTED_LABEL * is_prior_weighted(analysis)
    headings = {"cv_error": f"Error{suffix}", "training_error": f"Training error{suffix}"}
    headings |= {"low": "Error, 95% lower", "high": "Error, 95% upper"} if has_costs else {}
    source = replace(analysis.tables.entries["models"], frame=frame)
    table = builder.convert("models", source, "analysis.tables['models']", headings)
    if analysis.verdict.recommended != "none":
        table = replace(table, highlighted_row=list(frame.index).index(analysis.model_name))
    chance = f"Ignoring the measurements gets {format_percent(analysis.chance_error)} wrong{suffix}"
    if has_costs:
        chance += f", and the best fixed answer costs {analysis.candidates.fitted['linear'].held_out.constant_cost:.3g}"
    note = (
        f"{chance}. The verdict also allows for any choice among rules or transforms, so its figures can differ from "
        "these. The balanced error counts every class equally."
    )
    blocks: list[Block] = [Gallery(lambda: figures.build_comparison_figures(analysis)), table]
    blocks.append(Paragraph(" ".join([note, *analysis.candidates.notes]), is_note=True))
    if (difference := analysis.permutation_test) is not None:
        text = f"A test on {difference.n_permutations} permutations of the labels, which respects those folds, gives "
        blocks.append(Paragraph(f"{text}{format_apa_p_value(difference.p_value)}.", "Do the classes differ at all?"))
    if (price := analysis.covariance_price) is not None:
        text = f"The linear rule's error{suffix} less the quadratic rule's is "
        text += f"{format_rate_difference(price.difference, price.interval)}."
        blocks.append(Paragraph(text, "The price of sharing one covariance."))
    return blocks


def _build_decision(analysis: Analysis, builder: TableBuilder) -> list[Block]:
    decision, index = analysis.decision, pd.Index(analysis.sample.classes.tolist(), name="class")
    columns = {
        "rows" if analysis.sample.weights is None else "weight": analysis.sample.sum_class_weights(),
        "prior": decision.priors,
        "miss_rate": analysis.candidates.fitted[analysis.model_name].held_out.class_errors,
    }
    priors = Table("Priors", pd.DataFrame(columns, index))
    headings = {"miss_rate": f"Missed by the {analysis.model_name} rule"}
    blocks: list[Block] = [Paragraph(decision.text)]
    blocks.append(builder.convert("priors", priors, "analysis.decision.priors", headings))
    if is_judged_by_cost(analysis):
        frame = pd.DataFrame(decision.costs, index.rename("true"), index.rename("predicted"))
        costs = Table("Costs", frame, "Each row is a true class, and each column a predicted one.")
        blocks.append(builder.convert("costs", costs, "analysis.decision.costs"))
    return blocks


def _build_test_results(analysis: Analysis, builder: TableBuilder) -> list[Block]:
    test = analysis.test
    assert test is not None
    text = (
        f"On {len(test.codes):,} rows that played no part in fitting or choosing it, the {analysis.model_name} rule "
        f"makes {test.errors:,} error{'s' * (test.errors != 1)}. Its error rate"
        f"{PRIOR_WEIGHTED_LABEL * is_prior_weighted(analysis)} is {format_percent(test.error_rate)} (95% interval "
        f"{format_percent_range(test.interval)}), against {format_percent(test.chance_error)} by chance."
    )
    if is_judged_by_cost(analysis):
        text += f" It costs {test.expected_cost:.3g} a case."
    if test.interval[0] > analysis.verdict.cv_interval[1]:
        text += (
            " That is clearly worse than cross-validation led one to expect. Either the test rows differ from the "
            "others, or related rows fell on both sides of the folds, which naming their groups prevents."
        )
    return [Paragraph(text), builder.build("test_confusion")]


def _build_screening(screening: Screening, model_name: str, builder: TableBuilder) -> list[Block]:
    auc_low, auc_high = screening.intervals["auc"]
    text = (
        f"At a prevalence of {format_percent(screening.prevalence)}, with a miss costing "
        f"{format_number(screening.miss_cost)} and a false alarm {format_number(screening.false_alarm_cost)}, flag a "
        f"case when the {model_name} rule's probability is above {screening.threshold:.4g} (the midpoint is "
        f"{screening.midpoint:.4g}). That costs {screening.expected_cost:.3g} a case, against "
        f"{screening.cost_flagging_nobody:.3g} for flagging nobody and "
        f"{screening.cost_flagging_everybody:.3g} for flagging everybody. The area under the ROC curve is "
        f"{screening.auc:.3f} (95% interval {auc_low:.3f} to {auc_high:.3f})."
    )
    rows = np.array([(getattr(screening, key), *screening.intervals[key]) for key in SCREENING_MEASURES])
    index = pd.Index(list(SCREENING_MEASURES.values()), name="measure")
    frame = pd.DataFrame(rows, index, ["estimated_rate", "low", "high"])
    table = Table(
        "Screening performance",
        frame,
        "The figures are cross-validated. The predictive values are at the stated prevalence.",
    )
    return [
        Paragraph(text),
        builder.convert("screening", table, "analysis.screening", {"estimated_rate": "Estimate"}),
        Gallery(lambda: figures.build_screening_figures(screening)),
    ]


def _describe_plotted_sample(analysis: Analysis) -> list[Paragraph]:
    transforms = analysis.candidates.fitted["linear"].model.encoding_.transform_names
    changes = [f"{format_labels(transforms)} transformed"] * bool(transforms)
    changes += ["missing values replaced by their expectations"] * (analysis.dataset.incomplete_data is not None)
    text = f"The figures from here on show the columns as the rules see them, with {', and '.join(changes)}."
    return [Paragraph(text, is_note=True)] * bool(changes)


def _describe_missing_tables(analysis: Analysis) -> list[Paragraph]:
    titles_by_reason: dict[str, list[str]] = {}
    rule_keys = {*keys for keys in TABLE_KEYS_BY_MODEL.values()}
    for key, table in analysis.tables.entries.items():
        if table.frame is None and key not in rule_keys:
            titles_by_reason.setdefault(table.note, []).append(table.title)
    return [
        Paragraph(reason, f"Not available: {'; '.join(titles)}.", is_note=True)
        for reason, titles in titles_by_reason.items()
    ]
