"""Tuning on the folds that also measure the error.

Every setting is scored once in each fold. A fold then uses the setting that is best in the other folds, so its own
test rows do not choose it. They do train the other folds, which leaves a small optimism: on noise, about a point of
error at 100 rows, falling with the square root of their number.
"""

from collections.abc import Callable

import numpy as np

from discrim.core.runtime.arrays import FloatArray


def choose_settings_by_fold[T](fold_losses: FloatArray, choose: Callable[[FloatArray], T]) -> tuple[T, list[T]]:
    """Return `choose` of the sum of all the (folds, ...) summed losses, and of the sum without each fold.

    A single fold is its own only evidence.
    """
    others = (np.delete(fold_losses, index, axis=0) for index in range(len(fold_losses)))
    return choose(fold_losses.sum(axis=0)), [
        choose((rest if len(rest) else fold_losses).sum(axis=0)) for rest in others
    ]
