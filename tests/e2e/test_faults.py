"""Short versions of the experiments in benchmarks/operation. No time is asserted."""

import re
import signal
import socket
import threading
import time
from contextlib import closing, suppress

import av
import pytest

from tests.e2e.harness import WinglineProcess, play_stream
from tests.services.roi_streamer.harness import CLIP_WIDTH_PX, run_streamer, write_clip
from tests.support import allocate_tcp_port, mount_small_disk, wait_until
from tests.transport.test_bus import RedisServer
from wingline.client.detector import DetectorClient
from wingline.client.planner import PlannerClient
from wingline.client.streamer import StreamerClient
from wingline.planning.scene import load_demo_scene
from wingline.video.frame_metadata import EncodingMode

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "square.mp4")


def is_fresh(frame):
    return not frame.metadata.stale


def is_stale(frame):
    return frame.metadata.stale


class TestSystemFaults:
    """These tests share one `wingline up` with a real Redis, and each leaves it healthy."""

    @pytest.fixture(scope="class")
    @classmethod
    def redis(cls):
        server = RedisServer()
        yield server
        server.process.kill()

    @pytest.fixture(scope="class")
    @classmethod
    def up(cls, clip, redis, tmp_path_factory):
        data_home = tmp_path_factory.mktemp("data")
        prefix = ["env", f"XDG_DATA_HOME={data_home}"]
        settings = {"source": clip, "redis_url": redis.url, "planner_workers": 1}
        with WinglineProcess("up", prefix=prefix, **settings) as up:
            up.wait_for_output("is ready")
            with StreamerClient(up.get_address("streamer")) as streamer:
                streamer.configure(mode="fusion", max_fps=15)
            with DetectorClient(up.get_address("detector")) as detector:
                detector.update(min_size_px=3)
            yield up
            assert up.stop() == 0
        assert not up.has_output("Traceback")
        assert not list(data_home.glob("wingline/settings/*"))
        assert up.run_status_command("--service", "planner").returncode == 1

    @pytest.fixture(scope="class")
    @classmethod
    def player(cls, up):
        with play_stream(up.rtsp_url) as player:
            player.wait_for_frame(is_fresh)
            yield player

    def test_status_and_metrics_report_the_activity(self, up, player):
        with PlannerClient(up.get_address("planner")) as planner:
            policy_id = planner.plan(load_demo_scene()).report["policy_id"]
        status = up.run_status_command()
        assert status.returncode == 0, status.stdout
        assert re.search(f"planner +up +policy {policy_id}", status.stdout)
        assert re.search(r"roi-streamer +up +320x180, .* fusion mode, viewers: 1", status.stdout)
        fetch_metric = up.fetch_metric_value
        assert fetch_metric("wingline_plans_total", service="planner", outcome="planned") == 1
        assert fetch_metric("wingline_rpcs_total", method="Planner/Plan", code="OK") == 1
        assert fetch_metric("wingline_viewers", stream="roi") == 1
        assert fetch_metric("process_resident_memory_bytes", service="detector") > 1e7

    def test_stopped_detector_is_reported_and_restarted(self, up, player):
        restart_count = up.fetch_metric_value("wingline_service_restarts_total", service="detector")
        detector = up.find_service_process("detector")
        detector.suspend()
        player.wait_for_frame(is_stale)
        up.wait_for_output("WARNING up: detector has made no progress")
        up.wait_for_output("WARNING up: detector hung for 4 s; restarting it")
        player.wait_for_frame(is_fresh)
        assert (
            up.fetch_metric_value("wingline_service_restarts_total", service="detector")
            == restart_count + 1
        )

    def test_video_continues_without_redis(self, up, player, redis):
        connection_number = player.wait_for_frame(is_fresh).connection_number
        redis.kill()
        assert player.wait_for_frame(is_stale).connection_number == connection_number
        assert up.run_status_command("--service", "roi-streamer").returncode == 0
        up.wait_for_output("WARNING roi-streamer: detections are stale, so the full frame is sent")
        redis.start()
        player.wait_for_frame(is_fresh)

    def test_live_settings_survive_a_crash_of_redis_and_the_services(self, up, player, redis):
        settings = wait_until(up.fetch_live_settings)
        connection_number = player.wait_for_frame().connection_number
        redis.kill()
        for name in ("roi-streamer", "detector"):
            up.find_service_process(name).kill()
        frame = player.wait_for_frame(lambda frame: frame.connection_number > connection_number)
        assert frame.metadata.mode is EncodingMode.FUSION
        assert wait_until(up.fetch_live_settings) == settings
        redis.start()
        player.wait_for_frame(is_fresh)


