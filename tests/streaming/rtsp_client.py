"""A minimal RTSP client, which reads RTP packets without decoding them."""

import socket
import struct
from dataclasses import dataclass


@dataclass
class RtspResponse:
    status: int
    headers: dict
    body: str


@dataclass
class RtpPacket:
    data: bytes

    def __post_init__(self):
        _, marker_and_type, self.sequence_number, self.timestamp, self.ssrc = struct.unpack_from(
            "!BBHII", self.data
        )
        self.ends_frame = marker_and_type >= 128
        self.payload = self.data[12:]

    @property
    def starts_keyframe(self):
        """Whether this is an H.264 aggregate that begins with the SPS."""
        return self.payload[0] & 0x1F == 24 and self.payload[3] & 0x1F == 7


class RtspClient:
    def __init__(self, port, path="roi", receive_buffer_bytes=None, host="127.0.0.1", tls=None):
        self.url = f"rtsp://{host}:{port}/{path}"
        self.socket = socket.socket()
        if receive_buffer_bytes:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer_bytes)
        self.socket.settimeout(30)
        self.socket.connect((host, port))
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="wingline")
        self.reader = self.socket.makefile("rb")
        self.session_id = None
        self.udp_sockets = []

    def send_request(self, method, **headers):
        headers = {
            "CSeq": 1,
            **({"Session": self.session_id} if self.session_id else {}),
            **headers,
        }
        lines = [f"{method} {self.url} RTSP/1.0", *(f"{k}: {v}" for k, v in headers.items())]
        self.socket.sendall("\r\n".join([*lines, "", ""]).encode())
        return self.read_response()

    def read_response(self):
        while self.reader.peek(1)[:1] == b"$":
            self._read_interleaved_packet()
        status = int(self.reader.readline().split()[1])
        lines = iter(lambda: self.reader.readline().decode().strip(), "")
        headers = dict(line.split(": ", 1) for line in lines)
        body = self.reader.read(int(headers.get("Content-Length", 0))).decode()
        self.session_id = headers.get("Session", "").partition(";")[0] or None
        return RtspResponse(status, headers, body)

    def play(self, udp=False, transport_options=""):
        transport = "RTP/AVP/TCP;unicast;interleaved=0-1"
        if udp:
            self.udp_sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(2)]
            for udp_socket in self.udp_sockets:
                udp_socket.bind((self.socket.getsockname()[0], 0))
                udp_socket.settimeout(30)
            ports = "-".join(str(udp_socket.getsockname()[1]) for udp_socket in self.udp_sockets)
            transport = f"RTP/AVP;unicast;client_port={ports}"
        header = self.send_request("SETUP", Transport=transport + transport_options).headers[
            "Transport"
        ]
        if udp:
            self._rtcp_port = int(header.split("server_port=")[1].split(";")[0].split("-")[1])
        assert self.send_request("PLAY").status == 200
        return self

    def send_rtcp(self, packet):
        self.udp_sockets[1].sendto(bytes(packet), (self.socket.getpeername()[0], self._rtcp_port))

    def read_packet(self):
        if self.udp_sockets:
            return RtpPacket(self.udp_sockets[0].recv(2048))
        while (item := self._read_interleaved_packet())[0] != 0:
            pass
        return RtpPacket(item[1])

    def read_frame(self):
        packets = [self.read_packet()]
        while not packets[-1].ends_frame:
            packets.append(self.read_packet())
        return packets

    def _read_interleaved_packet(self):
        marker, channel, size = struct.unpack("!cBH", self.reader.read(4))
        assert marker == b"$"
        return channel, self.reader.read(size)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for udp_socket in (self.reader, self.socket, *self.udp_sockets):
            udp_socket.close()
