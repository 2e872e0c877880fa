"""A single-value channel: the writer never blocks, and readers skip to the latest value."""

import threading
from collections.abc import Callable, Iterator

_POLL_INTERVAL_S = 0.2


class LatestValue[T]:
    def __init__(self) -> None:
        self.value: T | None = None
        self._changed = threading.Condition()

    def put(self, item: T) -> None:
        with self._changed:
            self.value = item
            self._changed.notify_all()

    def iter_updates(
        self, is_active: Callable[[], bool], last_seen: T | None = None
    ) -> Iterator[T]:
        """Yield the latest value after `last_seen` whenever it changes, while `is_active()`."""
        while is_active():
            with self._changed:
                if self.value is last_seen:
                    self._changed.wait(_POLL_INTERVAL_S)
                item = self.value
            if item is not None and item is not last_seen:
                yield (last_seen := item)
