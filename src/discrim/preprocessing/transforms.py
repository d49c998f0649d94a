"""Transforms of numeric columns, as frozen records with closed formulas. A missing value (NaN) stays missing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from discrim.core.runtime.arrays import BoolArray, FloatArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import format_labels
from discrim.preprocessing.encoding import ColumnEncoding

TRANSFORM_SYNTAX = "none, auto, log:COLS, sqrt:COLS or clr:COLS, with COLS separated by commas"
DOMAIN_ADVICE = (
    "log and clr need values above 0, and sqrt values of at least 0. "
    "Correct the value, declare it as missing, or use the transform 'auto'."
)


@dataclass(frozen=True, slots=True)
class NamedTransform:
    """A textbook formula that replaces each of `columns`.

    ======  ==============================================  ===============
    `name`  Formula                                         Domain
    ======  ==============================================  ===============
    log     ln(x)                                           x > 0
    sqrt    sqrt(x)                                         x >= 0
    clr     ln(x) - (sum of ln over `columns`) / count      every part > 0
    ======  ==============================================  ===============

    One missing part makes all the outputs of clr missing, since each of them depends on every part.
    """

    name: str
    columns: tuple[str, ...]

    @property
    def is_composition(self) -> bool:
        return self.name == "clr"

    def find_invalid_values(self, values: FloatArray) -> BoolArray:
        return values < 0 if self.name == "sqrt" else values <= 0

    def apply(self, values: FloatArray) -> FloatArray:
        """Transform (n, len(columns)) values. A value outside the domain gives a result that is not finite."""
        with np.errstate(divide="ignore", invalid="ignore"):
            result = np.sqrt(values) if self.name == "sqrt" else np.log(values)
            return result - result.mean(axis=1, keepdims=True) if self.is_composition else result


@dataclass(frozen=True, slots=True)
class LearnedTransform:
    """A strictly increasing transform of each of `columns`, defined for every real x.

    With f = sqrt if `name` is "sqrt", and f = ln otherwise, and the column's knot and offset::

        y = f(offset) + sign(x - knot) * (f(offset + abs(x - knot)) - f(offset))

    The knot is at the short-tailed end of the training values, and the curve is point-symmetric about it.
    For "log" and "sqrt" the offset equals the knot, so y = f(x) for x >= knot. "shifted log" has another offset,
    and "reflected log" has its knot at the upper end.
    """

    name: str
    columns: tuple[str, ...]
    knots: tuple[float, ...]
    offsets: tuple[float, ...]  # Positive, or 0 for sqrt.

    @property
    def is_composition(self) -> bool:
        return False

    def find_invalid_values(self, values: FloatArray) -> BoolArray:
        return np.zeros(values.shape, dtype=bool)

    def apply(self, values: FloatArray) -> FloatArray:
        """Transform (n, len(columns)) values."""
        function, offsets = np.sqrt if self.name == "sqrt" else np.log, np.array(self.offsets)
        differences, knot_outputs = values - np.array(self.knots), function(offsets)
        result: FloatArray = np.abs(differences)
        result += offsets
        function(result, out=result)
        result -= knot_outputs
        np.copysign(result, differences, out=result)
        result += knot_outputs
        return result


type Transform = NamedTransform | LearnedTransform


def parse_transforms(
    transform: str | Sequence[str], columns: Sequence[ColumnEncoding]
) -> tuple[tuple[NamedTransform, ...], bool]:
    """Return the transforms that `transform` names, and whether it includes "auto" for the other columns."""
    entries = list(transform) if isinstance(transform, list | tuple) else [transform]
    if not all(isinstance(entry, str) for entry in entries):
        raise InputError(f"transform must be {TRANSFORM_SYNTAX}, or a list of those, got {transform!r}.")
    if "none" in entries and set(entries) != {"none"}:
        raise InputError(f"transform 'none' cannot be combined with another, got {transform!r}.")
    columns_by_name = {column.name: column for column in columns}
    named = tuple(_parse_entry(str(entry), columns_by_name) for entry in entries if entry not in ("none", "auto"))
    counts = Counter(name for step in named for name in step.columns)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"transform names these columns more than once: {format_labels(repeated)}.")
    return named, "auto" in entries


def _parse_entry(entry: str, columns: dict[str, ColumnEncoding]) -> NamedTransform:
    name, _, column_list = entry.partition(":")
    if name not in ("log", "sqrt", "clr") or not column_list:
        raise InputError(f"transform must be {TRANSFORM_SYNTAX}, got {entry!r}.")
    names, fields = list[str](), column_list.split(",")
    max_field_count = 1 + max(key.count(",") for key in columns)
    while fields:  # A column's name may contain commas, so the longest match is taken.
        counts = range(min(len(fields), max_field_count), 1, -1)
        count = next((count for count in counts if ",".join(fields[:count]).strip() in columns), 1)
        text, fields = ",".join(fields[:count]), fields[count:]
        names.append(text if text in columns else text.strip())
    if unknown := [column for column in names if column not in columns]:
        raise InputError(
            f"transform {entry!r} names {format_labels(unknown)}, but the feature columns are "
            f"{format_labels(list(columns))}."
        )
    if categorical := [column for column in names if columns[column].categories is not None]:
        raise InputError(
            f"transform {entry!r} needs numeric columns, but got categorical {format_labels(categorical)}."
        )
    if name == "clr" and len(names) < 2:
        raise InputError(f"transform {entry!r} needs at least 2 columns: the parts of one composition.")
    return NamedTransform(name, tuple(names))
