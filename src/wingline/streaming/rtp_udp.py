"""RTP over UDP, for RTSP viewers and for a fixed destination with no handshake."""

import asyncio
import socket
from contextlib import suppress

from wingline.errors import WinglineError
from wingline.streaming.rtp_viewer import RtpViewer
from wingline.streaming.send_queue import get_kernel_send_queue_size
from wingline.streaming.streams import EncodedStream
from wingline.streaming.video_sockets import configure_video_socket

_BIND_ATTEMPTS = 50


class UdpViewer(RtpViewer):
    """Owns its RTP and RTCP sockets, so the kernel's send queue measures this viewer alone."""

    def __init__(
        self,
        stream: EncodedStream,
        protocol: str,
        local_host: str,
        host: str,
        ports: tuple[int, int],
    ) -> None:
        super().__init__(stream, host)
        self.protocol = protocol
        self.remote_ports = ports
        self._sockets = _bind_port_pair(local_host)
        self.local_port: int = self._sockets[0].getsockname()[1]
        configure_video_socket(self._sockets[0])
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._sockets[1], self._read_rtcp)

    def close(self) -> None:
        super().close()
        self._loop.remove_reader(self._sockets[1])
        for udp_socket in self._sockets:
            udp_socket.close()

    def _send_packets(self, packets: list[bytes], is_rtcp: bool = False) -> None:
        sender, address = self._sockets[is_rtcp], (self.host, self.remote_ports[is_rtcp])
        # A full queue or a link outage drops packets, which UDP permits.
        with suppress(OSError):
            for packet in packets:
                sender.sendto(packet, address)

    def _get_queue_size(self) -> int:
        return get_kernel_send_queue_size(self._sockets[0].fileno())

    def _read_rtcp(self) -> None:
        with suppress(OSError):
            data, address = self._sockets[1].recvfrom(2048)
            if address[0] == self.host:
                self.handle_rtcp(data)


def start_plain_rtp(stream: EncodedStream, host: str, port: int) -> UdpViewer:
    """Start sending RTP to `host` at `port`, and RTCP to `port + 1`."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    except socket.gaierror as error:
        raise WinglineError(f"cannot send RTP to {host}: {error.strerror}") from error
    peer = str(address[0])
    wildcard_host = "::" if family == socket.AF_INET6 else "0.0.0.0"
    # The radio may have no address yet, so only a loopback destination narrows the binding.
    local_host = peer if peer == "::1" or peer.startswith("127.") else wildcard_host
    viewer = UdpViewer(stream, "RTP", local_host, peer, (port, port + 1))
    viewer.play()
    return viewer


def _bind_port_pair(host: str) -> tuple[socket.socket, socket.socket]:
    """Bind an even port for RTP and the next port for RTCP, as receivers expect."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for _ in range(_BIND_ATTEMPTS):
        first, second = (socket.socket(family, socket.SOCK_DGRAM) for _ in range(2))
        try:
            first.bind((host, 0))
            port = first.getsockname()[1]
            second.bind((host, port ^ 1))
        except OSError:
            first.close()
            second.close()
        else:
            first.setblocking(False)
            second.setblocking(False)
            return (second, first) if port % 2 else (first, second)
    raise WinglineError(f"no free pair of UDP ports on {host}")
