"""Class means and scatters from rows, with extra passes where precision requires them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from discrim.core.data.class_aggregation import (
    build_indicator_matrix,
    split_rows_by_class,
    sum_device_rows_by_class,
    sum_rows_by_class,
)
from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.data.labeled_data import LabeledData
from discrim.core.linalg.factorization import MIN_EIGENVALUE_RATIO, compute_eigen_factor
from discrim.core.linalg.scatter import FactoredScatter, GramScatter, Scatter, add_scatters, require_gram_memory
from discrim.core.linalg.scatter_factor import FactorBlock, ScatterFactor
from discrim.core.moments.block_sums import SumsRequest, compute_centered_sums
from discrim.core.moments.centering import center_sparse_rows
from discrim.core.runtime.arrays import (
    MAX_SAFE_MAGNITUDE,
    MIN_SAFE_MAGNITUDE,
    BoolArray,
    FloatArray,
    IndexArray,
    invert_or_zero,
)
from discrim.core.runtime.backend import copy_to_device, copy_to_host, get_namespace
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import format_columns
from discrim.core.runtime.memory import require_memory
from discrim.core.runtime.threads import parallel_map

MIN_REFERENCE_ROWS = 512
MAX_REFERENCE_DISTANCE = 4.0  # Standard deviations from the mean. Beyond it, cancellation forces another pass.
MAX_ESTIMATED_DISTANCE = 3.0  # The same limit with a safety margin, for distances estimated from a subsample.
MAX_RECENTERING_PASSES = 4
MAX_COLUMN_NORM = 1e308


@dataclass(slots=True, eq=False)
class MeansAndScatters:
    """A mean is reference point + offset. The two terms retain digits that their sum would lose."""

    reference_points: FloatArray
    mean_offsets: FloatArray
    scatters: dict[int, Scatter]  # By class code, or only the pooled scatter at key 0.


def compute_means_and_scatters(data: LabeledData, stats: ClassWeightStatistics, by_class: bool) -> MeansAndScatters:
    """Return the class means, and the per-class scatters or the pooled scatter."""
    k, p = len(data.classes), data.rows.shape[1]
    row_counts = stats.row_counts.tolist()
    if by_class:
        gram_groups = [code for code in range(k) if row_counts[code] > p]
        wide_classes = [code for code in range(k) if row_counts[code] <= p]
    elif sum(row_counts) - np.count_nonzero(row_counts) >= p:
        gram_groups, wide_classes = [0], []
    else:
        gram_groups, wide_classes = [], list(range(k))
    with np.errstate(all="ignore"):  # Non-finite values propagate to the results, which are checked.
        if gram_groups:
            require_gram_memory(p, len(gram_groups))
            result = _compute_gram_scatters(data, stats, by_class, gram_groups)
        else:
            result = MeansAndScatters(np.zeros((k, p)), np.zeros((k, p)), {})
        if wide_classes:
            _add_factored_scatters(result, data.copy_labels_to_host(), stats, wide_classes)
    if wide_classes and not by_class:
        result.scatters = {0: add_scatters(list(result.scatters.values()))}
    if data.weights is not None and sum(row_counts) < len(data):
        data.rows.require_finite()  # The sums may have skipped zero-weight rows.
    return result


def compute_rounding_norms(
    means: FloatArray, weights: FloatArray, rounding_error: FloatArray | float, by_class: bool
) -> FloatArray:
    """Return the column norms that rounding error alone would produce: (k, p) if `by_class`, else (1, p)."""
    norms = np.abs(means) * (rounding_error * np.sqrt(weights)[:, None])
    return norms if by_class else np.hypot.reduce(norms, keepdims=True)


def _compute_gram_scatters(
    data: LabeledData, stats: ClassWeightStatistics, by_class: bool, groups: list[int]
) -> MeansAndScatters:
    weights = stats.total_weights
    request = SumsRequest(_estimate_reference_points(data, weights, by_class), by_class, groups)
    offsets, matrices = _run_pass(data, weights, request)
    if not _is_in_safe_range(request.reference_points + offsets, matrices):
        data.rows.require_finite()
        request = SumsRequest(np.zeros(offsets.shape), by_class, groups, _compute_scales(data.copy_labels_to_host()))
        offsets, matrices = _run_pass(data, weights, request)
    for _ in range(MAX_RECENTERING_PASSES):
        if (is_distant := _find_distant_references(request, offsets, matrices, weights)) is None:
            break
        request = replace(request, reference_points=request.reference_points + offsets * is_distant)
        offsets, matrices = _run_pass(data, weights, request)
    scales = 1.0 if request.column_scales is None else request.column_scales
    result = MeansAndScatters(request.reference_points * scales, offsets * scales, {})
    means = result.reference_points + result.mean_offsets
    rounding_norms = compute_rounding_norms(means, weights, data.rows.rounding_error, by_class)

    def build_gram(group: int) -> tuple[GramScatter, bool]:
        gram = GramScatter.from_matrix(matrices.pop(group), scales)
        if request.column_scales is not None:
            _require_no_overflow(gram.column_norms, data)
        gram = gram.zero_constant_columns(rounding_norms[group])
        return gram, gram.well_conditioned_inverse_factor is None

    grams = dict(zip(groups, parallel_map(build_gram, groups, len(groups) * means.shape[1] ** 3), strict=True))
    result.scatters = {group: gram for group, (gram, _) in grams.items()}
    if ill_conditioned := {group: gram for group, (gram, needs_refinement) in grams.items() if needs_refinement}:
        request = replace(request, reference_points=request.reference_points + offsets)
        result.scatters |= _refine_grams(data, request, ill_conditioned)
    return result


def _estimate_reference_points(data: LabeledData, class_weights: FloatArray, by_class: bool) -> FloatArray:
    """Estimate the class means from evenly spaced rows."""
    k, p = len(data.classes), data.rows.shape[1]
    if data.rows.is_sparse:
        return np.zeros((k, p))
    step = len(data) // max(MIN_REFERENCE_ROWS, 32 * k) | 1  # Odd, in case the labels alternate.
    subsample = data if step == 1 else data.select_native_rows(slice(None, None, step))
    if data.rows.is_on_device:
        return _estimate_device_reference_points(subsample, by_class)
    weights = class_weights if step == 1 else subsample.sum_class_weights()
    rows = subsample.rows.read_dense()
    means: FloatArray = sum_rows_by_class(rows, build_indicator_matrix(subsample.codes, k), subsample.weights)
    means *= invert_or_zero(weights)[:, None]
    return means


def _estimate_device_reference_points(subsample: LabeledData, by_class: bool) -> FloatArray:
    """One reference point for all classes saves a third of the time of a pass, and no centering saves half."""
    rows, k = subsample.rows.read_native(slice(None)), len(subsample.classes)
    xp, host_labels = get_namespace(rows), subsample.copy_labels_to_host()
    row_weights, class_weights = host_labels.get_row_weights(), host_labels.sum_class_weights()
    codes, class_fractions = (
        copy_to_device(rows, subsample.codes),
        invert_or_zero(class_weights)[host_labels.codes] * row_weights,
    )
    means = sum_device_rows_by_class(rows, codes, k, copy_to_device(rows, class_fractions))
    if not by_class and class_weights.any():
        fractions, row_means = copy_to_device(rows, row_weights / row_weights.sum()), xp.take(means, codes, axis=0)
        max_squared_distances = MAX_ESTIMATED_DISTANCE**2 * (fractions @ xp.square(rows - row_means))
        for candidate in (xp.zeros_like(means[0, :]), fractions @ row_means):
            if xp.all(fractions @ xp.square(row_means - candidate) <= max_squared_distances):
                return np.asarray(np.tile(copy_to_host(candidate), (k, 1)))
    return np.asarray(copy_to_host(means))


def _run_pass(data: LabeledData, weights: FloatArray, request: SumsRequest) -> tuple[FloatArray, dict[int, FloatArray]]:
    """Return the class means minus their reference points, and the groups' scatter matrices about the means."""
    sums = compute_centered_sums(data, request)
    offsets = sums.totals * invert_or_zero(weights)[:, None]
    for group in sums.products:
        group_classes = slice(group, group + 1) if request.by_class else slice(None)
        sums.products[group] -= sums.totals[group_classes].T @ offsets[group_classes]
    return offsets, sums.products


