"""The five-drone flights: routes, wind and faults."""

import json
from pathlib import Path
from typing import NamedTuple

from benchmarks.simulators.maps import DATA, load_site
from benchmarks.simulators.routes import generate_route
from tests.simulators.process import NO_WIND, Wind

DRONE_COUNT = 5
_EXAMPLES = Path(__file__).parents[3] / "examples"


class Injection(NamedTuple):
    fault: str
    progress_fraction: float  # Of the plan's duration.
    vehicle_index: int = 0


class Scenario(NamedTuple):
    name: str
    route_text: str  # YAML or JSON.
    map_path: Path | None
    wind: Wind = NO_WIND
    injections: tuple[Injection, ...] = ()
    has_baseline: bool = False  # It is also flown as uploaded missions.


def create_scenario(name, seed):
    """`seed` selects the generated routes: each scenario takes its own city route after it."""
    if name == "harbour":
        return Scenario(
            name, (_EXAMPLES / "missions/harbour.yaml").read_text(), None, has_baseline=True
        )
    if name == "helsinki-11":
        route_text = (DATA / "flights/ardupilot-helsinki-11/route.yaml").read_text()
        return Scenario(name, route_text, load_site("helsinki").path, has_baseline=True)
    routes = (generate_route(route_seed, DRONE_COUNT) for route_seed in range(seed, seed + 100))
    city_routes = (route for route in routes if route.scenario == "city")
    route = next(route for key, route in zip(_INJECTIONS, city_routes, strict=False) if key == name)
    wind = Wind(5, route.seed * 137 % 360) if name == "wind" else NO_WIND
    injections = _INJECTIONS[name]
    map_path = load_site(route.site_name).path
    return Scenario(name, json.dumps(route.scene), map_path, wind, injections, not injections)


_INJECTIONS = {
    "calm": (),
    "wind": (),
    "stall-and-partition": (Injection("stall", 0.3, 1), Injection("partition", 0.55, 2)),
    "kill": (Injection("kill", 0.35, 0),),
    "takeover": (Injection("takeover", 0.35, 2),),
    "loss-and-battery": (Injection("packet-loss", 0), Injection("low-battery", 0.35, 3)),
    "all-faults": (
        Injection("packet-loss", 0),
        Injection("stall", 0.2, 1),
        Injection("partition", 0.3, 2),
        Injection("low-battery", 0.4, 3),
        Injection("takeover", 0.48, 2),
        Injection("kill", 0.6, 0),
    ),
}
SCENARIO_NAMES = *_INJECTIONS, "harbour", "helsinki-11"
