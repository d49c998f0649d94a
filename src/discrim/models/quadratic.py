"""Quadratic discriminant analysis."""

from typing import Any, Self

from numpy.typing import ArrayLike

from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.runtime.parameter_validation import validate_fraction
from discrim.models.gaussian import GaussianDiscriminant


class QuadraticDiscriminant(GaussianDiscriminant):
    """Gaussian classes that each have their own covariance, so that boundaries curve.

    Parameters
    ----------
    priors, costs, cv, calibration, missing
        As for `LinearDiscriminant`.
    shrinkage : None, float, "auto" or "cv"
        How far each covariance moves toward its diagonal. With None, a class that has few rows
        for each column borrows from the pooled covariance, and the other classes keep their own.
    """

    def __init__(
        self,
        priors: Any = None,
        costs: Any = None,
        shrinkage: float | str | None = None,
        cv: Any = 5,
        calibration: bool | str = "auto",
        missing: str = "error",
    ) -> None:
        self.priors = priors
        self.costs = costs
        self.shrinkage = shrinkage
        self.cv = cv
        self.calibration = calibration
        self.missing = missing

    @classmethod
    def from_parameters(cls, means: ArrayLike, covariances: ArrayLike, classes: Any = None, priors: Any = None) -> Self:
        """Make the rule for known (k, p) means and (k, p, p) covariances.

        `classes` labels the means, and a sequence of `priors` follows it. They
        default to 0, 1, ... and to equal priors.
        """
        return cls._from_known_parameters(means, covariances, classes, priors)

    def _get_hyperparameters(self) -> GaussianHyperparameters:
        return GaussianHyperparameters(
            0.0,
            validate_fraction("shrinkage", self.shrinkage, (None, "auto", "cv")),
            calibration=self._get_calibration(),
        )
