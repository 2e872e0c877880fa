"""On-board sightings in a real streamer, collected over gRPC."""

import os
import threading
import time
from contextlib import closing, contextmanager

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from tests.fleet.scenes import GROUND_M, ORIGIN, build_terrain
from tests.services.roi_streamer.harness import (
    CLIP_HEIGHT_PX,
    CLIP_WIDTH_PX,
    SQUARE_PX,
    run_fake_detector,
    run_streamer,
)
from tests.support import mount_small_disk, wait_until
from wingline.cli.incident import command
from wingline.client.incident_sync import IncidentSync
from wingline.client.onboard import OnboardClient
from wingline.client.record_feed import RecordFeedClient
from wingline.errors import InputError
from wingline.fleet.incident import Incident
from wingline.fleet.incident.records import CropBody, Record
from wingline.registry import DEFAULT_PORTS
from wingline.services.roi_streamer.sighting_store import SightingStore
from wingline.transport.bus import POSE_TOPIC, MessageBus
from wingline.v1.bus_pb2 import Pose
from wingline.v1.onboard_pb2 import ClockCorrection
from wingline.v1.onboard_pb2_grpc import OnboardStoreStub
from wingline.video.sei import InfoReader
from wingline.vision.sources import Source

pytestmark = pytest.mark.slow


@contextmanager
def run_drone(directory, square_clip, bus_url, **settings):
    """Yield a streamer that hovers 20 m above `ORIGIN`, with its `address`."""
    stop = threading.Event()
    position = {"longitude_deg": ORIGIN[0], "latitude_deg": ORIGIN[1], "altitude_m": GROUND_M + 20}
    values = {**position, "pitch_deg": -90, "camera_fov_deg": 40, "home_elevation_m": GROUND_M}

    def publish_poses():
        with MessageBus(bus_url, "fleet") as bus:
            while not stop.wait(0.1):
                bus.publish(POSE_TOPIC, Pose(time_ns=time.time_ns(), **values))

    threading.Thread(target=publish_poses).start()
    try:
        with (
            run_streamer(directory, source=square_clip, redis_url=bus_url, **settings) as streamer,
            run_fake_detector(streamer),
        ):
            streamer.address = f"127.0.0.1:{streamer.streamer_port}"
            yield streamer
    finally:
        stop.set()


def pull_records(address, incident):
    with RecordFeedClient(address, incident) as feed:
        feed.open_feed()
        while feed.pull_batch():
            pass
    return [sighting for sighting in incident.list_sightings() if sighting.position]


def decode_image(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)


def test_sightings_outlive_the_streamer_with_their_original_pixels(
    tmp_path, square_clip, bus_url, monkeypatch
):
    with run_drone(tmp_path, square_clip, bus_url, drone_number=4) as drone:
        drone.client.configure(max_height_px=120, max_bitrate_bps=20_000, recording=True)
        wait_until(lambda: list((tmp_path / "sightings").glob("2*.jpg")))
    with (
        run_streamer(tmp_path, source=square_clip, redis_url=bus_url, drone_number=4) as streamer,
        Incident(tmp_path / "a.incident", create=True) as incident,
        OnboardClient(address := f"127.0.0.1:{streamer.streamer_port}") as client,
    ):
        sighting, *_ = pull_records(address, incident)
        assert (sighting.name, sighting.drones) == ("square 4-1", ("drone-4",))
        assert sighting.position.altitude_m == pytest.approx(GROUND_M, abs=0.1)
        assert (decode_image(sighting.thumbnail_jpeg) > 200).sum() == SQUARE_PX**2
        assert incident.compute_searched_area_m2() == pytest.approx(14.56 * 8.19, rel=0.01)
        assert incident.list_tracks()[0].positions[0] == pytest.approx([*ORIGIN, GROUND_M + 20])

        crop = incident.list_crops("4-1")[0]
        monkeypatch.setitem(DEFAULT_PORTS, "streamer_port", streamer.streamer_port)
        options = [f"--incident={incident.path}", "--sighting=4-1", f"--output={tmp_path / 'out'}"]
        CliRunner().invoke(command, ["fetch", "127.0.0.1", *options], catch_exceptions=False)
        frame = decode_image((tmp_path / "out" / crop.frame_name).read_bytes())
        left, top, right, bottom = map(int, crop.box_px)
        assert frame.shape == (CLIP_HEIGHT_PX, CLIP_WIDTH_PX)
        assert frame[top:bottom, left:right].min() > 200

        name = client.list_files()[0].name
        content = (tmp_path / "recordings" / name).read_bytes()
        (tmp_path / "out" / f"{name}.part").write_bytes(content[:700])
        path = client.fetch_file(name, tmp_path / "out")
        assert path.read_bytes() == content
        reader = InfoReader()
        with Source(str(path)) as recording:
            infos = [reader.read(frame.picture) for frame in recording]
        assert (infos[-1].fov_deg, infos[-1].ground_elevation_m) == (40, GROUND_M)

        path.write_bytes(b"another file")
        with pytest.raises(InputError, match="differs"):
            client.fetch_file(name, tmp_path / "out")
        for invalid_name in ("records.sqlite", f"../recordings/{name}", "20200101T000000Z.mkv"):
            with pytest.raises(InputError):
                client.fetch_file(invalid_name, tmp_path / "out")


