"""Synthetic footage with known ground truth. SciPy projects it, independently of Wingline.

A flight passes one red square and one blue square, which `write_model`'s network detects.
"""

import io
import struct
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction

import av
import cv2
import numpy as np
import PIL.Image
from PIL.ExifTags import GPS, IFD, Base
from scipy.spatial.transform import Rotation

from tests.fleet.scenes import GROUND_M, START_S, to_lon_lat
from tests.vision.models import BLUE_BGR, RED_BGR, draw_square, generate_ground_image
from wingline.client.video_receiver import PacketRecorder
from wingline.geo.pose import CameraPose
from wingline.video.encoder import RoiEncoder
from wingline.vision.detections import Detections

SIZE_PX, RATE_FPS, FOV_DEG = (480, 288), 10, 71.6  # The field of view of a 24 mm lens.
CLASS_NAMES = ("person", "car")
KLV_KEY = bytes.fromhex("060e2b34020b01010e01030101000000")

_TARGET_SIDES_M = (2.0, 3.0)
_GROUND = generate_ground_image(900, 900)
_GROUND_PX_PER_M = 6


@dataclass(frozen=True)
class Flight:
    """A straight flight along `yaw_deg`. Positions are east and north of the origin."""

    height_m: float = 35.0
    yaw_deg: float = 120.0
    pitch_deg: float = -60.0
    speed_mps: float = 4.0
    duration_s: float = 2.0
    true_fov_deg: float = FOV_DEG
    target_pixels: tuple = ((150, 120), (340, 170))  # Where the targets are at half time.
    get_errors: Callable = lambda time_s: np.zeros(6)

    @property
    def times_s(self):
        return np.arange(round(self.duration_s * RATE_FPS)) / RATE_FPS

    @property
    def targets_m(self):
        to_ground = np.linalg.inv(self._compute_homography(self.duration_s / 2))
        points = np.column_stack([self.target_pixels, np.ones(2)]) @ to_ground.T
        return dict(zip(CLASS_NAMES, points[:, :2] / points[:, 2:], strict=True))

    def measure_pose(self, time_s):
        """Return the pose that the sensors report."""
        errors = self.get_errors(time_s)
        east_m, north_m = self._compute_position_m(time_s) + errors[:2]
        angles_deg = np.add([self.yaw_deg, self.pitch_deg, 0], errors[3:]).tolist()
        altitude_m = GROUND_M + self.height_m + errors[2]
        return CameraPose(*to_lon_lat(east_m, north_m)[::-1], altitude_m, *angles_deg)

    def compute_boxes(self, time_s):
        points = [self._compute_homography(time_s) @ [*each, 1] for each in self.targets_m.values()]
        return [
            np.tile(point[:2] / point[2], 2)
            + np.array([-1, -1, 1, 1]) * side_m / 2 * self._focal_px / point[2]
            for point, side_m in zip(points, _TARGET_SIDES_M, strict=True)
        ]

    def render(self, time_s):
        to_image = self._compute_homography(time_s) / [_GROUND_PX_PER_M, _GROUND_PX_PER_M, 1]
        bgr = cv2.warpPerspective(_GROUND, to_image, SIZE_PX, borderMode=cv2.BORDER_REFLECT)
        for box, color in zip(self.compute_boxes(time_s), (RED_BGR, BLUE_BGR), strict=True):
            bgr = draw_square(bgr, box.round().clip(0), color)
        return bgr

    @property
    def _focal_px(self):
        return SIZE_PX[0] / 2 / np.tan(np.radians(self.true_fov_deg / 2))

    def _compute_position_m(self, time_s):
        yaw_rad = np.radians(self.yaw_deg)
        return self.speed_mps * time_s * np.array([np.sin(yaw_rad), np.cos(yaw_rad)])

    def _compute_homography(self, time_s):
        """Return the matrix from (east, north, 1) to (x, y, 1) times the depth."""
        east_m, north_m = self._compute_position_m(time_s)
        to_offsets = [[0, 1, -north_m], [1, 0, -east_m], [0, 0, self.height_m]]
        rotation = Rotation.from_euler("ZYX", [self.yaw_deg, self.pitch_deg, 0], degrees=True)
        x, y, focal_px = SIZE_PX[0] / 2, SIZE_PX[1] / 2, self._focal_px
        return [[x, focal_px, 0], [y, 0, focal_px], [1, 0, 0]] @ rotation.as_matrix().T @ to_offsets


