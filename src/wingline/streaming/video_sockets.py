"""The options of every socket that sends video."""

import socket
from contextlib import suppress

_SEND_BUFFER_BYTES = 2**20  # Holds a keyframe. The viewers keep it from filling.
# DSCP CS1, lower effort (RFC 4594), which Wi-Fi's WMM and CAKE send after unmarked traffic.
LOW_PRIORITY_TOS = 0x20


def configure_video_socket(video_socket: socket.socket) -> None:
    """The connections that a listener accepts inherit its priority."""
    if video_socket.type == socket.SOCK_DGRAM:
        video_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
    if video_socket.family == socket.AF_INET6:
        video_socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, LOW_PRIORITY_TOS)
    with suppress(OSError):  # Only Linux takes it for the IPv4 peers of an IPv6 socket.
        video_socket.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, LOW_PRIORITY_TOS)
