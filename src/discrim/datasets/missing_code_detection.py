"""Detection of numbers that probably stand for a missing value, such as 999 or a block of zeros."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray

MAX_BLOCK_VALUES = 2**21
MAX_CODES_PER_SIDE = 4  # Surveys use runs such as 97, 98 and 99.
MIN_MEASUREMENT_LEVELS = 8  # A column with fewer distinct values may be ordinal.
MIN_COUNT_LEVELS = 15  # With fewer levels, -1 next to 0 may be a point on a scale.
MIN_GAP_STEPS = 3  # In steps between neighboring distinct values.
MIN_REMOTE_RANGES = 10  # At this many ranges from the other values, any repeated value is suspect.
TAIL_ROWS = 20
MAX_CENSORING_P_VALUE = 1e-5
MIN_ZERO_DEVIATIONS, MIN_JOINT_ZERO_DEVIATIONS = 3.5, 2.5  # Standard deviations from the median to 0.
MIN_JOINT_COLUMNS = 3
MIN_ZERO_OVERLAP = 0.9  # The Jaccard index of two columns' zero rows.
MAX_EXTENDED_SETS = 20
NORMAL_90_PERCENT_WIDTH = 3.29

_NINES = [10**digits - offset for digits in range(1, 11) for offset in (1, 2, 3)]
_REPEATED_DIGITS = [int(digit * length) for digit in "678" for length in range(2, 7)]
_FRACTIONS = [float(f"{'9' * length}.{'9' * decimals}") for length in range(1, 8) for decimals in range(1, 5)]
_POSITIVE_CODES = np.array([*_NINES, *_REPEATED_DIGITS, *_FRACTIONS, *np.float32(_FRACTIONS).tolist()])
CONVENTIONAL_CODES = np.r_[_POSITIVE_CODES, -_POSITIVE_CODES, -np.arange(1, 7), -100, -200, -1000]

type CodesByColumn = dict[int, list[float]]


def find_suspected_codes(matrix: FloatArray, columns: IndexArray) -> CodesByColumn:
    """Return the suspected codes among the `columns` of an (n, p) matrix, in which NaN is a declared missing value."""
    codes: CodesByColumn = {}
    zero_columns: list[tuple[int, bool, bool]] = []
    if len(matrix) <= 2:
        return codes
    has_extreme, has_zeros = _screen_columns(matrix)
    for indices, block in _copy_column_blocks(matrix, columns[has_extreme[columns]]):
        block.sort()
        for row in np.flatnonzero(_screen_extremes(block)):
            if found := _find_extreme_codes(block[row]):
                codes[int(indices[row])] = found
    for indices, block in _copy_column_blocks(matrix, columns[has_zeros[columns]]):
        for row in np.flatnonzero(np.isin(indices, list(codes))):
            block[row, np.isin(block[row], codes[int(indices[row])])] = np.nan
        zero_columns += _assess_zeros(block, indices)
    for column in _select_zero_columns(matrix, zero_columns):
        codes.setdefault(column, []).append(0.0)
    _add_single_occurrences(matrix, columns, codes)
    return dict(sorted(codes.items()))


def _screen_columns(matrix: FloatArray) -> tuple[BoolArray, BoolArray]:
    """Return the mask of the columns with a conventional or repeated extreme, and of those with repeated zeros."""
    low, high = np.fmin.reduce(matrix), np.fmax.reduce(matrix)
    is_low_repeated, is_high_repeated, has_zeros = ((matrix == values).sum(axis=0) > 1 for values in (low, high, 0))
    is_conventional = np.isin(low, CONVENTIONAL_CODES) | np.isin(high, CONVENTIONAL_CODES)
    return is_conventional | (is_low_repeated & (low != 0)) | is_high_repeated, has_zeros


def _copy_column_blocks(matrix: FloatArray, columns: IndexArray) -> Iterator[tuple[IndexArray, FloatArray]]:
    """Yield slices of `columns`, each with a copy of its values that has one contiguous row per column."""
    block_size = max(MAX_BLOCK_VALUES // len(matrix), 1)
    for start in range(0, len(columns), block_size):
        indices = columns[start : start + block_size]
        yield indices, np.ascontiguousarray(matrix.T[indices])


def _screen_extremes(block: FloatArray) -> BoolArray:
    """Return the mask of the sorted rows of `block` that can have a nonzero code at either end."""
    low, high, steps = block[:, 0], np.fmax.reduce(block, axis=1), np.diff(block)
    max_step, is_step = np.fmax.reduce(steps, axis=1), steps > 0
    min_step = steps.min(axis=1, where=is_step, initial=np.inf)
    has_gap = (max_step > MIN_GAP_STEPS * min_step) | ((low < 0) & (is_step.sum(axis=1) >= MIN_MEASUREMENT_LEVELS))
    is_conventional = np.isin(low, CONVENTIONAL_CODES) | np.isin(high, CONVENTIONAL_CODES)
    is_repeated = ((block[:, 1] == low) & (low != 0)) | ((block == high[:, None]).sum(axis=1) > 1)
    return np.asarray(has_gap & (is_conventional | (is_repeated & (max_step > (high - low) / 3))))


def _find_extreme_codes(sorted_values: FloatArray) -> list[float]:
    """Remove codes from both ends of one column until none is left, and return them."""
    values, codes = sorted_values[~np.isnan(sorted_values)], list[float]()
    while found := _find_upper_codes(values, 1) or _find_upper_codes(-values[::-1], -1):
        codes += found
        values = values[~np.isin(values, found)]
    return sorted(codes)


def _find_upper_codes(values: FloatArray, sign: int) -> list[float]:
    """Return the codes at the upper end of the ascending `values`, which are the column times `sign`."""
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf))
    levels = values[starts]
    is_conventional = np.isin(sign * levels[-MAX_CODES_PER_SIDE:], CONVENTIONAL_CODES)
    for depth in range(1, min(MAX_CODES_PER_SIDE, len(levels) - 2) + 1):
        others, other_levels, code = values[: starts[-depth]], levels[:-depth], levels[-depth]
        count, gap = len(values) - len(others), code - others[-1]
        if count <= depth or code == 0:
            continue
        if is_conventional[-depth:].all():
            is_only_negative = sign < 0 and others[-1] <= 0 < code and count <= len(others)
            min_levels = MIN_MEASUREMENT_LEVELS if gap > 1 else MIN_COUNT_LEVELS
            # A run of codes must be compact, or else a real 9 would be removed together with 99.
            is_run = levels[-1] - code <= max(gap, depth - 1)
            is_count = sign > 0 and code < 10 and others[0] == 0  # Overdispersed counts reach 9 by chance.
            is_suspect = (
                is_run
                and not is_count
                and (
                    (is_only_negative and len(other_levels) >= min_levels)
                    or _is_isolated(others, other_levels, gap, count)
                )
            )
        else:
            is_remote = gap > MIN_REMOTE_RANGES * (others[-1] - others[0])
            is_suspect = depth == 1 and is_remote and len(other_levels) >= MIN_COUNT_LEVELS and 2 < count <= len(others)
        if is_suspect:
            return [sign * float(level) for level in levels[-depth:]]
    return []


def _is_isolated(values: FloatArray, levels: FloatArray, gap: float, count: int) -> bool:
    """Return whether `count` values at `gap` above the ascending `values` are too far away to be top-coded.

    In an exponential tail, the spacing below the i-th largest value, times i, is exponential with a constant scale.
    That also holds for the spacing below a limit at which `count` values are censored, which gives an F test.
    """
    steps = np.diff(levels)
    step = np.median(steps) if len(levels) >= MIN_MEASUREMENT_LEVELS else max(np.median(steps), steps[-1])
    spacings = np.diff(values[-TAIL_ROWS - 1 :])[::-1]
    total_spacing = spacings @ (count + 1 + np.arange(len(spacings)))
    p_value = (total_spacing / (total_spacing + count * gap)) ** len(spacings)
    half_range = values[-1] - values[len(values) // 2]
    return bool(gap > max(MIN_GAP_STEPS * step, half_range / 5) and p_value < MAX_CENSORING_P_VALUE)


def _assess_zeros(block: FloatArray, indices: IndexArray) -> list[tuple[int, bool, bool]]:
    """Return (column, is suspect alone, is suspect in a set) for each measurement with zeros in `block`."""
    zero_counts = (block == 0).sum(axis=1)
    rows = np.flatnonzero((zero_counts > 1) & (zero_counts < block.shape[1] - 2))
    values, zero_counts = block[rows], zero_counts[rows]
    values[values == 0] = np.nan
    values.sort()
    counts, level_counts = (~np.isnan(values)).sum(axis=1), (np.diff(values) > 0).sum(axis=1) + 1
    ranks = np.rint(np.outer(np.maximum(counts - 1, 0), [0, 0.05, 0.5, 0.95, 1])).astype(np.intp)
    low, lower_quantile, median, upper_quantile, high = np.take_along_axis(values, ranks, axis=1).T
    deviation, gap = (upper_quantile - lower_quantile) / NORMAL_90_PERCENT_WIDTH, np.maximum(low, -high)
    is_integer = ~(values > np.floor(values)).any(axis=1)
    is_poisson = is_integer & (np.abs(deviation - np.sqrt(np.abs(median))) < 0.25 * np.sqrt(np.abs(median)))
    is_measurement = level_counts >= MIN_MEASUREMENT_LEVELS
    is_plausible = is_measurement & ~is_poisson & (deviation > 0)
    is_isolated = is_plausible & (np.abs(median) > MIN_ZERO_DEVIATIONS * deviation) & (gap > deviation)
    is_remote = (level_counts > 2) & (gap > MIN_REMOTE_RANGES * (high - low))
    is_suspect = (is_isolated & (zero_counts <= counts)) | is_remote
    is_signed = (lower_quantile < 0) & (upper_quantile > 0) & ~is_integer & (zero_counts <= counts)
    is_far = (np.abs(median) > MIN_JOINT_ZERO_DEVIATIONS * deviation) & (gap > 0)
    is_jointly_suspect = is_plausible & (is_signed | is_far)
    kept = is_measurement | is_suspect
    return list(zip(indices[rows][kept].tolist(), is_suspect[kept], is_jointly_suspect[kept], strict=True))


def _select_zero_columns(matrix: FloatArray, candidates: list[tuple[int, bool, bool]]) -> list[int]:
    """Return the `candidates` whose zeros are suspect alone or in a set, or are in the same rows as such zeros."""
    if not any(is_suspect or is_jointly_suspect for _, is_suspect, is_jointly_suspect in candidates):
        return []
    sets = defaultdict[bytes, list[tuple[int, bool, bool]]](list)
    for candidate in candidates:
        sets[np.packbits(matrix[:, candidate[0]] == 0).tobytes()].append(candidate)
    patterns = np.array([np.frombuffer(pattern, np.uint8) for pattern in sets])
    sizes, is_selected = np.bitwise_count(patterns).sum(axis=1), np.zeros(len(sets), dtype=bool)
    for index, members in enumerate(sets.values()):
        _, suspect_count, joint_count = np.sum(members, axis=0)
        is_set = joint_count >= max(MIN_JOINT_COLUMNS, len(members) / 2) and sizes[index] > 2
        is_selected[index] = suspect_count > 0 or is_set
    # A column can also have a few real zeros, or be missing where the rest of its set is 0.
    for index in sorted(np.flatnonzero(is_selected).tolist(), key=lambda index: sizes[index])[-MAX_EXTENDED_SETS:]:
        shared_counts = np.bitwise_count(patterns & patterns[index]).sum(axis=1)
        is_selected |= shared_counts >= MIN_ZERO_OVERLAP * (sizes + sizes[index] - shared_counts)
    return [member[0] for members, keep in zip(sets.values(), is_selected, strict=True) if keep for member in members]


def _add_single_occurrences(matrix: FloatArray, columns: IndexArray, codes: CodesByColumn) -> None:
    """Add each column in which a code of another column lies remote from all the other values, even if only once."""
    known_codes = {code for column_codes in codes.values() for code in column_codes}
    for code in sorted(known_codes.intersection(CONVENTIONAL_CODES.tolist()), key=abs, reverse=True):
        for column in columns[(matrix == code).any(axis=0)[columns]].tolist():
            values = matrix[:, column]
            others = values[~np.isin(values, [code, *codes.get(column, ())]) & ~np.isnan(values)]
            is_new = code not in codes.get(column, ()) and len(others) > 0
            if is_new and 0 < MIN_REMOTE_RANGES * np.ptp(others) < np.abs(others - code).min():
                codes.setdefault(column, []).append(code)
