"""The encoded rows of an analysis, with their provenance."""

from dataclasses import dataclass, field, replace

import numpy as np

from discrim.core.data.class_weights import is_fractional
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray
from discrim.core.runtime.findings import Finding
from discrim.datasets.case_records import CaseRecords
from discrim.preprocessing.preprocessor import Preprocessor


@dataclass(frozen=True, slots=True, eq=False)
class Dataset:
    source: str  # The file's name, or "" for a table in memory.
    label: str
    preprocessor: Preprocessor
    data: LabeledData  # Encoded, with any missing values imputed.
    row_numbers: IndexArray  # 1-based, among all rows of the table.
    rows_read: int  # Excludes the rows that --where and --test-where skip.
    groups: IndexArray | None = None
    incomplete_data: LabeledData | None = None  # `data` before imputation, if any value was imputed.
    keeps_incomplete_rows: bool = False
    findings: tuple[Finding, ...] = ()
    read_note: str = ""  # Describes the read options that were inferred.
    group_column: str | None = None  # The column of `groups`, whether specified or detected.
    group_names: frozenset[str] = frozenset()  # The normalized values of `group_column` in the rows that were loaded.
    label_columns: tuple[str, ...] = ()  # The columns that `label` combines, if there are several.
    weight_column: str | None = None
    has_stored_weights: bool = False  # Whether `weight_column` is the file's WEIGHT BY variable.
    time_keys: dict[str, FloatArray] = field(default_factory=dict)  # By date column: a sort key per row, or NaN.
    suspected_missing_mask: BoolArray | None = None  # (n, p): the values of `data` that look like missing-value codes.
    cases: CaseRecords | None = None  # Only on request. It is indexed by row number, so `select_rows` keeps it whole.

    @property
    def stored_weight_type(self) -> str | None:
        """The type of a WEIGHT BY variable, whose whole numbers SPSS treats as frequencies. Otherwise None."""
        if not self.has_stored_weights or self.data.weights is None:
            return None
        return "sampling" if is_fractional(self.data.weights).any() else "frequency"

    def select_rows(self, rows: IndexArray) -> Dataset:
        return replace(
            self,
            data=self.data.select_rows(rows),
            row_numbers=self.row_numbers[rows],
            groups=None if self.groups is None else np.unique_inverse(self.groups[rows])[1],
            incomplete_data=None if self.incomplete_data is None else self.incomplete_data.select_rows(rows),
            time_keys={name: keys[rows] for name, keys in self.time_keys.items()},
            suspected_missing_mask=None if self.suspected_missing_mask is None else self.suspected_missing_mask[rows],
        )
