"""The factor F of a scatter matrix F'F: centered rows that are accessed through products and never copied in full."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.threads import parallel_map, split_range, split_slice

GRAM_BLOCK_COLUMNS = 1024


@dataclass(frozen=True, slots=True, eq=False)
class FactorBlock:
    """Consecutive rows of F: ``scale * (I - uu') rows``, where u is the unit vector `centering_vector`."""

    rows: Any
    scale: float = 1.0
    centering_vector: FloatArray | None = None  # Lets sparse rows stay sparse. Dense rows are stored centered.

    def center_and_scale(self, product: FloatArray) -> FloatArray:
        """Convert a product with the stored rows to the same product with the rows of F."""
        if self.centering_vector is not None:
            product = product - np.outer(self.centering_vector, self.centering_vector @ product)
        return product * self.scale

    def read_columns(self, columns: IndexArray | slice) -> FloatArray:
        values = self.rows[:, columns]
        return self.center_and_scale(values.toarray() if sparse.issparse(values) else values)


@dataclass(frozen=True, slots=True, eq=False)
class ScatterFactor:
    blocks: tuple[FactorBlock, ...]  # F is their vertical concatenation.

    def __len__(self) -> int:
        return sum(block.rows.shape[0] for block in self.blocks)

    def scale(self, multiplier: float) -> ScatterFactor:
        return ScatterFactor(tuple(replace(block, scale=block.scale * multiplier) for block in self.blocks))

    def read_columns(self, columns: IndexArray | slice) -> FloatArray:
        return np.vstack([block.read_columns(columns) for block in self.blocks])

    def project(self, vectors: FloatArray) -> FloatArray:
        """Return ``F @ vectors.T``, for `vectors` of shape (m, p)."""
        return np.vstack([block.center_and_scale(block.rows @ vectors.T) for block in self.blocks])

    def combine_rows(self, coefficients: FloatArray) -> FloatArray:
        """Return ``coefficients.T @ F``, for `coefficients` of shape (len(F), m)."""
        products = (block.center_and_scale(rows).T @ block.rows for block, rows in self._split_by_block(coefficients))
        total = np.asarray(next(products))
        for product in products:
            total += product
        return total

    def compute_row_gram(self, column_scales: FloatArray) -> FloatArray:
        """Return GG' for ``G = F * column_scales``."""
        if any(block.centering_vector is not None for block in self.blocks):
            return self._compute_sparse_row_gram(column_scales)
        n, p = len(self), len(column_scales)

        def compute_partial_gram(column_range: slice) -> FloatArray:
            gram = np.zeros((n, n))
            for columns in split_slice(column_range, max(GRAM_BLOCK_COLUMNS, n)):
                scaled = self.read_columns(columns)
                scaled *= column_scales[columns]
                gram += scaled @ scaled.T
            return gram

        column_ranges = split_range(p, min(8, max(1, p // (8 * n + 8))))
        return np.asarray(np.add.reduce(parallel_map(compute_partial_gram, column_ranges, work=n * n * p)))

    def _compute_sparse_row_gram(self, column_scales: FloatArray) -> FloatArray:
        stacked = sparse.vstack([sparse.csr_array(block.rows) for block in self.blocks], "csr")
        scaled = stacked @ sparse.diags_array(column_scales)
        gram: FloatArray = (scaled @ scaled.T).toarray()
        for _ in ("rows", "columns"):
            gram = np.vstack([block.center_and_scale(rows) for block, rows in self._split_by_block(gram)]).T
        return gram

    def _split_by_block(self, matrix: FloatArray) -> Iterator[tuple[FactorBlock, FloatArray]]:
        boundaries = np.cumsum([block.rows.shape[0] for block in self.blocks[:-1]])
        return zip(self.blocks, np.split(matrix, boundaries), strict=True)
