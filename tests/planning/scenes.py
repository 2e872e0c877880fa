"""Builders of small test scenes."""

from wingline.planning.scene import Scene

DEFAULT_LIMITS = {
    "speed_mps": 15,
    "climb_rate_mps": 5,
    "acceleration_mps2": 3,
    "clearance_m": 5,
    "separation_m": 6,
}


def build_scene_document(limits=None, **changes):
    return {
        "bounds": {"min_m": [0, 0, 0], "max_m": [600, 400, 100]},
        "start_m": [80, 200, 50],
        "goal_m": [520, 200, 50],
        "limits": DEFAULT_LIMITS | (limits or {}),
    } | changes


def build_scene(**changes):
    return Scene.model_validate(build_scene_document(**changes))


def build_formation_preset(name, followers, spacing_m=15):
    return {"preset": name, "followers": followers, "spacing_m": spacing_m}


def build_box_prism(x0, y0, x1, y1, base_m=0, top_m=100):
    footprint = [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]
    return {"type": "prism", "footprint_m": footprint, "base_m": base_m, "height_m": top_m - base_m}


def build_sphere(center_m, radius_m):
    return {"type": "sphere", "center_m": list(center_m), "radius_m": radius_m}


def build_moving_sphere(radius_m, times_s, positions_m):
    track = {"times_s": times_s, "positions_m": positions_m}
    return {"type": "sphere", "radius_m": radius_m, "track": track}


def build_wall_with_gap(width_m, y_m=200):
    return [
        build_box_prism(290, 0, 310, y_m - width_m / 2),
        build_box_prism(290, y_m + width_m / 2, 310, 400),
    ]
