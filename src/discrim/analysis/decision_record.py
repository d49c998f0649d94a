"""The priors and costs of an analysis, their sources, and their effect on the decision threshold."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from discrim.core.rules.calibration import get_calibration
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import FloatArray
from discrim.core.runtime.findings import format_label
from discrim.models.access import get_fitted_model
from discrim.models.linear import LinearDiscriminant


@dataclass(frozen=True, slots=True, eq=False)
class DecisionRecord:
    """The priors and costs, and the pairwise decision threshold that they shift most.

    Attributes
    ----------
    priors : (k,) array
    costs : (k, k) array
        Indexed by [true][predicted].
    priors_source, costs_source : str
    favoured, disfavoured : label
        The threshold between these two classes shifts from the midpoint toward `disfavoured`.
    shift_log_odds : float
        The shift in log odds.
    shift_deviations : float or None
        The shift in within-class standard deviations, under the linear rule.
    """

    priors: FloatArray
    costs: FloatArray
    priors_source: str
    costs_source: str
    favoured: Any
    disfavoured: Any
    shift_log_odds: float
    shift_deviations: float | None

    @classmethod
    def from_model(cls, linear: LinearDiscriminant, from_prevalence: bool) -> DecisionRecord:
        priors, costs, labels = linear.priors_, linear.costs_, linear.classes_.tolist()
        with np.errstate(divide="ignore", invalid="ignore"):
            log_regrets = np.log(priors[:, None] * get_fitted_model(linear).decision.regrets)
            shifts = np.nan_to_num(log_regrets - log_regrets.T, nan=0, posinf=0, neginf=0)
        np.fill_diagonal(shifts, -1)
        first, second = divmod(int(shifts.argmax()), len(labels))
        shift = float(shifts[first, second])
        fit = get_fitted_model(linear).fit
        rule, (scale, offsets) = cast("LinearRule", fit.get_uncalibrated_rule()), get_calibration(fit.rule, len(labels))
        distance = float(np.linalg.norm(rule.whiten_mean_differences(first)[second]))
        priors_source = "set equal" if isinstance(linear.priors, str) else "given"
        priors_source = "from the prevalence" if from_prevalence else priors_source
        priors_source = "class proportions" if linear.priors is None else priors_source
        costs_source = "equal by default" if linear.costs is None else "given"
        deviations = float(shift + offsets[first] - offsets[second]) / (scale * distance) if distance > 1e-9 else None
        return cls(priors, costs, priors_source, costs_source, labels[first], labels[second], shift, deviations)

    @property
    def text(self) -> str:
        sources = f"Priors: {self.priors_source}. Costs: {self.costs_source}."
        if self.shift_log_odds < 1e-9:
            return f"{sources} They leave the cut at the midpoint between the classes."
        shift = f"{self.shift_log_odds:.3g} in log odds"
        if self.shift_deviations is not None:
            shift += f" ({self.shift_deviations:.3g} standard deviations)"
        return (
            f"{sources} They move the cut between {format_label(self.favoured)} and "
            f"{format_label(self.disfavoured)} from the midpoint by {shift}, in favor of "
            f"{format_label(self.favoured)}{', and no other by more' * (len(self.priors) > 2)}."
        )
