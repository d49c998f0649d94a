"""The state of a fitted estimator, and the interfaces of what a model learns."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

import numpy as np

from discrim.core.data.feature_matrix import DenseMatrix, FeatureMatrix, IncompleteMatrix
from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.missing.rules import IncompleteRowScorer, MarginalRule
from discrim.core.rules.calibration import CalibratedRule
from discrim.core.rules.canonical import CanonicalAxes
from discrim.core.rules.decision import Decision
from discrim.core.rules.held_out_record import HeldOutRecord
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.core.runtime.errors import InputError, NonFiniteError
from discrim.core.runtime.findings import Finding
from discrim.models.drift_profile import DriftProfile
from discrim.preprocessing.preprocessor import Preprocessor


class FitSource:
    """What is known before any parameter is estimated: the classes and the columns."""

    if TYPE_CHECKING:  # A subclass provides each as a field or as a property.

        @property
        def classes(self) -> Array: ...
        @property
        def n_features(self) -> int: ...
        @property
        def feature_names(self) -> Array | None: ...

    def get_fit(self) -> ModelFit:
        raise NotImplementedError


class ModelFit(FitSource):
    """What a model learned from the rows. Subclasses are frozen dataclasses, free of priors and costs."""

    if TYPE_CHECKING:

        @property
        def class_weights(self) -> FloatArray: ...
        @property
        def rule(self) -> Rule: ...
        @property
        def shrinkage(self) -> float: ...
        @property
        def findings(self) -> tuple[Finding, ...]: ...
        @property
        def tuning(self) -> TuningCurve | None: ...

    def get_fit(self) -> Self:
        return self

    @property
    def is_calibrated(self) -> bool:
        return isinstance(self.rule, CalibratedRule)

    def get_uncalibrated_rule(self) -> Rule:
        return self.rule

    def get_held_out_record(self) -> HeldOutRecord:
        raise InputError("This model holds no held-out scores, which prediction sets need. Fit it again.")

    def replace_held_out_record(self, record: HeldOutRecord) -> Self:
        """Return the fit that takes its calibration and prediction sets from `record`, if it holds a record."""
        return self

    def should_recalibrate(self, is_overconfident: bool) -> bool:
        """Return whether held-out scores that repeat a column selection may set the inverse temperature."""
        return True

    def run_diagnostics(self) -> Self:
        """Warn of violated assumptions, and finish a fit that a user will hold. Folds skip this step."""
        return self

    def remove_training_rows(self) -> tuple[Self, bool]:
        """Return an equivalent fit with as few training rows as possible, and whether any remain."""
        return self, True

    def compute_typicality(self, rows: FeatureMatrix, codes: IndexArray | None = None) -> Any:
        """Return (n, k) typicalities, or (n,) for the classes in `codes`."""
        raise NotImplementedError

    def get_incomplete_row_scorer(self) -> IncompleteRowScorer:
        """Return what extends the uncalibrated rule to rows with NaN. A model that takes `missing` overrides it."""
        raise InputError("X contains NaN (a missing value), and this model holds no covariance to predict from.")

    def compute_incomplete_typicality(self, block: FloatArray) -> FloatArray:
        """Return (m, k) typicalities of rows with NaN. The default uses conditional means."""
        return np.asarray(self.compute_typicality(DenseMatrix(self.get_incomplete_row_scorer().fill_rows(block))))


@dataclass(frozen=True, eq=False)
class MarginalFit(ModelFit):
    """The view of `fit` that scores an `IncompleteMatrix`."""

    fit: ModelFit

    @property
    def classes(self) -> Array:
        return self.fit.classes

    @property
    def class_weights(self) -> FloatArray:
        return self.fit.class_weights

    @property
    def rule(self) -> Rule:
        return MarginalRule(self.fit.rule, self.get_incomplete_row_scorer())

    def get_uncalibrated_rule(self) -> Rule:
        return MarginalRule(self.fit.get_uncalibrated_rule(), self.get_incomplete_row_scorer())

    def get_held_out_record(self) -> HeldOutRecord:
        return self.fit.get_held_out_record()

    def get_incomplete_row_scorer(self) -> IncompleteRowScorer:
        return self.fit.get_incomplete_row_scorer()

    def compute_typicality(self, rows: FeatureMatrix, codes: IndexArray | None = None) -> FloatArray:
        def compute_block(block: FloatArray) -> FloatArray:
            is_incomplete, result = np.isnan(block).any(axis=1), np.empty((len(block), len(self.classes)))
            if is_incomplete.any():
                result[is_incomplete] = self.fit.compute_incomplete_typicality(block[is_incomplete])
            if not is_incomplete.all():
                result[~is_incomplete] = self.fit.compute_typicality(DenseMatrix(block[~is_incomplete]))
            return result

        typicality = rows.map_blocks(compute_block)
        return typicality if codes is None else typicality[np.arange(len(codes)), codes]


def evaluate_fit[T](fit: ModelFit, rows: FeatureMatrix, function: Callable[[ModelFit, FeatureMatrix], T]) -> T:
    """Return ``function(fit, rows)`` for rows that may contain NaN. Infinity raises `NonFiniteError`.

    If the call meets NaN, it is repeated with a `MarginalFit`, so `function` must use the arguments it is given.
    """
    with suppress(NonFiniteError):
        return function(fit, rows)
    return function(MarginalFit(fit), IncompleteMatrix.from_matrix(rows))


class SupportsCanonicalAxes(Protocol):
    canonical_axes: CanonicalAxes
    hyperparameters: Any  # Has `n_components`.

    def build_canonical_projection(self, axis_count: int | None) -> Callable[[FloatArray], FloatArray]:
        """Return the function from m rows to their (axis_count, m) canonical scores."""


@runtime_checkable
class SupportsColumnStatistics(Protocol):
    """What drift detection needs from a fit that has no covariance of the input columns."""

    def get_column_statistics(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the (k, p) class means, the (p,) total standard deviations and the (k,) class counts."""


@dataclass(frozen=True, eq=False)
class FittedModel:
    """All the state of a fitted estimator. Fitting replaces it whole, or not at all."""

    source: FitSource
    priors: Any
    costs: Any
    preprocessor: Preprocessor | None = None  # Present if `analyze` or a command made the model.
    drift_profile: DriftProfile | None = None
    array_library: str | None = None  # That of the training rows, if they were on a device.
    accepts_missing: bool = False

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached rule, which for a wide model is as large as the fit."""
        return {name: value for name, value in vars(self).items() if name != "decision_rule"}

    @cached_property
    def fit(self) -> ModelFit:
        return self.source.get_fit()

    @cached_property
    def decision_rule(self) -> Rule:
        """The rule that chooses classes. Calibration, which may be pending, changes no default decision."""
        is_default = self.priors is None and self.costs is None
        return self.fit.get_uncalibrated_rule() if is_default else self.fit.rule

    @cached_property
    def decision(self) -> Decision:
        return Decision.from_settings(self.priors, self.costs, self.fit.classes, self.fit.class_weights)


def predict_sets(fit: ModelFit, rows: FeatureMatrix, coverage: float) -> Any:
    return fit.get_held_out_record().predict_sets(fit.rule, rows, fit.class_weights, coverage)
