"""The straight paths along which the gradient of the log odds is integrated."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class IntegrationPaths:
    """For each of m rows, the segment from its reference point, and the two classes that are compared."""

    starts: FloatArray  # (m, p) reference points. NaN marks a missing value, as in `ends`.
    ends: FloatArray  # (m, p) rows
    predicted: IndexArray  # (m,) class codes
    runner_up: IndexArray

    @cached_property
    def displacements(self) -> FloatArray:
        """The (m, p) rows minus their reference points, and 0 for a value that is not finite."""
        return np.where(np.isfinite(self.ends), self.ends - self.starts, 0)

    def select_rows(self, mask: BoolArray) -> IntegrationPaths:
        return IntegrationPaths(self.starts[mask], self.ends[mask], self.predicted[mask], self.runner_up[mask])

    def select_columns(self, columns: IndexArray) -> Self:
        return replace(self, starts=self.starts[:, columns], ends=self.ends[:, columns])


@cache
def compute_quadrature(node_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the nodes and weights of the Gauss-Legendre rule on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    return (nodes + 1) / 2, weights / 2
