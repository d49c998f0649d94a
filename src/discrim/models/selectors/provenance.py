"""What a selector's `fit_transform` passes to the next step of a pipeline, besides the selected columns.

A pipeline passes only the returned array or table, which cannot carry extra data without changing its type.
The record is therefore looked up by the identity of that object, and is discarded with it.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import IndexArray

type SelectionRule = Callable[[ClassMoments], IndexArray]  # Gives the selected columns, in any order.


@dataclass(frozen=True, slots=True, eq=False)
class SelectionProvenance:
    input_rows: FeatureMatrix  # With all the columns. It refers to the caller's array.
    columns: IndexArray  # Sorted.
    select_columns: SelectionRule


_PROVENANCE_BY_ID: dict[int, SelectionProvenance] = {}


def register_provenance(output: Any, provenance: SelectionProvenance) -> None:
    _PROVENANCE_BY_ID[id(output)] = provenance
    weakref.finalize(output, _PROVENANCE_BY_ID.pop, id(output), None)


def find_provenance(X: Any) -> SelectionProvenance | None:
    return _PROVENANCE_BY_ID.get(id(X))
