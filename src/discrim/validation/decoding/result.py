"""The result of `decode_epochs`."""

from dataclasses import dataclass

import numpy as np

from discrim.core.runtime.arrays import Array, FloatArray
from discrim.validation.decoding.clusters import Cluster


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Decoding:
    """How well the classes can be decoded at each time point. The arrays are NumPy's, whatever the input's library.

    The last five attributes are None without permutations.

    Attributes
    ----------
    scores : (times,) or (train times, test times) array
        The mean of `scoring` over the folds.
    scoring : str
    chance : float
        The score of the best constant prediction.
    patterns : (channels, times) array
        The activity that the classifiers extract, in the units of the data, from the first class toward the
        last. Beyond two classes, it is that of the leading discriminant axis.
    classes : (k,) array
    times : (times,) array
        Seconds for `Epochs`, and indices for an array.
    channel_names : list of str, or None for an array
    statistic : array like `scores`
        The score that is tested, in folds drawn without the labels. The shrinkage of a linear rule ignores them too.
    p_values : array like `scores`
        Of `statistic`, corrected for all the time points by the maximum statistic.
    null_maxima : (n_permutations,) array
        The largest statistic of each permutation. Compare it with `statistic`, and never with `scores`.
    cluster_threshold : float
        The 95th percentile of the statistic under permuted labels.
    clusters : list of Cluster
        By descending mass.
    """

    scores: FloatArray
    scoring: str
    chance: float
    patterns: FloatArray
    classes: Array
    times: Array
    channel_names: list[str] | None
    statistic: FloatArray | None = None
    p_values: FloatArray | None = None
    null_maxima: FloatArray | None = None
    cluster_threshold: float | None = None
    clusters: list[Cluster] | None = None

    def __repr__(self) -> str:
        peak_times = ", ".join(
            f"{self.times[i]:.4g}" for i in np.unravel_index(self.scores.argmax(), self.scores.shape)
        )
        test = "" if self.p_values is None else f", min_p_value={self.p_values.min():.3g}"
        return (
            f"Decoding(max_{self.scoring}={self.scores.max():.4g} at time {peak_times}, chance={self.chance:.4g}{test})"
        )
