"""Measure the forwarding of sightings over a 200 kbit/s link, and a large incident.

python -m benchmarks.incident link [--seed 0]     (as root, for the network namespaces)
python -m benchmarks.incident size [--count 100000] [--copies 1]
"""

import json
import os
import tempfile
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import click
import cv2
import numpy as np

from benchmarks.link.testbed import DRONE_HOST, open_testbed
from tests.support import WINGLINE_COMMAND, run_wingline, wait_until
from wingline.client.incident import IncidentClient
from wingline.client.onboard import OnboardClient
from wingline.client.streamer import StreamerClient
from wingline.client.video_receiver import open_video
from wingline.errors import WinglineError
from wingline.fleet.incident import Incident, SightingFilter
from wingline.fleet.incident.record_log import RecordLog
from wingline.fleet.incident.records import CropBody, Fix, Record, ReportBody
from wingline.fleet.sighting_types import IDS_PER_DRONE
from wingline.geo.geodesy import LocalFrame
from wingline.geo.pinhole import compute_rotation_matrix
from wingline.geo.points import GeoPoint
from wingline.simulation.aerial import AerialCamera
from wingline.transport.bus import POSE_TOPIC, MessageBus
from wingline.transport.frame_ring import FrameRingWriter
from wingline.v1.bus_pb2 import Pose

RATE_BPS = 200_000
FRAME_RATE_FPS = 10
SPEED_MPS, ALTITUDE_M, YAW_DEG, PITCH_DEG = 5, 45, 90, -60


class LinkScenario:
    """A drone's four services and Redis; on the ground, `incident serve` and a viewer."""

    def __init__(self, testbed, directory, seed):
        self.testbed, self.directory, self.seed = testbed, directory, seed
        self.stop = threading.Event()
        self.video_packets, self.marks, self.crop_delays_s = [], [], {}
        self.redis_url = f"unix://{testbed.temp_directory}/redis.sock"
        self.processes, self.ready_names = {}, set()

    def start_process(self, name):
        temp_directory = self.testbed.temp_directory
        settings = {
            "host": "0.0.0.0",
            "redis_url": self.redis_url,
            "frame_ring": temp_directory / "ring",
            "source": f"ring:{FRAME_RATE_FPS}:{temp_directory / 'camera'}",
            "model": "motion",
            "sightings_directory": self.directory,
        }
        environment = os.environ | {f"WINGLINE_{k.upper()}": str(v) for k, v in settings.items()}
        redis = ["--port", 0, "--unixsocket", temp_directory / "redis.sock", "--save", ""]
        ground = ["serve", "--drone", DRONE_HOST, "-i", self.directory / "ground.incident"]
        arguments = {
            "redis": ("drone", ["redis-server", *redis], "to accept connections"),
            "incident": ("ground", [*WINGLINE_COMMAND, "incident", *ground], "Serving"),
        }.get(name, ("drone", [*WINGLINE_COMMAND, "serve", name], "ready"))
        self.processes[name] = self.testbed.start_process(
            *arguments, env=environment, start_new_session=True
        )
        self.ready_names.add(name)

    def fly_camera(self):
        """Fly along a road of the simulated town, and publish the true pose while `fleet` runs."""
        cv2.setNumThreads(1)
        camera, town, start_s = (
            AerialCamera(seed=self.seed),
            LocalFrame(GeoPoint(54, 10)),
            time.time(),
        )
        rotation = compute_rotation_matrix(YAW_DEG, PITCH_DEG)
        ring_path = self.testbed.temp_directory / "camera"
        with FrameRingWriter(ring_path) as ring, MessageBus(self.redis_url, None) as bus:
            while not self.stop.wait(-time.time() % (1 / FRAME_RATE_FPS)):
                now_s = time.time()
                position_m = np.array([SPEED_MPS * (now_s - start_s), 0, ALTITUDE_M])
                bgr = camera.render(now_s - start_s, position_m, rotation)
                pose = Pose(time_ns=round(now_s * 1e9), altitude_m=ALTITUDE_M, home_elevation_m=0)
                pose.longitude_deg, pose.latitude_deg = town.to_degrees(position_m[:2])
                pose.yaw_deg, pose.pitch_deg, pose.camera_fov_deg = (
                    YAW_DEG,
                    PITCH_DEG,
                    camera.fov_deg,
                )
                if "fleet" in self.ready_names:
                    bus.publish(POSE_TOPIC, pose)
                ring.write(cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), pose.time_ns)

    def play_video(self):
        """Receive full-frame video, which fills the link, and reconnect as the station does."""
        with StreamerClient(DRONE_HOST) as streamer:
            streamer.configure(mode="full")
        while not self.stop.wait(0.3):
            url = f"rtsps://{DRONE_HOST}:8554/roi"
            with suppress(WinglineError), open_video(url) as video:
                for packet in video.packets:
                    self.video_packets.append((time.time(), packet.size))
                    if self.stop.is_set():
                        return

    def fetch_frames(self, stop):
        """Download full-resolution frames, which takes whatever capacity the video leaves."""
        with OnboardClient(DRONE_HOST) as drone:
            name = drone.list_files(frames=True)[0].name
            while not stop.is_set():
                drone.fetch_file(name, self.directory / "fetched").unlink()

    def count_downlink_bytes(self):
        [queue] = json.loads(self.testbed.run_command("radio", "tc -s -j qdisc show dev ground"))
        return queue["bytes"]

    def mark_sightings(self):
        """Add notes over gRPC, and list those that were acknowledged."""
        with IncidentClient() as incident:
            while not self.stop.wait(0.5):
                with suppress(WinglineError):
                    for sighting in incident.list_sightings(SightingFilter(limit=1), False):
                        incident.mark_sighting(sighting.number, note=(note := str(time.time())))
                        self.marks.append(note)

    def time_crops(self, ground):
        """Record the delay from the capture of each confirming frame to its crop's commit."""
        while not self.stop.wait(0.05):
            sql = "SELECT key, time_s FROM records WHERE type = 'crop'"
            for key, time_s in ground.log.database.fetch_rows(sql):
                self.crop_delays_s.setdefault(key, time.time() - time_s)

    def set_link(self, is_up):
        self.testbed.run_command("radio", f"sysctl -qw net.ipv4.ip_forward={is_up:d}")


