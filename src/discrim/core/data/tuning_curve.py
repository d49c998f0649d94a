"""The cross-validated loss over a grid of hyperparameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from discrim.core.runtime.arrays import Array, FloatArray


@dataclass(frozen=True, slots=True, eq=False)
class TuningCurve:
    """The cross-validated loss at every point of a hyperparameter grid.

    Attributes
    ----------
    settings : dict
        The grid values of every hyperparameter, in the order of the axes of `loss`.
    loss : array
        The mean log loss or, for the kernel model, the mean squared error of the class
        indicators. It is infinite where the rule does not exist.
    best : dict
        The selected hyperparameter values.
    """

    settings: dict[str, Array]
    loss: FloatArray
    best: dict[str, Any]
    loss_name: str = "log loss"

    @classmethod
    def from_losses(cls, settings: dict[str, Array], loss: FloatArray, prefer_last: bool) -> TuningCurve:
        """Select the minimum `loss`. Ties go to the simplest point: the last if `prefer_last`, else the first."""
        ties = np.argwhere(loss <= loss.min() + 1e-9)
        selected = zip(settings.items(), ties[-1 if prefer_last else 0], strict=True)
        best = {name: values[index].item() for (name, values), index in selected}
        tuned = {name: values for name, values in settings.items() if len(values) > 1} or settings
        return cls(tuned, loss.reshape([len(values) for values in tuned.values()]), best)
