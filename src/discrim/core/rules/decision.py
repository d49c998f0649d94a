"""Priors and costs, which convert the scores of a fitted rule into decisions."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from discrim.core.covariance.known_parameters import validate_finite_array
from discrim.core.data.labels import find_class_indices
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.core.runtime.backend import copy_to_device, get_device_constant, get_namespace
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import format_label, format_labels

TIE_TOLERANCE = 1e-10  # Expected costs within this relative difference are tied, since rounding could reorder them.


@dataclass(frozen=True, eq=False)
class Decision:
    priors: FloatArray  # (k,), summing to 1
    specified_costs: FloatArray | None = None  # (k, k) by [true][predicted]
    has_specified_priors: bool = False

    @classmethod
    def from_settings(cls, priors: Any, costs: Any, classes: Array, class_weights: FloatArray) -> Decision:
        """Validate the user's `priors` and `costs`. A class with zero weight gets a prior of 0."""
        weights = class_weights if priors is None else _parse_priors(priors, classes) * (class_weights > 0)
        if priors is not None and not weights.any():
            raise InputError(f"priors give no probability to any class that has rows, got {priors!r}.")
        return cls(weights / weights.sum(), None if costs is None else _parse_costs(costs, classes), priors is not None)

    @property
    def costs(self) -> FloatArray:
        return 1 - np.eye(len(self.priors)) if self.specified_costs is None else self.specified_costs

    @property
    def regrets(self) -> FloatArray:
        """(k, k) costs minus the cost of the correct decision, by [true][predicted]."""
        return self.costs - self.costs.diagonal()[:, None]

    @cached_property
    def log_priors(self) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.log(self.priors)

    @cached_property
    def log_cost_weighted_priors(self) -> FloatArray | None:
        """The bias that makes the top score the minimum-cost decision, if miss costs depend only on the true class."""
        if self.specified_costs is None:
            return self.log_priors
        k = len(self.priors)
        miss_costs = self.costs[~np.eye(k, dtype=bool)].reshape(k, k - 1)
        weighted_priors = (miss_costs[:, 0] - self.costs.diagonal()) * self.priors
        if (miss_costs != miss_costs[:, :1]).any() or weighted_priors.min() < 0 or not weighted_priors.any():
            return None
        with np.errstate(divide="ignore"):
            return np.log(weighted_priors)

    @property
    def log_miss_regrets(self) -> FloatArray:
        """(k,) terms that `log_cost_weighted_priors`, which must exist, adds to the log posteriors."""
        assert self.log_cost_weighted_priors is not None
        return self.log_cost_weighted_priors - np.where(self.priors > 0, self.log_priors, 0)

    def find_minimum_cost_classes(self, proba: Any) -> Any:
        """Return a (k, m) mask of the decisions with minimum expected cost, for (k, m) probabilities."""
        expected_costs = get_device_constant(proba, self.costs).T @ proba
        expected_costs += copy_to_device(proba, np.where(self.priors > 0, 0, np.inf)[:, None])
        return expected_costs <= get_namespace(proba).min(expected_costs, axis=0) * (1 + TIE_TOLERANCE)

    def choose_classes(self, log_proba: FloatArray) -> IndexArray:
        """Return the index of the first class with minimum expected cost, for (k, m) log posteriors."""
        if self.log_cost_weighted_priors is None:
            return np.asarray(find_first_true(self.find_minimum_cost_classes(np.exp(log_proba))), np.intp)
        scores = log_proba if self.specified_costs is None else log_proba + self.log_miss_regrets[:, None]
        return np.asarray(find_first_true(scores >= scores.max(axis=0) - TIE_TOLERANCE), np.intp)


def find_first_true(mask: Any) -> Any:
    """Return ``mask.argmax(axis=0)`` in any integer dtype. It avoids argmax, which is slow on a short axis."""
    xp, k = get_namespace(mask), mask.shape[0]
    if xp is np and mask.shape[1] < 256:
        return mask.argmax(axis=0)
    ranks = copy_to_device(
        mask, np.arange(k, 0, -1, dtype=np.uint8 if k < 2**8 else np.int16 if k < 2**15 else np.int32)[:, None]
    )
    indicators = mask.view(np.uint8) if xp is np else xp.astype(mask, ranks.dtype)
    return k - xp.max(indicators * ranks, axis=0)


def _as_label_mapping(setting: Any) -> Mapping[Any, Any] | None:
    """Return a mapping, or a pandas Series indexed by label, as a mapping. Return None for other types."""
    if hasattr(setting, "loc") and setting.ndim == 1:
        return dict(setting.to_dict())
    return setting if isinstance(setting, Mapping) else None


def _is_default_index(axis: Any) -> bool:
    """Return whether a pandas index is 0, 1, ... by default. Labels such as 2, 1, 0 can be a RangeIndex too."""
    return type(axis).__name__ == "RangeIndex" and list(axis) == list(range(len(axis)))


def _validate_nonnegative(values: Any, name: str) -> FloatArray:
    array = validate_finite_array(values, name)
    if (array < 0).any():
        raise InputError(f"{name} must not be negative, got {array.min():g}.")
    return array


def _parse_priors(setting: Any, classes: Array) -> FloatArray:
    if isinstance(setting, str):
        if setting != "equal":
            raise InputError(f"priors must be None, 'equal', a mapping or a sequence, got {format_label(setting)}.")
        return np.ones(len(classes))
    mapping = _as_label_mapping(setting)
    if mapping is not None and not _is_default_index(getattr(setting, "index", None)):
        indices = find_class_indices(mapping, classes, "priors")
        if len(indices) < len(classes):
            raise InputError(f"priors must name every class, but omit {format_labels(np.delete(classes, indices))}.")
        return _validate_nonnegative(list(mapping.values()), "priors")[indices.argsort()]
    priors = _validate_nonnegative(setting, "priors")
    if priors.shape != classes.shape:
        raise InputError(f"priors has {priors.size} values for {len(classes)} classes: {format_labels(classes)}.")
    return priors


def _parse_costs(setting: Any, classes: Array) -> FloatArray:
    k, mapping = len(classes), _as_label_mapping(setting)
    costs = _validate_nonnegative(setting if mapping is None else list(mapping.values()), "costs")
    if mapping is not None:
        if costs.ndim != 1:
            raise InputError(f"A costs mapping must have one number per label, got {dict(mapping)!r}.")
        miss_costs = np.ones(k)
        miss_costs[find_class_indices(mapping, classes, "costs")] = costs
        costs = miss_costs[:, None] * (1 - np.eye(k))
    elif costs.shape != (k, k):
        raise InputError(
            f"costs must be a mapping or a {k} x {k} matrix [true][predicted] for the "
            f"classes {format_labels(classes)}, but its shape is {costs.shape}."
        )
    elif hasattr(setting, "loc"):
        for dimension, labels in enumerate(setting.axes):
            if not _is_default_index(labels):
                costs = costs.take(find_class_indices(labels, classes, "costs").argsort(), axis=dimension)
    if not costs.any():
        raise InputError("costs are all zero, so no decision is better than another.")
    return costs