def list_revisions(log):
    rows = log.database.fetch_rows("SELECT type, key, revision FROM records")
    return {(type_name, key): revision for type_name, key, revision in rows}


def wait_for_records(ground, expected):
    def has_all_records():
        stored = list_revisions(ground.log)
        return all(stored.get(key, 0) >= revision for key, revision in expected.items())

    while not has_all_records():
        time.sleep(0.1)


def measure_crop_delays(scenario, duration_s):
    known_keys, start_s = set(scenario.crop_delays_s), time.time()
    start_bytes = scenario.count_downlink_bytes()
    time.sleep(duration_s)
    link_bps = 8 * (scenario.count_downlink_bytes() - start_bytes) / (time.time() - start_s)
    delays_s = [s for key, s in scenario.crop_delays_s.copy().items() if key not in known_keys]
    packets = [size for time_s, size in scenario.video_packets if time_s > start_s]
    video_bps = 8 * sum(packets) / duration_s
    print(
        f"Confirmation to crop, {len(delays_s)} sightings: median {np.median(delays_s):.2f} s, "
        f"maximum {max(delays_s):.2f} s, with video at {video_bps / 1000:.0f} kbit/s and "
        f"{len(packets) / duration_s:.1f} frames/s, and {link_bps / 1000:.0f} kbit/s in all"
    )


def measure_link_cut(scenario, drone, ground, duration_s):
    scenario.set_link(False)
    time.sleep(duration_s)
    expected, stored = list_revisions(drone), list_revisions(ground.log)
    scenario.set_link(True)
    start_s = time.time()
    for type_names in (["report"], ["crop"], ["track", "coverage", "event", "link"]):
        records = {key: revision for key, revision in expected.items() if key[0] in type_names}
        wait_for_records(ground, records)
        count, elapsed_s = len(records.keys() - stored.keys()), time.time() - start_s
        print(f"After a {duration_s:g} s cut: {count} new {type_names[0]}s by {elapsed_s:.1f} s")


def measure_kills(scenario, drone, ground):
    for name in scenario.processes:
        expected = list_revisions(drone)
        scenario.ready_names.remove(name)
        scenario.processes[name].kill()
        scenario.processes[name].wait()
        scenario.start_process(name)
        start_s = time.time()
        wait_until(lambda: ground.count_sightings(SightingFilter(since_s=start_s)), 120)  # noqa: B023
        elapsed_s = time.time() - start_s
        wait_for_records(ground, expected)
        print(
            f"kill -9 {name}: {len(expected)} records kept; new sightings {elapsed_s:.1f} s later"
        )


@click.group()
def main():
    pass


@main.command("link")
@click.option("--seed", default=0)
@click.option("--cut-seconds", default=60.0)
def measure_link(seed, cut_seconds):
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        testbed = stack.enter_context(open_testbed())
        testbed.set_rate_limit(RATE_BPS)
        scenario = LinkScenario(testbed, directory, seed)
        stack.callback(scenario.stop.set)
        for name in ("redis", "fleet", "bandwidth-probe", "detector", "roi-streamer", "incident"):
            scenario.start_process(name)
        drone = stack.enter_context(closing(RecordLog(directory / "records.sqlite")))
        ground = stack.enter_context(Incident(directory / "ground.incident"))
        testbed.start_thread("drone", scenario.fly_camera)
        threads = [
            testbed.start_thread("ground", *call)
            for call in ([scenario.mark_sightings], [scenario.time_crops, ground])
        ]
        testbed.start_thread("ground", scenario.play_video)
        wait_until(lambda: len(scenario.video_packets) > 50 and scenario.crop_delays_s, 120)
        measure_crop_delays(scenario, 30)
        download = testbed.start_thread("ground", scenario.fetch_frames, stop := threading.Event())
        measure_crop_delays(scenario, 30)
        stop.set()
        download.join()
        measure_link_cut(scenario, drone, ground, cut_seconds)
        measure_kills(scenario, drone, ground)
        scenario.stop.set()
        for thread in threads:
            thread.join()
        wait_for_records(ground, expected := list_revisions(drone))
        report_count = sum(type_name == "report" for type_name, _ in expected)
        lost_count = len(set(scenario.marks) - {mark.note for mark in ground.list_marks()})
        sizes = [len(sighting.thumbnail_jpeg) for sighting in ground.list_sightings()]
        print(
            f"All {report_count} reports arrived; {lost_count} of {len(scenario.marks)} marks lost"
        )
        print(f"Median crop {np.median(sizes):.0f} bytes; load average {os.getloadavg()[0]:.0f}")


