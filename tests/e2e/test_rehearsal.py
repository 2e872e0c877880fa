"""A virtual drone through the real services, as the station uses them."""

import os
import subprocess
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from tests.support import WINGLINE_COMMAND, wait_until
from wingline.client.fleet import FleetClient
from wingline.errors import RefusalError
from wingline.fleet.sightings import Sightings
from wingline.runtime.rehearsal import TOWN_FRAME, rehearsing
from wingline.video.sei import InfoReader
from wingline.vision.sources import Source

pytestmark = pytest.mark.slow


def iter_frames(status):
    reader, deadline_s = InfoReader(), time.monotonic() + 120
    with Source(f"rtsp://127.0.0.1:{status.ports['rtsp_port']}/roi") as source:
        for frame in source:
            assert time.monotonic() < deadline_s
            if metadata := reader.read(frame.picture):
                yield metadata, frame.picture


def measure_geolocation_error(rehearsal, status):
    sightings = Sightings()
    for metadata, image in iter_frames(status):
        sightings.observe(
            "drone-1", metadata, image, status.camera_fov_deg, status.home_elevation_m
        )
        for sighting in (s for s in sightings.all() if s.position):
            position = sighting.position
            point_m = TOWN_FRAME.to_meters([position.longitude_deg, position.latitude_deg])
            time_s = position.time_s - rehearsal.epoch_s
            truth = rehearsal.camera.get_target_positions_m(time_s, np.append(point_m, 50))
            return np.linalg.norm([*truth.values()] - point_m, axis=1).min(), position.radius_m


def follow_target_until_centered(drone, status):
    followed_id = None
    for metadata, _ in iter_frames(status):
        centres_px = metadata.detections.boxes.reshape(-1, 2, 2).mean(axis=1)
        distances_px = np.linalg.norm(centres_px - (320, 180), axis=1)
        offsets_px = dict(zip(metadata.detections.track_ids.tolist(), distances_px, strict=True))
        if offsets_px.get(followed_id, np.inf) < 30:
            return
        if followed_id not in offsets_px:
            for track_id in (i for i in offsets_px if 70 < offsets_px[i] < 160):
                with suppress(RefusalError):
                    assert drone.follow(track_id).state == "following"
                    followed_id = track_id


class TestVirtualDrone:
    @pytest.fixture(scope="class")
    @classmethod
    def rehearsal(cls):
        initial_children = set(psutil.Process().children(recursive=True))
        with rehearsing(drones=1) as rehearsal:
            yield rehearsal
        assert set(psutil.Process().children(recursive=True)) <= initial_children
        assert not rehearsal.scene_path.exists()

    @pytest.fixture
    def drone(self, rehearsal):
        with FleetClient(rehearsal.addresses["drone-1"]) as drone:
            wait_until(lambda: {service.state for service in drone.status().services} == {"up"})
            wait_until(lambda: drone.status().HasField("pose"))
            yield drone

    def test_target_is_geolocated_within_its_radius(self, rehearsal, drone):
        error_m, radius_m = measure_geolocation_error(rehearsal, drone.status())
        assert error_m < radius_m < 20

    def test_following_an_unknown_track_is_refused(self, drone):
        with pytest.raises(RefusalError, match="not in view"):
            drone.follow(10**6)

    def test_gimbal_centers_a_followed_target(self, drone):
        follow_target_until_centered(drone, drone.status())
        assert drone.release_gimbal().state == "free"

    def test_gimbal_reaches_the_commanded_pitch(self, drone):
        drone.point_gimbal(-50, 15)
        wait_until(lambda: abs(drone.status().gimbal.angles.pitch_deg + 50) < 4)
        assert drone.release_gimbal().state == "free"

    def test_service_restarts_on_request_on_the_same_ports(self, drone):
        def has_restarted():
            detector = next(s for s in drone.status().services if s.name == "detector")
            return (detector.restarts, detector.state) == (1, "up")

        ports = drone.status().ports
        drone.restart("detector")
        wait_until(has_restarted, 60)
        assert drone.status().ports == ports
        log_lines = [line.text for line in drone.logs("detector")]
        assert log_lines[-3:] == ["ready", "restarting on request", "ready"]


def test_station_demo_exits_with_the_station(tmp_path):
    def find_station():
        return next((child for child in demo.children() if "station" in child.cmdline()[:4]), None)

    command = [*WINGLINE_COMMAND, "demo", "--station", "--drones", "1", "-o", tmp_path / "out"]
    variables = {"QT_QPA_PLATFORM": "offscreen", "TMPDIR": str(tmp_path), "WINGLINE_MAVLINK": "x"}
    with psutil.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE) as demo:
        try:
            assert any(b"The drones are flying" in line for line in demo.stdout)
            window = wait_until(find_station)
            wait_until(lambda: len(window.net_connections()) > 2, 120)
            children = demo.children(recursive=True)
            window.terminate()
            assert demo.wait(60) == 0
        finally:
            with suppress(psutil.NoSuchProcess):
                demo.terminate()
    assert not any(child.is_running() for child in children)
    assert not list(tmp_path.glob("wingline-*"))
