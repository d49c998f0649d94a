"""Why one row of a table cannot be used."""

from dataclasses import dataclass
from enum import Enum


class RowErrorKind(Enum):
    """Each value is the template of the error's description."""

    MISSING = "no value in column {column!r}"
    INFINITE = "an infinite value in column {column!r}"
    UNSEEN_CATEGORY = "the unseen category {value} in column {column!r}"
    NOT_NUMERIC = "{value} in column {column!r}, which is not a number"
    OUTSIDE_DOMAIN = "the value {value} in column {column!r}, outside the domain of {expected}"
    FIELD_COUNT = "{value} where the header has {expected}"
    TRUNCATED = "{value} at the end of the file, for {expected}"


@dataclass(frozen=True, slots=True)
class RowError:
    kind: RowErrorKind
    column: str = ""
    value: str = ""  # Formatted for display, as `expected` is.
    expected: str = ""

    def __str__(self) -> str:
        return self.kind.value.format(column=self.column, value=self.value, expected=self.expected)


type RowErrors = dict[int, RowError]  # By row index.