def test_the_drone_uses_the_grounds_clock_and_terrain(tmp_path, square_clip, bus_url):
    terrains = [build_terrain(lambda north_m: 0 * north_m + 5)]
    with run_drone(tmp_path, square_clip, bus_url) as drone, Incident(":memory:") as incident:
        with OnboardClient(drone.address) as client:
            for offset_s in (1000, 5000):  # Only the first has effect.
                OnboardStoreStub(client.channel).SetClock(ClockCorrection(offset_s=offset_s))
        with closing(IncidentSync(incident, drone.address, "alpha", lambda: terrains)):
            wait_until(
                lambda: any(
                    each.position and abs(each.position.altitude_m - GROUND_M - 5) < 0.1
                    for each in incident.list_sightings()
                )
            )
        started, *_ = (event for event in incident.list_events() if event.type == "started")
        assert started.source == "alpha"
        assert (
            900
            < started.time_s - time.time()
            < 1000
            < incident.list_sightings()[-1].last_seen_s - time.time() + 30
        )


def test_a_new_incident_takes_a_tracked_targets_crop_but_no_older_record(
    tmp_path, square_clip, bus_url
):
    with run_drone(tmp_path, square_clip, bus_url) as drone:
        with Incident(":memory:") as incident:
            wait_until(lambda: pull_records(drone.address, incident))
        with Incident(":memory:") as incident:
            incident.set_start_time_s(time.time())
            wait_until(lambda: any(s.thumbnail_jpeg for s in pull_records(drone.address, incident)))
            assert incident.list_sightings()[0].thumbnail_jpeg
            assert incident.list_events() == []


def test_sightings_are_forwarded_from_a_full_disk(tmp_path, square_clip, bus_url):
    with mount_small_disk(directory := tmp_path / "sightings", 8) as fill_disk:
        SightingStore(directory, 32, 1).close()
        fill_disk()
        with run_drone(tmp_path, square_clip, bus_url) as drone, Incident(":memory:") as incident:
            assert wait_until(lambda: pull_records(drone.address, incident))[0].thumbnail_jpeg
            assert not drone.client.status().sightings_problem


def test_the_store_deletes_the_oldest_records_and_frames_at_its_limit(tmp_path):
    def build_crops(keys):
        body = CropBody(box_px=(0, 0, 1, 1))
        return [Record(f"{key:04}", 0, body, blob=os.urandom(20_000)) for key in keys]

    with closing(SightingStore(tmp_path, 32, 1)) as store:
        store.log.write_records(build_crops(range(300)))
        store.enforce_record_limit()
        keys = [record.key for record in store.log.list_records(CropBody)]
        assert keys == [f"{key:04}" for key in range(100, 300)]
        assert store.get_used_bytes() <= store.limit_bytes / 4
        noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
        store.limit_bytes = 110_000  # For two frames.
        names = [store.save_frame(noise) for _ in range(4)]
    assert {path.name for path in tmp_path.glob("*.jpg")} == set(names[2:])


def test_a_damaged_store_is_set_aside_and_a_second_streamer_gets_its_own(tmp_path):
    (tmp_path / "records.sqlite").write_bytes(b"damaged" * 1000)
    with closing(SightingStore(tmp_path, 32, 1)) as a, closing(SightingStore(tmp_path, 32, 2)) as b:
        assert (a.error_message, b.directory) == ("", tmp_path / "2")
        assert [path.read_bytes()[:7] for path in tmp_path.glob("*.unreadable")] == [b"damaged"]
