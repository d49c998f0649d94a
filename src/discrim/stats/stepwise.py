"""Stepwise column selection by Wilks' lambda, computed from the moments."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import fdtrc

from discrim.core.covariance.estimability import require_estimable
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.errors import InputError
from discrim.stats.column_subset import ColumnSubset
from discrim.stats.manova import FTest, compute_f_test

type Direction = Literal["forward", "backward", "both"]


@dataclass(frozen=True, slots=True)
class Threshold:
    """The minimum F of a column or, if `p` is given, its maximum p-value."""

    f: float
    p: float | None = None

    def is_met(self, test: FTest) -> bool:
        return test.f >= self.f if self.p is None else test.p <= self.p


@dataclass(frozen=True, slots=True)
class Step:
    action: Literal["enter", "remove", "force"]
    column: int
    wilks: float  # Of the selected columns after this step.
    test: FTest  # Of `column` given the other selected columns. Its value is the partial lambda.


@dataclass(frozen=True, slots=True)
class Selection:
    columns: list[int]  # In order of entry.
    steps: list[Step]


def select_stepwise(moments: ClassMoments, entry: Threshold, removal: Threshold, direction: Direction) -> Selection:
    """Select at least one column. If none meets `entry`, a "force" step adds the best column."""
    require_estimable(moments)
    subset, steps, visited = ColumnSubset(moments), [], set()
    if direction == "both":
        _require_no_cycle(subset, moments.n_features, entry, removal)
    if direction == "backward":
        _add_all_columns(subset, moments)
    # With equal thresholds, rounding error could add and remove one column indefinitely.
    while (selected := frozenset(subset.selected)) not in visited:
        visited.add(selected)
        step = None if direction == "forward" else _remove_worst_column(subset, removal)
        if step is None and direction != "backward":
            step = _add_best_column(subset, entry)
        if step is not None:
            steps.append(step)
    if not subset.selected:  # Every column is constant.
        return Selection([0], [Step("force", 0, 1.0, _compute_partial_test(subset, 0.0))])
    return Selection(subset.selected, steps)


def _compute_partial_test(subset: ColumnSubset, gain: float, is_selected: bool = False) -> FTest:
    """Test a column given the others. The degree of freedom that a selected column consumes is added back."""
    return compute_f_test(1 / (1 + gain), gain, max(subset.between_dof, 1), subset.within_dof + is_selected)


def _add_best_column(subset: ColumnSubset, entry: Threshold) -> Step | None:
    if (candidate := subset.find_best_entry()) is None:
        return None
    column, gain = candidate
    test = _compute_partial_test(subset, gain)
    if subset.selected and not entry.is_met(test):
        return None
    subset.add_column(column, gain)
    return Step("enter" if entry.is_met(test) else "force", column, subset.wilks, test)


def _remove_worst_column(subset: ColumnSubset, removal: Threshold) -> Step | None:
    if (candidate := subset.find_best_removal()) is None:
        return None
    column, gain = candidate
    if removal.is_met(test := _compute_partial_test(subset, gain, is_selected=True)):
        return None
    subset.remove_column(column)
    return Step("remove", column, subset.wilks, test)


def _add_all_columns(subset: ColumnSubset, moments: ClassMoments) -> None:
    if (column_count := len(moments.pooled_scatter.varying_columns)) > subset.capacity:
        raise InputError(
            f"direction='backward' starts from all {column_count:,} columns, but the rows support "
            f"at most {subset.capacity:,}. Use direction='forward' or 'both'."
        )
    for column in range(moments.n_features):
        if (gain := subset.compute_gain(column)) >= 0:
            subset.add_column(column, gain)


def _require_no_cycle(subset: ColumnSubset, column_count: int, entry: Threshold, removal: Threshold) -> None:
    """Reject thresholds under which a column could be removed immediately after its entry."""
    if entry.p is None and removal.p is None:
        can_cycle = removal.f > entry.f
    else:  # The p-value of an F threshold depends on the number of selected columns.
        df2 = subset.within_dof - np.arange(min(column_count, subset.capacity))
        p_enter = fdtrc(subset.between_dof, df2, entry.f) if entry.p is None else entry.p
        p_remove = fdtrc(subset.between_dof, df2, removal.f) if removal.p is None else removal.p
        can_cycle = bool(np.any(p_remove < p_enter))
    if can_cycle:
        entry_setting = f"f_enter={entry.f:g}" if entry.p is None else f"p_enter={entry.p:g}"
        removal_setting = f"f_remove={removal.f:g}" if removal.p is None else f"p_remove={removal.p:g}"
        raise InputError(
            f"With {entry_setting} and {removal_setting}, a column could enter and be removed in a cycle. "
            "Set f_remove <= f_enter or p_remove >= p_enter, or use direction='forward'."
        )
