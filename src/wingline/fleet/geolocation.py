"""Project bounding boxes onto the ground, with the covariance of each position."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wingline.geo import pinhole
from wingline.geo.elevation import ElevationModel
from wingline.geo.geodesy import Floats, LocalFrame
from wingline.geo.points import GeoPoint
from wingline.geo.pose import CameraPose
from wingline.geo.terrain import Terrain
from wingline.vision.detections import Boxes

MAX_RANGE_M = 3000.0
ERROR_RADIUS_SIGMAS = 2.6
"""A radius of this many standard deviations of the major axis contains at least 96.6% of errors."""

_TIMING_SIGMA_S = 0.08
_MAP_SIGMA_M = 3.0
_BOX_SIGMA_FRACTION = 0.25

_RAY_STEPS_M = MAX_RANGE_M * np.linspace(0, 1, 128) ** 2


@dataclass(frozen=True)
class PoseErrors:
    """Standard deviations. The defaults are for plain GNSS, a compass and a stabilised gimbal."""

    position_m: float = 1.5
    altitude_m: float = 3.0
    yaw_deg: float = 2.0
    tilt_deg: float = 1.0


DEFAULT_POSE_ERRORS = PoseErrors()


@dataclass(frozen=True)
class CameraView:
    """A camera at one instant. Its speeds determine the error that pose latency causes."""

    pose: CameraPose
    fov_deg: float
    width_px: float
    height_px: float
    speed_mps: float = 0.0
    angular_speed_rad_per_s: float = 0.0
    errors: PoseErrors = DEFAULT_POSE_ERRORS

    def compute_rays(self, points_px: Floats) -> Floats:
        """Return the unit direction (east, north, up) through each pixel."""
        rotation, size_px = compute_pose_rotation(self.pose), (self.width_px, self.height_px)
        to_rays = pinhole.compute_pixel_to_ray_matrix(rotation, self.fov_deg, *size_px)
        return pinhole.compute_ray_directions(to_rays, points_px)[:, [1, 0, 2]] * (1, 1, -1)


@dataclass(frozen=True)
class GroundFix:
    lon_lat_deg: Floats
    altitude_m: float
    covariance_m2: Floats  # East and north.
    size_m: float  # The box's diagonal, at the target's range.


def compute_pose_rotation(pose: CameraPose) -> Floats:
    return pinhole.compute_rotation_matrix(pose.yaw_deg, pose.pitch_deg, pose.roll_deg)


def compute_error_radius_m(covariance_m2: Floats) -> float:
    (east_m2, cross_m2), (_, north_m2) = covariance_m2.tolist()
    major_m2 = (east_m2 + north_m2) / 2 + math.hypot((east_m2 - north_m2) / 2, cross_m2)
    return ERROR_RADIUS_SIGMAS * math.sqrt(major_m2)


def build_ground_model(
    pose: CameraPose, terrains: Sequence[Terrain], flat_elevation_m: float | None
) -> ElevationModel | None:
    """Return the terrain if it covers the camera's position, else flat ground, else None."""
    frame = LocalFrame(GeoPoint(pose.latitude_deg, pose.longitude_deg))
    ground = ElevationModel(frame, tuple(terrains))
    if np.isfinite(ground.sample_elevations_m(np.zeros((1, 2)))[0]):
        return ground
    return None if flat_elevation_m is None else ElevationModel(frame, (), flat_elevation_m)