def _is_in_safe_range(means: FloatArray, matrices: dict[int, FloatArray]) -> bool:
    sums_of_squares = sum(matrix.diagonal() for matrix in matrices.values())
    magnitudes = np.sqrt(np.abs(sums_of_squares)) + np.abs(means).max(axis=0)
    if not magnitudes.max() < MAX_SAFE_MAGNITUDE:
        return False
    return bool(magnitudes.min() > MIN_SAFE_MAGNITUDE or not magnitudes[magnitudes <= MIN_SAFE_MAGNITUDE].any())


def _require_no_overflow(column_norms: FloatArray, data: LabeledData) -> None:
    if len(columns := np.flatnonzero(~(np.abs(column_norms) < MAX_COLUMN_NORM))):
        raise InputError(
            f"The values in {format_columns(columns, data.rows.names)} are so large that their "
            "sums overflow. Divide them by a constant, which changes no prediction."
        )


def _compute_scales(data: LabeledData) -> FloatArray:
    """Return a power of two near the largest magnitude of every column, so that dividing by it is exact."""
    maxima = np.zeros(data.rows.shape[1])
    for block in data.rows.split_into_blocks():
        magnitudes = np.abs(data.rows.read_dense(block))
        magnitudes = magnitudes if data.weights is None else magnitudes[data.weights[block] > 0]
        maxima = np.maximum(maxima, magnitudes.max(axis=0, initial=0))
    return np.asarray(np.ldexp(0.5, np.frexp(maxima)[1]))


