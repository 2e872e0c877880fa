"""Completes a source's camera samples with the user's settings, and tracks what stays unknown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import Field

from wingline.errors import InputError
from wingline.fleet.geolocation import (
    DEFAULT_POSE_ERRORS,
    ERROR_RADIUS_SIGMAS,
    MAX_RANGE_M,
    CameraView,
    PoseErrors,
    build_ground_model,
    compute_error_radius_m,
    locate_boxes,
)
from wingline.fleet.locate.telemetry import CameraSample, scale_fov_deg
from wingline.geo.arrays import Floats
from wingline.geo.elevation import ElevationModel
from wingline.geo.geoid import compute_geoid_offset_m
from wingline.geo.points import GeoPoint
from wingline.geo.pose import CameraPose
from wingline.geo.terrain import Terrain
from wingline.settings import StrictModel
from wingline.vision.detections import Boxes
from wingline.vision.scales import compute_gsd_m

# Standard deviations of the values that a user states.
_STATED_ANGLE_SIGMA_DEG = 2.0
_STATED_FOCAL_SIGMA_FRACTION = 0.02
_COURSE_SIGMA_DEG = 10.0
_LEVEL_GROUND_SIGMA_FRACTION = 0.1  # Of the height, where no terrain map covers the camera.

# The largest diagonal of a box around each class, with a margin for loose boxes and confusion.
_MAX_SIZES_M = dict.fromkeys(["person", "pedestrian", "people", "bicycle", "motorcycle"], 4.0)
_MAX_SIZES_M |= {"car": 12.0, "van": 12.0, "boat": 60.0}
_DEFAULT_MAX_SIZE_M = 30.0
_TERRAIN_YAWS_DEG = range(0, 360, 30)


class CameraSettings(StrictModel):
    """What the source does not record. Only `fov_deg` and `ground_elevation_m` override it."""

    fov_deg: Annotated[float, Field(gt=0, lt=170)] | None = None
    """Horizontal."""
    pitch_deg: Annotated[float, Field(ge=-90, le=90)] | None = None
    """0 looks at the horizon, and -90 straight down."""
    yaw_deg: Annotated[float, Field(ge=-360, le=360)] | Literal["course"] | None = None
    """Clockwise from true north, or "course" for the direction of flight."""
    height_m: Annotated[float, Field(gt=0, le=MAX_RANGE_M)] | None = None
    """A constant height above the ground."""
    altitude_frame: Literal["home", "sea_level", "ellipsoid"] | None = None
    """The reference of an SRT file's plain `altitude`."""
    ground_elevation_m: Annotated[float, Field(ge=-500, le=9000)] | None = None
    """Of the take-off point, above sea level. Outside the terrain maps, all ground is at it."""
    timezone: ZoneInfo | None = None
    """Of the camera's clock. The default is this machine's."""


@dataclass(frozen=True)
class ResolvedCamera:
    """`view` has zeros in place of the `missing_settings`, and is None without a field of view."""

    pose: CameraPose
    view: CameraView | None
    ground: ElevationModel | None
    missing_settings: frozenset[str]
    """With "ground_elevation_m" and a `ground`, altitudes are relative to that ground."""
    min_fov_deg: float

    @property
    def can_geolocate(self) -> bool:
        return bool(self.ground) and self.missing_settings <= {"ground_elevation_m"}

    @property
    def gsd_m(self) -> float | None:
        """The metres that a pixel covers on the farthest ground in the frame, if that is known."""
        view, ground = self.view, self.ground
        if not (view and ground and self.missing_settings <= {"ground_elevation_m", "yaw_deg"}):
            return None
        height_m = self.pose.altitude_m - float(ground.sample_elevations_m(np.zeros((1, 2)))[0])
        frame_size = int(view.width_px), int(view.height_px)
        return compute_gsd_m(height_m, self.pose.pitch_deg, view.fov_deg, frame_size)

    def compute_max_distances_m(self, boxes: Boxes, class_names: Sequence[str]) -> Floats:
        """Return an upper bound of each target's horizontal distance, or infinity.

        A box's angular size limits the range. So do the pitch and the height, at any yaw.
        """
        if not self.view:
            return np.full(len(boxes), np.inf)
        narrow_view = replace(self.view, fov_deg=self.min_fov_deg)
        rays = narrow_view.compute_rays(boxes.reshape(-1, 2).astype(float))
        diagonals = np.subtract(rays[::2], rays[1::2])
        sizes_m = np.array([_MAX_SIZES_M.get(name, _DEFAULT_MAX_SIZE_M) for name in class_names])
        distances_m = sizes_m / np.linalg.norm(diagonals, axis=1).clip(1e-9)
        distances_m += ERROR_RADIUS_SIGMAS * self.view.errors.position_m
        if self.ground and self.missing_settings & {"pitch_deg", "yaw_deg"} == {"yaw_deg"}:
            yaws_deg = _TERRAIN_YAWS_DEG if self.ground.terrains else [0]
            views = [replace(self.view, pose=replace(self.pose, yaw_deg=y)) for y in yaws_deg]
            projected_m = [_project_distances_m(view, boxes, self.ground) for view in views]
            distances_m = np.minimum(distances_m, np.max(projected_m, axis=0))
        return np.where(distances_m <= MAX_RANGE_M, distances_m, np.inf)


