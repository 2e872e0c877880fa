"""`kill -9` each service of `wingline up`, and a real Redis, while a player watches.

python -m benchmarks.operation.crash_recovery
"""

import tempfile
import time

import click
import numpy as np

from benchmarks.video.harness import CLIP_PATH, MODEL_PATH
from tests.e2e.harness import WinglineProcess, play_stream
from tests.support import wait_until
from tests.transport.test_bus import RedisServer
from wingline.client.detector import DetectorClient
from wingline.client.health import get_service_status
from wingline.client.streamer import StreamerClient
from wingline.registry import SERVICES
from wingline.video.frame_metadata import EncodingMode

REDIS_DOWNTIME_S = 3
OBSERVATION_S = 3


def kill_and_wait(up, redis, name):
    """Kill the service `name`, and wait until it is up again."""
    if name == "Redis":
        redis.kill()
        time.sleep(REDIS_DOWNTIME_S)
        return redis.start()
    process, port = up.find_service_process(name), up.ports[SERVICES[name].port_setting]
    process.kill()
    wait_until(lambda: not process.is_running())
    while get_service_status(name, "127.0.0.1", port, include_details=False).state != "up":
        time.sleep(0.1)


def measure_recovery(up, redis, player, name):
    """Return the recovery time, the longest video gap and the time without boxes, in seconds."""
    settings, start_index, start_s = up.fetch_live_settings(), len(player.frames) - 1, time.time()
    kill_and_wait(up, redis, name)
    recovery_s = time.time() - start_s
    time.sleep(OBSERVATION_S)
    player.wait_for_frame(lambda frame: not frame.metadata.stale)
    frames = player.frames[start_index:]
    gaps_s = np.diff([frame.time_s for frame in frames])
    assert up.fetch_live_settings() == settings
    assert all(
        frame.metadata.mode is EncodingMode.FUSION and frame.height_px == 360 for frame in frames
    )
    assert name == "roi-streamer" or frames[0].connection_number == frames[-1].connection_number
    stale = [frame.metadata.stale for frame in frames]
    return recovery_s, gaps_s.max(), gaps_s[np.logical_and(stale[1:], stale[:-1])].sum()


@click.command()
@click.option("--rounds", default=3)
def main(rounds):
    redis = RedisServer()
    try:
        with (
            tempfile.TemporaryDirectory() as directory,
            WinglineProcess(
                "up",
                prefix=["env", f"XDG_DATA_HOME={directory}"],
                source=CLIP_PATH,
                model=MODEL_PATH,
                redis_url=redis.url,
            ) as up,
            play_stream(up.rtsp_url) as player,
        ):
            up.wait_for_output("is ready")
            with StreamerClient(up.get_address("streamer")) as streamer:
                streamer.configure(mode="fusion", max_height_px=360, max_bitrate_bps=2e6)
            with DetectorClient(up.get_address("detector")) as detector:
                detector.update(classes=["car", "person"], confidence=0.3)
            time.sleep(OBSERVATION_S)
            print("Maximum in seconds: recovery time, gap in the video, time without boxes")
            for name in (*SERVICES, "Redis"):
                maxima = np.max(
                    [measure_recovery(up, redis, player, name) for _ in range(rounds)], axis=0
                )
                print(f"{name:<16}", *(f"{seconds:6.2f}" for seconds in maxima), flush=True)
            start_s = time.monotonic()
            print(f"SIGTERM: status {up.stop()} after {time.monotonic() - start_s:.2f} s")
            assert not up.has_output("Traceback"), "".join(up.log_lines)
    finally:
        redis.kill()


if __name__ == "__main__":
    main()