def _find_distant_references(
    request: SumsRequest, offsets: FloatArray, matrices: dict[int, FloatArray], weights: FloatArray
) -> BoolArray | None:
    """Return a mask of the reference coordinates beyond MAX_REFERENCE_DISTANCE, or None if there are none."""
    squared_offsets = offsets * offsets * weights[:, None]
    if request.by_class:
        sums_of_squares = np.full(offsets.shape, np.inf)
        for code, matrix in matrices.items():
            sums_of_squares[code] = matrix.diagonal()
    else:
        squared_offsets, sums_of_squares = squared_offsets.sum(axis=0), matrices[0].diagonal()
    is_distant: BoolArray = squared_offsets > MAX_REFERENCE_DISTANCE**2 * sums_of_squares
    if is_distant.any():
        is_distant = is_distant & (np.abs(offsets) > 1e-13 * np.abs(request.reference_points))
    return is_distant if is_distant.any() else None


def _refine_grams(data: LabeledData, request: SumsRequest, grams: dict[int, GramScatter]) -> dict[int, Scatter]:
    """Recompute from the rows the minor (small-eigenvalue) directions, in which `grams` have lost precision."""
    p, groups = data.rows.shape[1], list(grams)
    scales = 1.0 if request.column_scales is None else request.column_scales

    def split_spectrum(gram: GramScatter) -> tuple[FloatArray, FloatArray, FloatArray]:
        eigenvectors = np.zeros((p, len(columns := gram.varying_columns)))
        eigenvalues, eigenvectors[columns] = np.linalg.eigh(gram.compute_correlation(columns))
        is_minor = eigenvalues < 2 * MIN_EIGENVALUE_RATIO * eigenvalues[-1]
        return eigenvalues[~is_minor], eigenvectors[:, ~is_minor], eigenvectors[:, is_minor]

    spectra = dict(zip(groups, parallel_map(split_spectrum, [*grams.values()], 10 * len(groups) * p**3), strict=True))
    inverse_norms = {group: invert_or_zero(grams[group].column_norms / scales) for group in groups}
    projections = {group: spectra[group][2] * inverse_norms[group][:, None] for group in groups}
    products = compute_centered_sums(data, replace(request, groups=groups, projections=projections)).products
    scatters: dict[int, Scatter] = {}
    for group, (eigenvalues, major_vectors, minor_vectors) in spectra.items():
        cross_terms = (products[group][:, :p] * inverse_norms[group]) @ major_vectors / np.sqrt(eigenvalues)
        minor_block = products[group][:, p:]
        norms = np.sqrt(minor_block.diagonal())
        residual = (minor_block - cross_terms @ cross_terms.T) * invert_or_zero(norms) * invert_or_zero(norms)[:, None]
        major_rows = (major_vectors * np.sqrt(eigenvalues) + minor_vectors @ cross_terms).T
        minor_rows = (compute_eigen_factor(residual) * norms) @ minor_vectors.T
        scatters[group] = FactoredScatter.from_rows(np.vstack([major_rows, minor_rows]) * grams[group].column_norms)
    return scatters


