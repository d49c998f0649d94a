"""Conversion of result tables to report tables, truncated to their most relevant rows where a format needs it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from discrim.analysis.result import Analysis
from discrim.analysis.table import Table, Tables
from discrim.preprocessing.transforms import NamedTransform
from discrim.report.content.blocks import ReportTable
from discrim.report.content.columns import build_label_columns, build_value_columns, find_name_keys, has_intercept_row
from discrim.report.labels import label_transformed_columns

MAX_CASEWISE_ROWS, MAX_CASEWISE_COLUMNS = 15, 10  # Ten columns include the scores on two axes.
MAX_CORRELATION_ROWS = 12
MAX_AXES = 10
AXIS_PATTERN = r"LD\d+"


@dataclass(frozen=True, slots=True)
class TableLimits:
    max_rows: int
    max_columns: int
    max_cells: int
    # The limit for tables with a row for each input column or case, which are ranked. None means `max_rows`.
    max_ranked_rows: int | None
    advice: str  # Where the omitted cells are.
    truncates_lists: bool = False  # Whether `max_ranked_rows` also limits class pairs and selected columns.


FULL_TABLE_ADVICE = "The Excel workbook has more, and in Python {source} has them all."
TERMINAL_LIMITS = TableLimits(40, 30, 1200, 12, "The HTML report has more.", truncates_lists=True)
PAGE_LIMITS: TableLimits = TableLimits(500, 250, 12_000, 25, FULL_TABLE_ADVICE)
WORKBOOK_LIMITS = TableLimits(1_000_000, 16_000, 2_000_000, None, "In Python, {source} has them all.")


@dataclass(frozen=True, slots=True, eq=False)
class TableBuilder:
    tables: Tables
    limits: TableLimits
    column_labels: Mapping[str, str] = frozendict()  # For the input columns that the tables show transformed.

    @classmethod
    def for_classical_tables(cls, analysis: Analysis, limits: TableLimits) -> TableBuilder:
        """The classical tables use the transforms that the user named, and not the learned ones."""
        named = (step for step in analysis.model.encoding_.transforms if isinstance(step, NamedTransform))
        return cls(analysis.tables, limits, label_transformed_columns(named))

    def for_model(self, model: Any) -> TableBuilder:
        return replace(self, column_labels=label_transformed_columns(model.encoding_.transforms))

    def build(self, key: str) -> ReportTable:
        return self.convert(key, self.tables.entries[key], f"analysis.tables[{key!r}]")

    def convert(self, key: str, table: Table, source: str, headings: Mapping[str, str] = frozendict()) -> ReportTable:
        """`source` is the Python expression for the full table. `headings` overrides the default headings."""
        full_frame = table.frame
        assert full_frame is not None
        frame, criterion = self._select_cells(key, full_frame)
        counts = [f"{len(frame):,} of {len(full_frame):,} rows ({criterion})"] * (len(frame) < len(full_frame))
        if frame.shape[1] < full_frame.shape[1]:
            counts.append(f"{frame.shape[1]:,} of {full_frame.shape[1]:,} columns")
        truncation_note = f"Showing {' and '.join(counts)}. {self.limits.advice.format(source=source)}" * bool(counts)
        frame = self._label_columns(key, frame)
        names = set(frame.columns) if key == "within_correlations" else find_name_keys(full_frame)
        columns = build_value_columns(frame, names, key, headings)
        return ReportTable(key, table.title, table.note, build_label_columns(frame), columns, truncation_note)

    def _label_columns(self, key: str, frame: pd.DataFrame) -> pd.DataFrame:
        if not (labels := dict(self.column_labels)):
            return frame
        if key == "stepwise":
            return frame.assign(feature=[labels.get(name, name) for name in frame["feature"]])
        if frame.index.name not in ("feature", "column"):
            return frame
        return frame.rename(index=labels, columns=labels if key == "within_correlations" else {})

    def _select_cells(self, key: str, frame: pd.DataFrame) -> tuple[pd.DataFrame, str]:
        """Return the cells to display and a description of the criterion that selected the rows."""
        limits, criterion = self.limits, "the first"
        if (max_rows := limits.max_ranked_rows) is not None:
            if key == "casewise":
                rows = _rank_cases(frame)[: MAX_CASEWISE_ROWS if len(frame) > max_rows else None]
                criterion = "outliers, then the surest mistakes, then the least typical"
                return frame.iloc[rows, :MAX_CASEWISE_COLUMNS], criterion
            if key == "robust_outliers":
                return frame.head(max_rows), "the farthest"
            if key in ("pairwise", "selected_columns") and limits.truncates_lists:
                return frame.head(max_rows), criterion
            if frame.index.name == "feature":
                frame, criterion = self._select_features(key, frame, max_rows)
            if frame.columns.astype(str).str.fullmatch(AXIS_PATTERN).all() and not find_name_keys(frame[:-1]):
                frame = frame.iloc[:, :MAX_AXES]
        frame = frame.iloc[:, : limits.max_columns]
        return frame.head(min(limits.max_rows, limits.max_cells // max(frame.shape[1], 1))), criterion

    def _select_features(self, key: str, frame: pd.DataFrame, max_rows: int) -> tuple[pd.DataFrame, str]:
        max_rows = MAX_CORRELATION_ROWS if key == "within_correlations" else max_rows
        if (feature_count := len(frame) - has_intercept_row(frame)) <= max_rows:
            return frame, "the first"
        if key == "structure":
            importance, criterion = frame.abs().max(axis=1), "the largest correlations"
        elif (has_intercept_row(frame) or key.endswith("coefficients")) and "standardized_coefficients" in self.tables:
            importance = self.tables["standardized_coefficients"].abs().max(axis=1)
            criterion = "the largest standardized coefficients"
        elif "univariate" in self.tables:
            importance, criterion = self.tables["univariate"]["f"], "those with the largest F"
        else:
            return frame, "the first"
        if not importance.index.equals(frame.index[:feature_count]):
            return frame, "the first"
        rows = np.argsort(-np.nan_to_num(importance.to_numpy()), kind="stable")[:max_rows]
        if key == "within_correlations":
            return frame.iloc[rows, rows], criterion
        return frame.iloc[np.r_[rows, feature_count : len(frame)]], criterion  # Keeps the trailing intercept row.


def _rank_cases(cases: pd.DataFrame) -> list[int]:
    is_outlier, distances = cases["outlier"].to_numpy(bool), cases["distance_sq"].fillna(0).to_numpy()
    is_misclassified = (cases["actual"] != cases["predicted"]).to_numpy(bool) & ~is_outlier
    order = np.lexsort((-distances, -cases["probability"].to_numpy() * is_misclassified, ~is_outlier))
    if is_misclassified.any():  # Reserve a third of the displayed rows for cases that are not outliers.
        outliers, count = order[: is_outlier.sum()], 2 * MAX_CASEWISE_ROWS // 3
        order = np.r_[outliers[:count], order[len(outliers) :], outliers[count:]]
    return list(order[: PAGE_LIMITS.max_rows])
