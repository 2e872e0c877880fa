"""Whether a flight uses obstacle avoidance, and the loading of the avoider off the control loop."""

import logging
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING

from wingline.execution.detour.report import AvoidanceState, AvoidanceStatus
from wingline.mavlink.proximity import SCAN_TIMEOUT_S, ProximityMonitor
from wingline.services.fleet.settings import Settings

if TYPE_CHECKING:
    from wingline.avoidance.policy import PolicyFunction

log = logging.getLogger(__name__)

_REMEDY = "repair the sensor, or set WINGLINE_AVOIDANCE=off"


class AvoidanceSetup:
    """The control loop sets `proximity` to that of each link that it opens."""

    def __init__(self, settings: Settings) -> None:
        self.proximity: ProximityMonitor | None = None
        self._mode = settings.avoidance if settings.flight_control else "off"
        self._policy_source = settings.avoidance_policy
        self._loading: Future[PolicyFunction] | None = None

    @property
    def is_required(self) -> bool:
        """With `auto`, a sensor that has reported once stays required until the service ends."""
        has_sensor = self._loading or (self.proximity and self.proximity.has_range_sensor)
        return self._mode == "on" or (self._mode == "auto" and bool(has_sensor))

    def start_loading(self) -> None:
        """Load the policy and compile the avoider on a thread, once, if it is required."""
        if not self._loading and self.is_required:
            self._loading = Future()
            threading.Thread(target=self._load_policy, args=(self._loading,), daemon=True).start()

    def get_status(self, now_s: float) -> AvoidanceStatus:
        """Return what a flight that started now would have. Only `OFF` and `MONITORING` may."""
        if not self.is_required:
            reason = "WINGLINE_AVOIDANCE=off" if self._mode == "off" else "no range sensor reports"
            return AvoidanceStatus(AvoidanceState.OFF, reason)
        if not (self._loading and self._loading.done()):
            reason = "the obstacle avoider is loading, which takes up to a minute the first time"
            return AvoidanceStatus(AvoidanceState.LOADING, reason)
        if error := self._loading.exception():
            reason = f"WINGLINE_AVOIDANCE_POLICY={self._policy_source or ''} failed: {error}"
            return AvoidanceStatus(AvoidanceState.FAILED, reason)
        if not (self.proximity and self.proximity.get_scan(now_s)):
            cause = self.proximity and self.proximity.rejection_reason
            cause = cause or f"a range sensor has sent no scan for {SCAN_TIMEOUT_S:g} s"
            return AvoidanceStatus(AvoidanceState.STALE, f"{cause}: {_REMEDY}")
        return AvoidanceStatus(AvoidanceState.MONITORING)

    def get_policy(self) -> PolicyFunction | None:
        """Return the loaded policy, or None if avoidance is not required or not ready."""
        loading = self._loading
        return loading.result() if loading and loading.done() and not loading.exception() else None

    def _load_policy(self, future: Future[PolicyFunction]) -> None:
        try:
            # These load numba.
            from wingline.execution.detour import controller, steering  # noqa: F401

            policy = steering.load_avoider(self._policy_source)
        except Exception as error:  # An outside policy may raise anything.
            log.error("cannot load the obstacle avoider: %s", error)
            future.set_exception(error)
        else:
            future.set_result(policy)
