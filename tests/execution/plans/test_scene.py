import numpy as np
import pytest

import wingline
from tests.execution.plans.plan_checks import assert_flight_plan_valid, measure_miss_m
from wingline.errors import NoPlanError, RefusalError
from wingline.execution.plans.scene import build_scene_plan
from wingline.geo.points import GeoPoint
from wingline.planning.scene import Scene

pytestmark = pytest.mark.slow

ORIGIN = GeoPoint(54, 10)
MAST = {"type": "cylinder", "center_m": [200, 150, 0], "radius_m": 15, "height_m": 120}


def create_scene(**fields):
    rates = {"speed_mps": 15, "climb_rate_mps": 5, "acceleration_mps2": 3}
    defaults = {
        "bounds": {"min_m": [0, 0, 0], "max_m": [400, 300, 120]},
        "start_m": [80, 150, 30],
        "goal_m": [320, 150, 30],
        "formation": {"preset": "vee", "followers": 2, "spacing_m": 20},
        "limits": {**rates, "clearance_m": 5, "separation_m": 6},
    }
    return Scene.model_validate(defaults | fields)


def build_plan(**fields):
    scene = create_scene(**fields)
    plan = build_scene_plan(scene, wingline.plan(scene), ORIGIN)
    assert_flight_plan_valid(plan, [o for o in fields.get("obstacles", ()) if "track" not in o])
    assert (plan.positions_m[:, [0, -1], 2] == 0).all()
    return plan


def test_plan_with_enough_margin_is_flown_as_it_is():
    plan = build_plan()
    assert plan.warnings == () and plan.origin == ORIGIN
    assert plan.limits.speed_mps < 9.8  # The stock airframes' top speed.
    assert plan.positions_m[0, [0, -1]].tolist() == [[80, 150, 0], [320, 150, 0]]
    assert np.abs(plan.positions_m[0, :, 1] - 150).max() < 0.01


def test_plan_without_the_margin_is_planned_again_with_a_warning():
    (warning,) = build_plan(obstacles=[MAST], formation=[]).warnings
    assert "planned again" in warning and "within 7 m of obstacle 0 (cylinder)" in warning


def test_entire_track_of_a_moving_obstacle_is_avoided():
    track = {"times_s": [500, 600], "positions_m": [[200, 0, 30], [200, 300, 30]]}
    plan = build_plan(obstacles=[{"type": "sphere", "radius_m": 10, "track": track}])
    offsets_m = plan.positions_m[..., ::2] - [200, 30]
    assert np.linalg.norm(offsets_m, axis=2).min() >= 17


def test_ground_legs_avoid_a_roof_and_spread_a_stack():
    footprint_m = [[300, 130], [340, 130], [340, 170], [300, 170]]
    plan = build_plan(
        obstacles=[{"type": "prism", "footprint_m": footprint_m, "height_m": 15}],
        formation=[{"angle_deg": 0, "distance_m": 0, "up_m": 15}],
    )
    assert measure_miss_m(plan.positions_m[0], (320, 150, 30)) <= 2.05
    assert np.linalg.norm(np.diff(plan.pads_m, axis=0)) > 11


def test_scene_that_starts_on_the_ground_is_raised():
    assert build_plan(start_m=[80, 150, 0], goal_m=[320, 150, 0]).positions_m[..., 2].max() >= 7


def test_plan_of_another_scene_is_refused():
    with pytest.raises(RefusalError, match="does not satisfy the scene"):
        build_scene_plan(create_scene(obstacles=[MAST]), wingline.plan(create_scene()), ORIGIN)


def test_slots_without_the_margin_are_refused():
    scene = create_scene(formation={"preset": "line", "followers": 2, "spacing_m": 8})
    plan = wingline.plan(scene)
    with pytest.raises(NoPlanError, match=r"8\.0 m apart.*widen the formation"):
        build_scene_plan(scene, plan, ORIGIN)
    assert_flight_plan_valid(build_scene_plan(scene, plan, ORIGIN, position_error_m=0.5))
