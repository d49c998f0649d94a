"""Validation of estimator parameters, which scikit-learn's convention defers until `fit`."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from discrim.core.runtime.errors import InputError


def validate_fraction(name: str, value: Any, keywords: tuple[str | None, ...]) -> Any:
    """Return a number in [0, 1] as a float, or one of `keywords` unchanged."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1:
        return float(value)
    return _validate_keyword(name, value, keywords, "a number in [0, 1]")


def validate_count(name: str, value: Any, keywords: tuple[str | None, ...] = (), minimum: int = 1) -> Any:
    """Return an integer >= `minimum` as an int, or one of `keywords` unchanged."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum:
        return int(value)
    return _validate_keyword(name, value, keywords, f"an integer of at least {minimum}")


def validate_choice(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if isinstance(value, str | bool | np.bool_) and value in choices:
        return value
    raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}.")


def _validate_keyword(name: str, value: Any, keywords: tuple[str | None, ...], numeric_range: str) -> Any:
    if (value is None or isinstance(value, str)) and value in keywords:
        return value
    raise InputError(f"{name} must be {', or '.join([numeric_range, *map(repr, keywords)])}, got {value!r}.")


def create_random_generator(random_state: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        message = f"random_state must be None, a non-negative integer or a NumPy generator, got {random_state!r}."
        raise InputError(message) from error