class CameraResolver:
    """`takeoff_point` gives the take-off elevation on a terrain map."""

    def __init__(
        self,
        settings: CameraSettings,
        terrains: Sequence[Terrain],
        takeoff_point: GeoPoint | None = None,
    ) -> None:
        self._settings, self._terrains = settings, terrains
        self._takeoff_elevation_m = _to_float(settings.ground_elevation_m)
        if takeoff_point and settings.ground_elevation_m is None:
            self._takeoff_elevation_m = self._sample_terrain_m(takeoff_point)

    def resolve_camera(self, sample: CameraSample, size_px: tuple[int, int]) -> ResolvedCamera:
        sample = self._apply_altitude_frame(self._apply_angle_settings(sample, size_px))
        terrain_m = self._sample_terrain_m(sample.point)
        altitude_m, level_m = self._find_altitude_and_level_m(sample, terrain_m)
        values = {"fov_deg": sample.fov_deg, "pitch_deg": sample.pitch_deg}
        values |= {"yaw_deg": sample.yaw_deg, "ground_elevation_m": _find_known(terrain_m, level_m)}
        missing = {name for name, value in values.items() if math.isnan(value)}
        if math.isnan(altitude_m):
            height_m = _find_known(sample.takeoff_height_m, _to_float(self._settings.height_m))
            if math.isfinite(height_m):
                altitude_m, level_m = height_m, 0.0
            else:
                is_unreferenced = math.isfinite(sample.unreferenced_altitude_m)
                missing.add("altitude_frame" if is_unreferenced else "height_m")
        angles_deg = sample.yaw_deg, sample.pitch_deg, sample.roll_deg
        pose = CameraPose(*sample.point[:2], *np.nan_to_num([altitude_m, *angles_deg]).tolist())
        ground = None
        if math.isfinite(altitude_m):
            ground = build_ground_model(
                pose, self._terrains, level_m if math.isfinite(level_m) else None
            )
        if math.isnan(sample.fov_deg):
            return ResolvedCamera(pose, None, ground, frozenset(missing), math.nan)
        is_level_assumed = math.isnan(_find_known(terrain_m, sample.ground_elevation_m))
        level_sigma_m = _LEVEL_GROUND_SIGMA_FRACTION * _find_known(altitude_m - level_m, 0.0)
        errors = _compute_pose_errors(sample, level_sigma_m if is_level_assumed else 0.0)
        fov_deg = scale_fov_deg(sample.fov_deg, size_px[0] / max(size_px))
        zoom = 1 + ERROR_RADIUS_SIGMAS * sample.focal_sigma_fraction
        view = CameraView(pose, fov_deg, *size_px, errors=errors)
        return ResolvedCamera(
            pose, view, ground, frozenset(missing), scale_fov_deg(fov_deg, 1 / zoom)
        )

    def _apply_angle_settings(self, sample: CameraSample, size_px: tuple[int, int]) -> CameraSample:
        settings = self._settings
        if settings.fov_deg:
            fov_deg = scale_fov_deg(settings.fov_deg, max(size_px) / size_px[0])
            sample = sample._replace(
                fov_deg=fov_deg, focal_sigma_fraction=_STATED_FOCAL_SIGMA_FRACTION
            )
        if settings.pitch_deg is not None and math.isnan(sample.pitch_deg):
            sample = sample._replace(
                pitch_deg=settings.pitch_deg, tilt_sigma_deg=_STATED_ANGLE_SIGMA_DEG
            )
        if settings.yaw_deg is None or math.isfinite(sample.yaw_deg):
            return sample
        if settings.yaw_deg == "course":
            return sample._replace(yaw_deg=sample.course_deg, yaw_sigma_deg=_COURSE_SIGMA_DEG)
        return sample._replace(yaw_deg=settings.yaw_deg, yaw_sigma_deg=_STATED_ANGLE_SIGMA_DEG)

    def _apply_altitude_frame(self, sample: CameraSample) -> CameraSample:
        frame, altitude_m = self._settings.altitude_frame, sample.unreferenced_altitude_m
        if not frame or math.isnan(altitude_m):
            return sample
        if frame == "home":
            return sample._replace(takeoff_height_m=altitude_m)
        offset_m = compute_geoid_offset_m(sample.point) if frame == "ellipsoid" else 0.0
        return sample._replace(altitude_m=altitude_m - offset_m)

    def _find_altitude_and_level_m(
        self, sample: CameraSample, terrain_m: float
    ) -> tuple[float, float]:
        """Return the camera's altitude and the level ground's, above sea level or else NaN."""
        takeoff_m, height_m = self._takeoff_elevation_m, _to_float(self._settings.height_m)
        level_m = _find_known(
            takeoff_m,
            sample.ground_elevation_m,
            sample.altitude_m - _find_known(sample.takeoff_height_m, height_m),
        )
        altitude_m = _find_known(sample.altitude_m, takeoff_m + sample.takeoff_height_m)
        if math.isfinite(altitude_m):
            return altitude_m, level_m
        if math.isnan(sample.takeoff_height_m):
            return _find_known(terrain_m, level_m) + height_m, level_m
        if math.isfinite(terrain_m):
            raise InputError(
                "the source's heights are above the take-off point, whose elevation the terrain "
                "map cannot give: set `takeoff_point` or `ground_elevation_m`",
                settings=["takeoff_point", "ground_elevation_m"],
            )
        return math.nan, level_m

    def _sample_terrain_m(self, point: GeoPoint) -> float:
        lon_lat_deg = np.array([point.coordinates[:2]])
        return _find_known(*(each.sample_elevations_m(lon_lat_deg)[0] for each in self._terrains))


