"""One pass over the rows: blocked, threaded, in float64, and centered on reference points near the means."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from discrim.core.data import class_aggregation
from discrim.core.data.feature_matrix import DeviceMatrix, gather_rows
from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.centering import apply_row_weights, center_rows, is_narrow
from discrim.core.runtime.arrays import FloatArray
from discrim.core.runtime.backend import copy_to_device, copy_to_host, get_device_constant, get_namespace
from discrim.core.runtime.threads import dot, get_product_block_size, parallel_map, split_range, split_slice

MAX_SPANS, MAX_BLOCK_ROWS = 32, 2**15
GATHER_BLOCK_SIZE = 2**19  # Rows are grouped by class within blocks of this many values, which stay in cache.


@dataclass(frozen=True, slots=True, eq=False)
class SumsRequest:
    """The sums to compute. A group is one class if `by_class`, and otherwise all classes pooled."""

    reference_points: FloatArray  # (k, p), already divided by column_scales
    by_class: bool
    groups: Sequence[int]
    column_scales: FloatArray | None = None
    projections: dict[int, FloatArray] | None = None  # V by group. With Z = XV, Z'[X Z] is summed instead of X'X.


@dataclass(slots=True, eq=False)
class CenteredSums:
    totals: FloatArray  # (k, p) weighted sums of the rows minus their reference points
    products: dict[int, FloatArray]

    def add_product(self, group: int, product: FloatArray) -> None:
        if group in self.products:
            self.products[group] += product
        else:
            self.products[group] = product


def compute_centered_sums(data: LabeledData, request: SumsRequest) -> CenteredSums:
    """Sum the centered rows and their outer products. The result does not depend on the thread count."""
    n, p = data.rows.shape
    sum_span = partial(_sum_by_class if request.by_class else _sum_pooled, data, request)
    if data.rows.is_on_device:
        sums = sum_span(slice(0, n)) if request.by_class else _sum_pooled_on_device(data, request)
        products = {group: copy_to_host(product) for group, product in sums.products.items()}
        return CenteredSums(copy_to_host(sums.totals), products)
    # Every span allocates p x p matrices, so it must have many more than p rows per group.
    max_spans = min(MAX_SPANS, n // (8 * p * len(request.groups)), n * p // get_product_block_size())
    if max_spans < 2:
        return sum_span(slice(0, n))
    total, *partial_sums = parallel_map(sum_span, split_range(n, 1 << (max_spans.bit_length() - 1)), n * p * (p + 40))
    for sums in partial_sums:
        total.totals += sums.totals
        for group, product in sums.products.items():
            total.add_product(group, product)
    return total


def _get_rows_per_block(data: LabeledData) -> int:
    p = data.rows.shape[1]
    if isinstance(data.rows, DeviceMatrix):
        return data.rows.rows_per_block
    min_rows = min(2 * p, 4096)  # Enough to amortize the addition of a p x p matrix.
    return max(min(get_product_block_size() // p, MAX_BLOCK_ROWS), min_rows)


def _read_block(data: LabeledData, block: slice) -> tuple[Any, Any, Any]:
    """Return the rows of `block` and, on the same device, their codes and the square roots of their weights."""
    values, weights = data.rows.read_native(block), data.weights
    sqrt_weights = None if weights is None else get_namespace(values).sqrt(copy_to_device(values, weights[block]))
    return values, copy_to_device(values, data.codes[block]), sqrt_weights


def _sum_pooled(data: LabeledData, request: SumsRequest, span: slice) -> CenteredSums:
    sums = CenteredSums(np.zeros(request.reference_points.shape), {})
    for block in split_slice(span, _get_rows_per_block(data)):
        values, codes, sqrt_weights = _read_block(data, block)
        indicators = class_aggregation.build_indicator_matrix(codes, len(request.reference_points), values)
        centered = center_rows(values, request.reference_points, codes, request.column_scales, indicators)
        centered = centered if sqrt_weights is None else apply_row_weights(centered, sqrt_weights)
        sums.totals += class_aggregation.sum_rows_by_class(centered, indicators, sqrt_weights)
        sums.add_product(0, _compute_product(centered, request, 0))
    return sums


def _sum_pooled_on_device(data: LabeledData, request: SumsRequest) -> CenteredSums:
    references = request.reference_points
    totals: Any = 0.0
    product: Any = 0.0
    if (references == references[0]).all():  # Every skipped operation saves a pass over device memory.
        references = references[:1]
    for block in split_slice(slice(0, len(data)), _get_rows_per_block(data)):
        values, codes, sqrt_weights = _read_block(data, block)
        centered = center_rows(values, references, codes, request.column_scales)
        centered = centered if sqrt_weights is None else apply_row_weights(centered, sqrt_weights)
        totals += class_aggregation.sum_device_rows_by_class(centered, codes, len(data.classes), sqrt_weights)
        product += _compute_product(centered, request, 0)
    return CenteredSums(totals, {0: product})


def _sum_by_class(data: LabeledData, request: SumsRequest, span: slice) -> CenteredSums:
    (k, p), block_rows = request.reference_points.shape, _get_rows_per_block(data)
    sums, class_totals = CenteredSums(np.zeros((k, p)), {}), dict[int, Any]()

    def add_class(values: Any, sqrt_weights: Any, class_rows: list[Any], code: int) -> None:
        xp, row_count = get_namespace(values), class_rows[code].shape[0]
        gather = gather_rows if xp is np else partial(xp.take, axis=0)
        for batch in split_slice(slice(0, row_count), block_rows) if row_count else ():
            indices = class_rows[code][batch]
            centered = center_rows(gather(values, indices), request.reference_points, code, request.column_scales)
            factors = xp.ones_like(indices, dtype=xp.float64) if sqrt_weights is None else gather(sqrt_weights, indices)
            centered = centered if sqrt_weights is None else apply_row_weights(centered, factors)
            class_totals[code] = class_totals.get(code, 0.0) + dot(factors, centered)
            sums.add_product(code, _compute_product(centered, request, code))

    gather_block_rows = max(GATHER_BLOCK_SIZE // p, block_rows, min(block_rows, 2048) * len(request.groups))
    for block in split_slice(span, gather_block_rows):
        values, codes, sqrt_weights = _read_block(data, block)
        class_rows = class_aggregation.split_rows_by_class(codes, k)
        work = values.shape[0] * p * p if get_namespace(values) is np else 0
        parallel_map(partial(add_class, values, sqrt_weights, class_rows), request.groups, work)
    for code, total in class_totals.items():
        sums.totals[code] = copy_to_host(total)
    return sums


def _compute_product(centered: Any, request: SumsRequest, group: int) -> Any:
    row_count, p = centered.shape
    if request.projections is not None:
        projected = centered @ get_device_constant(centered, request.projections[group])
        return get_namespace(projected).concat([dot(projected.T, centered), dot(projected.T, projected)], axis=1)
    if row_count < 512 or not is_narrow(centered):
        return class_aggregation.convert_to_dense(dot(centered.T, centered))
    # BLAS's symmetric product is slow on few columns, and NumPy always selects it for X'X.
    product = np.concatenate([dot(half, centered) for half in np.split(centered.T, [p // 2])])
    return (product + product.T) / 2
