"""Compare Wingline's followers with the papers', which track their slots through the field.

All follow Wingline's leader. The papers' followers take one fixed step for each of the leader's,
towards a slot that faces along its route. With the leader's step length they cannot catch up; with
a longer one they overshoot. Turning angles are sampled at the leader's spacing along each track. A
flight is safe if it violates neither clearance nor separation.
"""

import numpy as np
from harness import generate_scene_documents, measure_plan, parse_arguments, print_row

import wingline
from wingline.planning.collision_world import build_collision_world
from wingline.planning.formation import compute_slot_offsets, rotate_offsets
from wingline.planning.plans import Trajectory
from wingline.planning.polylines import compute_arc_lengths_m, interpolate_points
from wingline.planning.potential_field import follow_targets
from wingline.planning.report import measure_mean_formation_error

STEPS = 200
FIELDS = {
    "field": (1, False),
    "field, step 1.25": (1.25, False),
    "the same, smoothed": (1.25, True),
}


def resample_path(points_m, spacing_m):
    arc_lengths_m = compute_arc_lengths_m(points_m)
    return interpolate_points(np.arange(0, arc_lengths_m[-1], spacing_m), arc_lengths_m, points_m)


def compute_mean_turn_deg(points_m, spacing_m):
    steps_m = np.diff(resample_path(points_m, spacing_m), axis=0)
    sines = np.linalg.norm(np.cross(steps_m[:-1], steps_m[1:]), axis=1)
    return np.degrees(np.arctan2(sines, (steps_m[:-1] * steps_m[1:]).sum(axis=1))).mean()


def simulate_field_followers(scene, leader_m, step_m, smooth):
    world, policy = build_collision_world(scene), wingline.load_policy()
    steps_m = np.diff(leader_m, axis=0)
    offsets_m = compute_slot_offsets(scene.formation)
    rotated_m = [
        rotate_offsets(offsets_m, heading) for heading in np.arctan2(steps_m[:, 1], steps_m[:, 0])
    ]
    targets_m = np.swapaxes(leader_m[1:, None] + rotated_m, 0, 1)
    tracks_m = [
        follow_targets(world, start_m, slots_m, step_m, scene.limits.clearance_m, policy, smooth)
        for start_m, slots_m in zip(scene.get_start_positions_m()[1:], targets_m[1:], strict=True)
    ]
    return np.array([leader_m, *tracks_m])


def compute_metrics(scene, fleet_m, spacing_m):
    times_s = np.arange(fleet_m.shape[1])
    violations = wingline.verify(
        scene, wingline.Plan([Trajectory("", times_s, track_m) for track_m in fleet_m])
    ).faults
    is_safe = not {"clearance", "separation"} & {violation.rule for violation in violations}
    turn_deg = np.mean([compute_mean_turn_deg(track_m, spacing_m) for track_m in fleet_m[1:]])
    return is_safe, turn_deg, measure_mean_formation_error(scene, fleet_m)


options = parse_arguments(__doc__, ("large", "small", "dense", "gap"), count=50)
print("Each cell: safe flights; mean turning angle in degrees; median formation error")
print_row("family", *FIELDS, "Wingline")
for family in options.families:
    rows = []
    for document in generate_scene_documents(family, options):
        scene, (plan, _) = wingline.Scene.model_validate(document), measure_plan(document)
        leader, spacing_m = plan.vehicles[0], plan.report["leader_length_m"] / STEPS
        leader_m = resample_path(leader.positions_m, spacing_m)
        fleets_m = [
            simulate_field_followers(scene, leader_m, step * spacing_m, smooth)
            for step, smooth in FIELDS.values()
        ]
        times_s = np.union1d(leader.times_s, np.linspace(0, leader.times_s[-1], 2000))
        fleets_m.append(np.array([vehicle.position_at(times_s) for vehicle in plan.vehicles]))
        rows.append([compute_metrics(scene, fleet_m, spacing_m) for fleet_m in fleets_m])
    print_row(
        family,
        *(
            f"{safe.mean():.0%}; {turn.mean():.2f}; {np.median(error):.3f}"
            for safe, turn, error in np.transpose(rows, (1, 2, 0))
        ),
    )
