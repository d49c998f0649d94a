"""The classical tables of an analysis. As in SPSS, they use the complete rows, and transforms only if named."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from discrim.analysis.classical_tables import build_classical_tables
from discrim.analysis.table import Table
from discrim.core.covariance.estimability import is_estimable
from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.decision import Decision
from discrim.core.runtime.assumption_warnings import suppress_assumption_warnings
from discrim.core.runtime.errors import TooLargeError
from discrim.datasets.dataset import Dataset
from discrim.models.selectors.stepwise import StepwiseSelector
from discrim.preprocessing.preprocessor import Preprocessor

STEPWISE_NOTE = "The selection was repeated inside every fold, so the error rates allow for it."


@dataclass(frozen=True, slots=True, eq=False)
class ClassicalResults:
    data: LabeledData  # The rows and columns of the tables.
    tables: dict[str, Table]
    statistics: dict[str, Any]  # As JSON values.

    @classmethod
    def from_dataset(cls, dataset: Dataset, preprocessor: Preprocessor, decision: Decision) -> ClassicalResults:
        """`preprocessor` has only named transforms. If it selects columns, the tables repeat the selection."""
        data, row_numbers = dataset.incomplete_data or dataset.data, dataset.row_numbers
        data = replace(data, rows=replace(preprocessor, selected=None).transform(data.rows))
        if dataset.incomplete_data is not None:
            rows = np.flatnonzero(~np.isnan(dataset.incomplete_data.rows.read_dense()).any(axis=1))
            data, row_numbers = data.select_rows(rows), row_numbers[rows]
        moments, tables = _compute_moments(data), {}
        if preprocessor.selected is not None and is_estimable(moments):
            with suppress_assumption_warnings():  # If no column qualifies, the table shows that the best was forced in.
                selector = StepwiseSelector().fit(cast("Any", data.rows), data.codes, data.weights)
            tables["stepwise"] = Table("Stepwise selection", selector.steps_, STEPWISE_NOTE, is_test=True)
            preprocessor = replace(preprocessor, selected=tuple(np.flatnonzero(selector.support_).tolist()))
            moments = _compute_moments(data := data.select_columns(preprocessor.output_indices))
        classical, statistics = build_classical_tables(
            data, moments, decision, row_numbers, preprocessor.categorical_columns
        )
        tables |= classical
        if len(data) < len(dataset.data):
            note = f"From the {len(data):,} complete rows of {len(dataset.data):,}."
            tables = {key: replace(table, note=f"{table.note} {note}") for key, table in tables.items()}
        return cls(data, tables, statistics)

    @property
    def has_outliers(self) -> bool:
        cases = self.tables["casewise"].frame
        return cases is not None and bool(cases["outlier"].any())


def _compute_moments(data: LabeledData) -> ClassMoments:
    try:
        return ClassMoments.from_labeled_data(data, by_class=True)
    except TooLargeError:
        return ClassMoments.from_labeled_data(data, by_class=False)
