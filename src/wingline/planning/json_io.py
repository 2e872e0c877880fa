"""JSON parsing for scenes, plans and maps."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import jiter

from wingline.errors import InputError
from wingline.files import decode_text


def parse_json(content: bytes, source_name: object) -> object:
    """Parse `content`. Reject duplicate keys, since a second `obstacles` would hide the first."""
    try:
        text = decode_text(content, errors="strict")
        return jiter.from_json(text.encode(), catch_duplicate_keys=True)
    except ValueError as error:
        raise InputError(f"{source_name} is not valid JSON: {error!s:.200}") from error


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the collector: a document has no cycles, and scanning it outlasts parsing it."""
    if not gc.isenabled():  # The caller that disabled it, in any thread, enables it again.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
