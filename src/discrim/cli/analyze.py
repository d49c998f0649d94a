"""The analyze command."""

from pathlib import Path
from typing import Annotated, Literal
lazy from dataclasses import asdict

from cyclopts import Parameter

from discrim.cli import options
from discrim.cli.console import show_analysis
from discrim.io.output_kinds import OutputKind
from discrim.models.registry import MODEL_SPECS
lazy from discrim.analysis.analyze import analyze as run_analysis
lazy from discrim.analysis.casewise import write_casewise_table
lazy from discrim.persistence.model_files import save as save_model


def analyze(
    file: str,
    /,
    *,
    label: options.Label,
    features: options.Features = None,
    ignore: options.Ignore = None,
    priors: options.Priors = None,
    costs: options.Costs = None,
    groups: str | None = None,
    weights: options.Weights = None,
    weight_type: options.WeightType = None,
    dependence: Literal["auto", "none"] = "auto",
    test: str | None = None,
    test_where: options.ColumnNames = None,
    test_sheet: str | None = None,
    positive: str | None = None,
    prevalence: float | None = None,
    stepwise: options.Flag = False,
    missing: options.Missing = "fill",
    transform: options.Transform = None,
    model: Annotated[
        str | None, Parameter(help=f"The rule to use: {', '.join(MODEL_SPECS)}. By default, the recommended one.")
    ] = None,
    shrinkage: str | None = None,
    json: options.JsonFlag = False,
    html: Path | None = None,
    docx: Path | None = None,
    xlsx: Path | None = None,
    latex: Path | None = None,
    casewise: Path | None = None,
    save: Path | None = None,
    read_options: options.ReadOptionGroup = options.DEFAULT_READ_OPTIONS,
) -> None:
    """Compare rules on a file, test their assumptions, and say which to use.

    Parameters
    ----------
    file
        The table: CSV, TSV, Excel, Parquet, SPSS, SAS or Stata. A dash is standard input.
    groups
        The column whose rows must stay together in a fold, such as a patient.
    dependence
        Look for subjects, copies and serial dependence among the rows, and validate accordingly.
    test
        A second labeled file, on which the recommended rule is evaluated.
    test_where
        The test rows, like year=2020: in the --test file, or else held out from this one.
    test_sheet
        The sheet of the test rows: in the --test file, or else in this one.
    positive
        The class to screen for.
    prevalence
        The proportion of that class in the population to be screened.
    stepwise
        Select columns stepwise, again inside every fold.
    shrinkage
        A number from 0 to 1, auto or cv. 0 gives the classical rules.
    html
        Write the full report here.
    docx
        Write the report here as a Word file, with a Methods and Results text.
    xlsx
        Write the tables here as an Excel workbook.
    latex
        Write the text and the tables here as a LaTeX document.
    casewise
        Write every row here as CSV, with its held-out prediction, posteriors, distances and canonical scores.
    save
        Write the recommended model here.
    """
    reports = {OutputKind.REPORT: html, OutputKind.WORD: docx, OutputKind.EXCEL: xlsx, OutputKind.LATEX: latex}
    options.validate_paths(reports | {OutputKind.MODEL: save, OutputKind.CASEWISE: casewise}, [file, test])
    analysis = run_analysis(
        file,
        label,
        features=features,
        ignore=ignore,
        priors=options.parse_priors(priors),
        costs=options.parse_costs(costs),
        groups=groups,
        weights=weights,
        weight_type=weight_type,
        dependence=dependence,
        test=test,
        test_where=test_where,
        test_sheet=test_sheet,
        positive=positive,
        prevalence=prevalence,
        stepwise=stepwise,
        missing=missing,
        transform=transform or "auto",
        model=model,
        casewise=casewise is not None,
        shrinkage=options.parse_shrinkage(shrinkage),
        **asdict(read_options),
    )
    if save is not None:
        save_model(analysis.model, save)
    writers = analysis.to_html, analysis.to_docx, analysis.to_excel, analysis.to_latex
    for path, write_report in zip(reports.values(), writers, strict=True):
        if path is not None:
            write_report(path)
    if casewise is not None:
        write_casewise_table(analysis.casewise, casewise)
    show_analysis(analysis, json)
