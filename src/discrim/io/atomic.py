"""Atomic file replacement: a failed write leaves the existing file intact."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from discrim.core.runtime.errors import InputError


@contextmanager
def replace_atomically(path: str | os.PathLike[str], private: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds.

    An existing file keeps its permissions, unless `private` restricts them to the owner.
    """
    require_writable(path)
    with translate_write_errors(path):
        if _is_special_file(Path(path)):
            yield Path(path)
            return
        target = Path(path).resolve()
        with _create_temporary_sibling(target, private) as temporary_path:
            if target.exists() and not private:
                shutil.copymode(target, temporary_path)
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise InputError or OSError if `path` cannot be written, so that a command can fail before it computes."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"Cannot write {str(path)!r}: it is a directory.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {str(path)!r}: there is no directory {str(target.parent)!r}.")
    with translate_write_errors(path):
        with suppress(FileNotFoundError):
            target.stat()  # Raises for a name that is too long, and for a symbolic link loop.
            if not os.access(target, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if not _is_special_file(target):
            with _create_temporary_sibling(target.resolve(), private=True) as probe_path:
                probe_path.write_bytes(b"\0")  # A full file system can still create an empty file.


def _is_special_file(path: Path) -> bool:
    """Return whether `path` is a pipe or a device, which cannot be replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def _create_temporary_sibling(target: Path, private: bool) -> Iterator[Path]:
    temporary_path = target.with_name(f".discrim-{secrets.token_hex(8)}")
    try:
        temporary_path.touch(mode=0o600 if private else 0o666, exist_ok=False)
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def translate_write_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name `path` in an OSError, which otherwise names the temporary file or no file."""
    try:
        yield
    except OSError as error:
        named_error = type(error)(f"Cannot write {str(path)!r}: {error.strerror or error}.")
        named_error.errno = error.errno
        raise named_error from error
