from tests.services.roi_streamer.conftest import bus_url, square_clip, streamer

__all__ = ["bus_url", "square_clip", "streamer"]
