"""The result of a check, as an object, as JSON and as text."""

import math
from dataclasses import dataclass, field
from typing import Literal

from wingline.errors import RefusalError, UnverifiedError
from wingline.missions.bundle import CheckSummary
from wingline.missions.checking.tracks import PredictedTrack
from wingline.missions.checking.violations import MissionViolation
from wingline.missions.settings import SafetyRules

Verdict = Literal["safe", "conflict", "unknown"]

RULE_NAMES = "separation", "ground", "ceiling", "obstacles", "fences", "zones"
UNVERIFIED_CONDITIONS = (
    "the failsafes for a lost link, a low battery, lost positioning and a fence breach",
    "a return or a rally point flown from mid-mission, and any pilot's takeover",
    "wind stronger than stated, and autopilot parameters other than the stock or stated ones",
    "anything missing from the maps: trees, wires, cranes, people and other aircraft",
)
_TIMED_TRACK = (
    "how an autopilot flies a timed track, which is checked exactly as timed: check its mission "
    "file for growing lateness and cut corners"
)
_DELAY_SEARCHED_S = 60.0
_MAX_LISTED = 30


@dataclass
class CheckReport:
    """`conflicts` holds the violations and the unknowns, so it is empty only if `is_safe`.

    `tolerable_delay_s` is None if vehicles conflict on time; `delay_searched_s` caps it.
    `not_covered` has the reason for each of `RULE_NAMES` that the inputs have no data for.
    """

    rules: SafetyRules
    tolerable_delay_s: float | None
    delay_searched_s: float
    warnings: list[str]
    tracks: list[PredictedTrack] = field(default_factory=list)
    conflicts: list[MissionViolation] = field(default_factory=list)
    least_separation_m: float = math.inf
    not_covered: dict[str, str] = field(default_factory=dict)
    durations_s: dict[str, float | None] = field(default_factory=dict)  # By vehicle, in order.

    @classmethod
    def create_empty(cls, rules: SafetyRules, warnings: list[str]) -> CheckReport:
        searched_s = max(_DELAY_SEARCHED_S, rules.max_delay_s)
        return cls(rules, searched_s, searched_s, list(warnings))

    @property
    def violations(self) -> list[MissionViolation]:
        return [violation for violation in self.conflicts if not violation.unknown]

    @property
    def unknowns(self) -> list[MissionViolation]:
        return [violation for violation in self.conflicts if violation.unknown]

    @property
    def verdict(self) -> Verdict:
        return "conflict" if self.violations else "unknown" if self.conflicts else "safe"

    @property
    def is_safe(self) -> bool:
        return not self.conflicts

    def raise_for_status(self) -> None:
        """Raise `RefusalError` for a violation, or else `UnverifiedError` for an unknown."""
        if violations := self.violations:
            raise RefusalError(f"these missions cannot fly as they are: {violations[0]}")
        # The message has one unknown for each setting, so that one more run can resolve them all.
        by_setting = {
            entry.unknown and entry.unknown.setting: entry for entry in self.unknowns[::-1]
        }
        if by_setting:
            reasons = ". Also, ".join(map(str, by_setting.values()))
            settings = [name for entry in by_setting.values() for name in entry.settings]
            raise UnverifiedError(
                f"these missions cannot be verified: {reasons}", settings=settings
            )

    def to_dict(self) -> CheckSummary:
        is_single_vehicle = math.isinf(self.least_separation_m)
        omissions = [f"{rule}: {reason}" for rule, reason in self.not_covered.items()]
        if any(track.autopilot_model is None for track in self.tracks):
            omissions.append(_TIMED_TRACK)
        return {
            "safe": self.is_safe,
            "verdict": self.verdict,
            "conflicts": [violation.to_dict() for violation in self.violations],
            "unknowns": [violation.to_dict() for violation in self.unknowns],
            "covered": [rule for rule in RULE_NAMES if rule not in self.not_covered],
            "not_covered": self.not_covered,
            "vehicles": [
                {"name": name, "duration_s": duration_s}
                for name, duration_s in self.durations_s.items()
            ],
            "required_separation_m": self.rules.track_separation_m,
            "least_separation_m": None if is_single_vehicle else round(self.least_separation_m, 2),
            "position_error_m": self.rules.position_error_m,
            "max_delay_s": self.rules.max_delay_s,
            "tolerable_delay_s": self.tolerable_delay_s,
            "delay_searched_s": self.delay_searched_s,
            "not_verified": [*omissions, *UNVERIFIED_CONDITIONS],
            "warnings": self.warnings,
        }


def format_check_report(report: CheckSummary) -> str:
    """Format `CheckReport.to_dict()`, or a server's equivalent, as text."""
    lines = []
    # An older server's report lacks the keys "unknowns" and "covered".
    for label, entries in (
        ("Conflict", report["conflicts"]),
        ("Unknown", report.get("unknowns", [])),
    ):
        lines += [f"{label}: {entry['description']}" for entry in entries[:_MAX_LISTED]]
        if len(entries) > _MAX_LISTED:
            lines.append(f"... and {len(entries) - _MAX_LISTED} more in the JSON report")
    if not report["conflicts"]:
        lines.append("No conflicts." if report["safe"] else "The flight cannot be verified.")
    if "covered" in report:
        lines.append(f"The verdict covers: {', '.join(report['covered']) or 'no rule'}.")
    if report["least_separation_m"] is not None:
        lines.append(
            f"Least separation: {report['least_separation_m']:.1f} m with up to "
            f"{report['max_delay_s']:g} s of delay; "
            f"{report['required_separation_m']:g} m is required."
        )
        delay_s = report["tolerable_delay_s"]
        bound = "at least " if delay_s == report["delay_searched_s"] else ""
        tolerable = "none, as they conflict on time" if delay_s is None else f"{bound}{delay_s:g} s"
        lines.append(f"Tolerable delay: {tolerable}.")
    lines += ["Not verified:", *(f"  {item}" for item in report["not_verified"])]
    return "\n".join(line.replace("\n", " ") for line in lines)  # A name must not add a line.