def test_serve_starts_with_no_camera_and_corrupt_settings_and_stops_cleanly(tmp_path, data_home):
    unreachable_bus = {"redis_url": f"unix://{tmp_path}/none", "frame_ring": tmp_path / "ring"}
    with WinglineProcess(
        "serve", "roi-streamer", source="/dev/video97", **unreachable_bus
    ) as serve:
        settings_path = (
            data_home / f"wingline/settings/roi-streamer-{serve.ports['streamer_port']}.json"
        )
        settings_path.parent.mkdir(parents=True)
        settings_path.write_text('{"format_version": 1, "sett')
        serve.wait_for_output(f"ignoring corrupt live settings: {settings_path}")
        serve.wait_for_output("sending a placeholder frame: no camera at /dev/video97")
        status = serve.run_status_command("--service", "roi-streamer")
        assert status.returncode == 0
        assert "no camera at /dev/video97" in status.stdout
        assert serve.fetch_metric_value("wingline_video_frames_total", outcome="sent") > 0
        assert (
            serve.fetch_metric_value("wingline_camera_up")
            == serve.fetch_metric_value("wingline_bus_connected")
            == 0
        )
        serve.process.send_signal(signal.SIGTERM)
        serve.wait_for_output("INFO roi-streamer: stopped")
        assert serve.process.wait(30) == 0


class DroppingProxy:
    """A TCP proxy. Dropped connections stay open but forward nothing."""

    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets, self._blocked = [self._listener], set()
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def drop_connections(self):
        self._blocked.update(self._sockets)

    def close(self):
        for connection in self._sockets:
            with connection, suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self, port):
        with suppress(OSError):
            while True:
                pair = self._listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                self._sockets += pair
                for endpoints in (pair, pair[::-1]):
                    threading.Thread(target=self._forward, args=endpoints, daemon=True).start()

    def _forward(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(65536)) and source not in self._blocked:
                sink.sendall(data)


def test_relay_and_receiver_reconnect_after_the_link_stalls(clip, tmp_path):
    from wingline.station.video_receiver import VideoReceiver

    with (
        run_streamer(tmp_path, source=str(clip), redis_url=f"unix://{tmp_path}/none") as drone,
        closing(DroppingProxy(drone.rtsp_port)) as link,
    ):
        url, rtsp_port = f"rtsp://127.0.0.1:{link.port}/roi", allocate_tcp_port()
        with (
            WinglineProcess("fuse", url, f"--rtsp-port={rtsp_port}", "--http-port=0"),
            closing(VideoReceiver(lambda: (url, "tcp"), lambda *frame: None)) as receiver,
            play_stream(f"rtsp://127.0.0.1:{rtsp_port}/fused") as player,
        ):
            first_frame = player.wait_for_frame()
            wait_until(lambda: receiver.latest_frame)
            link.drop_connections()
            drop_time_s = time.time()
            assert (
                player.wait_for_frame(
                    lambda frame: frame.metadata.captured_s > drop_time_s
                ).connection_number
                == first_frame.connection_number
            )
            wait_until(lambda: receiver.latest_frame.metadata.captured_s > drop_time_s)


def test_video_continues_when_the_disk_fills(clip, data_home, caplog):
    unreachable_bus = f"unix://{data_home}/none"
    with (
        mount_small_disk(data_home, size_mb=2) as fill_disk,
        run_streamer(
            data_home,
            source=str(clip),
            redis_url=unreachable_bus,
            streamer_port=allocate_tcp_port(),
        ) as streamer,
        play_stream(f"{streamer.rtsp}/roi") as player,
    ):
        streamer.client.configure(recording=True, mode="full")
        (recording,) = streamer.recordings.iterdir()
        wait_until(lambda: recording.stat().st_size > 20_000)
        fill_disk()
        assert "No space left" in wait_until(lambda: streamer.client.status().recording_problem)
        streamer.client.configure(mode="fusion")
        assert (
            player.wait_for_frame(
                lambda frame: frame.metadata.mode is EncodingMode.FUSION
            ).connection_number
            == 1
        )
        assert "will not survive a power failure" in caplog.text
        assert not list(data_home.glob("wingline/settings/*"))
        with av.open(recording) as container:
            assert [frame.width for frame in container.decode(video=0)][-1] == CLIP_WIDTH_PX


def test_video_continues_when_shared_memory_is_full(clip, tmp_path):
    with mount_small_disk(tmp_path, size_mb=1) as fill_disk:
        fill_disk(leave_bytes=8192)
        with run_streamer(
            tmp_path, source=str(clip), redis_url=f"unix://{tmp_path}/none"
        ) as streamer:
            wait_until(lambda: streamer.client.status().sent_fps)
            assert "no space for frames" in streamer.client.status().ring_problem
            (tmp_path / "filler").unlink()
            wait_until(lambda: not streamer.client.status().ring_problem)
