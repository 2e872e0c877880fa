import pytest

from tests.services.roi_streamer.harness import run_streamer, write_clip
from wingline.transport.embedded_bus import run_embedded_bus


@pytest.fixture(scope="session")
def square_clip(tmp_path_factory):
    return str(write_clip(tmp_path_factory.mktemp("clip") / "square.mp4"))


@pytest.fixture
def bus_url():
    with run_embedded_bus() as url:
        yield url


@pytest.fixture
def streamer(tmp_path, square_clip, bus_url):
    with run_streamer(tmp_path, source=square_clip, redis_url=bus_url) as streamer:
        yield streamer
