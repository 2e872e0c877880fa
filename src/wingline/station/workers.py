"""Background threads for blocking work, so that the event loop never blocks."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from PyQt5.QtCore import QObject, pyqtSignal

from wingline.client.base import GrpcClient
from wingline.errors import WinglineError

RETRY_DELAY_S = 1.0
SUSPENDED = math.inf
_THREAD_NAME = "station"
_log = logging.getLogger(__name__)


def format_error(error: BaseException) -> str:
    if isinstance(error, WinglineError):
        return str(error)
    _log.debug("unexpected exception", exc_info=error)
    return f"{type(error).__name__}: {error}"


def wait_for_threads(timeout_s: float = 1.0) -> None:
    """Join closed workers' threads. `timeout_s` limits only watchers, which a link can block."""
    deadline_s = time.monotonic() + timeout_s
    for thread in threading.enumerate():
        if thread.name.startswith(_THREAD_NAME):
            thread.join(max(deadline_s - time.monotonic(), 0) if thread.daemon else None)


class TaskWorker(QObject):
    """Runs tasks in order on one thread, and delivers each result on the event loop."""

    _finished = pyqtSignal(object, object)

    def __init__(self, on_error: Callable[[str], object]) -> None:
        super().__init__()
        self.pending_count = 0
        self._on_error = on_error
        self._executor = ThreadPoolExecutor(1, _THREAD_NAME)
        self._is_closed = False
        self._finished.connect(self._deliver_result)

    def submit[T](
        self,
        task: Callable[[], T],
        on_success: Callable[[T], object] = lambda result: None,
        on_error: Callable[[str], object] | None = None,
    ) -> None:
        def run_task() -> None:
            try:
                self._finished.emit(on_success, task())
            except Exception as error:
                self._finished.emit(on_error or self._on_error, format_error(error))

        if not self._is_closed:
            self.pending_count += 1
            self._executor.submit(run_task)

    def close(self) -> None:
        """Let queued tasks, such as a save, finish, but drop their callbacks."""
        self._is_closed = True
        self._executor.shutdown(wait=False)

    def wait_until_idle(self) -> None:
        """Block until the tasks of a closed worker have finished."""
        self._executor.shutdown()

    def _deliver_result(self, callback: Callable[[Any], object], result: object) -> None:
        self.pending_count -= 1
        if not self._is_closed:
            callback(result)


class StreamWatcher[T]:
    """Holds the latest value of a stream, which it reopens whenever it ends or fails."""

    def __init__(
        self,
        open_stream: Callable[[], Iterable[T]],
        restart_delay_s: float = RETRY_DELAY_S,
        history_length: int = 0,
    ) -> None:
        self.value: T | None = None
        """None while the service does not respond."""
        self.error_message = "connecting"
        self.history: deque[tuple[float, T]] = deque(maxlen=history_length)
        self._restart_delay_s, self._is_closed = restart_delay_s, False
        self._wake = threading.Event()
        threading.Thread(
            name=_THREAD_NAME, target=self._watch_stream, args=(open_stream,), daemon=True
        ).start()

    @classmethod
    def create_poller(
        cls, fetch: Callable[[], T], period_s: float = 1.0, history_length: int = 0
    ) -> StreamWatcher[T]:
        return cls(lambda: [fetch()], period_s, history_length)

    def set_restart_delay(self, delay_s: float) -> None:
        """A shorter delay takes effect at once. `SUSPENDED` closes the stream."""
        is_shorter, self._restart_delay_s = delay_s < self._restart_delay_s, delay_s
        if is_shorter:
            self._wake.set()

    def close(self) -> None:
        self._is_closed = True
        self._wake.set()

    def _watch_stream(self, open_stream: Callable[[], Iterable[T]]) -> None:
        while not self._is_closed:
            if self._restart_delay_s == SUSPENDED:
                self.value, self.error_message = None, "connecting"
                self._wake.wait()
            else:
                self._read_stream(open_stream)
                if (delay_s := self._restart_delay_s) != SUSPENDED:
                    self._wake.wait(delay_s)
            self._wake.clear()

    def _read_stream(self, open_stream: Callable[[], Iterable[T]]) -> None:
        try:
            for value in open_stream():
                self.value, self.error_message = value, ""
                self.history.append((time.monotonic(), value))
                if self._is_closed or self._restart_delay_s == SUSPENDED:
                    return
        except Exception as error:  # The station must reconnect after any error.
            self.value, self.error_message = None, format_error(error)


class ClientCache:
    """A thread-safe cache of one client for each service and address."""

    def __init__(self) -> None:
        self._clients: dict[object, Any] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def get_client[Client: GrpcClient](
        self, factory: Callable[[str], Client], address: str
    ) -> Client:
        with self._lock:
            if self._is_closed:
                raise WinglineError(f"the connection to {address} is closed")
            if (factory, address) not in self._clients:
                self._clients[factory, address] = factory(address)
            return self._clients[factory, address]

    def close(self) -> None:
        """Close every client, which cancels its calls in progress."""
        with self._lock:
            self._is_closed = True
        for client in self._clients.values():
            client.close()
