"""Stores deployed policies as numbered files. The highest number is the active policy.

A rollback only removes a file, so it works on a full disk.
"""

import logging
from pathlib import Path

from wingline.errors import InputError
from wingline.files import remove_file
from wingline.planning.policy import Policy, load_policy

log = logging.getLogger(__name__)

MAX_STORED_POLICIES = 16


class PolicyStore:
    """A stack, with the latest last. If `directory` is None, it is only in memory."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._stack: list[tuple[Policy, Path | None]] = []
        for file in self._list_files()[-MAX_STORED_POLICIES:]:
            try:
                self._stack.append((load_policy(file), file))
            except InputError as error:
                log.warning("ignoring a deployed policy: %s", error)

    @property
    def policies(self) -> list[Policy]:
        return [policy for policy, _ in self._stack]

    def push(self, policy: Policy) -> None:
        """Add `policy`. If it cannot be saved, the stack is unchanged."""
        file = None
        if self._directory:
            number = max((int(path.stem) for path in self._list_files()), default=0) + 1
            policy.save(file := self._directory / f"{number:06}.safetensors")
        self._stack = [*self._stack, (policy, file)][-MAX_STORED_POLICIES:]
        for old_file in self._list_files()[:-MAX_STORED_POLICIES]:
            remove_file(old_file)

    def pop(self) -> None:
        if file := self._stack[-1][1]:
            remove_file(file)
        self._stack = self._stack[:-1]

    def clear(self) -> None:
        while self._stack:
            self.pop()

    def _list_files(self) -> list[Path]:
        return sorted(self._directory.glob(f"{'[0-9]' * 6}.safetensors")) if self._directory else []