def build_records(source, counters, rng):
    """Return the reports and crops of stationary targets in 400 km²."""
    records = []
    for counter in counters:
        latitude_deg, longitude_deg, confidence = rng.random(3).round(7).tolist()
        report = ReportBody(
            source=source,
            counter=counter,
            class_name="car" if counter % 3 else "person",
            confidence=confidence,
            duration_s=2,
            track_id=counter,
            appearance=(*rng.uniform(0, 100, 3).round().tolist(), 2),
            fix=Fix(0, 54 + 0.18 * latitude_deg, 10 + 0.3 * longitude_deg, 12, 0, 0, 2, 2, 0),
        )
        key, time_s, crop = f"{source}-{counter}", 1.8e9 + counter, CropBody(box_px=(0, 0, 9, 9))
        records += Record(key, time_s, report), Record(key, time_s, crop, 1, rng.bytes(1500))
    return records


def copy_sightings(incident, number):
    """Repeat the rows of drone 1 for another drone, which is quicker than adding its records."""
    incident.add_source(f"d{number}", f"drone-{number}", number)
    database, offset = incident.log.database, (number - 1) * IDS_PER_DRONE
    for table, key_columns, changes in (
        ("records", ["key", "body"], "sequence = NULL"),
        ("reports", ["key", "sighting_uid"], f"row_id = NULL, id = id + {offset}"),
        ("sightings", ["uid", "crop_key"], f"id = id + {offset}"),
    ):
        keys = ", ".join(f"{name} = replace({name}, 'd1', 'd{number}')" for name in key_columns)
        for sql in (
            f"CREATE TEMP TABLE copy AS SELECT * FROM {table} WHERE {key_columns[0]} GLOB 'd1-*'",
            f"UPDATE copy SET {keys}, {changes}",
            f"INSERT INTO {table} SELECT * FROM copy",
            "DROP TABLE copy",
        ):
            database.execute(sql)


def time_call(label, function):
    start_s, start_cpu_s = time.perf_counter(), time.process_time()
    result = function()
    cpu_s, elapsed_s = time.process_time() - start_cpu_s, time.perf_counter() - start_s
    count_text = f", {len(result)} results" if isinstance(result, list) else ""
    print(f"{label}: {cpu_s:.3f} s of CPU, {elapsed_s:.3f} s elapsed{count_text}")
    return result


@main.command("size")
@click.option("--count", default=100_000)
@click.option("--copies", default=1, help="Add only one in this many, and copy their rows.")
def measure_size(count, copies):
    count //= copies
    with tempfile.TemporaryDirectory() as directory:
        path, rng = Path(directory, "large.incident"), np.random.default_rng(0)

        def add_sightings():
            with Incident(path, create=True) as incident:
                incident.add_source("d1", "drone-1", 1)
                while (missing_count := min(count - incident.count_sightings(), 10_000)) > 0:
                    first = len(incident.log.database.fetch_rows("SELECT id FROM reports")) + 1
                    counters = range(first, first + missing_count)
                    incident.log.write_records(build_records("d1", counters, rng))

        time_call(f"Add {count} sightings", add_sightings)
        with Incident(path) as incident:
            incident.log.database.run_transaction(
                lambda: [copy_sightings(incident, number) for number in range(2, copies + 1)]
            )
            print(f"{incident.count_sightings()} sightings in {path.stat().st_size / 1e6:.0f} MB")
        with time_call("Open", lambda: Incident(path)) as incident:
            time_call("Mark", lambda: incident.mark_sighting("1-5", "confirmed", note="Red jacket"))
            for fields in (
                {"limit": 2000},
                {"statuses": ["confirmed"]},
                {"text": "jacket"},
                {"bounds_deg": (10.1, 54.05, 10.13, 54.07)},
                {"class_names": ["person"], "min_confidence": 0.8, "since_s": 1.8e9},
                {"class_names": ["person"]},
            ):
                time_call(fields, lambda: incident.list_sightings(SightingFilter(**fields)))  # noqa: B023
            time_call("All, without crops", lambda: incident.list_sightings(with_crops=False))
        start_s = sum(os.times()[2:4])
        run_wingline("incident", "list", "-i", path, "--text", "jacket", check=True)
        print(f"wingline incident list --text: {sum(os.times()[2:4]) - start_s:.2f} s of CPU")


if __name__ == "__main__":
    main()
