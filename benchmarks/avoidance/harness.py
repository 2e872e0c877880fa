"""The independent judge, and its scenes in Wingline's faster simulator."""

import os
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

from wingline.learning.avoidance.scenes import AvoidanceScene, Conditions
from wingline.learning.avoidance.simulator import AvoidanceSimulator

_DEFAULT_DATA_DIRECTORY = Path(__file__).parents[3] / "shared"
sys.path.append(str(Path(os.environ.get("WINGLINE_TEST_DATA", _DEFAULT_DATA_DIRECTORY), "judge")))
judge = import_module("judge_avoidance")

POLICY_FAMILIES = ("forest", "traffic", "swap")


def create_simulator(sample_scene, seed, index):
    """Return a simulator of a scene in the judge's form; the default `Conditions` are its own."""
    rng = np.random.default_rng([seed, index])
    scene = sample_scene(rng)
    x, y, z, speed, heading, turn_rate, radius = scene.intruders.T
    velocity = speed * np.cos(heading), speed * np.sin(heading), 0 * speed
    intruders = np.column_stack([x, y, z, *velocity, radius, turn_rate])
    converted = AvoidanceScene(
        Conditions(), scene.starts_m, scene.goals_m, scene.poles, scene.walls, intruders
    )
    return AvoidanceSimulator(converted, rng)
