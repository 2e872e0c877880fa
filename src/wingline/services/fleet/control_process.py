"""The fleet service's handle on its control process."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Concatenate

from wingline.errors import WinglineError
from wingline.runtime.child_process import POLL_INTERVAL_S, ChildProcess
from wingline.services.fleet.control_channel import (
    CallRequest,
    CallResponse,
    LogMessage,
    StatusUpdate,
)
from wingline.services.fleet.control_loop import ControlLoop, call_method
from wingline.services.fleet.settings import Settings
from wingline.v1.fleet_pb2 import DroneStatus, GimbalAim, GimbalStatus

log = logging.getLogger(__name__)

_CALL_TIMEOUT_S = 4.0
_STATUS_TIMEOUT_S = 3.0
_STOP_TIMEOUT_S = 1.0


class ControlProcess:
    """Runs `ControlLoop` in a process that shares no interpreter lock with gRPC's threads.

    The process exits when this one does. `on_update` is called on the receiving thread.
    """

    def __init__(self, settings: Settings) -> None:
        self.on_update: Callable[[StatusUpdate], object] = lambda update: None
        self._process = ChildProcess(["wingline.services.fleet"])
        self._send_lock, self._call_ids = threading.Lock(), itertools.count(1)
        self._futures: dict[int, Future[Any]] = {0: (startup := Future[int]())}
        self._status, self._status_time_s = DroneStatus(), 0.0
        self._is_closing = False
        self._receiver = threading.Thread(target=self._receive_messages, daemon=True)
        self._receiver.start()
        try:
            self._process.connection.send(settings)
            while not startup.done():
                self.require_running()
                time.sleep(POLL_INTERVAL_S)
            self.peer_port = startup.result()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._is_closing = True
        self._receiver.join(_STOP_TIMEOUT_S)
        self._process.stop(_STOP_TIMEOUT_S)

    def require_running(self) -> None:
        if not self._receiver.is_alive():
            self._process.stop(_STOP_TIMEOUT_S)
            raise WinglineError(f"the control process {self._process.describe_exit()}")

    def get_status_age_s(self) -> float:
        return time.monotonic() - self._status_time_s

    def get_status(self) -> DroneStatus:
        """Return the vehicle's last status. The caller must not modify it."""
        if self.get_status_age_s() > _STATUS_TIMEOUT_S:
            return DroneStatus(pose_problem="the control process does not respond")
        return self._status

    def aim_gimbal(self, aim: GimbalAim) -> GimbalStatus:
        return self.call(ControlLoop.aim_gimbal, aim)

    def call[**P, R](
        self, method: Callable[Concatenate[ControlLoop, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Run `method` on the loop, unless the loop cannot start it before the timeout."""
        call_id = next(self._call_ids)
        future = self._futures[call_id] = Future[R]()
        function = partial(call_method, method, args, kwargs)
        request = CallRequest(call_id, time.monotonic() + _CALL_TIMEOUT_S, function)
        try:
            with self._send_lock:
                self._process.connection.send(request)
            return future.result(_CALL_TIMEOUT_S + 1)
        except OSError as error:  # It includes TimeoutError.
            raise WinglineError("the control process does not respond") from error
        finally:
            self._futures.pop(call_id, None)

    def _receive_messages(self) -> None:
        connection = self._process.connection
        with suppress(EOFError, OSError):
            while not self._is_closing:
                match connection.poll(4 * POLL_INTERVAL_S) and connection.recv():
                    case StatusUpdate() as update:
                        self.on_update(update)
                        self._status, self._status_time_s = update.status, time.monotonic()
                    case LogMessage(level, text):
                        log.log(level, "%s", text)
                    case CallResponse(call_id, result, error):
                        if not (future := self._futures.pop(call_id, None)):
                            continue
                        if error:
                            future.set_exception(error)
                        else:
                            future.set_result(result)