def _add_factored_scatters(
    result: MeansAndScatters, data: LabeledData, stats: ClassWeightStatistics, codes: list[int]
) -> None:
    """Store the centered rows of the classes in `codes`, which have no more rows than columns."""
    n, p = int(stats.row_counts[codes].sum()), data.rows.shape[1]
    required_values = 6 * min(n, p) ** 2 + (0 if data.rows.is_sparse else n * p)
    advice = "Fit on a sample of the rows, or choose fewer columns first."
    require_memory(required_values, f"A fit on {n:,} rows of {p:,} columns", advice)
    class_rows = split_rows_by_class(data.codes, len(data.classes))
    if data.weights is not None:
        class_rows = [indices[data.weights[indices] > 0] for indices in class_rows]
    factor_class = _factor_sparse_class if data.rows.is_sparse else _factor_dense_class

    def add_class(code: int) -> None:
        if len(class_rows[code]) == 0:
            result.scatters[code] = FactoredScatter.from_rows(np.zeros((0, p)))
            return
        reference, offset, scatter = factor_class(data, class_rows[code])
        if not np.isfinite(scatter.column_norms).all() or not np.isfinite(reference).all():
            data.rows.require_finite()
            _require_no_overflow(scatter.column_norms + reference, data)
        rounding_norms = np.abs(reference + offset) * (data.rows.rounding_error * stats.total_weights[code] ** 0.5)
        result.reference_points[code], result.mean_offsets[code] = reference, offset
        result.scatters[code] = scatter.zero_constant_columns(rounding_norms)

    parallel_map(add_class, codes, work=30 * n * p)
    result.scatters = dict(sorted(result.scatters.items()))


def _factor_dense_class(data: LabeledData, row_indices: IndexArray) -> tuple[FloatArray, FloatArray, Scatter]:
    rows, weights = data.rows.read_dense(row_indices), data.get_row_weights(row_indices)
    if len(rows) == 1:
        return rows[0], np.zeros(rows.shape[1]), FactoredScatter.from_rows(rows[:0])
    fractions = weights / weights.sum()
    rows -= (reference := fractions @ rows)
    rows -= (offset := fractions @ rows)
    if data.weights is not None:
        rows *= np.sqrt(weights)[:, None]
    return reference, offset, FactoredScatter.from_rows(rows)


def _factor_sparse_class(data: LabeledData, row_indices: IndexArray) -> tuple[FloatArray, FloatArray, Scatter]:
    rows, weights = data.rows.values[row_indices].astype(np.float64), data.get_row_weights(row_indices)
    fractions = weights / weights.sum()
    # A column that is 0 in half the rows has a mean within one standard deviation of 0.
    reference = np.where(fractions @ (rows != 0) > 0.5, fractions @ rows, 0.0)
    rows = center_sparse_rows(rows, reference[None], 0, None)
    offset = fractions @ rows
    rows = sparse.csr_array(sparse.diags_array(np.sqrt(weights)) @ rows)
    uncentered_norms = np.zeros(rows.shape[1])
    np.hypot.at(uncentered_norms, rows.indices, rows.data)
    relative_offset = np.abs(offset) * np.sqrt(weights.sum()) * invert_or_zero(uncentered_norms)
    norms = uncentered_norms * np.sqrt(np.maximum(1 - relative_offset**2, 0))
    return reference, offset, FactoredScatter(norms, 0.0, ScatterFactor((FactorBlock(rows, 1.0, np.sqrt(fractions)),)))