def locate_boxes(view: CameraView, boxes: Boxes, ground: ElevationModel) -> list[GroundFix | None]:
    """Project each box's centre onto `ground`. Return None for a ray that may miss the ground."""
    corners_px, altitude_m = boxes.reshape(-1, 2, 2).astype(float), view.pose.altitude_m
    rays = view.compute_rays(corners_px.mean(axis=1))
    ranges_m = cast_rays(altitude_m, rays, ground)
    points_m = rays * ranges_m[:, None]
    bearings_rad, dips_rad = np.arctan2(rays[:, 0], rays[:, 1]), np.arcsin(-rays[:, 2])
    radials = np.column_stack([np.sin(bearings_rad), np.cos(bearings_rad)])
    dip_cosines = np.cos(dips_rad)
    errors = view.errors
    diagonals = view.compute_rays(corners_px[:, 0]) - view.compute_rays(corners_px[:, 1])
    sizes_rad = np.linalg.norm(diagonals, axis=1)
    timing_sigma_rad = view.angular_speed_rad_per_s * _TIMING_SIGMA_S
    pose_sigma_rad = math.hypot(math.radians(errors.tilt_deg), timing_sigma_rad)
    angle_sigmas = np.hypot(pose_sigma_rad, _BOX_SIGMA_FRACTION * sizes_rad)
    height_sigma_m = math.hypot(errors.altitude_m, _MAP_SIGMA_M * bool(ground.terrains))
    dip_sigmas = np.hypot(angle_sigmas, height_sigma_m * dip_cosines / ranges_m)
    # Cast perturbed rays: one that grazes a ridge may hit far behind it, whatever the local slope.
    along_m = np.zeros(len(rays))
    for sigmas in (-ERROR_RADIUS_SIGMAS, ERROR_RADIUS_SIGMAS):
        tilts_rad = dips_rad + sigmas * dip_sigmas
        tilted_rays = np.column_stack([radials * np.cos(tilts_rad)[:, None], -np.sin(tilts_rad)])
        distances_m = cast_rays(altitude_m, tilted_rays, ground) * np.cos(tilts_rad)
        along_m = np.maximum(along_m, abs(distances_m - ranges_m * dip_cosines) / abs(sigmas))
    across_m = ranges_m * np.hypot(angle_sigmas, math.radians(errors.yaw_deg) * dip_cosines)
    radial_projections = radials[:, :, None] * radials[:, None]
    covariances_m2 = (
        along_m[:, None, None] ** 2 * radial_projections
        + across_m[:, None, None] ** 2 * (np.eye(2) - radial_projections)
        + (errors.position_m**2 + (view.speed_mps * _TIMING_SIGMA_S) ** 2) * np.eye(2)
    )
    points_deg, altitudes_m = ground.local_frame.to_degrees(points_m), altitude_m + points_m[:, 2]
    sizes_m = (sizes_rad * ranges_m).tolist()
    fixes = map(GroundFix, points_deg, altitudes_m.tolist(), covariances_m2, sizes_m, strict=True)
    return [fix if np.isfinite(fix.covariance_m2).all() else None for fix in fixes]


def compute_center_elevation_m(pose: CameraPose, ground: ElevationModel) -> float:
    """Return the elevation where the optical axis meets `ground`, or else below the camera."""
    ray = CameraView(pose, 90, 2, 2).compute_rays(np.ones((1, 2)))
    elevation_m = pose.altitude_m + ray[0, 2] * cast_rays(pose.altitude_m, ray, ground)[0]
    below_m = ground.sample_elevations_m(np.zeros((1, 2)))[0]
    return float(elevation_m if math.isfinite(elevation_m) else below_m)


def compute_camera_footprint(
    pose: CameraPose, fov_deg: float, aspect_ratio: float, elevation_m: float
) -> list[tuple[float, float]]:
    """Return the frame's corners on flat ground as (longitude, latitude); [] if one misses it."""
    corners = np.array([[0, 0], [aspect_ratio, 0], [aspect_ratio, 1], [0, 1]])
    rays = CameraView(pose, fov_deg, aspect_ratio, 1).compute_rays(corners)
    frame = LocalFrame(GeoPoint(pose.latitude_deg, pose.longitude_deg))
    ranges_m = cast_rays(pose.altitude_m, rays, ElevationModel(frame, (), elevation_m))
    points_deg = frame.to_degrees(rays * ranges_m[:, None])
    return [(lon, lat) for lon, lat in points_deg.tolist()] if np.isfinite(points_deg).all() else []


def cast_rays(altitude_m: float, rays: Floats, ground: ElevationModel) -> Floats:
    """Return each ray's range to the ground in metres; NaN if it misses or crosses a void first."""
    steps_m = _RAY_STEPS_M if ground.terrains else _RAY_STEPS_M[[0, -1]]
    points_m = rays[:, None] * steps_m[:, None]
    heights_m = altitude_m + points_m[..., 2] - ground.sample_elevations_m(points_m[..., :2])
    first = (~(heights_m > 0)).argmax(axis=1)
    rows = np.arange(len(rays))
    before_m, after_m = heights_m[rows, first - 1], heights_m[rows, first]
    fraction = before_m / np.where(first > 0, before_m - after_m, np.nan)
    return steps_m[first - 1] + fraction * (steps_m[first] - steps_m[first - 1])
