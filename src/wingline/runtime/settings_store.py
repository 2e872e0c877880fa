"""Stores a service's live settings across a crash of the service, of Redis, or of both."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from google.protobuf import json_format
from google.protobuf.message import Message

from wingline.errors import InputError, WinglineError
from wingline.files import get_data_directory, read_bytes, remove_file, write_atomically
from wingline.settings import StrictModel, convert_validation_errors
from wingline.transport.bus import MessageBus

log = logging.getLogger(__name__)

_WRITE_TIMEOUT_S = 1.0


class _SettingsFile(StrictModel):
    format_version: Literal[1]
    settings: dict[str, Any]


class SettingsStore[M: Message]:
    """Stores on the bus, and in a file for power failures. An error in either is only logged."""

    def __init__(self, message_type: type[M], bus: MessageBus, file: Path | None) -> None:
        self._message_type, self._bus, self._file = message_type, bus, file
        self._writer = ThreadPoolExecutor(1, "settings")

    def load_settings(self) -> M | None:
        """Load from the file, or else from the bus. Call it once, at start-up."""
        if not self._file or not os.path.exists(self._file):  # noqa: PTH110 (Path's may raise.)
            return self._bus.load_settings(self._message_type)
        try:
            with convert_validation_errors(self._file):
                stored = _SettingsFile.model_validate_json(read_bytes(self._file, limit_mb=1))
            return json_format.ParseDict(stored.settings, self._message_type())
        except (InputError, json_format.ParseError) as error:
            log.warning("ignoring corrupt live settings: %s", str(error).partition("\n")[0])
            return self._bus.load_settings(self._message_type)

    def save_settings(self, settings: M) -> None:
        self._bus.save_settings(settings)
        if self._file:
            values = json_format.MessageToDict(settings, preserving_proto_field_name=True)
            # A busy disk takes seconds to sync, and the caller's RPC must not time out.
            wait([self._writer.submit(self._write_file, self._file, values)], _WRITE_TIMEOUT_S)

    def close(self) -> None:
        self._writer.shutdown(cancel_futures=True)
        self._remove_file()

    def _write_file(self, file: Path, values: dict[str, Any]) -> None:
        try:
            with write_atomically(file) as temp_path:
                temp_path.chmod(0o600)  # A camera's URL may hold a password.
                stored = _SettingsFile(format_version=1, settings=values)
                temp_path.write_text(stored.model_dump_json(indent=1), "utf-8")
        except (WinglineError, OSError) as error:
            log.warning("the live settings will not survive a power failure: %s", error)
            self._remove_file()  # It is stale, and would take precedence over the bus.

    def _remove_file(self) -> None:
        if self._file:
            with suppress(WinglineError):
                remove_file(self._file)


@contextmanager
def open_settings_store[M: Message](
    message_type: type[M], bus: MessageBus, service: str, port: int
) -> Iterator[SettingsStore[M]]:
    """Yield a store, and remove its file on a clean exit, so that the next run uses its options.

    The file name includes `port`, which distinguishes two systems on one machine.
    """
    file = get_data_directory("settings") / f"{service}-{port}.json" if port else None
    yield (store := SettingsStore(message_type, bus, file))
    store.close()
