"""The meaning of whole-number weights, on which intervals and p-values depend."""

import numpy as np

from discrim.core.data.class_weights import is_fractional
from discrim.core.runtime.arrays import FloatArray
from discrim.core.runtime.errors import InputError

WEIGHT_TYPES = ("frequency", "sampling")
# The core treats weights as relative if any is fractional. This factor makes them so, and keeps their scale.
SAMPLING_WEIGHT_SCALE = 1 - 2**-30


def resolve_weights(
    weights: FloatArray | None, weight_type: str | None, name: str = "sample_weight"
) -> FloatArray | None:
    """Return validated `weights` in the form that the core interprets as `weight_type`. Errors refer to `name`."""
    scale = compute_weight_scale(weights, weight_type, name)
    return weights if weights is None or scale == 1 else weights * scale


def compute_weight_scale(weights: FloatArray | None, weight_type: str | None, name: str = "sample_weight") -> float:
    """Return the factor that `resolve_weights` applies. It depends only on `summarize_weights(weights)`."""
    if weight_type is not None and not (isinstance(weight_type, str) and weight_type in WEIGHT_TYPES):
        raise InputError(f"weight_type must be 'frequency' or 'sampling', got {weight_type!r}.")
    if weights is None:
        return 1.0
    if len(fractional_weights := weights[is_fractional(weights)]):
        if weight_type == "frequency":
            raise InputError(
                f"weight_type='frequency' needs whole numbers, but {name} contains {float(fractional_weights[0])!r}. "
                "Fractional weights are sampling weights: pass weight_type='sampling' (--weight-type sampling)."
            )
        return 1.0
    if weight_type == "frequency" or weights.max(initial=0) <= 1:
        return 1.0
    if weight_type is None:
        raise InputError(
            f"The values of {name} are whole numbers, which have two meanings with different intervals and p-values. "
            "Pass weight_type='frequency' (--weight-type frequency) if a weight of 3 means that the row was observed "
            "3 times. Pass weight_type='sampling' (--weight-type sampling) if each row was observed once and its "
            "weight is the part of the population that it represents, as in a survey."
        )
    return SAMPLING_WEIGHT_SCALE


def summarize_weights(weights: FloatArray) -> FloatArray:
    """Return the maximum and the first fractional weight, so that chunks can be resolved together."""
    return np.append(weights[is_fractional(weights)][:1], weights.max(initial=0))
