"""Conversion of a data frame to typed columns with readable headings.

A column key that this module does not list gets a heading from its words, and a cell type from its values.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from discrim.report.content.blocks import CellType, Column

INTERCEPT_LABEL = "(constant)"
HEADINGS = {
    "feature": "Column",
    "true": "True class",
    "proportional_chance": "Proportional chance (%)",
    "cv_error": "Error",
    "low": "95% lower",
    "high": "95% upper",
    "expected_cost": "Cost a case",
    "training_errors": "Training rows wrong",
    "wilks": "Wilks' lambda",
    "f_df2": "df2 of F",
    "f_p": "p of F",
    "rao_f": "Rao's F",
    "rao_df1": "df1",
    "rao_df2": "df2",
    "rao_p": "p of F",
    "bartlett_chi2": "Bartlett's chi-square",
    "bartlett_df": "df",
    "bartlett_p": "p of chi-square",
    "mahalanobis_sq": "Squared distance",
    "distance_sq": "As chi-square",
    "p_value": "p",
    "canonical_distance_sq": "Canonical squared distance",
    "canonical_p_value": "Canonical p",
    "p_holm": "p (Holm)",
}
WORDS = {"sd": "SD", "f": "F", "m": "M", "chi2": "chi-square", "auc": "AUC"}
STATISTIC_SYMBOLS = {"p", "z", "n", "df", "df1", "df2"}  # They are never capitalized.
RATE_KEYS = {"cv_error", "low", "high", "balanced_error", "training_error", "share", "cumulative_share", "prior"}
RATE_KEYS |= {"frequency"}
TEXT_KEYS = {"actual", "predicted"}  # They hold class labels, which can be numbers.
P_VALUE_PATTERN = re.compile(r"(\w+_)?p(_value|_holm|_adjusted)?")
DECIMALS_BY_PATTERN = {
    re.compile(r"(\w+_)?(f|chi2|z|m)|\w+_sq"): 2,
    re.compile(r"(\w+_)?(df\d?|percent)|percent_\w+|proportional_chance|size"): 1,
    re.compile(r"(\w+_)?(correlation|probability|kappa)"): 3,
}
# The values of these tables have no unit, so they align on a fixed number of decimals.
DECIMALS_BY_TABLE = {
    "within_correlations": 2,
    "standardized_coefficients": 3,
    "structure": 3,
    "centroids": 3,
    "distances": 2,
    "casewise": 2,
}


def build_label_columns(frame: pd.DataFrame) -> list[Column]:
    """Return one column for each level of the index. A default index gives none."""
    if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None:
        return []
    columns = []
    for level, name in enumerate(frame.index.names):
        labels = frame.index.get_level_values(level)
        heading = "" if name is None else format_heading(str(name))
        if name == "row" and labels.dtype.kind == "i":
            columns.append(Column(heading, CellType.INTEGER, labels.tolist()))
        elif name == "statistic":
            columns.append(Column(heading, CellType.TEXT, [_format_statistic_name(str(key)) for key in labels]))
        else:
            columns.append(Column(heading, CellType.TEXT, list(map(str, labels))))
    return columns


def build_value_columns(
    frame: pd.DataFrame, names: set[Any], table_key: str = "", headings: Mapping[str, str] = frozendict()
) -> list[Column]:
    """Return the columns of `frame`. Keys in `names` come from the data, and `headings` overrides other headings."""
    columns = []
    for key, values in frame.items():
        parts = key if isinstance(key, tuple) else (key,)
        words = [str(part) if part in names else headings.get(part) or format_heading(str(part)) for part in parts]
        # A column of names takes its cell type from the enclosing level, or else from the table.
        type_key = next((str(part) for part in reversed(parts) if part not in names and part != ""), table_key)
        type_key = type_key.partition(": ")[0]
        columns.append(_build_column(": ".join(filter(None, words)), values, type_key, table_key))
    return columns


def find_name_keys(frame: pd.DataFrame) -> set[Any]:
    """Return the column keys that are names of classes or input columns, which are displayed verbatim."""
    keys = frame.columns.get_level_values(-1)
    if has_intercept_row(frame):
        return set(keys)
    for level, name in enumerate(frame.index.names):
        labels = set(frame.index.get_level_values(level)) if len(frame.index.unique(level)) <= len(keys) else set()
        is_square = labels == set(keys)
        if is_square or (name != "feature" and len(labels) > 1 and labels <= set(keys)):
            return labels
    return set(keys) if keys.name is not None else set()


def has_intercept_row(frame: pd.DataFrame) -> bool:
    return len(frame) > 0 and frame.index[-1] == INTERCEPT_LABEL


def format_heading(key: str) -> str:
    """Return the heading for a snake_case key, which may be followed by ": " and a name. Other keys are unchanged."""
    prefix, separator, name = key.partition(": ")
    if prefix in HEADINGS or not re.fullmatch("[a-z][a-z0-9_]*", prefix):
        return HEADINGS.get(prefix, prefix) + separator + name
    words = [WORDS.get(word, word) for word in prefix.split("_")]
    if words[0] not in STATISTIC_SYMBOLS:
        words[0] = words[0][:1].upper() + words[0][1:]
    return " ".join(words) + separator + name


def _format_statistic_name(key: str) -> str:
    return "Hotelling-Lawley" if key == "hotelling_lawley" else format_heading(key)


def _build_column(heading: str, values: pd.Series, key: str, table_key: str) -> Column:
    values = values.infer_objects()
    if key in TEXT_KEYS or values.dtype.kind not in "biuf":
        return Column(heading, CellType.TEXT, ["" if value is None else str(value) for value in values.tolist()])
    if values.dtype.kind == "b":
        return Column(heading, CellType.TEXT, ["yes" if value else "no" for value in values.tolist()])
    numbers = values.to_numpy(float, na_value=np.nan)
    finite = numbers[np.isfinite(numbers)]
    if P_VALUE_PATTERN.fullmatch(key):
        return Column(heading, CellType.P_VALUE, numbers.tolist())
    if key in RATE_KEYS or key.endswith("_rate"):
        return Column(heading, CellType.RATE, numbers.tolist())
    decimals = next((count for pattern, count in DECIMALS_BY_PATTERN.items() if pattern.fullmatch(key)), None)
    if key == "expected_cost" and finite.any():  # Costs share a unit, so the least has three significant digits.
        decimals = max(2 - int(np.floor(np.log10(np.abs(finite[finite != 0]).min()))), 1)
    is_count = values.dtype.kind != "f" or "df" in key or (decimals is None and table_key not in DECIMALS_BY_TABLE)
    if is_count and (finite == finite.round()).all() and (np.abs(finite) < 1e15).all():
        return Column(heading, CellType.INTEGER, numbers.tolist())
    return Column(heading, CellType.NUMBER, numbers.tolist(), decimals or DECIMALS_BY_TABLE.get(table_key))
