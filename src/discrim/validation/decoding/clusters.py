"""Clusters of adjacent time points whose statistic exceeds a threshold."""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from discrim.core.runtime.arrays import Array, BoolArray, FloatArray, IndexArray
from discrim.validation.permutation_scheme import STATISTIC_TOLERANCE, compute_p_values


@dataclass(frozen=True, slots=True, eq=False)
class Cluster:
    """Adjacent time points, or cells of the generalization matrix, whose statistic exceeds the cluster threshold.

    A small `p_value` says that the classes differ somewhere. It does not say that they do at every point of
    the cluster, so `start` is no estimate of an onset.

    Attributes
    ----------
    start, end : float
        The first and the last training time.
    mass : float
        The sum of the statistic's excess over the threshold.
    p_value : float
        Family-wise, against the largest mass of each permutation.
    mask : bool array
        Has the shape of the scores.
    """

    start: float
    end: float
    mass: float
    p_value: float
    _indices: IndexArray = field(repr=False)
    _shape: tuple[int, ...] = field(repr=False)

    @property
    def mask(self) -> BoolArray:
        mask = np.zeros(self._shape, dtype=bool)
        mask.flat[self._indices] = True
        return mask


def compute_max_masses(statistics: FloatArray, threshold: float) -> FloatArray:
    """Return the largest cluster mass of each labeling's `statistics`, or 0 if it has no cluster."""
    return np.array([_label_clusters(statistic, threshold)[1].max(initial=0.0) for statistic in statistics])


def find_clusters(statistic: FloatArray, threshold: float, null_masses: FloatArray, times: Array) -> list[Cluster]:
    """Return the clusters of `statistic`, by descending mass."""
    labels, masses = _label_clusters(statistic, threshold)
    p_values, members = compute_p_values(masses, null_masses), ndimage.value_indices(labels, ignore_value=0)
    clusters = []
    for label, cells in members.items():
        span = times[[cells[0].min(), cells[0].max()]].tolist()
        indices = np.ravel_multi_index(cells, labels.shape)
        clusters.append(
            Cluster(span[0], span[1], float(masses[label - 1]), float(p_values[label - 1]), indices, labels.shape)
        )
    return sorted(clusters, key=lambda cluster: -cluster.mass)


def _label_clusters(statistic: FloatArray, threshold: float) -> tuple[IndexArray, FloatArray]:
    """Return the cluster of each cell, counting from 1, and the masses. Diagonal neighbors are adjacent."""
    is_above = statistic > threshold + STATISTIC_TOLERANCE
    labels = ndimage.label(is_above, np.ones((3,) * statistic.ndim))[0]
    return labels, np.asarray(np.bincount(labels[is_above], statistic[is_above] - threshold)[1:], dtype=np.float64)
