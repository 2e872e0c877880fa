"""A task that small networks learn in seconds."""

from tests.planning.scenes import build_box_prism, build_scene
from wingline.learning.scenarios import Course
from wingline.planning.collision_world import build_collision_world

SMALL_TRAINING_SETTINGS = {
    "parallel_flights": 24,
    "actor_width": 16,
    "critic_width": 16,
    "batch_size": 128,
    "replay_capacity": 50_000,
}


def generate_wall_scenarios(rng):
    """Yield routes blocked by a perpendicular wall, at which an unsteered field stalls."""
    while True:
        x_m, half_width_m = rng.uniform(280, 350), rng.uniform(80, 110)
        world = build_collision_world(
            build_scene(
                obstacles=[build_box_prism(x_m, 200 - half_width_m, x_m + 10, 200 + half_width_m)]
            )
        )
        for y_m in rng.uniform(160, 240, 10).tolist():
            yield Course(world, (30.0, y_m, 50.0), (570.0, y_m, 50.0), 5.0)
