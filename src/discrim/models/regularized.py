"""Regularized discriminant analysis, which spans the linear and quadratic rules."""

from typing import Any

from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.covariance.work_estimate import ProblemSize
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.parameter_validation import validate_choice, validate_fraction
from discrim.core.tuning.search import estimate_tuning_seconds
from discrim.models.gaussian import COMPARISON_FOLD_COUNT, MAX_COMPARISON_SECONDS, GaussianDiscriminant


class RegularizedDiscriminant(GaussianDiscriminant):
    """Each class's covariance, blended with the pooled one and then shrunk.

    Parameters
    ----------
    priors, costs, shrinkage_target, cv, calibration, missing
        As for `LinearDiscriminant`.
    pooling : float or "cv"
        The w of (1 - w) S_k + w S. At 0 the rule is quadratic, and at 1 it is linear.
    shrinkage : None, float, "auto" or "cv"
        How far each blended covariance then moves toward its target.
    """

    def __init__(
        self,
        priors: Any = None,
        costs: Any = None,
        pooling: float | str = "cv",
        shrinkage: float | str | None = "cv",
        shrinkage_target: str = "diagonal",
        cv: Any = 5,
        calibration: bool | str = "auto",
        missing: str = "error",
    ) -> None:
        self.priors = priors
        self.costs = costs
        self.pooling = pooling
        self.shrinkage = shrinkage
        self.shrinkage_target = shrinkage_target
        self.cv = cv
        self.calibration = calibration
        self.missing = missing

    @property
    def pooling_(self) -> float:
        """The pooling that was used."""
        return float(self._gaussian_fit.hyperparameters.pooling)

    def _configure_for_comparison(self, data: LabeledData) -> str | None:
        size, is_tuned = ProblemSize.from_data(data), self._get_hyperparameters().is_tuned
        if not is_tuned or estimate_tuning_seconds(size, COMPARISON_FOLD_COUNT) <= MAX_COMPARISON_SECONDS:
            return super()._configure_for_comparison(data)
        self.set_params(pooling=0.5, shrinkage="auto" if self.shrinkage == "cv" else self.shrinkage)
        super()._configure_for_comparison(data)
        shrinkage = " and the closed-form shrinkage" * (self.shrinkage == "auto")
        return f"At this size the regularized rule was not tuned: it has a pooling of 0.5{shrinkage}."

    def _get_hyperparameters(self) -> GaussianHyperparameters:
        return GaussianHyperparameters(
            validate_fraction("pooling", self.pooling, ("cv",)),
            validate_fraction("shrinkage", self.shrinkage, (None, "auto", "cv")),
            validate_choice("shrinkage_target", self.shrinkage_target, ("diagonal", "identity")),
            calibration=self._get_calibration(),
        )
