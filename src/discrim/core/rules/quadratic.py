"""The quadratic rule: one mean and one covariance per class."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from discrim.core.covariance.separators import Separators
from discrim.core.data.feature_matrix import CACHE_BLOCK_SIZE
from discrim.core.linalg.whitening import DenseWhitener, Whitener
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import FloatArray, compute_squared_norms
from discrim.core.runtime.backend import copy_to_device, get_device_constant, get_namespace
from discrim.core.runtime.threads import split_slice

MAX_WHITENED_OFFSET = (
    1e3  # All classes use one centered copy of the rows if their whitened means are this near the center.
)


@dataclass(frozen=True, eq=False)
class QuadraticRule:
    """Scores a row by its log likelihood under every class, up to a shared constant."""

    means: FloatArray  # (k, p)
    whiteners: tuple[Whitener, ...]
    separators: Separators | None = None

    degree: ClassVar[int] = 2
    supports_sparse: ClassVar[bool] = False

    @cached_property
    def center(self) -> FloatArray:
        return np.asarray(self.means[0] + (self.means - self.means[0]).mean(axis=0))

    @cached_property
    def log_dets(self) -> FloatArray:
        return np.array([whitener.log_det for whitener in self.whiteners])

    @cached_property
    def separator_rule(self) -> LinearRule | None:
        """The separators' term of the score, which is linear because their variance is the same in all classes."""
        weights = np.ones(len(self.means))
        return None if self.separators is None else LinearRule.from_separators(self.means, weights, self.separators)

    @property
    def supports_device(self) -> bool:
        return self._panels is not None and self.separators is None

    @cached_property
    def rows_per_block(self) -> int:
        k, p = self.means.shape
        rows_in_cache = CACHE_BLOCK_SIZE // (k * min(p, self._panel_width))
        return max(min(max(rows_in_cache, 256), 16 * CACHE_BLOCK_SIZE // p), 1)

    @cached_property
    def work_per_row(self) -> int:
        return sum(whitener.work_per_row + 100 for whitener in self.whiteners)

    def compute_scores(self, block: Any, bias: FloatArray) -> Any:
        """Return (k, m) scores with `bias` added."""
        scores = self._compute_gaussian_distances(block)
        scores *= -0.5
        scores += copy_to_device(block, (bias - self.log_dets / 2)[:, None])
        if self.separator_rule is not None:
            separator_scores = self.separator_rule.compute_scores(block, np.where(bias > -np.inf, 0, bias))
            scores += separator_scores - separator_scores.max(axis=0)
        return scores

    def compute_log_odds(self, block: FloatArray, bias: FloatArray) -> None:
        """Return None: there is no fast path for two classes."""

    def compute_textbook_scores(self, block: Any) -> Any:
        """Return (k, m) values of -(log det C + squared distance) / 2."""
        return (self.compute_distances(block) + copy_to_device(block, self.log_dets[:, None])) / -2

    def compute_distances(self, block: Any) -> Any:
        """Return (k, m) squared Mahalanobis distances."""
        distances = self._compute_gaussian_distances(block)
        return distances if self.separator_rule is None else distances + self.separator_rule.compute_distances(block)

    @cached_property
    def _augmented_center(self) -> FloatArray:
        return np.concatenate([[0.0], self.center])[:, None]

    @property
    def _panel_width(self) -> int:
        return min(max(16, self.means.shape[1] // 16), 64)

    @cached_property
    def _panels(self) -> list[FloatArray] | None:
        """The stacked triangular factors of all classes, in panels that skip their zero half.

        A panel multiplies the leading entries of (1, row - center). None if the rows must be centered per class.
        """
        (k, p), columns = self.means.shape, self.whiteners[0].columns
        matrices = [whitener.matrix for whitener in self.whiteners if isinstance(whitener, DenseWhitener)]
        if len(matrices) < k:
            return None
        factors = np.empty((k, len(columns), p + 1))
        for factor, matrix, offset in zip(factors, matrices, self.center - self.means, strict=True):
            if (np.abs(offset) @ np.abs(matrix)).max() > MAX_WHITENED_OFFSET:
                return None
            factor[:, 0], factor[:, 1:] = offset @ matrix, matrix.T
        *spans, last_span = split_slice(slice(0, len(columns)), self._panel_width)
        # The last panel covers every column, so that a NaN in any column propagates to the scores.
        panels = [*(factors[:, span, : columns[span.stop - 1] + 2] for span in spans), factors[:, last_span]]
        return [np.ascontiguousarray(panel).reshape(-1, panel.shape[2]) for panel in panels]

    def _compute_gaussian_distances(self, block: Any) -> Any:
        if self._panels is None:
            pairs = zip(self.whiteners, self.means, strict=True)
            return np.array([compute_squared_norms(whitener.whiten(block - mean)) for whitener, mean in pairs])
        (k, p), m, xp = self.means.shape, block.shape[0], get_namespace(block)
        if xp is np:
            augmented = np.empty((p + 1, m))
            augmented[0], augmented[1:] = 1.0, block.T
        else:
            augmented = xp.concat([xp.ones_like(block[:, :1]), block], axis=1).T
        augmented -= get_device_constant(block, self._augmented_center)
        products = (get_device_constant(block, panel) @ augmented[: panel.shape[1], :] for panel in self._panels)
        distances, *other_terms = (_sum_squares_by_class(xp.reshape(product, (k, -1, m))) for product in products)
        for term in other_terms:
            distances += term
        return distances


def _sum_squares_by_class(whitened: Any) -> Any:
    if isinstance(whitened, np.ndarray):  # Several times faster than the array API's vecdot.
        return np.einsum("kjm,kjm->km", whitened, whitened)
    return get_namespace(whitened).vecdot(whitened, whitened, axis=-2)
