"""Read files within size limits, write them atomically, and locate the XDG directories."""

import errno
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs.unix import Unix

from wingline.errors import InputError, WinglineError

StrPath = str | os.PathLike[str]

_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_XDG_DIRECTORIES = Unix("wingline")  # The documented paths apply on every operating system.


def read_bytes(path: StrPath, limit_mb: int) -> bytes:
    """Return the file's content. Raise `InputError` if it is unreadable or over `limit_mb`."""
    limit_bytes = limit_mb * 2**20
    try:
        with Path(path).open("rb") as file:
            content = file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > limit_bytes:
        raise InputError(f"{path} is over the limit of {limit_mb} MB")
    return content


def decode_text(content: bytes, errors: str = "replace") -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    return content.decode(json.detect_encoding(content), errors)


@contextmanager
def write_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces `path` if the block succeeds."""
    if Path(path).is_dir():
        raise InputError(f"cannot write {path}: it is a directory")
    with _convert_no_space_errors(path):
        if Path(path).exists() and not Path(path).is_file():
            yield Path(path)  # A device or pipe, such as /dev/stdout, must not be replaced.
            return
        target = Path(path).resolve()
        temp_path = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            temp_path.touch()
        except OSError as error:
            raise _build_write_error(path, error) from error
        try:
            yield temp_path
            # Without fsync, a power failure could leave an empty file under the new name.
            with temp_path.open("ab") as file:
                os.fsync(file.fileno())
            temp_path.replace(target)
        finally:
            temp_path.unlink(missing_ok=True)
    _sync_directory(target.parent)


def remove_file(path: Path) -> None:
    """Remove a file, if it exists, so that the removal survives a power failure."""
    try:
        if path.exists():
            path.unlink()
            _sync_directory(path.parent)
    except OSError as error:
        raise WinglineError(f"cannot remove {path}: {error.strerror}") from error


@contextmanager
def _convert_no_space_errors(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _NO_SPACE_ERRNOS:
            raise _build_write_error(path, error) from error
        raise


def _build_write_error(path: StrPath, error: OSError) -> WinglineError:
    error_type = WinglineError if error.errno in _NO_SPACE_ERRNOS else InputError
    return error_type(f"cannot write {path}: {error.strerror}")


def _sync_directory(directory: Path) -> None:
    with suppress(OSError):  # Some file systems do not support it, and the change has been made.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def lock_directory(directory: Path, busy_message: str | None = None) -> Iterator[None]:
    """Hold an exclusive flock on `directory`, which is also released if the process is killed.

    If it is already locked, raise `InputError(busy_message)` or, without a message, wait.
    """
    import fcntl  # Clients never lock, and also run on Windows, which has no fcntl.

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy_message else 0))
        except BlockingIOError:
            raise InputError(busy_message) from None
        yield
    finally:
        os.close(descriptor)


def get_data_directory(name: str) -> Path:
    """Return `$XDG_DATA_HOME/wingline/NAME`, for persistent data, without creating it."""
    return _XDG_DIRECTORIES.user_data_path / name


def get_cache_directory(name: str) -> Path:
    """Return `$XDG_CACHE_HOME/wingline/NAME`, for data that can be rebuilt or downloaded again."""
    return _XDG_DIRECTORIES.user_cache_path / name


def get_config_directory() -> Path:
    """Return `$XDG_CONFIG_HOME/wingline`, without creating it."""
    return _XDG_DIRECTORIES.user_config_path
