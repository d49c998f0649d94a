"""The settings of each rule, and tables of what the robust, sparse and mixture rules learned."""

from typing import Any

import numpy as np
import pandas as pd

from discrim.analysis.candidates import Candidate, Candidates
from discrim.analysis.table import Table
from discrim.core.runtime.arrays import IndexArray
from discrim.models.access import get_fitted_model

TABLE_KEYS_BY_MODEL = {
    "robust": ("robust_outliers",),
    "sparse": ("selected_columns",),
    "mixture": ("subclasses", "subclass_means"),
}
SETTING_ATTRIBUTES = {
    "shrinkage": "shrinkage_",
    "pooling": "pooling_",
    "gamma": "gamma_",
    "penalty": "penalty_",
    "selected": "selected_",
    "support_fraction": "support_fraction",
    "n_subclasses": "n_subclasses_",
    "covariance": "covariance_type_",
    "rank": "rank_",
}


def get_model_settings(model: Any) -> dict[str, Any]:
    """Return the settings that a fitted model uses, whether they were specified or tuned."""
    settings = {key: getattr(model, name) for key, name in SETTING_ATTRIBUTES.items() if hasattr(model, name)}
    shrinkage = get_fitted_model(model).fit.shrinkage
    return ({"shrinkage": shrinkage} if shrinkage else {}) | settings


def build_model_tables(candidates: Candidates, name: str, row_numbers: IndexArray) -> dict[str, Table]:
    """Return the tables of the compared rules, those of the recommended rule `name` first.

    `row_numbers` number the analyzed rows.
    """
    tables = {}
    for key in sorted(candidates.fitted, key=lambda key: key != name):
        model = candidates.fitted[key].model
        if key == "robust":
            tables["robust_outliers"] = _build_outlier_table(candidates.fitted[key], row_numbers)
        elif key == "sparse":
            tables["selected_columns"] = _build_selection_table(model)
        elif key == "mixture":
            tables |= {"subclasses": _build_subclass_table(model), "subclass_means": _build_subclass_mean_table(model)}
    return tables


def _build_outlier_table(candidate: Candidate, row_numbers: IndexArray) -> Table:
    title, model, data = "Outliers of the robust rule", candidate.model, candidate.training.data
    indices = np.flatnonzero(model.outlier_mask_)
    if len(data) < len(row_numbers):
        count = f"{len(indices):,} in a sample of {len(data):,} rows"
        return Table(title, None, f"It found {count}. Use --model robust to fit all the rows and list them.")
    if not len(indices):
        return Table(title, None, "It found no row far outside its class.")
    outliers = data.select_rows(indices)
    columns = {
        "actual": data.classes[outliers.codes],
        "predicted": model.predict(outliers.rows),
        "mahalanobis_sq": model.mahalanobis(outliers.rows)[np.arange(len(indices)), outliers.codes],
    }
    frame = pd.DataFrame(columns, pd.Index(row_numbers[indices], name="row"))
    note = (
        f"{len(indices):,} of {len(data):,} rows, the farthest from its actual class first. They and some borderline "
        "rows do not enter the rule's means and covariances, but they count in its error rate. "
        "Check them against your records."
    )
    if model.covariance_type_ == "pooled":
        note += " Distances use the pooled covariance, so they can be small for outliers of a compact class."
    return Table(title, frame.sort_values("mahalanobis_sq", ascending=False, kind="stable"), note)


def _build_selection_table(model: Any) -> Table:
    names, frequencies = model.selected_.tolist(), model.selection_frequency_
    frame = pd.DataFrame({"frequency": [frequencies[name] for name in names]}, pd.Index(names, name="column"))
    note = (
        f"The rule reads {len(names):,} of {len(model.encoding_.output_names):,} columns. The frequency is the "
        "percentage of its tuning folds that also chose the column. A low one marks a column that others could replace."
    )
    if other_count := len(frequencies) - len(names):
        note += f" Some folds chose {other_count:,} other column{'s' * (other_count > 1)}."
    frame = frame.sort_values("frequency", ascending=False, kind="stable")
    return Table("Columns chosen by the sparse rule", frame, note)


def _list_subclasses(model: Any) -> list[tuple[Any, int]]:
    """Return the class label and the number, from 1, of every subclass."""
    counts = zip(model.classes_.tolist(), model.n_subclasses_.tolist(), strict=True)
    return [(label, number) for label, count in counts for number in range(1, count + 1)]


def _build_subclass_table(model: Any) -> Table:
    shares = np.concatenate(model.mixing_weights_)
    sizes = shares * np.repeat(get_fitted_model(model).fit.class_weights, model.n_subclasses_)
    index = pd.MultiIndex.from_tuples(_list_subclasses(model), names=["class", "subclass"])
    note = (
        "The share is of the class. A row can belong partly to several subclasses, so their sizes are not whole. "
        "A subclass may be a real subgroup, or only part of a skewed class."
    )
    return Table("Subclasses of the mixture rule", pd.DataFrame({"share": shares, "size": sizes}, index), note)


def _build_subclass_mean_table(model: Any) -> Table:
    columns = pd.Index([f"{label} ({number})" for label, number in _list_subclasses(model)], name="subclass")
    index = pd.Index(model.encoding_.output_names, name="feature")
    frame = pd.DataFrame(np.vstack(model.subclass_means_).T, index, columns)
    return Table("Subclass means", frame, "Each heading is a class, with the number of its subclass.")
