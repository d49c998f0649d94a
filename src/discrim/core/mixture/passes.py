"""EM steps over all the rows, for mixtures that were fitted to a sample."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.feature_matrix import CACHE_BLOCK_SIZE
from discrim.core.data.labeled_data import LabeledData
from discrim.core.mixture.coordinates import Coordinates
from discrim.core.mixture.em import MixtureBatch, SubclassSums, sum_products
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.threads import split_slice

MIN_BLOCK_ROWS = 64


def select_member(mixtures: MixtureBatch, index: int = -1) -> MixtureBatch:
    """Return a batch of only the mixture that holds out fold `index` or, by default, no fold."""
    names = "counts", "means", "shared_covariance", "whiteners"
    return replace(mixtures, **{name: getattr(mixtures, name)[[index]] for name in names})


def accumulate_sums(
    data: LabeledData, coordinates: Coordinates, mixtures: Sequence[MixtureBatch]
) -> list[SubclassSums]:
    """Run the E step of each of `mixtures`, which are batches of one."""
    all_sums = [SubclassSums(*map(np.zeros_like, (each.counts, each.means, each.whiteners))) for each in mixtures]
    for code, rows in _split_class_blocks(data):
        residuals = coordinates.compute_residuals(data.rows.read_dense(rows), code)
        row_weights = data.get_row_weights(rows)
        scatter = (residuals if data.weights is None else residuals * row_weights) @ residuals.T
        for mixture, (counts, totals, products) in zip(mixtures, all_sums, strict=True):
            span, weights = mixture.class_spans[code], mixture.compute_responsibilities(code, residuals, None)
            weights *= row_weights
            counts[:, span] += weights.sum(axis=2)
            totals[:, span] += weights @ residuals.T
            if mixture.is_pooled:
                products[:] += scatter
            else:
                products[:, span] += scatter if weights.shape[1] == 1 else sum_products(residuals, weights)
    return all_sums


def assign_subclasses(data: LabeledData, coordinates: Coordinates, mixture: MixtureBatch) -> IndexArray:
    """Return the index of each row's most probable subclass within its class, counted over all classes."""
    subclasses = mixture.component_classes.searchsorted(data.codes)
    if len(mixture.component_classes) > len(data.classes):
        for code, rows in _split_class_blocks(data):
            residuals = coordinates.compute_residuals(data.rows.read_dense(rows), code)
            subclasses[rows] += mixture.compute_responsibilities(code, residuals, None)[-1].argmax(axis=0)
    return subclasses


def _split_class_blocks(data: LabeledData) -> list[tuple[int, IndexArray]]:
    """Return blocks of rows with positive weight, each within one class."""
    block_size, rows = max(CACHE_BLOCK_SIZE // data.rows.shape[1], MIN_BLOCK_ROWS), data.find_weighted_rows()
    return [
        (code, rows[indices[span]])
        for code, indices in enumerate(split_rows_by_class(data.codes[rows], len(data.classes)))
        if len(indices)
        for span in split_slice(slice(0, len(indices)), block_size)
    ]
