"""Third-party players decode the streamer's output."""

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.services.roi_streamer.harness import CLIP_HEIGHT_PX, CLIP_WIDTH_PX, run_streamer
from tests.support import require_program

FRAME_COUNT = 15
FRAME_BYTES = CLIP_WIDTH_PX * CLIP_HEIGHT_PX * 3 // 2

pytestmark = pytest.mark.slow


def build_ffmpeg_command(url, *options):
    source = [*options, "-analyzeduration", "100000", "-i", url]
    output = ["-frames:v", str(FRAME_COUNT), "-f", "rawvideo", "-"]
    return [require_program("ffmpeg"), "-nostdin", "-v", "error", *source, *output]


def build_gstreamer_command(url, protocol, codec, options=""):
    elements = [
        f"rtspsrc location={url} protocols={protocol} latency=50 {options}",
        f"rtp{codec}depay ! {codec}parse ! avdec_{codec}",
        f"identity eos-after={FRAME_COUNT + 1} ! fdsink",
    ]
    return [require_program("gst-launch-1.0"), "-q", *" ! ".join(elements).split()]


def run_player(command):
    return subprocess.run(command, capture_output=True, timeout=120)


def find_even_udp_port():
    while True:
        with socket.socket(type=socket.SOCK_DGRAM) as first:
            first.bind(("127.0.0.1", 0))
            port = first.getsockname()[1]
        if port % 2 == 0:
            return port


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_ffmpeg_and_gstreamer_play_over_tcp_and_udp(tmp_path, square_clip, bus_url, codec):
    with run_streamer(tmp_path, source=square_clip, redis_url=bus_url, codec=codec) as streamer:
        url = f"{streamer.rtsp}/roi"
        commands = [
            build_ffmpeg_command(url, "-rtsp_transport", protocol) for protocol in ("tcp", "udp")
        ]
        commands += [
            build_ffmpeg_command(f"{streamer.rtsp}/fused"),
            build_ffmpeg_command(f"{url}.ts"),
        ]
        commands += [build_gstreamer_command(url, protocol, codec) for protocol in ("tcp", "udp")]
        with ThreadPoolExecutor(len(commands)) as pool:
            results = list(pool.map(run_player, commands))
    assert [len(result.stdout) / FRAME_BYTES for result in results] == [FRAME_COUNT] * len(results)
    assert [result.stderr for result in results[:4]] == [b""] * 4


def test_periodic_keyframes_let_a_player_join_plain_rtp_late(tmp_path, square_clip, bus_url):
    port = find_even_udp_port()
    description = tmp_path / "roi.sdp"
    description.write_text(
        f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n"
    )
    settings = {"source": square_clip, "redis_url": bus_url, "rtp_to": f"127.0.0.1:{port}"}
    with run_streamer(tmp_path, **settings) as streamer:
        assert streamer.client.status().refreshing
        result = run_player(
            build_ffmpeg_command(description, "-protocol_whitelist", "file,udp,rtp")
        )
    assert len(result.stdout) == FRAME_COUNT * FRAME_BYTES
