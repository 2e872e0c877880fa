"""A small incident with every type of content, whose ground straddles the antimeridian."""

from dataclasses import replace
from functools import partial

from tests.fleet import scenes

MARKUP_TEXT = "=1+1\"'/><img src=x onerror=alert(1)>]]>&amp; ../Zoë"


def add_target(incident, number, east_m, color_bgr=scenes.RED_BGR):
    """Add a drone that flies north over one person, `east_m` east of the origin."""
    recorder, forward_records = scenes.add_drone(incident, number)
    start_s = 10.0 * number

    def build_info(time_s):
        camera_m = east_m, 3 * (time_s - start_s), 40
        return scenes.build_frame_info(time_s, camera_m, (0, -90, 0), [(east_m + 5, 8, 0)])

    scenes.record_frames(recorder, build_info, start_s, 2.5, color_bgr)
    forward_records()


def populate_incident(incident):
    """Add 1-1 (confirmed, with markup), 2-1 (false), 3-1 (unreviewed) and 4-1 (no position)."""
    for number, east_m in enumerate((0, 50, 100), 1):
        add_target(incident, number, east_m)
    recorder, forward_records = scenes.add_drone(incident, 4)
    remove_pose = partial(replace, pose=None)
    scenes.record_frames(recorder, lambda t: remove_pose(scenes.build_overhead_info(t)), 50)
    forward_records()
    incident.mark_sighting("1-1", "confirmed", MARKUP_TEXT, MARKUP_TEXT)
    incident.mark_sighting("2-1", "false")
    incident.add_event("note", MARKUP_TEXT, source=MARKUP_TEXT)
