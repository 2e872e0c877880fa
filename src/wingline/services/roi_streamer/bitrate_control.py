"""Computes the encoders' target bitrate from a station's budget, or else from feedback."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence

from wingline.link.rate_control import MIN_BITRATE_BPS, RateController, ViewerFeedback
from wingline.streaming.publisher import StreamPublisher
from wingline.streaming.viewer import Viewer
from wingline.v1.bus_pb2 import LinkEstimate

_PERIOD_S = 0.1
_CATCH_UP_HOLD_S = 2.5
_RECONNECT_HOLD_S = 5.0
_MIN_CUT_S, _MAX_CUT_S = 3.0, 1800.0


class ForwardingBacklog:
    """Decides when the video yields the link to sightings. Times are monotonic."""

    def __init__(self) -> None:
        self._pulled_s = self._catching_up_until_s = -math.inf

    def record_pull(self, has_more: bool) -> None:
        self._pulled_s = time.monotonic()
        self._catching_up_until_s = self._pulled_s + _CATCH_UP_HOLD_S * has_more

    def needs_link(self, viewer_joined_s: float) -> bool:
        """Return whether a station is catching up, or is about to after a link cut."""
        now_s = time.monotonic()
        # The video reconnects first, and its queue would delay the station's handshake.
        is_reconnecting = _MIN_CUT_S < viewer_joined_s - self._pulled_s < _MAX_CUT_S
        is_reconnecting = is_reconnecting and now_s - viewer_joined_s < _RECONNECT_HOLD_S
        return is_reconnecting or now_s < self._catching_up_until_s


class BitrateControlLoop:
    """Runs periodically on the viewers' event loop, until that loop stops."""

    def __init__(
        self,
        publishers: Sequence[StreamPublisher],
        loop: asyncio.AbstractEventLoop,
        backlog: ForwardingBacklog,
    ) -> None:
        self.max_bitrate_bps: float | None = None
        self.target_bps: float | None = None
        self._publishers = publishers
        self._loop = loop
        self._backlog = backlog
        self._viewer_joined_s = -math.inf
        self._controller = RateController()
        self._estimate = (0.0, 0.0)
        self._known_viewers: set[Viewer] = set()
        loop.call_soon_threadsafe(self._update_target)

    def on_link_estimate(self, estimate: LinkEstimate) -> None:
        # Each remote viewer receives its own copy of the video across the link.
        copy_count = max(1, sum(not viewer.is_local for viewer in self._list_viewers()))
        if estimate.capacity_bps > 0:
            self._estimate = (time.monotonic(), estimate.capacity_bps / copy_count)

    def _list_viewers(self) -> list[Viewer]:
        return [viewer for publisher in self._publishers for viewer in publisher.stream.viewers]

    def _update_target(self) -> None:
        self._loop.call_later(_PERIOD_S, self._update_target)
        feedback = {viewer: viewer.measure_feedback() for viewer in self._list_viewers()}
        remote_viewers = {viewer for viewer in feedback if not viewer.is_local}
        is_delivering = any(feedback[v].delivered_bps for v in remote_viewers & self._known_viewers)
        if feedback.keys() - self._known_viewers and not is_delivering:
            # A limit set by stalled or local viewers does not apply to a new viewer's link.
            self._controller = RateController()
        if remote_viewers - self._known_viewers:
            self._viewer_joined_s = time.monotonic()
        self._known_viewers = set(feedback)
        # A station's budget covers all traffic on its link, so it replaces the drone's control.
        budgets_bps = [v.max_video_bps for v in remote_viewers if v.max_video_bps is not None]
        if budgets_bps:
            self._controller = RateController()
        link_bps = min(budgets_bps) if budgets_bps else self._compute_link_bps(feedback)
        max_bps = self.max_bitrate_bps or math.inf
        if remote_viewers and self._backlog.needs_link(self._viewer_joined_s):
            max_bps = min(max_bps, MIN_BITRATE_BPS)
        target_bps = min(max_bps, link_bps, self._publishers[0].stream.max_video_bps)
        self.target_bps = target_bps if math.isfinite(target_bps) else None
        for publisher in self._publishers:
            # A stream applies its own viewers' budgets at each frame.
            is_applied = budgets_bps and publisher.stream.max_video_bps <= link_bps
            publisher.max_bitrate_bps = max_bps if is_applied else min(max_bps, link_bps)

    def _compute_link_bps(self, feedback: Mapping[Viewer, ViewerFeedback]) -> float:
        self._controller.set_capacity_estimate(*self._estimate)
        # A viewer that sends no reports appears uncongested, and would mask the others' reports.
        has_reports = any(v.has_end_to_end_feedback and not v.is_local for v in feedback)
        samples = [
            sample
            for viewer, sample in feedback.items()
            if viewer.max_video_bps is None and (viewer.has_end_to_end_feedback or not has_reports)
        ]
        return self._controller.update_target_bps(time.monotonic(), samples) or math.inf
