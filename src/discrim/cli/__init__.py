"""The command line. Heavy imports are lazy throughout, so that --help loads no NumPy."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from cyclopts import App, CycloptsError

from discrim.cli.analyze import analyze
from discrim.cli.console import print_message
from discrim.cli.demo import demo
from discrim.cli.export import export
from discrim.cli.fit import fit
from discrim.cli.monitor import monitor
from discrim.cli.predict import predict
from discrim.core.runtime.errors import DiscrimError, is_out_of_memory
from discrim.validation.progress_bar import show_progress

EXIT_BAD_INPUT, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 2, 130, 141
EXIT_SIGNAL_OFFSET = 128
TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
WRITE_ERROR_NUMBERS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF}

app = App(name="discrim", help="Discriminant analysis that tells you when it is wrong.")
COMMANDS: list[Callable[..., object]] = [demo, analyze, fit, predict, monitor, export]
for index, command in enumerate(COMMANDS):
    app.command(command, sort_key=index)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    atexit.register(gc.freeze)  # Garbage-collecting the libraries' objects at exit takes 0.3 s.
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale's encoding may lack a label's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _exit_on_termination(), warnings.catch_warnings(), show_progress():
            warnings.showwarning = lambda message, *_, **__: print_message(f"warning: {message}")
            status = app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_standard_output()
        return EXIT_BROKEN_PIPE
    except Exception as error:
        if isinstance(error, CycloptsError | DiscrimError) and not isinstance(error, MemoryError):
            message = str(error)
        elif is_out_of_memory(error):
            message = _describe_memory_error(error, arguments)
        elif not isinstance(error, OSError):
            raise
        elif error.errno in WRITE_ERROR_NUMBERS and error.strerror and error.filename is None:
            _discard_standard_output()  # The errors of every other file name that file.
            message = f"Cannot write standard output: {error.strerror}."
        else:
            message = str(error)
        print_message(f"error: {' '.join(message.splitlines())}")
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return status or 0


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Convert `TERMINATION_SIGNALS` to SystemExit, so that context managers delete their temporary files."""

    def raise_system_exit(signal_number: int, _: object) -> None:
        signal.signal(signal_number, signal.SIG_IGN)  # A repeated signal must not interrupt the cleanup.
        raise SystemExit(EXIT_SIGNAL_OFFSET + signal_number)

    with ExitStack() as stack:
        for signal_number in TERMINATION_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(signal_number) == signal.SIG_DFL:  # nohup ignores SIGHUP.
                stack.callback(signal.signal, signal_number, signal.signal(signal_number, raise_system_exit))
        yield


def _discard_standard_output() -> None:
    """Redirect standard output to the null device, so that the flush at exit cannot fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _describe_memory_error(error: Exception, arguments: Sequence[str] | None) -> str:
    """Name the command's input files, which are its positional arguments."""
    error.__traceback__ = None  # Release the arrays that the frames reference.
    _, bound_arguments, _ = app.parse_args(arguments)
    names = ["standard input" if path == "-" else repr(str(path)) for path in bound_arguments.args]
    cause = str(error).rstrip(".") or "an allocation failed"
    return f"Not enough memory to process {', '.join(names) or 'the data'}: {cause}."
