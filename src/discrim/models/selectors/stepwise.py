"""Stepwise column selection, by the partial F statistic of class separation."""

import math
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
lazy import pandas as pd

from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.assumption_warnings import warn_assumption
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.parameter_validation import validate_choice, validate_fraction
from discrim.models.inputs import validate_training_data
from discrim.models.selectors.base import ColumnSelector
from discrim.models.selectors.provenance import SelectionRule
from discrim.preprocessing.preprocessor import DEFAULT_F_ENTER, DEFAULT_F_REMOVE
from discrim.stats.stepwise import Threshold, select_stepwise

STEP_COLUMNS = ("step", "action", "feature", "wilks", "f", "df1", "df2", "p")


class StepwiseSelector(ColumnSelector):
    """Selects the columns that lower Wilks' lambda by more than chance would.

    Put it in a `Pipeline` before the classifier, so that `cross_validate` repeats the selection in every fold.
    A discriminant that directly follows it also repeats the selection, for its calibration and prediction sets.
    A column that is collinear with the selected ones never enters, unless it separates the classes. At least one
    column is always selected: if none qualifies, the best is forced in with an `AssumptionWarning`.

    Parameters
    ----------
    f_enter : float
        The best unselected column enters if its partial F is at least this.
    f_remove : float
        The worst selected column is removed if its partial F is below this.
    p_enter, p_remove : float, optional
        A p-value to use instead of the corresponding F threshold.
    direction : "both", "forward" or "backward"
        "forward" starts empty and never removes. "backward" starts full and never adds.
        "both" starts empty, and rejects thresholds that make it easier to enter than to stay.

    Attributes
    ----------
    selected_ : list
        The names or indices of the selected columns, in order of entry.
    steps_ : DataFrame
        One row per step.
    """

    def __init__(
        self,
        f_enter: float = DEFAULT_F_ENTER,
        f_remove: float = DEFAULT_F_REMOVE,
        p_enter: float | None = None,
        p_remove: float | None = None,
        direction: str = "both",
    ) -> None:
        self.f_enter = f_enter
        self.f_remove = f_remove
        self.p_enter = p_enter
        self.p_remove = p_remove
        self.direction = direction

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add and remove columns until none meets either threshold."""
        settings = self._get_settings()
        data = validate_training_data(X, y, sample_weight)
        selection = select_stepwise(ClassMoments.from_labeled_data(data, by_class=False), *settings)
        self._store_selection(data.rows, np.array(selection.columns))
        self._steps = selection.steps
        if [step.action for step in selection.steps] == ["force"]:
            warn_assumption(
                "No column qualifies to enter, so the one with the largest F is kept. The class means may not differ. "
                "See steps_ for the column and its F."
            )
        return self

    @property
    def steps_(self) -> pd.DataFrame:
        """The column and partial F of every step, with Wilks' lambda of the selection after that step."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        rows = [
            (index, step.action, names[step.column], step.wilks, step.test.f, step.test.df1, step.test.df2, step.test.p)
            for index, step in enumerate(self._steps, start=1)
        ]
        return pd.DataFrame(rows, columns=STEP_COLUMNS)

    def _get_settings(self) -> tuple[Threshold, Threshold, Any]:
        entry = _build_threshold("enter", self.f_enter, self.p_enter)
        removal = _build_threshold("remove", self.f_remove, self.p_remove)
        return entry, removal, validate_choice("direction", self.direction, ("both", "forward", "backward"))

    def _build_selection_rule(self) -> SelectionRule:
        settings = self._get_settings()
        return lambda moments: np.array(select_stepwise(moments, *settings).columns)


def _build_threshold(action: str, f_value: Any, p_value: Any) -> Threshold:
    if (alpha := validate_fraction(f"p_{action}", p_value, (None,))) is not None:
        return Threshold(math.nan, alpha)
    if isinstance(f_value, Real) and not isinstance(f_value, bool) and float(f_value) >= 0:
        return Threshold(float(f_value))
    raise InputError(f"f_{action} must be a number of at least 0, not {f_value!r}.")
