"""Synthetic frames. SciPy and pyproj project the ground truth, independently of Wingline."""

from dataclasses import replace

import av
import numpy as np
import pyproj
from rasterio import Affine
from scipy.spatial.transform import Rotation

from wingline.fleet.incident.record_log import INITIAL_CURSORS, RecordLog
from wingline.fleet.search_recorder import SearchRecorder
from wingline.geo.pose import CameraPose
from wingline.geo.terrain import Terrain
from wingline.video.frame_metadata import EncodingMode, FrameInfo
from wingline.vision.detections import Detections

GEOD = pyproj.Geod(ellps="WGS84")
ORIGIN = 179.9995, -33.0  # The scenes straddle the antimeridian.
GROUND_M, FOV_DEG, START_S = 300.0, 70, 1.8e9
RED_BGR, BLUE_BGR = (30, 30, 220), (200, 80, 30)
FRAME = av.VideoFrame.from_ndarray(np.full((360, 640, 3), (0, 0, 255), np.uint8), "bgr24")
GRASS_BGR = np.full((360, 640, 3), (60, 130, 70), np.uint8)


def to_lon_lat(east_m, north_m):
    return GEOD.fwd(*ORIGIN, np.degrees(np.arctan2(east_m, north_m)), np.hypot(east_m, north_m))[:2]


def measure_error_m(sighting, point_m):
    position = sighting.position
    return GEOD.inv(position.longitude_deg, position.latitude_deg, *to_lon_lat(*point_m[:2]))[2]


def build_frame_info(
    time_s, camera_m, angles_deg, targets_m, errors=(0,) * 6, class_ids=0, first_id=0
):
    """Return a frame's metadata. Positions are east, north and up from the origin's ground."""
    offsets_m = (np.array(targets_m, float) - camera_m)[:, [1, 0, 2]] * (1, 1, -1)
    camera_points_m = Rotation.from_euler("ZYX", angles_deg, degrees=True).inv().apply(offsets_m)
    centers_px = (320, 180) + 320 / np.tan(np.radians(FOV_DEG / 2)) * camera_points_m[
        :, 1:
    ] / camera_points_m[:, :1]
    ids = first_id + np.arange(len(centers_px))
    detections = Detections.from_arrays(
        np.hstack([centers_px - 5, centers_px + 5]), 0.8, class_ids, ids
    )
    east_m, north_m, up_m = np.add(camera_m, errors[:3])
    pose = CameraPose(
        *to_lon_lat(east_m, north_m)[::-1], GROUND_M + up_m, *np.add(angles_deg, errors[3:])
    )
    names = {0: "person", 1: "car"}
    return FrameInfo(
        START_S + time_s, EncodingMode.LIVE, detections.clip_to_frame(640, 360), names, pose=pose
    )


def build_overhead_info(time_s, targets_m=((5, 8, 0),), **options):
    return build_frame_info(time_s, (0, 0, 50), (20, -80, 3), targets_m, **options)


def build_terrain(compute_height_m):
    """Return terrain north of the origin, with cells of about 5 m."""
    north_m = (np.arange(400)[::-1] + 0.5 - 40) * 5e-5 * 110_904
    heights_m = np.tile(GROUND_M + compute_height_m(north_m)[:, None], 4).astype(np.float32)
    grid = Affine(2e-4, 0, ORIGIN[0] - 4e-4, 0, -5e-5, ORIGIN[1] + 360 * 5e-5)
    return Terrain(heights_m, grid, pyproj.Transformer.from_crs(4326, 4326, always_xy=True))


def draw_frame(info, color_bgr):
    """Return grass, with every box filled with `color_bgr`."""
    bgr = GRASS_BGR.copy()
    for left, top, right, bottom in info.detections.boxes.round().astype(int):
        bgr[top:bottom, left:right] = color_bgr
    return av.VideoFrame.from_ndarray(bgr, "bgr24")


def record_frames(recorder, build_info, start_s=0.0, duration_s=1.3, color_bgr=RED_BGR):
    for time_s in np.arange(start_s, start_s + duration_s, 0.2):
        info = replace(build_info(time_s), fov_deg=FOV_DEG, ground_elevation_m=GROUND_M)
        recorder.observe(info, draw_frame(info, color_bgr))
    recorder.close()


def add_drone(incident, number, **options):
    """Return a recorder with a store of its own, and a function that forwards it to `incident`."""
    log = RecordLog(":memory:")
    incident.add_source(log.uid, f"drone-{number}", number)
    return SearchRecorder(log, None, **options), lambda: copy_records(log, incident.log)


def copy_records(source_log, target_log):
    target_log.write_records(source_log.read_changes(INITIAL_CURSORS, 2**30).records)
