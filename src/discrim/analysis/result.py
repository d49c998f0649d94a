"""The result of an analysis."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import pandas as pd

from discrim.analysis.candidates import Candidates
from discrim.analysis.class_difference import ClassDifferenceTest
from discrim.analysis.decision_record import DecisionRecord
from discrim.analysis.diagnostics import CovariancePrice
from discrim.analysis.json_summary import summarize_analysis
from discrim.analysis.screening import Screening
from discrim.analysis.table import Tables
from discrim.analysis.validation_scheme import ValidationScheme
from discrim.analysis.verdict import Verdict
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.findings import Finding
from discrim.datasets.dataset import Dataset
from discrim.stats.fisher import FisherAnalysis
from discrim.validation.assessment import Assessment
from discrim.validation.stability import Stability
lazy from discrim.report.formats.docx import write_docx
lazy from discrim.report.formats.excel import write_excel
lazy from discrim.report.formats.latex import write_latex
lazy from discrim.report.page import render_notebook_html, write_report


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Analysis:
    """The result of `analyze`.

    Attributes
    ----------
    verdict : Verdict
    findings : list of Finding
        Sorted by decreasing severity.
    model : estimator
        The recommended rule, or the linear one under "none", fitted on all the rows.
        It accepts tables with the columns of the analyzed table, including text columns.
    tables : mapping of str to DataFrame
    candidates : Candidates
        ``.fitted[name]`` has each rule's ``model``, ``held_out`` and ``training`` results.
    decision : DecisionRecord
    covariance_price : CovariancePrice or None
    validation : ValidationScheme
    permutation_test : ClassDifferenceTest or None
    fisher, stability, screening, test
        None where not applicable. `test` is the assessment of `model` on the test rows.
    casewise : DataFrame or None
        With ``casewise=True``: every row's held-out prediction, posteriors, distances and canonical scores.
    """

    verdict: Verdict
    findings: list[Finding]
    model: Any
    tables: Tables
    candidates: Candidates
    decision: DecisionRecord
    covariance_price: CovariancePrice | None
    fisher: FisherAnalysis | None
    stability: Stability | None
    screening: Screening | None
    test: Assessment | None
    dataset: Dataset
    sample: LabeledData  # The model's input columns, after preprocessing, with missing values imputed.
    statistics: dict[str, Any]  # The classical tests, as JSON values.
    validation: ValidationScheme
    permutation_test: ClassDifferenceTest | None
    validity: str | None  # The reason that those tests are invalid, or None.
    requested_model: str | None
    is_screening_requested: bool  # Whether the user named a positive class.
    casewise: pd.DataFrame | None

    @property
    def model_name(self) -> str:
        """The key of `model` among the candidates."""
        return "linear" if self.verdict.recommended == "none" else self.verdict.recommended

    @property
    def transforms(self) -> dict[str, str]:
        """The name of the transform of each column that `model` transforms."""
        return dict(self.model.encoding_.transform_names)

    @property
    def chance_error(self) -> float:
        return self.candidates.fitted["linear"].held_out.chance_error

    def to_dict(self) -> dict[str, Any]:
        """Return the results as built-in types that serialize to strict JSON."""
        return summarize_analysis(self)

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """Return the report as one self-contained page, and write it to `path` if given."""
        return write_report(self, path)

    def to_docx(self, path: str | PathLike[str]) -> None:
        """Write the report as a Word file, with its figures and a Methods and Results text."""
        write_docx(self, path)

    def to_excel(self, path: str | PathLike[str]) -> None:
        """Write the report's tables as an Excel workbook."""
        write_excel(self, path)

    def to_latex(self, path: str | PathLike[str]) -> None:
        """Write the report's text and tables as a LaTeX document."""
        write_latex(self, path)

    def _repr_html_(self) -> str:
        return render_notebook_html(self)

    def __repr__(self) -> str:
        return f"<Analysis: {self.verdict.text}>"