def _compute_pose_errors(sample: CameraSample, level_sigma_m: float) -> PoseErrors:
    # A relative error e of the focal length turns a ray at angle a by e sin(2a) / 2.
    fov_sine = math.sin(math.radians(min(sample.fov_deg, 90)))
    focal_sigma_deg = math.degrees(sample.focal_sigma_fraction * fov_sine / 2)
    defaults = DEFAULT_POSE_ERRORS
    return PoseErrors(
        position_m=math.hypot(defaults.position_m, sample.position_sigma_m),
        altitude_m=math.hypot(defaults.altitude_m, sample.altitude_sigma_m, level_sigma_m),
        yaw_deg=math.hypot(defaults.yaw_deg, sample.yaw_sigma_deg),
        tilt_deg=math.hypot(defaults.tilt_deg, sample.tilt_sigma_deg, focal_sigma_deg),
    )


def _project_distances_m(view: CameraView, boxes: Boxes, ground: ElevationModel) -> list[float]:
    """Return each target's horizontal distance from the camera, plus its error radius."""
    return [
        math.hypot(*ground.local_frame.to_meters(fix.lon_lat_deg))
        + compute_error_radius_m(fix.covariance_m2)
        if fix
        else math.inf
        for fix in locate_boxes(view, boxes, ground)
    ]


def _find_known(*values: float) -> float:
    return next((float(value) for value in values if math.isfinite(value)), math.nan)


def _to_float(value: float | None) -> float:
    return math.nan if value is None else value