def format_bracket_cue(pose, date, has_angles=True):
    angles = (
        f"[gb_yaw: {pose.yaw_deg:.1f} gb_pitch: {pose.pitch_deg:.1f} gb_roll: {pose.roll_deg:.1f}]"
    )
    return (
        f'<font size="28">FrameCnt: 1, DiffTime: 100ms\n{date:%Y-%m-%d %H:%M:%S.%f}'[:-3]
        + f"\n[iso: 100] [focal_len: 24.00] [latitude: {pose.latitude_deg:.6f}] "
        f"[longitude: {pose.longitude_deg:.6f}] [rel_alt: {pose.altitude_m - GROUND_M:.3f} "
        f"abs_alt: 12.000] {angles if has_angles else ''} </font>"
    )


def format_phantom_cue(pose, date, has_angles=True):
    """Without angles, this is the Mavic Mini's dialect, with four decimals."""
    digits = 6 if has_angles else 4
    angles = f", G.PRY ({pose.pitch_deg:.1f}°, {pose.roll_deg:.1f}°, {pose.yaw_deg:.1f}°)"
    return (
        f"F/5.6, SS 400, ISO 100, EV 0, GPS ({pose.longitude_deg:.{digits}f}, "
        f"{pose.latitude_deg:.{digits}f}, 15), D 6.70m, H {pose.altitude_m - GROUND_M:.2f}m, "
        f"H.S 4.00m/s, V.S 0.00m/s{angles if has_angles else ''}"
    )


def format_srt(flight, format_cue=format_bracket_cue, rate_hz=RATE_FPS, has_angles=True):
    def format_offset(time_s):
        return f"00:00:{time_s:06.3f}".replace(".", ",")

    return "".join(
        f"{number}\n{format_offset(time_s)} --> {format_offset(time_s + 1 / rate_hz)}\n"
        f"{format_cue(flight.measure_pose(time_s), _get_date(time_s), has_angles)}\n\n"
        for number, time_s in enumerate(np.arange(0, flight.duration_s, 1 / rate_hz), 1)
    )


def write_dji_video(directory, flight, **srt_options):
    (directory / "DJI_0001.SRT").write_text(format_srt(flight, **srt_options))
    return write_video(directory / "DJI_0001.MP4", flight)


def write_video(path, flight, build_klv=None):
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", RATE_FPS, {"preset": "veryfast", "crf": "16"})
        video.cctx.width, video.cctx.height = SIZE_PX
        data = build_klv and container.add_data_stream("klv")
        for index, time_s in enumerate(flight.times_s):
            frame = av.VideoFrame.from_ndarray(flight.render(time_s), "bgr24")
            frame.pts = 50 + index  # Timestamps need not start at 0.
            container.mux(video.encode(frame))
            if data:
                packet = av.Packet(build_klv(flight.measure_pose(time_s), time_s))
                packet.stream, packet.time_base = data, Fraction(1, RATE_FPS)
                packet.pts = packet.dts = frame.pts
                container.mux(packet)
        container.mux(video.encode())
    return path


def encode_klv(items):
    body = b"".join(bytes([tag, len(value)]) + value for tag, value in items.items()) + b"\x01\x02"
    packet = KLV_KEY + bytes([0x81, len(body) + 2]) + body
    checksum = sum(byte << 8 * ((index + 1) % 2) for index, byte in enumerate(packet))
    return packet + struct.pack(">H", checksum % 2**16)


