"""The roi-streamer: captures, encodes once with the latest boxes, and serves RTSP and WebRTC."""

from wingline.services.roi_streamer.service import Settings, run

__all__ = ["Settings", "run"]
