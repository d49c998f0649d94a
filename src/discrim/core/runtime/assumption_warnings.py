"""Emit or suppress `AssumptionWarning`, without changing Python's warning filters, which all threads share."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from discrim.core.runtime.errors import AssumptionWarning

# A stream is fitted inside a `functools.cached_property`.
SKIPPED_FILE_PREFIXES = str(Path(__file__).parents[2]), functools.__file__.removesuffix(".py")
_is_suppressed = ContextVar("is_suppressed", default=False)
_shown_messages: set[str] = set()


def warn_assumption(message: str) -> None:
    """Warn once per message, unless a filter of the user's decides.

    Python forgets what it has shown whenever the filters are restored, which scikit-learn does in every fold.
    """
    is_filtered = any(issubclass(AssumptionWarning, entry[2]) and entry[1] is None for entry in warnings.filters)
    if not _is_suppressed.get() and (is_filtered or message not in _shown_messages):
        _shown_messages.add(message)
        warnings.warn(message, AssumptionWarning, skip_file_prefixes=SKIPPED_FILE_PREFIXES)


@contextmanager
def suppress_assumption_warnings() -> Iterator[None]:
    """Disable `warn_assumption` in the current context, for a caller that reports the findings itself."""
    with _is_suppressed.set(True):
        yield
