"""Progress reporting for long computations. It is disabled unless `progress_reporter` is set."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

type ProgressCallback = Callable[[float], object]
type ProgressReporter = Callable[[str, float], AbstractContextManager[ProgressCallback]]

progress_reporter: ContextVar[ProgressReporter | None] = ContextVar("progress_reporter", default=None)


@contextmanager
def track_progress(description: str, total: float) -> Iterator[ProgressCallback]:
    """Yield a thread-safe callback that takes an increment of completed work. Nested calls are not reported."""
    if (reporter := progress_reporter.get()) is None:
        yield lambda increment: None
    else:
        with progress_reporter.set(None), reporter(description, total) as callback:
            yield callback
