"""A client's smoke test of running services: `python main_job.py HOST CODE SERVICE...`

It needs an installed `wingline[services]`, and runs against real containers too.
"""

import ssl
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import av

from wingline.client.detector import DetectorClient
from wingline.client.fleet import FleetClient
from wingline.client.missions import MissionsClient
from wingline.client.planner import PlannerClient
from wingline.client.streamer import StreamerClient
from wingline.client.trainer import TrainerClient
from wingline.client.trust_store import list_pairings
from wingline.client.video import playable_url
from wingline.client.video_receiver import open_video
from wingline.planning.scene import load_demo_scene
from wingline.transport.credentials import Credentials
from wingline.video.sei import InfoReader

TIMEOUT_S = 120
MISSION_PATH = Path(__file__).parents[3] / "examples/missions/harbour.yaml"


def run_wingline(*arguments):
    subprocess.run([sys.executable, "-m", "wingline", *arguments], check=True)


def wait_until(condition):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.2)


def check_planner(host):
    with PlannerClient(host) as planner, MissionsClient(host) as missions:
        flight = planner.plan(load_demo_scene())
        assert not planner.verify(load_demo_scene(), flight).faults
        assert planner.policy().arrival_rate > 0.95
        files = missions.plan_flight([MISSION_PATH]).files
    print(f"planned {flight.summary()}, and a mission of {len(files)} files")


def check_trainer(host):
    name = f"trial-{time.time_ns()}"
    with TrainerClient(host) as trainer:
        trainer.start(name, steps=400)
        *_, run = trainer.watch(name)
        assert run.state == "finished", run
        print(f"trained policy {trainer.policy(name).id}")


def check_video(host):
    with StreamerClient(host) as streamer:
        streamer.configure(recording=True)
        url, reader = f"rtsps://{host}:8554/roi", InfoReader()
        with av.open(playable_url(url), timeout=TIMEOUT_S) as video:
            infos = map(reader.read, video.decode(video=0))
            wait_until(lambda: (info := next(infos)) and len(info.detections))
        print("decoded targets from RTSP over TLS")
        with open_video(url, timeout_s=TIMEOUT_S) as video:
            frames = video.iter_frames()
            wait_until(lambda: (info := next(frames).info) and len(info.detections))
        print("decoded targets from SRTP")
        status = streamer.status()
        assert status.recording_name and not status.recording_problem, status
        streamer.configure(recording=False)


def check_web_page(host):
    """Fetch the page and its classes, which tests a call from the streamer to the detector."""
    [credentials] = map(Credentials.load, list_pairings())
    tls_context = ssl.create_default_context(cadata=credentials.certificate)
    tls_context.check_hostname = False
    headers = {"Authorization": f"Bearer {credentials.token}"}
    for path, expected in (("", b"<video"), ("api/classes", b"motion")):
        request = urllib.request.Request(f"https://{host}:8080/{path}", headers=headers)
        with urllib.request.urlopen(request, context=tls_context) as response:
            assert expected in response.read()
    print("fetched the page, and the detector's classes through it")


def check_detector(host):
    with DetectorClient(host) as detector:
        status = detector.status()
        for model in [name for name in status.models if name.endswith(".onnx")][:1]:
            detector.update(model=model)
            wait_until(lambda: detector.status().passes_per_s)
            print(f"ran {model} on {detector.status().backend}")


def check_probe(host):
    for protocol in ("--tcp", "--udp"):
        run_wingline("probe", host, protocol, "--duration=0.5", "--bitrate=1M")


def check_restart(host):
    def get_streamer_status(drone):
        return next(item for item in drone.status().services if item.name == "roi-streamer")

    with FleetClient(host) as drone:
        restart_count = get_streamer_status(drone).restarts
        drone.restart("roi-streamer")
        wait_until(
            lambda: (
                (status := get_streamer_status(drone)).restarts > restart_count
                and status.state == "up"
            )
        )
    print("restarted the streamer through the fleet service")


CHECKS = {
    "planner": [check_planner],
    "trainer": [check_trainer],
    "roi-streamer": [check_video, check_web_page],
    "detector": [check_detector],
    "bandwidth-probe": [check_probe],
    "fleet": [check_restart],
}

if __name__ == "__main__":
    host, code, *services = sys.argv[1:]
    run_wingline("pair", host, code)
    run_wingline("status", host)
    for service in filter(services.__contains__, CHECKS):
        for check in CHECKS[service]:
            check(host)
