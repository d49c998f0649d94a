"""Whether class moments determine Gaussian parameters, and messages for when they do not."""

import numpy as np

from discrim.core.covariance.taper import CLASS_DOF_PER_COLUMN, POOLED_DOF_PER_COLUMN
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import Array, BoolArray, FloatArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import format_label, format_labels, format_list


def is_estimable(moments: ClassMoments) -> bool:
    statistics = moments.weight_statistics
    return int(np.count_nonzero(statistics.total_weights)) > 1 and statistics.pooled_dof > 1e-9


def require_two_classes(classes: Array, class_weights: FloatArray) -> None:
    if not class_weights.any():
        raise InputError("Every sample weight is zero, so there is nothing to fit.")
    if np.count_nonzero(class_weights) == 1:
        raise InputError(
            f"The data hold only one class, {format_label(classes[class_weights.argmax()])}"
            f"{' with any weight' * (len(classes) > 1)}. At least two are required."
        )


def require_estimable(moments: ClassMoments) -> None:
    if is_estimable(moments):
        return
    statistics = moments.weight_statistics
    require_two_classes(moments.classes, statistics.total_weights)
    cause = "There is only one row in every class"
    if statistics.fractional_row_count and statistics.row_counts.max() > 1:
        cause = f"The weights are so uneven that they amount to {moments.counts.sum():.3g} rows"
    raise InputError(
        f"{cause}, so the within-class covariance cannot be estimated. "
        "Check that the labels are classes and not identifiers, or add rows."
    )


def describe_singular_fallback(moments: ClassMoments, singular_classes: Array, shrinkage: float, target: str) -> str:
    """Explain unrequested shrinkage. Without `singular_classes`, the pooled covariance was singular."""
    cause = (
        _describe_singular_classes(singular_classes)
        if len(singular_classes)
        else f"There are too few distinct rows ({moments.distinct_row_count:,} at most, in "
        f"{np.count_nonzero(moments.counts)} classes) for {moments.n_features:,} columns"
    )
    return (
        f"{cause}. The classical rule does not exist, so the covariance was shrunk by "
        f"{shrinkage:.3g} toward its {target} target. Set shrinkage to choose the amount."
    )


def describe_taper(dof: float, rank: int, shrinkage: float, target: str) -> str:
    return (
        f"There are few rows for {rank:,} independent columns (n - k = {dof:,.6g}, under {POOLED_DOF_PER_COLUMN} for "
        f"each), so the covariance was shrunk by {shrinkage:.3g} toward its {target} target. "
        "Set shrinkage to choose the amount, or to 0 for none."
    )


def describe_borrowing(moments: ClassMoments, class_pooling: FloatArray, is_singular: BoolArray, rank: int) -> str:
    """Name the classes of a quadratic rule that borrow from the pooled covariance, with the causes and weights."""
    borrows, causes = (class_pooling > 0) & (moments.weight_statistics.total_weights > 0), []
    if (borrows & is_singular).any():
        causes.append(_describe_singular_classes(moments.classes[borrows & is_singular]))
    if (borrows & ~is_singular).any():
        causes.append(
            f"There are few rows for {rank:,} independent columns (n - 1 under {CLASS_DOF_PER_COLUMN} for each) "
            f"in class {format_labels(moments.classes[borrows & ~is_singular])}"
        )
    if (class_pooling == 1).all():
        return f"{'. '.join(causes)}. Every class therefore uses the pooled covariance, which gives the linear rule."
    pairs = zip(moments.classes[borrows], class_pooling[borrows], strict=True)
    weights = format_list([f"{pooling:.3g} in class {format_label(label)}" for label, pooling in pairs])
    return f"{'. '.join(causes)}. The pooled covariance was therefore blended in, with a weight of {weights}."


def _describe_singular_classes(classes: Array) -> str:
    return (
        f"The covariance of class {format_labels(classes)} is singular: it has too few "
        "distinct rows, or a column or a sum of columns does not vary within it"
    )
