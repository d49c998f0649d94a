"""Findings (diagnostics about a fit), and the formatting of labels and columns in messages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from discrim.core.runtime.arrays import Array

type Severity = Literal["info", "warning", "critical"]

MAX_LISTED_ITEMS = 12


@dataclass(frozen=True, slots=True)
class Finding:
    """A stable code, a severity, and a text that gives the supporting statistic and advice."""

    code: str
    severity: Severity
    text: str


def format_list(items: Sequence[str]) -> str:
    """Join `items` with commas, truncating after `MAX_LISTED_ITEMS`."""
    formatted, omitted_count = ", ".join(items[:MAX_LISTED_ITEMS]), len(items) - MAX_LISTED_ITEMS
    return f"{formatted} and {omitted_count:,} more" if omitted_count > 0 else formatted


def format_label(label: Any) -> str:
    """Return the repr of `label`, converting a NumPy scalar to its Python type first."""
    return repr(label.item() if isinstance(label, np.generic) else label)


def format_labels(labels: Iterable[Any]) -> str:
    return format_list([format_label(label) for label in labels])


def format_columns(columns: Iterable[Any], names: Array | None) -> str:
    """List `columns` by name or, if `names` is None, by zero-based index."""
    formatted = [str(index) if names is None else format_label(names[index]) for index in columns]
    return ("column " if len(formatted) == 1 else "columns ") + format_list(formatted)


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that input text cannot inject terminal control sequences."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
