"""The violation type of mission checks."""

from dataclasses import dataclass
from typing import Any, Literal

from wingline.geo.geodesy import format_geo_point
from wingline.geo.points import GeoPoint
from wingline.missions.model import UnknownFact
from wingline.missions.settings import format_settings_hint
from wingline.planning.plans import Violation

type Rule = Literal[
    "separation", "ground", "ceiling", "unknown terrain", "obstacle", "fence", "zone", "unknown"
]


@dataclass(frozen=True)
class MissionViolation(Violation):
    """A violation of a rule or, if `unknown` is set, a reason why the rule cannot be verified.

    The rule "unknown" concerns an entire flight or file, and its `geo_point` is the flight's start.
    """

    rule: Rule
    vehicles: tuple[str, ...] = ()
    geo_point: GeoPoint | None = None  # Always set in a report.
    time_s: float = 0
    distance_m: float = 0  # Negative under the ground or over the ceiling.
    unknown: UnknownFact | None = None
    constraint_name: str = ""
    leg_index: int = 0
    leg_fraction: float = 0
    message_settings: tuple[str, ...] = ()  # The settings that `message` names.

    @classmethod
    def from_leg(
        cls,
        index: int,
        fraction: float,
        rule: Rule,
        name: str,
        distance_m: float,
        unknown: UnknownFact | None,
    ) -> MissionViolation:
        """Return the violation of the constraint `name`, at `fraction` of the leg `index`."""
        if rule == "unknown terrain":
            message = f"is over unknown terrain ({name})"
        elif distance_m < 0:
            message = f"is {-distance_m:.1f} m {'over' if rule == 'ceiling' else 'under'} {name}"
        else:
            message = (
                f"comes within {distance_m:.1f} m of {name}" if distance_m else f"enters {name}"
            )
        return cls(rule, message, (), None, 0, distance_m, unknown, name, index, fraction)

    @property
    def settings(self) -> tuple[str, ...]:
        """The settings that `str(self)` names."""
        setting = self.unknown and self.unknown.setting
        return (*self.message_settings, setting) if setting else self.message_settings

    def __str__(self) -> str:
        text = self.message
        if self.rule != "unknown" and self.geo_point:
            metres, frame = self.geo_point.altitude or (0, None)
            height = f", {metres:.1f} m above {frame.value.replace('_', ' ')}" if frame else ""
            text += f", at {self.time_s:.1f} s, at {format_geo_point(self.geo_point)}{height}"
            text += f": {self.unknown.description}" if self.unknown else ""
        if self.unknown and self.unknown.setting:
            text += f"; {format_settings_hint([self.unknown.setting])}"
        return text

    def to_dict(self) -> dict[str, Any]:
        assert self.geo_point
        metres, frame = self.geo_point.altitude or (0, None)
        return {
            "kind": self.rule,
            "vehicles": list(self.vehicles),
            "latitude_deg": round(self.geo_point.latitude_deg, 7),
            "longitude_deg": round(self.geo_point.longitude_deg, 7),
            "altitude_m": round(metres, 2),
            "altitude_frame": frame.value if frame else None,
            "time_s": round(self.time_s, 2),
            "distance_m": round(self.distance_m, 2),
            "description": str(self),
            **({"setting": self.unknown.setting} if self.unknown else {}),
        }
