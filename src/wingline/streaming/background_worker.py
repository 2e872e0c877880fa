"""A worker thread for per-frame tasks that must not block the live stream."""

import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

log = logging.getLogger(__name__)


class BackgroundWorker[T]:
    """Passes items to `handler` in order, on its own thread. `close` drains the queue."""

    def __init__(self, name: str, handler: Callable[[T], object], max_queue_size: int) -> None:
        self._queue = queue.Queue[T](max_queue_size)
        self._thread = threading.Thread(target=self._run, args=[handler], name=name, daemon=True)
        self._thread.start()

    def submit(self, item: T) -> bool:
        """Enqueue `item`, or return False if the queue is full. A closed worker discards it."""
        try:
            with suppress(queue.ShutDown):
                self._queue.put_nowait(item)
        except queue.Full:
            return False
        return True

    @property
    def is_empty(self) -> bool:
        return self._queue.empty()

    def close(self) -> None:
        self._queue.shutdown()
        self._thread.join()

    def _run(self, handler: Callable[[T], object]) -> None:
        last_error = ""
        while True:
            try:
                handler(self._queue.get())
            except queue.ShutDown:
                return
            except Exception as error:  # One invalid frame must not terminate the thread.
                if repr(error) != last_error:
                    log.warning("%s failed on a frame: %r", self._thread.name, error)
                last_error = repr(error)
