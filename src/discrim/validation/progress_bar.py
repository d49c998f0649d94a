"""A progress bar on standard error."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress

from discrim.core.runtime.progress import ProgressCallback, progress_reporter


def show_progress(enabled: bool = True) -> AbstractContextManager[object]:
    """Return a context in which progress is shown as a bar, if standard error is a terminal."""
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    return progress_reporter.set(_open_progress_bar if enabled and is_terminal else None)


@contextmanager
def _open_progress_bar(description: str, total: float) -> Iterator[ProgressCallback]:
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total or None)
        yield lambda amount: bar.advance(task, amount)
