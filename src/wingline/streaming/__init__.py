"""Delivery of one encoded stream to many viewers: RTSP, WebRTC, plain RTP and HTTP."""
