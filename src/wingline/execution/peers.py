"""What a vehicle knows of each peer, and the formation's synchronisation."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from wingline.execution.flight_plan import FlightLimits
from wingline.execution.hazards import (
    Hazard,
    create_landed_hazard,
    create_silent_hazard,
    create_traffic_hazard,
)
from wingline.execution.reports import PeerReport, PeerState, Route
from wingline.execution.tracks import ConflictTable, Track

# A vehicle's rate exceeds a peer's pace by at most the margin, less the gain times its lead. The
# pace is 1 unless the peer sets it: if all followed each other's rates, noise would stop them.
_RATE_MARGIN = 0.08
_LEAD_GAIN_PER_S = 1.5
# Jitter and lost reports make a peer's progress uncertain, so a larger lead is tolerated.
_TOLERANCE_PER_JITTER, _TOLERANCE_PER_GAP, _TOLERANCE_TIME_CONSTANT_S = 1.5, 0.6, 6.0
_GOOD_GAP_S, _MAX_GAP_S = 0.35, 2.0
# Smaller changes of a peer's position (m) and velocity (m/s) do not rebuild its hazard.
_HAZARD_TOLERANCE = 0.2


@dataclass(slots=True, eq=False)
class Peer:
    """`route` and the fields after it are from the last report whose route could be rebuilt."""

    index: int
    report: PeerReport | None = None
    received_s: float = -math.inf
    controlled_s: float = -math.inf  # When it last reported that its executor was in control.
    lead_tolerance_s: float = 0.0
    state: PeerState = PeerState.READY
    route: Route | None = None
    track: Track | None = None
    progress_s: float = 0.0
    progress_index: int = 0
    reserved_s: float = 0.0
    is_in_formation: bool = False

    # How this peer's route relates to the vehicle's own.
    table: ConflictTable | None = None  # None if the two routes never conflict.
    clear_index: int = -1  # The vehicle's samples up to this one are clear of the peer.
    has_acknowledged: bool = True
    awaited_since_s: float = math.inf  # Since when an acknowledgement of any route has been due.
    is_yielding: bool = False
    is_endorsing: bool = False
    has_right_of_way: bool = False  # The vehicle has promised to yield to `route`.
    is_cleared: bool = False  # The vehicle's route is safe without an acknowledgement.
    checked_authority: int = -1

    hazard: Hazard | None = None
    hazard_checked_index: int = -1
    hazard_limit_s: float = math.inf
    hazard_exit_index: int = -1

    @property
    def has_claim(self) -> bool:
        """Whether the peer follows the protocol, and so may fly the rest of its route."""
        return self.state < PeerState.TRAFFIC

    def is_superseded_by(self, report: PeerReport, is_silent: bool) -> bool:
        """Whether `report` is newer. A restarted service reports from sequence 0, as released."""
        if self.report is None:
            return True
        if report.state < PeerState.TRAFFIC:
            return self.has_claim and report.sequence > self.report.sequence
        return self.has_claim or is_silent or report.sequence > self.report.sequence

    def store_report(self, now_s: float, report: PeerReport) -> None:
        if (
            self.report
            and report.is_in_formation
            and (gap_s := now_s - self.received_s) < _MAX_GAP_S
        ):
            expected_s = self.report.progress_s + (self.report.rate + report.rate) / 2 * gap_s
            tolerance_s = _TOLERANCE_PER_JITTER * min(
                abs(report.progress_s - expected_s), gap_s + 1
            )
            tolerance_s += _TOLERANCE_PER_GAP * max(gap_s - _GOOD_GAP_S, 0)
            weight = gap_s / _TOLERANCE_TIME_CONSTANT_S
            self.lead_tolerance_s += weight * (tolerance_s - self.lead_tolerance_s)
        if report.state < PeerState.TRAFFIC or self.report is None:
            self.controlled_s = now_s
        self.report, self.received_s, self.state = report, now_s, report.state
        if self.hazard and not (
            report.state == self.hazard.report.state > PeerState.ON_ROUTE
            and math.dist(report.position_m, self.hazard.report.position_m) < _HAZARD_TOLERANCE
            and math.dist(report.velocity_mps, self.hazard.report.velocity_mps) < _HAZARD_TOLERANCE
        ):
            self.hazard = None

    def get_hazard(self, limits: FlightLimits) -> Hazard | None:
        """Return the hazard of a peer that is silent, off its route or released."""
        if self.hazard is None and (report := self.report):
            if self.state is PeerState.LANDED:
                self.hazard = create_landed_hazard(report, limits)
            elif self.state > PeerState.ON_ROUTE:
                self.hazard = create_traffic_hazard(report, limits)
            else:
                track = self.track if report.route == self.route else None
                self.hazard = create_silent_hazard(report, track, limits)
            self.hazard_checked_index = -1
        return self.hazard


def compute_formation_rate(
    peers: Iterable[Peer], now_s: float, progress_s: float, silence_timeout_s: float
) -> tuple[float, float, int | None]:
    """Return the rate that keeps the formation, the vehicle's lead, and the peer that it awaits.

    `progress_s` is the vehicle's own, and not its setpoint's.

    Link latency makes every vehicle appear to lead. The smallest lead that any vehicle reports
    estimates that bias without a shared clock, and is subtracted.
    """
    rate, lead_s, bias_s, awaited_index = math.inf, 0.0, math.inf, None
    for peer in peers:
        age_s = now_s - peer.received_s
        if peer.report and peer.report.is_requesting_room and age_s <= silence_timeout_s:
            return math.inf, 0.0, None  # To wait for the formation would be a deadlock.
        if peer.is_in_formation and age_s <= silence_timeout_s and (report := peer.report):
            peer_progress_s = peer.progress_s - report.lag_s + report.rate * age_s
            peer_lead_s = progress_s - peer_progress_s - peer.lead_tolerance_s
            pace = report.rate if report.is_setting_pace else 1.0
            if (peer_rate := pace - _LEAD_GAIN_PER_S * peer_lead_s) < rate:
                rate, awaited_index = peer_rate, peer.index
            if peer_lead_s > lead_s:
                lead_s = peer_lead_s
            if report.lead_s < bias_s:
                bias_s = report.lead_s
    return rate + _RATE_MARGIN + _LEAD_GAIN_PER_S * min(bias_s, lead_s), lead_s, awaited_index
