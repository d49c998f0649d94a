"""The log of the standard normal distribution function, which the array API standard lacks."""

import math
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from discrim.core.runtime.backend import create_index_range, get_namespace

NODE_SPACING, NODE_COUNT = 0.5, 13  # The quadrature error is about exp(-(pi / NODE_SPACING)^2), or 1e-17.


def compute_log_normal_cdf(z: Any) -> Any:
    """Return log Phi(z), on the device of `z`."""
    if (xp := get_namespace(z)) is np:
        return log_ndtr(z)
    # exp(x^2) erfc(x) is the integral of (2x / pi) exp(-t^2) / (t^2 + x^2) over t > 0.
    # The midpoint rule gives it, after a correction for the pole at t = ix.
    x, pole_limit = xp.clip(xp.abs(z), max=1e150) / math.sqrt(2), math.pi / NODE_SPACING
    squared_nodes = ((xp.astype(create_index_range(z, NODE_COUNT), z.dtype) + 0.5) * NODE_SPACING) ** 2
    integral = xp.sum(xp.exp(-squared_nodes) / (squared_nodes + x[..., None] ** 2), axis=-1) * (2 * x / pole_limit)
    bounded = xp.clip(x, max=pole_limit)
    correction = xp.where(x < pole_limit, 2 * xp.exp(bounded**2) / (1 + xp.exp(2 * pole_limit * bounded)), 0.0)
    log_tail = xp.log((integral + correction) / 2) - x**2
    return xp.where(z < 0, log_tail, xp.log1p(-xp.exp(log_tail)))
