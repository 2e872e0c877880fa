"""The planner's verifier and the missions' checker agree at zero delay and zero position error."""

import numpy as np
import pytest
import shapely

from wingline.geo.geodesy import LocalFrame
from wingline.geo.points import Altitude, AltitudeFrame, GeoPoint
from wingline.missions.checking.check import check_missions
from wingline.missions.model import Building, CanonicalItem, FileContents, Mission
from wingline.planning.plans import Plan, Trajectory
from wingline.planning.scene import Scene
from wingline.planning.verifier import verify

FRAME = LocalFrame(GeoPoint(54, 10))
SEPARATION_M, CLEARANCE_M = 15, 8
ROOF_TOLERANCE_M = 0.11  # The checker's bound on a sloped leg is up to 0.1 m too small.

pytestmark = pytest.mark.slow


def generate_trajectory(random, name):
    times_s = np.append(0, random.uniform(5, 15, random.integers(1, 4)).cumsum())
    return Trajectory(
        name, times_s, random.uniform([-70, -70, 20], [70, 70, 70], (len(times_s), 3))
    )


def build_mission(trajectory):
    items = [
        CanonicalItem(16, (0, 0, 0, 0), lat, lon, up_m, AltitudeFrame.SEA_LEVEL, arrival_s=time_s)
        for (lon, lat), up_m, time_s in zip(
            FRAME.to_degrees(trajectory.positions_m),
            trajectory.positions_m[:, 2],
            trajectory.times_s,
            strict=True,
        )
    ]
    home = GeoPoint(items[0].latitude_deg, items[0].longitude_deg, Altitude(0, items[0].frame))
    return Mission(trajectory.name, items, home)


@pytest.fixture(scope="module", params=range(40))
def results(request):
    """The verifier's verdict and the checker's report on three random flights and one building."""
    random = np.random.default_rng(request.param)
    trajectories = [generate_trajectory(random, name) for name in "abc"]
    footprint = shapely.multipoints(random.uniform(-25, 25, (5, 2))).convex_hull
    height_m = random.uniform(15, 50)
    limits = dict.fromkeys(("speed_mps", "climb_rate_mps", "acceleration_mps2"), 100)
    outline_m = list(footprint.exterior.coords)[:-1]
    scene = Scene(
        bounds={"min_m": (-500, -500, -500), "max_m": (500, 500, 500)},
        start_m=(-200, 0, 50),
        goal_m=(200, 0, 50),
        limits={**limits, "clearance_m": CLEARANCE_M, "separation_m": SEPARATION_M},
        formation=[{"angle_deg": 90, "distance_m": distance_m} for distance_m in (30, 60)],
        obstacles=[{"type": "prism", "footprint_m": outline_m, "height_m": height_m}],
    )
    building = Building("tower", shapely.transform(footprint, FRAME.to_degrees), height_m)
    report = check_missions(
        [FileContents("site", "test", list(map(build_mission, trajectories)), [building])],
        separation_m=SEPARATION_M,
        clearance_m=CLEARANCE_M,
        position_error_m=0,
        max_delay_s=0,
        ground_elevation_m=0,
    )
    return verify(scene, Plan(trajectories)), report


def test_separation_agrees(results):
    verdict, report = results
    assert report.least_separation_m == pytest.approx(verdict.separation_m, abs=0.01)
    expected = "separation" in {violation.rule for violation in verdict.faults}
    assert ("separation" in {violation.rule for violation in report.violations}) == expected


def test_clearance_agrees(results):
    verdict, report = results
    distances_m = [each.distance_m for each in report.violations if each.rule == "obstacle"]
    expected_m = np.clip(verdict.clearance_m, 0, CLEARANCE_M)
    assert min(distances_m, default=CLEARANCE_M) == pytest.approx(expected_m, abs=ROOF_TOLERANCE_M)
    assert bool(distances_m) == ("clearance" in {violation.rule for violation in verdict.faults})
