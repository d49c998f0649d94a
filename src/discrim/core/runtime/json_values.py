"""Conversion of results to the types of strict JSON."""

import math
from typing import Any

import numpy as np


def convert_to_json_value(value: Any) -> Any:
    """Convert `value` recursively to built-in types, with None for NaN and infinity."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub" and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json_value(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
