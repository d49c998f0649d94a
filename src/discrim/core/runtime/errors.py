"""The errors and warnings that discrim raises."""

import errno
import re

# Failed allocations as pandas, Arrow, `threading` and the dynamic loader report them.
ALLOCATION_FAILURE_PATTERN = re.compile(
    r"C error: out of memory|std::bad_alloc|can't start new thread|Failed to launch worker thread|failed to map segment"
)


class DiscrimError(Exception):
    """The base class of every error that discrim raises deliberately."""


class InputError(DiscrimError, ValueError):
    """The data or a parameter is invalid. The message names the cause."""


class NonFiniteError(InputError):
    """The features contain NaN or infinity."""


class InputTypeError(InputError, TypeError):
    """A value has a type that cannot be converted to a number."""


class UnavailableError(InputError, AttributeError):
    """A method or attribute is unavailable for these parameters or moments."""


class TooLargeError(InputError, MemoryError):
    """The computation would need more memory than the process may use."""


class AssumptionWarning(UserWarning):
    """A rule was fitted, but the data may violate its assumptions."""


class PrivacyWarning(UserWarning):
    """A saved model contains training rows."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation, which not every library raises as MemoryError."""
    has_memory_type = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
    return has_memory_type or bool(ALLOCATION_FAILURE_PATTERN.search(str(error)))