def build_klv_items(pose, time_s):
    """Return the items of a banked aircraft, whose sensor's angles are relative to it."""

    def pack(code, fraction):
        limit = 2 ** (8 * struct.calcsize(code) - code.islower()) - 1
        return struct.pack(f">{code}", round(fraction * limit))

    platform_deg = 200, 8, -25
    camera_deg = pose.yaw_deg, pose.pitch_deg, pose.roll_deg
    platform, camera = Rotation.from_euler("ZYX", [platform_deg, camera_deg], degrees=True)
    azimuth_deg, elevation_deg, roll_deg = (platform.inv() * camera).as_euler("ZYX", degrees=True)
    return {
        2: struct.pack(">Q", round((START_S + time_s) * 1e6)),
        5: pack("H", platform_deg[0] / 360),
        6: pack("h", platform_deg[1] / 20),
        7: pack("h", platform_deg[2] / 50),
        13: pack("i", pose.latitude_deg / 90),
        14: pack("i", pose.longitude_deg / 180),
        15: pack("H", (pose.altitude_m + 900) / 19900),
        16: pack("H", FOV_DEG / 180),
        18: pack("I", azimuth_deg % 360 / 360),
        19: pack("i", elevation_deg / 180),
        20: pack("I", roll_deg % 360 / 360),
        25: pack("H", (GROUND_M + 900) / 19900),
    }


def write_klv_video(directory, flight):
    return write_video(directory / "flight.ts", flight, lambda *a: encode_klv(build_klv_items(*a)))


def write_recording(directory, flight, has_geometry=True, terrain_grid=b"", codec="h264"):
    """Without `has_geometry`, the metadata is that of the first release."""
    encoder, recorder = RoiEncoder(RATE_FPS, codec=codec), PacketRecorder()
    encoder.fixed_effort_index, recorder.get_terrain_grid = 0, lambda: terrain_grid
    geometry = {"fov_deg": FOV_DEG, "ground_elevation_m": GROUND_M} if has_geometry else {}
    for time_s in flight.times_s:
        encoded = encoder.encode(
            av.VideoFrame.from_ndarray(flight.render(time_s), "bgr24"),
            time_s,
            Detections.from_arrays(flight.compute_boxes(time_s), 0.9, [0, 1], [0, 1]),
            captured_s=START_S + time_s,
            class_names=dict(enumerate(CLASS_NAMES)),
            pose=flight.measure_pose(time_s),
            **geometry,
        )
        recorder.record_frame(encoded)
        recorder.start_recording(
            directory / "recording.mkv"
        )  # As a station does, after a keyframe.
    return recorder.stop_recording()


def write_photos(directory, flight, has_angles=True):
    """Write a photo for each second, as a DJI camera lays out its card."""
    (media_directory := directory / "card" / "DCIM" / "100MEDIA").mkdir(parents=True)
    for number, time_s in enumerate(flight.times_s[::RATE_FPS], 1):
        content = encode_photo(
            flight.render(time_s), flight.measure_pose(time_s), time_s, has_angles
        )
        (media_directory / f"DJI_{number:04}.JPG").write_bytes(content)
    return directory / "card"


def encode_photo(bgr, pose, time_s, has_angles=True):
    def split_degrees(angle_deg):
        minutes, seconds = divmod(abs(angle_deg) * 3600, 60)
        return *divmod(minutes, 60), round(seconds, 4)

    exif = PIL.Image.Exif()
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "NS"[pose.latitude_deg < 0],
        GPS.GPSLatitude: split_degrees(pose.latitude_deg),
        GPS.GPSLongitudeRef: "EW"[pose.longitude_deg < 0],
        GPS.GPSLongitude: split_degrees(pose.longitude_deg),
        GPS.GPSAltitude: 12.0,
    }
    date = f"{_get_date(time_s):%Y:%m:%d %H:%M:%S}"
    exif[IFD.Exif] = {Base.FocalLengthIn35mmFilm: 24, Base.DateTimeOriginal: date}
    values = {"RelativeAltitude": pose.altitude_m - GROUND_M}
    if has_angles:
        values |= {"GimbalYawDegree": pose.yaw_deg, "GimbalPitchDegree": pose.pitch_deg}
        values |= {"GimbalRollDegree": pose.roll_deg}
    attributes = " ".join(f'drone-dji:{name}="{value:+.2f}"' for name, value in values.items())
    xmp = (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-'
        'syntax-ns#"><rdf:Description xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/" '
        f"{attributes}/></rdf:RDF></x:xmpmeta>"
    )
    image, buffer = PIL.Image.fromarray(bgr[..., ::-1]), io.BytesIO()
    image.save(buffer, "JPEG", quality=95, exif=exif, xmp=xmp.encode())
    return buffer.getvalue()


def _get_date(time_s):
    return datetime.fromtimestamp(START_S + time_s, UTC)
