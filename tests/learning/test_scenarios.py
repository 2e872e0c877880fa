from itertools import islice

import numpy as np

from tests.planning.scenes import build_scene, build_sphere
from wingline.learning.runs import Run
from wingline.learning.settings import TrainingSettings


def test_half_of_a_runs_scenarios_cross_the_users_scenes(tmp_path):
    scenes = [
        build_scene(obstacles=[build_sphere((300, 200, 50), radius_m)]) for radius_m in (41, 62)
    ]
    Run.create(tmp_path, TrainingSettings(steps=1), scenes)
    scenarios = list(islice(Run(tmp_path).load_scenario_source()(np.random.default_rng(0)), 200))
    in_scenes = [
        scenario for scenario in scenarios if scenario.world.max_m == scenes[0].bounds.max_m
    ]
    assert len(in_scenes) == len({scenario.start_m for scenario in in_scenes}) == 100
    assert len({scenario.world.primitives.tobytes() for scenario in in_scenes}) == 2
    for scenario in in_scenes:
        assert scenario.requires_detour and scenario.clearance_m == scenes[0].limits.clearance_m
        assert all(map(scenes[0].bounds.contains_point, (scenario.start_m, scenario.goal_m)))
