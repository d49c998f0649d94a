"""How the rows depend on each other, and the folds that respect that dependence."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from discrim.core.data.duplicates import find_duplicate_groups, merge_groups
from discrim.core.data.folds import FoldPartition, build_partitions
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.findings import Finding
from discrim.datasets.dataset import Dataset
from discrim.stats.serial_correlation import SerialCorrelation, measure_serial_correlation
from discrim.validation.blocked_folds import BlockLayout


@dataclass(frozen=True, slots=True, eq=False)
class ValidationScheme:
    """How an analysis was cross-validated.

    Attributes
    ----------
    scheme : str
        "random", "grouped" or "blocked".
    groups : str or None
        The column of groups, whether given or detected.
    """

    scheme: Literal["random", "grouped", "blocked"]
    groups: str | None = None
    units: IndexArray | None = field(default=None, repr=False)  # Rows of one unit stay in one fold or resample.
    layout: BlockLayout | None = field(default=None, repr=False)

    @property
    def description(self) -> str:
        """A phrase that completes "The folds ..."."""
        if self.scheme == "blocked":
            return "are blocks of consecutive rows, with a buffer between training and test rows"
        if self.scheme == "grouped":
            return f"keep the rows of each {'group' if self.groups is None else repr(self.groups)} together"
        return "are random" if self.units is None else "are random, and keep copies of a row together"

    def select_rows(self, rows: IndexArray) -> ValidationScheme:
        units = None if self.units is None else np.unique_inverse(self.units[rows])[1]
        return replace(self, units=units, layout=self.layout and self.layout.select_rows(rows))

    def build_partitions(self, data: LabeledData, fold_count: int) -> list[FoldPartition]:
        if self.layout is not None:
            return self.layout.build_partitions()
        return build_partitions(fold_count, data, self.units, tuning=False)


@dataclass(frozen=True, slots=True, eq=False)
class SerialDependence:
    blocked_scheme: ValidationScheme
    correlation: SerialCorrelation
    column: str | None  # The date column that gives the order, or None for the order of the rows.


def choose_scheme(dataset: Dataset, detect_copies: bool) -> tuple[ValidationScheme, list[Finding]]:
    """Return random or grouped folds, in which copies of a row stay together."""
    scheme = ValidationScheme("random" if dataset.groups is None else "grouped", dataset.group_column, dataset.groups)
    if not detect_copies or (copies := find_duplicate_groups(dataset.data)) is None:
        return scheme, []
    n = len(dataset.data)
    copy_count = n - len(np.unique(copies))
    text = (
        f"{copy_count:,} of {n:,} rows repeat an earlier row exactly, which is more than chance explains. Copies stay "
        "in one fold and count once in the intervals. If they are separate cases, use --dependence none."
    )
    units = copies if scheme.units is None else merge_groups(scheme.units, copies)
    return replace(scheme, units=units), [Finding("duplicate_rows", "warning" if copy_count > n / 10 else "info", text)]


def detect_serial_dependence(dataset: Dataset, copies: IndexArray | None) -> SerialDependence | None:
    """Test the order of the rows and that of each date column, and return the strongest dependence."""
    data = dataset.data
    _, distinct_rows, copy_indices = np.unique(np.arange(len(data)) if copies is None else copies, True, True)
    orders: dict[str | None, IndexArray] = {None: distinct_rows.argsort()}
    shuffled = np.random.default_rng(0).permutation(len(distinct_rows))  # Rows of one date have no order.
    for name, keys in dataset.time_keys.items():
        orders[name] = shuffled[keys[distinct_rows[shuffled]].argsort(kind="stable")]
    results = {
        name: result
        for name, order in orders.items()
        if (result := measure_serial_correlation(data.rows, data.codes, distinct_rows[order]))
    }
    if not results:
        return None
    column = max(results, key=lambda name: results[name].z_score)
    layout = BlockLayout.from_order(data.codes[distinct_rows], orders[column], results[column].decay_distance)
    layout = layout.select_rows(copy_indices)
    return SerialDependence(ValidationScheme("blocked", None, layout.segments, layout), results[column], column)
