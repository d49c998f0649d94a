"""Linear discriminant analysis."""

from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.rules import scoring
from discrim.core.rules.affine import AffineMap
from discrim.core.rules.calibration import get_calibration
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import FloatArray, make_read_only
from discrim.core.runtime.backend import copy_to_device, copy_to_host
from discrim.core.runtime.parameter_validation import validate_choice, validate_count, validate_fraction
from discrim.models.canonical_mixin import CanonicalMixin
from discrim.models.fitted_model import FittedModel, ModelFit
from discrim.models.gaussian import GaussianDiscriminant

MAX_SCORE_SHIFT = 1e12  # A larger shift would round away the differences between nearby classes.


class LinearDiscriminant(CanonicalMixin, GaussianDiscriminant):
    """Gaussian classes that share one covariance, so that boundaries are hyperplanes.

    Parameters
    ----------
    priors : None, "equal", mapping or sequence
        By default, the class proportions. They are scaled to sum to 1.
    costs : matrix or mapping, optional
        A matrix ``[true][predicted]``, or the cost of missing each label (1 if left out).
    shrinkage : None, float, "auto" or "cv"
        How far the covariance moves toward its target. 0 is the classical rule wherever that exists.
        None is the same, except that it tapers into "auto" where there are few rows for each column.
    shrinkage_target : "diagonal" or "identity"
        The diagonal is free of units. The identity suits columns in one unit.
    n_components : int, optional
        How many canonical axes `transform` returns at most.
    reduced_rank : bool
        Whether decisions too use only those axes.
    cv : int, splitter or index pairs
        The folds that tune a "cv" setting.
    calibration : "auto", True or False
        Whether probabilities are calibrated on held-out rows. "auto" leaves the classical rule
        and a fixed `shrinkage` alone. Default predictions are the same either way.
    missing : "error" or "fill"
        With "fill", NaN is a missing value: the fit uses EM, and a prediction uses the row's observed columns.
    """

    def __init__(
        self,
        priors: Any = None,
        costs: Any = None,
        shrinkage: float | str | None = None,
        shrinkage_target: str = "diagonal",
        n_components: int | None = None,
        reduced_rank: bool = False,
        cv: Any = 5,
        calibration: bool | str = "auto",
        missing: str = "error",
    ) -> None:
        self.priors = priors
        self.costs = costs
        self.shrinkage = shrinkage
        self.shrinkage_target = shrinkage_target
        self.n_components = n_components
        self.reduced_rank = reduced_rank
        self.cv = cv
        self.calibration = calibration
        self.missing = missing

    @classmethod
    def from_parameters(cls, means: ArrayLike, covariance: ArrayLike, classes: Any = None, priors: Any = None) -> Self:
        """Make the rule for known (k, p) means and a (p, p) covariance.

        `classes` labels the means, and a sequence of `priors` follows it. They
        default to 0, 1, ... and to equal priors.
        """
        return cls._from_known_parameters(means, covariance, classes, priors)

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return ``X @ coef_.T + intercept_``: with two classes, the log odds of the second."""
        return self._apply(X, "decision_function", _compute_decision_values)

    @property
    def coef_(self) -> FloatArray:
        """Coefficients of `decision_function`: (1, p) for two classes, and otherwise (k, p)."""
        coef = _compute_coefficients(self._fitted.fit)[0]
        return make_read_only(np.diff(coef, axis=0) if len(coef) == 2 else coef.view())

    @property
    def intercept_(self) -> FloatArray:
        """The constants that go with `coef_`, log priors included."""
        rule = self._fitted.fit.rule
        intercept = _compute_coefficients(self._fitted.fit)[1] + self._fitted.decision.log_priors
        intercept = np.diff(intercept) if len(intercept) == 2 else intercept
        return make_read_only(np.asarray(intercept - self.coef_ @ rule.center))

    @property
    def covariance_(self) -> FloatArray:
        """The (p, p) covariance that the rule uses, computed on access."""
        return make_read_only(self._gaussian_fit.parameters.covariances[0].to_matrix())

    def _get_hyperparameters(self) -> GaussianHyperparameters:
        return GaussianHyperparameters(
            1.0,
            validate_fraction("shrinkage", self.shrinkage, (None, "auto", "cv")),
            validate_choice("shrinkage_target", self.shrinkage_target, ("diagonal", "identity")),
            validate_count("n_components", self.n_components, (None,)),
            validate_choice("reduced_rank", self.reduced_rank, (False, True)),
            self._get_calibration(),
        )


def _compute_coefficients(fit: ModelFit) -> tuple[FloatArray, FloatArray]:
    """Return `LinearRule.coefficients` with any calibration applied."""
    coef, intercept = cast("LinearRule", fit.get_uncalibrated_rule()).coefficients
    scale, offsets = get_calibration(fit.rule, len(coef))
    return coef if scale == 1 else coef * scale, intercept * scale + offsets


def _compute_decision_values(state: FittedModel, rows: FeatureMatrix) -> Any:
    rule, log_priors = cast("LinearRule", state.fit.get_uncalibrated_rule()), state.decision.log_priors
    scores = scoring.compute_decision_values(state.fit.rule, rows, log_priors)
    if len(log_priors) > 2 and not rows.allows_missing and rule.has_distant_class:
        # These scores are relative to each row's best class, whose score is added back.
        coef, intercept = _compute_coefficients(state.fit)
        approximate = copy_to_host(scoring.map_rows(rule, rows, AffineMap.from_center(rule.center, coef)))
        shifts = (approximate + intercept + log_priors).max(axis=1) - copy_to_host(scores).max(axis=1)
        scores += copy_to_device(scores, np.nan_to_num(shifts).clip(-MAX_SCORE_SHIFT, MAX_SCORE_SHIFT)[:, None])
    return scores
