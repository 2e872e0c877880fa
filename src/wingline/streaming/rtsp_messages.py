"""Parsing and serialization of RTSP messages (RFC 2326) and interleaved packets.

An HTTP parser such as h11 cannot be used: it rejects the RTSP version and the `$` framing.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import BinaryIO
from urllib.parse import urlsplit

SERVER_NAME = "Wingline"
MAX_HEADER_BYTES = 8192
MAX_BODY_BYTES = 4096

_REQUEST_LINE = re.compile(r"([A-Z_]+) (\S+) RTSP/(\d\.\d)")
_STATUS_LINE = re.compile(r"RTSP/\d\.\d (\d{3})\b")
_HEADER_END = re.compile(rb"\n\r?\n")
_NUMBER_PAIR = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
# RTSP reuses HTTP's status codes, and defines or renames these.
_REASONS = {status.value: status.phrase for status in HTTPStatus} | {
    413: "Request Entity Too Large",
    453: "Not Enough Bandwidth",
    454: "Session Not Found",
    455: "Method Not Valid in This State",
    461: "Unsupported Transport",
    505: "RTSP Version Not Supported",
    551: "Option Not Supported",
}


class RtspError(Exception):
    """A request error, with the `status` of its response."""

    def __init__(self, status: int) -> None:
        super().__init__(_REASONS[status])
        self.status = status


@dataclass(frozen=True)
class RtspRequest:
    method: str
    url: str
    path: str
    version: str
    headers: dict[str, str]  # Names are in lower case.


@dataclass(frozen=True)
class RtspResponse:
    status: int
    headers: dict[str, str]  # Names are in lower case.


@dataclass(frozen=True)
class InterleavedPacket:
    channel: int
    data: bytes


@dataclass(frozen=True)
class RtspTransport:
    """A client's choice: two channels on the RTSP connection, or two UDP ports."""

    is_interleaved: bool
    channels_or_ports: tuple[int, int]


class RtspMessageParser:
    """An incremental parser for one connection, which must close after an `RtspError`."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._search_offset = 0
        self._remaining_body_bytes = 0

    def parse_data(self, data: bytes) -> Iterator[RtspRequest | InterleavedPacket]:
        self._buffer += data
        while message := self._parse_next_message():
            yield message

    def _parse_next_message(self) -> RtspRequest | InterleavedPacket | None:
        buffer = self._buffer
        # Discard the previous request's body, which no supported method uses.
        skip_bytes = min(self._remaining_body_bytes, len(buffer))
        self._remaining_body_bytes -= skip_bytes
        while skip_bytes < len(buffer) and buffer[skip_bytes] in b"\r\n":
            skip_bytes += 1
        del buffer[:skip_bytes]
        if buffer[:1] == b"$":
            end = 4 + int.from_bytes(buffer[2:4], "big")
            if len(buffer) < end:
                return None
            packet = InterleavedPacket(buffer[1], bytes(buffer[4:end]))
            del buffer[:end]
            return packet
        match = _HEADER_END.search(buffer, self._search_offset, MAX_HEADER_BYTES)
        if not match:
            if len(buffer) >= MAX_HEADER_BYTES:
                raise RtspError(413)
            self._search_offset = max(len(buffer) - 2, 0)
            return None
        request = _parse_head(buffer[: match.start()].decode("latin-1"))
        del buffer[: match.end()]
        self._search_offset = 0
        self._remaining_body_bytes = _parse_integer(request.headers.get("content-length", "0"))
        if self._remaining_body_bytes > MAX_BODY_BYTES:
            raise RtspError(413)
        return request


def _parse_head(head: str) -> RtspRequest:
    first, *lines = (line.removesuffix("\r") for line in head.split("\n"))
    start = _REQUEST_LINE.fullmatch(first)
    # The URL is echoed in a header, so it must contain no control characters.
    if not start or not first.isprintable():
        raise RtspError(400)
    headers = _parse_headers(lines)
    headers["cseq"] = str(_parse_integer(headers.get("cseq", "")))
    try:
        path = urlsplit(start[2]).path
    except ValueError as error:
        raise RtspError(400) from error
    return RtspRequest(start[1], start[2], path, start[3], headers)


def _parse_headers(lines: list[str]) -> dict[str, str]:
    fields = (line.partition(":") for line in lines)
    return {name.strip().lower(): value.strip() for name, _, value in fields}


def read_response(file: BinaryIO) -> RtspResponse | None:
    """Read the head of a response. Return None if it is not RTSP."""
    lines: list[str] = []
    remaining_bytes = MAX_HEADER_BYTES
    while (line := file.readline(remaining_bytes)).strip():
        lines.append(line.decode("latin-1"))
        remaining_bytes -= len(line)
    match = _STATUS_LINE.match(lines[0]) if lines else None
    return RtspResponse(int(match[1]), _parse_headers(lines[1:])) if match else None


def pack_interleaved_packet(channel: int, data: bytes) -> bytes:
    return struct.pack("!cBH", b"$", channel, len(data)) + data


def parse_transport(text: str) -> tuple[str, dict[str, str]]:
    """Return the profile and the options of one choice of a Transport header, in lower case."""
    profile, *parts = (part.strip() for part in text.lower().split(";"))
    return profile, {name: value for name, _, value in (part.partition("=") for part in parts)}


def _parse_integer(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise RtspError(400)
    return int(text)


def choose_transport(header: str, is_udp_allowed: bool = True) -> RtspTransport:
    """Return the first supported transport. `destination` is ignored: video goes to the client."""
    for profile, options in map(parse_transport, header.split(",")):
        if "multicast" in options or "record" in options.get("mode", ""):
            continue
        if profile == "rtp/avp/tcp":
            text, allowed = options.get("interleaved", "0"), range(256)
        elif profile in ("rtp/avp", "rtp/avp/udp") and is_udp_allowed:
            text, allowed = options.get("client_port", ""), range(1024, 65536)
        else:
            continue
        if match := _NUMBER_PAIR.fullmatch(text):
            first = int(match[1])
            second = int(match[2]) if match[2] else first + 1
            if first in allowed and second in allowed:
                return RtspTransport(profile == "rtp/avp/tcp", (first, second))
    raise RtspError(461)


def build_response(status: int, headers: dict[str, str], body: str = "") -> bytes:
    if body:
        headers = {**headers, "Content-Length": str(len(body))}
    lines = [f"RTSP/1.0 {status} {_REASONS[status]}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", body]).encode("latin-1")
